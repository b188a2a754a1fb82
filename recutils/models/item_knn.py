"""Item-based collaborative filtering."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from tqdm import tqdm

from recutils.core.ids import UNKNOWN, pad_rows
from recutils.core.interactions import Interactions
from recutils.core.parameters import NonNegativeFloat, PositiveInt, Seed
from recutils.core.tuning import run_coordinate_descent
from recutils.models.base import ItemScorer, RatingPredictor
from recutils.models.biases import build_bias_solver, tune_bias_regularization

DEFAULT_DAMPING = 0.25
MAX_HISTORY_LENGTH = 1_000  # the cost of a history is quadratic in its length
ENTRIES_PER_BLOCK = 2**21  # bounds the working memory


@dataclass(repr=False, eq=False)
class ItemKNN(RatingPredictor):
    r"""Biases, corrected by how the user rated the most similar items.

    With :math:`e_{uj}` a rating's residual from :class:`Biases`, predicts
    :math:`\mu + b_u + b_i + \sum_j s_{ij} e_{uj} / (d + \sum_j s_{ij})` over the neighbors
    :math:`j` of :math:`i` that the user rated. The similarity :math:`s_{ij}` is the cosine of
    two items' columns of :math:`e`, where it is positive, times :math:`n / (n + h)` for their
    :math:`n` shared raters. With no rated neighbor, as for an unknown id, it predicts the biases.
    Similarities use at most 1,000 of each user's ratings, drawn at random; predictions use all.

    Parameters
    ----------
    neighbors : int
        How many similar items each item keeps.
    shrinkage : float
        :math:`h`, which discounts a similarity that is estimated from few raters.
    damping : float, optional
        :math:`d`, which shrinks the correction. By default, chosen on validation rows.
    random_state : int, optional
        Selects those 1,000, and the held-out rows when ``fit`` gets no ``valid``.
    """

    neighbors: PositiveInt = 100
    shrinkage: NonNegativeFloat = 25.0
    damping: NonNegativeFloat | None = None
    random_state: Seed | None = 0

    def similar_items(self, item: Any, n: int = 10) -> pd.Series:
        """The similarities of the ``n`` items most like ``item``, indexed by id."""
        [index] = self.items_.get_indices([item])
        if index == UNKNOWN:
            raise ValueError(f"The model knows no item {item!r}.")
        is_neighbor = self.similarities_[index] > 0
        ids = self.items_.ids[self.neighbors_[index][is_neighbor]]
        return pd.Series(self.similarities_[index][is_neighbor], ids, name="similarity").head(n)

    def _fit(self, train: Interactions, valid: Interactions | None) -> None:
        subset, valid = self._split_validation(train, valid)
        lambdas = tune_bias_regularization(self, subset, valid)
        self.damping_ = DEFAULT_DAMPING if self.damping is None else self.damping
        if valid is not None and self.damping is None:
            self._fit_neighbors(subset, lambdas)
            sums, weights = self._sum_neighbors(valid, subset)
            baseline = self.biases_.score_pairs(valid)
            [self.damping_] = run_coordinate_descent(
                lambda d: self.scaler_.compute_rmse(baseline + sums / (weights + d), valid.ratings),
                [None],
                DEFAULT_DAMPING,
            )
            if len(subset) == len(train):
                return
        self._fit_neighbors(train, lambdas)

    def _fit_neighbors(self, train: Interactions, lambdas: tuple[float, float]) -> None:
        self.biases_ = build_bias_solver(self, train)(*lambdas)
        if np.bincount(train.users).max() > MAX_HISTORY_LENGTH:
            train = train[np.random.default_rng(self._get_seed()).permutation(len(train))]
            positions = pd.Series(train.users).groupby(train.users).cumcount().to_numpy()
            train = train[positions < MAX_HISTORY_LENGTH]
        residuals, rated = self._build_residual_matrices(train)
        norms = np.sqrt(residuals.power(2).sum(axis=0))
        normalized = (residuals @ sparse.diags_array(1 / np.maximum(norms, 1e-9))).tocsr()
        by_item, raters = normalized.T.tocsr(), rated.T.tocsr()
        shape = (len(norms), min(self.neighbors, len(self.items_)))
        self.neighbors_ = np.zeros(shape, np.int32)
        self.similarities_ = np.zeros(shape, np.float32)
        # Blocks are sized by an upper bound on their nonzero similarities, so sparse data has few.
        max_entries = np.minimum(raters @ np.diff(rated.indptr).astype(float), len(norms))
        boundaries = np.flatnonzero(np.diff(max_entries.cumsum() // ENTRIES_PER_BLOCK)) + 1
        blocks = np.split(np.arange(len(norms)), boundaries)
        for block in tqdm(blocks, desc="ItemKNN", delay=2, leave=False):
            support = raters[block] @ rated
            support.data /= support.data + self.shrinkage
            similarity = (by_item[block] @ normalized).multiply(support).tocoo()
            rows, columns, values = block[similarity.row], similarity.col, similarity.data
            is_neighbor = (values > 0) & (rows != columns)
            rows, columns, values = rows[is_neighbor], columns[is_neighbor], values[is_neighbor]
            order = np.argsort(rows - values.astype(float) / 2)  # by item, most similar first
            rows, columns, values = rows[order], columns[order], values[order]
            ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
            is_top = ranks < shape[1]
            self.neighbors_[rows[is_top], ranks[is_top]] = columns[is_top]
            self.similarities_[rows[is_top], ranks[is_top]] = values[is_top]

    def _build_residual_matrices(self, rows: Interactions) -> list[sparse.csr_array]:
        """Return two (users, items) matrices: each rating's residual, and 1 for each rating."""
        values = self.scaler_.transform(rows.ratings) - self.biases_.score_pairs(rows)
        residuals = sparse.csr_array(
            (values, (rows.users, rows.items)), self._table_sizes, dtype=np.float32
        )
        rated = residuals.copy()
        rated.data[:] = 1
        return [residuals, rated]

    def _build_similarity_matrix(self) -> sparse.csr_array:
        items, ranks = self.similarities_.nonzero()
        entries = (self.similarities_[items, ranks], (items, self.neighbors_[items, ranks]))
        return sparse.csr_array(entries, shape=(len(self.neighbors_),) * 2)

    def _sum_neighbors(self, pairs: Interactions, history: Interactions) -> np.ndarray:
        """Return two sums over each pair's rated neighbors: similarity × residual, similarity."""
        matrices = self._build_residual_matrices(history[np.isin(history.users, pairs.users)])
        similarity = self._build_similarity_matrix()
        sums, block_size = np.empty((2, len(pairs))), ENTRIES_PER_BLOCK // 256
        for start in range(0, len(pairs), block_size):
            block = slice(start, start + block_size)
            weights = similarity[pairs.items[block]]
            sums[:, block] = [weights.multiply(x[pairs.users[block]]).sum(axis=1) for x in matrices]
        return sums

    def _compute_correction(self, sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return sums / np.maximum(weights + self.damping_, 1e-12)

    def _score_pairs(self, pairs: Interactions) -> np.ndarray:
        correction = self._compute_correction(*self._sum_neighbors(pairs, self.interactions_))
        return self.biases_.score_pairs(pairs) + correction

    def _build_item_scorer(self) -> ItemScorer:
        matrices = self._build_residual_matrices(self.interactions_)
        similarity = self._build_similarity_matrix()[:-1].T.tocsr()

        def score_items(users: np.ndarray) -> np.ndarray:
            sums, weights = ((matrix[users] @ similarity).toarray() for matrix in matrices)
            return self.biases_.score_items(users) + self._compute_correction(sums, weights)

        return score_items

    def _fold_in(self, changed: Interactions, items: pd.DataFrame | None) -> None:
        self.biases_ = self.biases_.fold_in(self, changed)
        self.neighbors_ = pad_rows(self.neighbors_, self.items_.table_size)
        self.similarities_ = pad_rows(self.similarities_, self.items_.table_size)
