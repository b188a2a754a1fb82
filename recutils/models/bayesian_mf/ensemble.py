"""Stacked generalization: the factor model, blended with ridge biases and neighborhood terms.

A neighborhood term is a weighted mean of the biases' residuals: those of similar users on the
item, or those of the user on similar items. Similarity is of reviews, or of who rated what.
Two more terms are the user's and the item's sentiment, beyond what their ratings explain.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from recutils.core.ids import pad_rows
from recutils.core.interactions import OTHER_SIDE, SIDES, Interactions, Side
from recutils.core.serialization import serializable
from recutils.models.base import RatingPredictor
from recutils.models.bayesian_mf.neighbors import (
    SHRINKAGE,
    average_pairs,
    build_inverted_index,
    find_neighbors,
)
from recutils.models.biases import BiasTerms, build_bias_solver

GRAPH_SIDES: tuple[Side, ...] = (*SIDES, *SIDES)  # two graphs of reviews, two of who rated what
TERM_COUNT = len(GRAPH_SIDES) + len(SIDES)
READS_TEXT = np.array([0, 1, 1, 0, 0, 1, 1], bool)  # for each column of compute_terms
MIN_TEXT_Z_SCORE = 2.0
BIAS_REGULARIZATION = 4.0
MAX_BIAS_WEIGHT = 0.95  # below 1, so that a prediction stays strictly inside the rating scale
WEIGHT_PRIOR_STD = 0.5
FOLD_COUNT = 5
HELD_OUT_ROWS = 8_000  # cross-validation stops after the fold that reaches this many
MAX_FOLD_ROWS = 20_000


class Correction(NamedTuple):
    """What the ensemble adds to the factor model, for some pairs."""

    bias_weights: np.ndarray | float = 0.0
    bias_scores: np.ndarray | float = 0.0
    shifts: np.ndarray | float = 0.0  # the weighted sum of the neighborhood and sentiment terms


@serializable("ensemble")
@dataclass(frozen=True, eq=False)
class Ensemble:
    """Ridge biases and neighbor graphs. Without ``graphs``, it corrects nothing."""

    biases: BiasTerms = field(default_factory=lambda: BiasTerms(np.zeros(1), np.zeros(1), 0.0, 0.0))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(1 + TERM_COUNT))
    indexes: list[sparse.csr_array] = field(default_factory=list)  # (features, trained ids)
    graphs: list[sparse.csr_array] = field(default_factory=list)  # (all ids, trained ids)
    residuals: list[sparse.csr_array] = field(default_factory=list)  # (trained ids, other side)
    sentiments: list[np.ndarray] = field(default_factory=list)  # by user, and by item

    @classmethod
    def from_profiles(
        cls,
        model: RatingPredictor,
        profiles: Sequence[sparse.csr_array],
        sentiments: list[np.ndarray],
        counts: dict[Side, int],
    ) -> "Ensemble":
        """Fit all but ``weights``. The first ``counts[side]`` ids can be neighbors."""
        solve_biases = build_bias_solver(model, model.interactions_)
        biases = solve_biases(BIAS_REGULARIZATION, BIAS_REGULARIZATION)
        trained = (x[: counts[side]] for side, x in zip(GRAPH_SIDES, profiles, strict=True))
        indexes = list(map(build_inverted_index, trained))
        graphs = list(map(find_neighbors, profiles, indexes))
        residuals = [_build_residuals(model, biases, side)[: counts[side]] for side in SIDES]
        return cls(
            biases, indexes=indexes, graphs=graphs, residuals=residuals, sentiments=sentiments
        )

    def fold_in(
        self, model: RatingPredictor, changed: Interactions, profiles: Sequence[sparse.csr_array]
    ) -> "Ensemble":
        """Update the users in ``changed``, and find neighbors for the ids not in training."""
        user_count, item_count = (x.shape[0] for x in self.residuals)
        biases = replace(self.biases, item_biases=np.r_[self.biases.item_biases[:item_count], 0])
        biases, graphs = biases.fold_in(model, changed), []
        for graph, table, index in zip(self.graphs, profiles, self.indexes, strict=True):
            count = index.shape[1]
            new_rows = find_neighbors(table, index, count)
            graphs.append(sparse.vstack([graph[:count], new_rows], format="csr"))
        # Neighbors keep their training residuals, so that one user's history changes no other user.
        by_user = self.residuals[0].copy()
        by_user.resize(user_count, model.items_.table_size)
        residuals = [by_user, _build_residuals(model, biases, "item")[:item_count]]
        sizes = model.users_.table_size, model.items_.table_size
        sentiments = list(map(pad_rows, self.sentiments, sizes))
        return Ensemble(biases, self.weights, self.indexes, graphs, residuals, sentiments)

    def compute_terms(self, pairs: Interactions) -> np.ndarray:
        """Return a row per pair: the biases' score, each neighborhood term, and each sentiment."""
        terms = [self.biases.score_pairs(pairs)]
        for side, graph, residuals in self._list_graphs():
            indices = pairs.get_indices(side), pairs.get_indices(OTHER_SIDE[side])
            terms.append(average_pairs(graph, residuals, *indices))
        by_user, by_item = self.sentiments
        return np.column_stack([*terms, by_user[pairs.users], by_item[pairs.items]])

    def correct_pairs(self, pairs: Interactions) -> Correction:
        if not self.graphs:
            return Correction()
        terms = self.compute_terms(pairs)
        bias_weights = self._weigh_biases(pairs.users, pairs.items)
        return Correction(bias_weights, terms[:, 0], terms[:, 1:] @ self.weights[1:])

    def build_item_corrector(self) -> Callable[[np.ndarray], Correction]:
        """Return ``correct_pairs`` for some users and every item, as sparse matrix products."""
        if not self.graphs:
            return lambda users: Correction()
        products = []
        for weight, (side, graph, values) in zip(
            self.weights[1:-2], self._list_graphs(), strict=True
        ):
            is_rated = (values != 0).astype(np.float32)
            factors = [(graph, x) if side == "user" else (x.T, graph.T) for x in (values, is_rated)]
            products.append((weight, [(left.tocsr(), right.tocsr()) for left, right in factors]))
        items = np.arange(len(self.biases.item_biases) - 1)
        by_user, by_item = (x * w for x, w in zip(self.sentiments, self.weights[-2:], strict=True))

        def correct_items(users: np.ndarray) -> Correction:
            shifts = by_user[users, None] + by_item
            for weight, factors in products:
                sums, totals = ((left[users] @ right).toarray() for left, right in factors)
                shifts += np.float32(weight) * sums / (totals + SHRINKAGE)
            bias_weights = self._weigh_biases(users[:, None], items)
            return Correction(bias_weights, self.biases.score_items(users), shifts[:, :-1])

        return correct_items

    def _list_graphs(self) -> list[tuple[Side, sparse.csr_array, sparse.csr_array]]:
        return list(zip(GRAPH_SIDES, self.graphs, 2 * self.residuals, strict=True))

    def _weigh_biases(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """An id without ratings has a ridge bias of 0, which would only dilute its prior."""
        is_rated = (self.biases.user_biases[users] != 0) & (self.biases.item_biases[items] != 0)
        return self.weights[0] * is_rated


def split_folds(row_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield a mask of held-out rows for as many folds as the stacking weights need."""
    ranks = np.random.default_rng(seed).permutation(row_count)
    size = min(row_count // FOLD_COUNT, MAX_FOLD_ROWS)
    for start in range(0, min(FOLD_COUNT * size, HELD_OUT_ROWS), size):
        yield (start <= ranks) & (ranks < start + size)


def fit_stacking_weights(
    terms: np.ndarray,
    targets: np.ndarray,
    users: np.ndarray,
    predict: Callable[[Correction], np.ndarray],
) -> np.ndarray:
    """Non-negative ridge regression on held-out rows. Text gets weight only if it clearly helps."""
    penalty = np.std(predict(Correction()) - targets) / WEIGHT_PRIOR_STD

    def compute_errors(weights: np.ndarray) -> np.ndarray:
        return predict(Correction(weights[0], terms[:, 0], terms[:, 1:] @ weights[1:])) - targets

    def fit_weights(mask: np.ndarray) -> np.ndarray:
        start, upper = np.full(len(mask), 0.1), np.r_[MAX_BIAS_WEIGHT, np.full(TERM_COUNT, np.inf)]
        fit = least_squares(
            lambda x: np.r_[compute_errors(mask * x), penalty * x], start, bounds=(0, upper)
        )
        return mask * fit.x

    with_text, without_text = fit_weights(np.ones_like(READS_TEXT)), fit_weights(~READS_TEXT)
    # A paired z-test of the squared errors, clustered by user.
    gains = compute_errors(without_text) ** 2 - compute_errors(with_text) ** 2
    standard_error = np.linalg.norm(np.bincount(users, gains - gains.mean()))
    return with_text if gains.sum() > MIN_TEXT_Z_SCORE * standard_error else without_text


def _build_residuals(model: RatingPredictor, biases: BiasTerms, side: Side) -> sparse.csr_array:
    rows = model.interactions_.drop_unrated()
    values = (model.scaler_.transform(rows.ratings) - biases.score_pairs(rows)).astype(np.float32)
    shape = model.users_.table_size, model.items_.table_size
    matrix = sparse.csr_array((values, (rows.users, rows.items)), shape)
    return matrix if side == "user" else matrix.T.tocsr()
