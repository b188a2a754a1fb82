"""Matrix factorization (Koren, Bell and Volinsky 2009) and PMF (Salakhutdinov and Mnih 2007)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, logit
from torch import Tensor
from tqdm import tqdm

from recutils.core.ids import UNKNOWN, pad_rows
from recutils.core.interactions import OTHER_SIDE, SIDES, Interactions
from recutils.core.parameters import PositiveInt, Seed
from recutils.core.tuning import GRID, run_coordinate_descent
from recutils.models.base import ItemScorer, RatingPredictor
from recutils.models.biases import tune_bias_regularization
from recutils.nn.als import CSRPattern, convert_to_csr, solve_ridge
from recutils.nn.devices import resolve_device

DEFAULT_REGULARIZATION = 16.0
MIN_REGULARIZATION = 1e-3  # keeps a short history's equations solvable in single precision
MAX_RANK = 512
ROWS_PER_BLOCK = 2**16

type Lambdas = tuple[float, float]  # the regularization of users, and of items


class ALSResult(NamedTuple):
    """The best iteration's parameters, and each iteration's error. A row is factors, then bias."""

    user_parameters: np.ndarray
    item_parameters: np.ndarray
    valid_rmses: list[float]


type ALSSolver = Callable[[Lambdas, Lambdas], ALSResult]


@dataclass(repr=False, eq=False)
class MF(RatingPredictor):
    r"""Matrix factorization: a vector for each user and item, and their dot product.

    Predicts :math:`\mu + b_u + b_i + p_u \cdot q_i`. Alternating least squares minimizes the
    squared error on observed ratings plus
    :math:`\lambda_P \sum_u \|p_u\|^2 + \lambda_Q \sum_i \|q_i\|^2` and the penalty of
    :class:`Biases`. Ratings are standardized first, so a penalty means the same on any scale.
    An unknown user or item has zero bias and factors; ``with_history`` solves for them.

    Parameters
    ----------
    rank : int
        The length of each vector, at most 512.
    regularization : float or (float, float), optional
        :math:`\lambda_P` and :math:`\lambda_Q`, or one value for both. By default, chosen on
        validation rows.
    bias_regularization : float or (float, float), optional
        The same, for the user and item biases.
    biases : bool
        ``False`` gives the published form, :math:`p_u \cdot q_i` alone. A pair with an unknown
        id then gets the mean.
    epochs : int
        Iterations, each of which solves for all users and then all items.
    device : str
    random_state : int, optional

    Attributes
    ----------
    user_factors_, item_factors_ : DataFrame
        The vectors, indexed by id.
    regularization_, bias_regularization_ : (float, float)
        The values used.
    history_ : DataFrame
        Each iteration's ``valid_rmse`` at those values, where there were validation rows.
    """

    rank: PositiveInt = 8
    regularization: float | tuple[float, float] | None = None
    bias_regularization: float | tuple[float, float] | None = None
    biases: bool = True
    epochs: PositiveInt = 12
    device: str = "auto"
    random_state: Seed | None = 0

    # Successive over-relaxation: any factor below 2 lowers the loss, and 1.5 saves about a third
    # of the iterations.
    _relaxation_factor: ClassVar[float] = 1.5

    @property
    def user_factors_(self) -> pd.DataFrame:
        return pd.DataFrame(self.user_parameters_[:-1, :-1], index=self.users_.ids)

    @property
    def item_factors_(self) -> pd.DataFrame:
        return pd.DataFrame(self.item_parameters_[:-1, :-1], index=self.items_.ids)

    def _apply_link(self, sums: np.ndarray) -> np.ndarray:
        """Map ``b_u + b_i + p_u·q_i`` to a z-score."""
        return sums if self.biases else sums - self.scaler_.mean / self.scaler_.std

    def _linearize_loss(
        self, pattern: CSRPattern, scores: Tensor, current: Tensor, features: Tensor, offset: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """Return the targets and weights of the ridge regressions that update one side."""
        shift = 0.0 if self.biases else self.scaler_.mean / self.scaler_.std
        return scores + shift - offset, None

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        validate_rank(self.rank)
        lambdas = _parse_lambdas(self.regularization, "regularization")
        bias_lambdas = _parse_lambdas(self.bias_regularization, "bias_regularization")
        subset, seed = train, self._get_seed()
        if lambdas is None or (self.biases and bias_lambdas is None):
            subset, valid = self._split_validation(train, valid)
        needs_refit = len(subset) < len(train)
        run_als = cache(self._build_als_solver(subset, valid, seed))
        if bias_lambdas is None:
            bias_lambdas = self._tune_biases(subset, valid if self.biases else None, run_als)

        def compute_rmse(value: float) -> float:
            # A refit keeps its last iteration, so that one must select its regularization.
            rmses = run_als((value, value), bias_lambdas).valid_rmses
            return rmses[-1] if needs_refit else min(rmses)

        if lambdas is None:
            value = DEFAULT_REGULARIZATION
            if valid is not None:
                [value] = run_coordinate_descent(compute_rmse, [None], value, (2, 1))
            lambdas = (value, value)
        self.regularization_, self.bias_regularization_ = lambdas, bias_lambdas
        result = run_als(lambdas, bias_lambdas)
        epochs = pd.RangeIndex(1, self.epochs + 1, name="epoch")
        self.history_ = pd.DataFrame({"valid_rmse": result.valid_rmses or np.nan}, index=epochs)
        if needs_refit:
            result = self._build_als_solver(train, None, seed)(lambdas, bias_lambdas)
        self.user_parameters_, self.item_parameters_, _ = result

    def _tune_biases(
        self, train: Interactions, valid: Interactions | None, run_als: ALSSolver
    ) -> Lambdas:
        return tune_bias_regularization(self, train, valid)

    def _build_als_solver(
        self, train: Interactions, valid: Interactions | None, seed: int
    ) -> ALSSolver:
        """Return a function that runs ALS on ``train``, given the factors' and biases' lambdas."""
        device, shape = resolve_device(self.device), self._table_sizes
        scores = self.scaler_.transform(train.ratings)
        by_user = convert_to_csr(train.users, train.items, scores, shape, device)
        by_item = convert_to_csr(train.items, train.users, scores, shape[::-1], device)
        initial = np.random.default_rng(seed).normal(0, 0.1, (shape[1], self.rank + 1))
        initial[:, -1] = 0
        if not self.biases:
            initial[:, 0] += 1  # one factor has to represent the mean

        def run_als(lambdas: Lambdas, bias_lambdas: Lambdas) -> ALSResult:
            user_penalty, item_penalty = self._build_penalties(lambdas, bias_lambdas, device)
            users = torch.zeros(shape[0], self.rank + 1, device=device)
            items = torch.tensor(initial, dtype=torch.float32, device=device)
            rmses: list[float] = []
            for epoch in tqdm(range(self.epochs), type(self).__name__, delay=2, leave=False):
                is_last = epoch == self.epochs - 1
                # The first step discards the initialization, and the last must be exact.
                step = 1.0 if epoch == 0 or is_last else self._relaxation_factor
                users = users.lerp(self._solve_side(*by_user, users, items, user_penalty), step)
                items = items.lerp(self._solve_side(*by_item, items, users, item_penalty), step)
                if valid is None and not is_last:
                    continue
                parameters = users.cpu().numpy(), items.cpu().numpy()
                if valid is not None:
                    predictions = self._compute_scores(*parameters, valid)
                    rmses.append(self.scaler_.compute_rmse(predictions, valid.ratings))
                if not rmses or not rmses[-1] > min(rmses):
                    best = parameters
            return ALSResult(*best, rmses)

        return run_als

    def _build_penalties(
        self, lambdas: Lambdas, bias_lambdas: Lambdas, device: torch.device
    ) -> Tensor:
        """Return two diagonal matrices: the penalty on a user's row, and on an item's."""
        diagonals = torch.tensor([lambdas] * self.rank + [bias_lambdas], device=device).T
        return diagonals.clamp(min=MIN_REGULARIZATION).diag_embed()

    def _solve_side(
        self, pattern: CSRPattern, scores: Tensor, current: Tensor, fixed: Tensor, penalty: Tensor
    ) -> Tensor:
        """Return one side's optimal parameters, given the other side's ``fixed`` ones."""
        features = fixed.clone()
        features[:, -1] = float(self.biases)  # a bias is the coefficient of a constant feature
        offset = fixed[:, -1].contiguous().index_select(0, pattern.indices)
        targets, weights = self._linearize_loss(pattern, scores, current, features, offset)
        return solve_ridge(pattern, features, targets, penalty, weights)

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        return self._compute_scores(self.user_parameters_, self.item_parameters_, pairs)

    def _compute_scores(
        self, user_parameters: np.ndarray, item_parameters: np.ndarray, pairs: Interactions
    ) -> np.ndarray:
        sums = np.empty(len(pairs), np.float32)
        for start in range(0, len(pairs), ROWS_PER_BLOCK):
            block = slice(start, start + ROWS_PER_BLOCK)
            users = user_parameters.take(pairs.users[block], 0)
            items = item_parameters.take(pairs.items[block], 0)
            dot_products = np.einsum("ij,ij->i", users[:, :-1], items[:, :-1])
            sums[block] = dot_products + users[:, -1] + items[:, -1]
        scores = self._apply_link(sums)
        if self.biases:
            return scores
        return np.where((pairs.users == UNKNOWN) | (pairs.items == UNKNOWN), 0, scores)

    def _build_item_scorer(self) -> ItemScorer:
        if not self.biases:
            return super()._build_item_scorer()
        # [p, b_u, 1] · [q, 1, b_i] is the whole sum, in one matrix product.
        items = np.insert(self.item_parameters_[:-1], -1, 1, axis=1).T
        return lambda users: self._apply_link(
            np.pad(self.user_parameters_[users], ((0, 0), (0, 1)), constant_values=1) @ items
        )

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        """Run ALS for the users in ``changed`` and for new items. Other parameters are fixed."""
        cpu, rows = torch.device("cpu"), self.interactions_
        new_items = np.arange(len(self.item_parameters_) - 1, len(self.items_))
        self.user_parameters_ = pad_rows(self.user_parameters_, self.users_.table_size)
        self.item_parameters_ = pad_rows(self.item_parameters_, self.items_.table_size)
        tables = {"user": self.user_parameters_, "item": self.item_parameters_}
        penalties = self._build_penalties(self.regularization_, self.bias_regularization_, cpu)
        free_indices, problems = (np.unique(changed.users), new_items), []
        for side, free, penalty in zip(SIDES, free_indices, penalties, strict=True):
            if history := rows[np.isin(rows.get_indices(side), free)]:
                fixed = torch.from_numpy(tables[OTHER_SIDE[side]])  # shares the table's memory
                ratings = convert_to_csr(
                    np.searchsorted(free, history.get_indices(side)),
                    history.get_indices(OTHER_SIDE[side]),
                    self.scaler_.transform(history.ratings),
                    (len(free), len(fixed)),
                    cpu,
                )
                problems.append((tables[side], free, ratings, fixed, penalty))
        for _ in range(self.epochs):
            for table, free, ratings, fixed, penalty in problems:
                current = torch.from_numpy(table[free])
                table[free] = self._solve_side(*ratings, current, fixed, penalty).numpy()


class PMF(MF):
    r"""Gaussian priors on the vectors, and Gaussian noise around a logistic of their dot product.

    Predicts :math:`r_{\min} + (r_{\max} - r_{\min})\, g(c + b_u + b_i + p_u \cdot q_i)`, where
    :math:`g` is the logistic function and :math:`c` maps zero to the mean rating. The fit is the
    maximum a posteriori estimate, so ``regularization`` is the noise variance over the prior
    variance. The argument of :math:`g` is scaled to give the curve a slope of 1 at zero, which
    makes penalties comparable with those of :class:`MF`.

    The parameters, the attributes and the rule for unknown ids are those of :class:`MF`.
    ``biases=False`` drops :math:`c`, :math:`b_u` and :math:`b_i`, as published.
    """

    _relaxation_factor: ClassVar[float] = 1.0  # over-relaxing a Gauss-Newton step oscillates

    def _tune_biases(
        self, train: Interactions, valid: Interactions | None, run_als: ALSSolver
    ) -> Lambdas:
        """The link changes the effect of a bias, so tune a multiple of the linear lambdas."""
        users, items = super()._tune_biases(train, valid, run_als)
        if valid is None:
            return users, items

        def compute_rmse(multiplier: float) -> float:  # with the factors shrunk to zero
            bias_lambdas = users * multiplier, items * multiplier
            return min(run_als((GRID[-1], GRID[-1]), bias_lambdas).valid_rmses)

        [multiplier] = run_coordinate_descent(compute_rmse, [None], 1.0, (2,))
        return users * multiplier, items * multiplier

    def _apply_link(self, sums: np.ndarray) -> np.ndarray:
        low, width, intercept, gain = self._compute_link_coefficients()
        return low + width * expit(intercept + gain * sums)

    def _linearize_loss(
        self, pattern: CSRPattern, scores: Tensor, current: Tensor, features: Tensor, offset: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """A Gauss-Newton step: replace the link by its tangent at each current prediction."""
        low, width, intercept, gain = self._compute_link_coefficients()
        sums = pattern.compute_dot_products(current, features)
        activation = torch.sigmoid(intercept + gain * (sums + offset))
        slope = width * gain * activation * (1 - activation)
        negative_gradient = slope * (scores - low - width * activation)
        weights = slope.square().clamp(min=0.1)  # damps the step where the link saturates
        return sums + negative_gradient / weights, weights

    def _compute_link_coefficients(self) -> tuple[float, float, float, float]:
        """Return the link's minimum and range in z-scores, ``c``, and its argument's scale."""
        scaler = self.scaler_
        if scaler.high == scaler.low:
            return -0.5, 1.0, 0.0, 4.0
        low, width = scaler.transform(scaler.low), (scaler.high - scaler.low) / scaler.std
        mean = -low / width if self.biases else 0.5
        # If nearly all ratings are at one end, a slope of 1 there would be too steep elsewhere.
        return low, width, float(logit(mean)), 1 / (width * max(mean * (1 - mean), 1 / 16))


def validate_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise ValueError(f"rank must be at most {MAX_RANK}, not {rank}.")


def _parse_lambdas(value: Any, name: str) -> Lambdas | None:
    if value is None:
        return None
    values = np.asarray(value)
    is_numeric = values.dtype.kind in "iuf" and values.shape in ((), (2,))
    if not (is_numeric and (np.isfinite(values) & (values >= 0)).all()):
        raise ValueError(
            f"{name} must be a finite number of at least 0, or a pair of them, not {value!r}."
        )
    users, items = np.broadcast_to(values, 2)
    return float(users), float(items)
