"""User and item biases: the ridge regression that most models here start from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from recutils.core.ids import pad_rows
from recutils.core.interactions import SIDES, Interactions, Side
from recutils.core.parameters import NonNegativeFloat, Seed
from recutils.core.serialization import serializable
from recutils.core.tuning import run_coordinate_descent
from recutils.models.base import ItemScorer, RatingPredictor

DEFAULT_REGULARIZATION = 8.0
TOLERANCE = 1e-5
MAX_ITERATIONS = 500


@serializable("bias_terms")
@dataclass(frozen=True, eq=False)
class BiasTerms:
    """Biases in z-scores. The bias of ``UNKNOWN`` is 0."""

    user_biases: np.ndarray
    item_biases: np.ndarray
    user_regularization: float
    item_regularization: float

    def score_pairs(self, pairs: Interactions) -> np.ndarray:
        return self.user_biases[pairs.users] + self.item_biases[pairs.items]

    def score_items(self, users: np.ndarray) -> np.ndarray:
        return self.user_biases[users, None] + self.item_biases[:-1]

    def compute_leave_one_out_shifts(
        self, train: Interactions, targets: np.ndarray
    ) -> dict[Side, np.ndarray]:
        """Return how each row's two biases would change, if they were fitted without that row.

        Each is exact given the other side's biases.
        """
        residuals, shifts = targets - self.score_pairs(train), {}
        for side, penalty in zip(
            SIDES, (self.user_regularization, self.item_regularization), strict=True
        ):
            indices = train.get_indices(side)
            shifts[side] = -residuals / (np.bincount(indices)[indices] - 1 + penalty)
        return shifts

    def fold_in(self, model: RatingPredictor, changed: Interactions) -> "BiasTerms":
        """Solve for the users in ``changed`` and the model's new items. Other biases are fixed."""
        users = pad_rows(self.user_biases, model.users_.table_size)
        items = pad_rows(self.item_biases, model.items_.table_size)
        rated = model.interactions_.drop_unrated()
        targets = model.scaler_.transform(rated.ratings)
        new_items = slice(len(self.item_biases) - 1, None)
        for _ in range(5 if len(items) > len(self.item_biases) else 1):
            residuals = targets - items[rated.items]
            means = _compute_ridge_means(rated.users, residuals, users, self.user_regularization)
            users[changed.users] = means[changed.users]
            residuals = targets - users[rated.users]
            means = _compute_ridge_means(rated.items, residuals, items, self.item_regularization)
            items[new_items] = means[new_items]
        return replace(self, user_biases=users, item_biases=items)


def _compute_ridge_means(
    indices: np.ndarray, values: np.ndarray, biases: np.ndarray, regularization: float
) -> np.ndarray:
    counts = np.bincount(indices, minlength=len(biases))
    return np.bincount(indices, values, len(biases)) / np.maximum(counts + regularization, 1)


def build_bias_solver(
    model: RatingPredictor, train: Interactions
) -> Callable[[float, float], BiasTerms]:
    """Return a function from the user and item regularization to the biases that ALS finds."""
    shape = model.users_.table_size, model.items_.table_size
    targets = model.scaler_.transform(train.ratings)
    by_user = sparse.csr_array((np.ones(len(train)), (train.users, train.items)), shape)
    by_item = by_user.T
    user_sums, user_counts = np.bincount(train.users, targets, shape[0]), by_user.sum(axis=1)
    item_sums, item_counts = np.bincount(train.items, targets, shape[1]), by_user.sum(axis=0)

    def solve_biases(user_lambda: float, item_lambda: float) -> BiasTerms:
        users, items = np.zeros(shape[0]), np.zeros(shape[1])
        user_weights = np.maximum(user_counts + user_lambda, 1)
        item_weights = np.maximum(item_counts + item_lambda, 1)
        curvature = user_lambda * (user_counts > 0).sum() + item_lambda * (item_counts > 0).sum()
        for _ in range(MAX_ITERATIONS):
            previous = users
            items = (item_sums - by_item @ users) / item_weights
            users = (user_sums - by_user @ items) / user_weights
            if curvature > 0:
                # Adding `shift` to the user biases and subtracting it from the item biases leaves
                # predictions unchanged. ALS converges slowly in that direction, so minimize the
                # L2 penalty over `shift` in closed form.
                shift = (item_lambda * items.sum() - user_lambda * users.sum()) / curvature
                users, items = users + shift * (user_counts > 0), items - shift * (item_counts > 0)
            if np.abs(users - previous).max() < TOLERANCE:
                break
        return BiasTerms(users, items, float(user_lambda), float(item_lambda))

    return solve_biases


def tune_bias_regularization(
    model: RatingPredictor,
    train: Interactions,
    valid: Interactions | None,
    fixed_values: tuple[float | None, float | None] = (None, None),
) -> tuple[float, float]:
    """Return the user and item regularization, choosing on ``valid`` each that is ``None``."""
    if valid is None or None not in fixed_values:
        user_lambda, item_lambda = (
            DEFAULT_REGULARIZATION if x is None else x for x in fixed_values
        )
        return user_lambda, item_lambda
    solve_biases = build_bias_solver(model, train)

    def compute_rmse(*lambdas: float) -> float:
        return model.scaler_.compute_rmse(solve_biases(*lambdas).score_pairs(valid), valid.ratings)

    tuned = run_coordinate_descent(compute_rmse, fixed_values, DEFAULT_REGULARIZATION)
    return tuned[0], tuned[1]


@dataclass(repr=False, eq=False)
class Biases(RatingPredictor):
    r"""The mean rating, plus a bias for the user and a bias for the item.

    Predicts :math:`\mu + b_u + b_i`, and minimizes the squared error plus
    :math:`\lambda_U \sum_u b_u^2 + \lambda_I \sum_i b_i^2`. An unknown user or item has no bias.

    Parameters
    ----------
    user_regularization, item_regularization : float, optional
        :math:`\lambda_U` and :math:`\lambda_I`: a bias is shrunk as if this many average
        ratings had been seen. By default, chosen on validation rows.
    random_state : int, optional
        Selects the held-out rows when ``fit`` gets no ``valid``.

    Attributes
    ----------
    user_regularization_, item_regularization_ : float
        The values used.
    """

    user_regularization: NonNegativeFloat | None = None
    item_regularization: NonNegativeFloat | None = None
    random_state: Seed | None = 0

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        fixed_values = self.user_regularization, self.item_regularization
        lambdas = tune_bias_regularization(
            self, *self._split_validation(train, valid), fixed_values
        )
        self.user_regularization_, self.item_regularization_ = lambdas
        self.biases_ = build_bias_solver(self, train)(*lambdas)

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        return self.biases_.score_pairs(pairs)

    def _build_item_scorer(self) -> ItemScorer:
        return self.biases_.score_items

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        self.biases_ = self.biases_.fold_in(self, changed)
