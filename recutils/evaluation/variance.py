"""The margin of a confidence interval, from each test row's influence on the estimate."""

import numpy as np
from scipy.special import stdtrit


def compute_margin(
    influence: np.ndarray,
    users: np.ndarray,
    splits: np.ndarray,
    test_train_ratio: float,
    level: float,
) -> float:
    """Return the interval's half-width. ``users`` and ``splits`` are zero-based indices.

    The variance has three components: the test users, the training rows and the individual fits.
    """
    user_totals, split_count = np.bincount(users, influence), splits.max() + 1
    if len(user_totals) < 2 or not np.isfinite(influence).all():
        return np.nan
    user_variance = _compute_cluster_variance(user_totals)
    if user_variance == 0:
        user_dof = len(user_totals) - 1.0
    else:
        # Welch-Satterthwaite with one term per user: few if a few users dominate the variance.
        fractions = user_totals**2 / np.sum(user_totals**2)
        user_dof = min(1 / np.sum(fractions**2), len(user_totals) - 1)

    # Nadeau and Bengio's correction. The variance of one split is estimated from its rows, and
    # not from the spread between splits, so that a single split is corrected too. The correction
    # is meant for mostly-training splits, and overstates the variance at ratios above 1.
    training_variance = min(test_train_ratio, 1) * split_count * np.sum(influence**2)

    # A seed or a tuned hyperparameter shifts the errors of all users in one fit. That appears as
    # variance between splits, beyond what the user-by-split interaction explains.
    fit_variance, fit_dof = 0.0, max(split_count - 1, 1)
    if split_count > 1:
        cells = np.unique(users * split_count + splits, return_inverse=True)[1]
        cell_squares = np.sum(np.bincount(cells, influence) ** 2)
        explained = (split_count * cell_squares - np.sum(user_totals**2)) / fit_dof
        fit_variance = max(_compute_cluster_variance(np.bincount(splits, influence)) - explained, 0)

    variance = user_variance + training_variance + fit_variance
    if variance == 0:
        return 0.0
    fit_fraction = fit_variance / variance
    dof = 1 / (
        (1 - fit_fraction) ** 2 / user_dof + fit_fraction**2 / fit_dof
    )  # Welch-Satterthwaite
    return float(stdtrit(dof, (1 + level) / 2) * np.sqrt(variance))


def _compute_cluster_variance(totals: np.ndarray) -> float:
    """Return the variance of the sum of independent cluster ``totals``."""
    return float(len(totals) * totals.var(ddof=1))
