"""Error metrics, and their confidence intervals."""

from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from recutils.core.ids import IdIndex
from recutils.core.parameters import NonNegativeFloat, is_in_range, validate_value
from recutils.evaluation.variance import compute_margin

Metric = Literal["rmse", "mse", "mae"]


class Interval(NamedTuple):
    """An estimate, with its confidence bounds. ``f"{interval:+.3f}"`` formats all three."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def mse(ratings: Any, predictions: Any) -> float:
    """The mean squared error."""
    return float(np.mean(_compute_errors(ratings, predictions) ** 2))


def rmse(ratings: Any, predictions: Any) -> float:
    """The root mean squared error, in rating units."""
    return mse(ratings, predictions) ** 0.5


def mae(ratings: Any, predictions: Any) -> float:
    """The mean absolute error."""
    return float(np.mean(np.abs(_compute_errors(ratings, predictions))))


def estimate(
    errors: Any,
    users: Any,
    *,
    minus: Any = None,
    splits: Any = None,
    metric: str = "rmse",
    level: float = 0.95,
    test_train_ratio: float = 0.0,
    pooled: bool = False,
) -> Interval:
    """A metric of ``errors``, or its paired difference from that of ``minus``, with an interval.

    The confidence interval is for other users of the same items. Its variance is clustered by
    user, so neither one user's many ratings nor a row tested in several splits counts as
    independent evidence. It is NaN for a single user.

    Parameters
    ----------
    errors, users : array
        Each test row's prediction error and user id.
    minus : array, optional
        Another model's errors on the same rows.
    splits : array, optional
        Each row's split. The value is the mean over splits, and the interval includes the
        variance between their fits.
    metric : {"rmse", "mse", "mae"}
    level : float
        The confidence level, between 0 and 1.
    test_train_ratio : float
        Test rows divided by training rows, such as a :class:`Comparison`'s ``test_train_ratio``.
        It adds the variance from sampling the training rows. At 0, they are taken as fixed.
    pooled : bool
        Weight all rows equally, rather than all splits. Use it where a split has few rows.
    """
    validate_value("metric", metric, Metric)
    validate_value("test_train_ratio", test_train_ratio, NonNegativeFloat)
    if not is_in_range(level, Real, 0, 1) or level == 0:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.")
    for name, values in {"users": users, "minus": minus, "splits": splits}.items():
        if values is not None and len(values) != len(errors):
            raise ValueError(f"{name} has {len(values)} values, but errors has {len(errors)}.")
    single_group = np.zeros(len(errors), int)
    split_indices = single_group if splits is None else pd.factorize(pd.Series(splits))[0]
    groups = single_group if pooled else split_indices
    value, influence = _linearize_metric(np.asarray(errors, float), groups, metric)
    if minus is not None:
        other_value, other_influence = _linearize_metric(np.asarray(minus, float), groups, metric)
        value, influence = value - other_value, influence - other_influence
    margin = compute_margin(
        influence, IdIndex.from_ids(users)[1], split_indices, test_train_ratio, level
    )
    return Interval(value, value - margin, value + margin)


def _linearize_metric(
    errors: np.ndarray, groups: np.ndarray, metric: str
) -> tuple[float, np.ndarray]:
    """Return the metric's mean over ``groups``, and each row's first-order influence on it."""
    losses = np.abs(errors) if metric == "mae" else errors**2
    sizes = np.bincount(groups)
    scores = np.bincount(groups, losses) / sizes
    deviations = losses - scores[groups]
    if metric == "rmse":
        scores = np.sqrt(scores)
        deviations /= 2 * np.maximum(scores[groups], 1e-12)  # the derivative of the square root
    deviations += scores[groups] - scores.mean()
    return float(scores.mean()), deviations / (sizes[groups] * len(sizes))


def _compute_errors(ratings: Any, predictions: Any) -> np.ndarray:
    ratings, predictions = np.asarray(ratings, float), np.asarray(predictions, float)
    if predictions.ndim and predictions.shape != ratings.shape:
        raise ValueError(f"Got {ratings.shape} ratings but {predictions.shape} predictions.")
    return predictions - ratings
