"""Review text as sparse TF-IDF profiles for neighbors, and as dense features for the priors.

A rated review mostly repeats its rating. So the priors read only reviews that have no rating.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

from recutils.core.columns import has_text
from recutils.core.interactions import SIDES, Interactions, Side, find_superseded
from recutils.core.serialization import serializable
from recutils.models.bayesian_mf.neighbors import keep_largest
from recutils.models.bayesian_mf.prior_features import PCAProjection
from recutils.text.review_store import ReviewStore
from recutils.text.tokens import Vocabulary

PROFILE_WORDS = 32
MAX_WORDS = 5_000  # the dense features read only the most frequent words
MAX_FIT_REVIEWS = 20_000
SENTIMENT_PSEUDOCOUNT = 4.0
TOPIC_COUNT = 32
FOLD_COUNT = 5
RIDGE_ALPHA = 3.0
MIN_REVIEWS = 100


@serializable("review_features")
@dataclass(frozen=True, eq=False)
class ReviewFeatures:
    """Each review as TF-IDF, and as a vector: its sentiment, then latent semantic topics."""

    vocabulary: Vocabulary
    projection: PCAProjection  # from TF-IDF to a vector
    rows: Interactions
    vectors: np.ndarray  # one for each of rows; zeros where there is no text
    pseudocounts: dict[Side, np.ndarray]  # shrink each column of an entity's mean toward zero
    tfidf: sparse.csr_array = None  # one row for each of rows
    # Set only in files from the first release, whose priors read rated reviews too.
    slopes: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def from_rows(
        cls, rows: Interactions, scores: np.ndarray, seed: int
    ) -> "ReviewFeatures | None":
        """Fit to the training reviews, and hold them as unrated. With too few, return ``None``."""
        assert rows.texts is not None
        store = ReviewStore.from_texts(rows.texts, rows.users, rows.items)
        tfidf = _compute_tfidf(store)
        nonempty = np.flatnonzero(_find_originals(rows, tfidf))
        if len(nonempty) < MIN_REVIEWS or np.ptp(rows.items[nonempty]) == 0:
            return None
        frequent = tfidf[nonempty, : MAX_WORDS + 1]
        sentiment, weights = _predict_sentiment(frequent, scores[nonempty], rows.items[nonempty])
        topics = PCAProjection.from_table(frequent[_subsample_rows(nonempty)], seed, TOPIC_COUNT)
        projection = PCAProjection(
            np.column_stack([weights, topics.components]).astype(np.float32),
            np.append((frequent @ weights).mean(), topics.mean).astype(np.float32),
        )
        vectors = np.zeros((len(rows), len(projection.mean)), np.float32)
        vectors[nonempty] = np.column_stack([sentiment, topics.transform(frequent)])
        pseudocounts = {
            side: _estimate_pseudocounts(vectors[nonempty], rows.get_indices(side)[nonempty])
            for side in SIDES
        }
        pairs = Interactions.from_pairs(rows.users, rows.items)
        return cls(store.vocabulary, projection, pairs, vectors, pseudocounts, tfidf)

    def select_rows(self, mask: np.ndarray) -> "ReviewFeatures":
        rows, vectors, tfidf = self.rows[mask], self.vectors[mask], self.tfidf[mask]
        return replace(self, rows=rows, vectors=vectors, tfidf=tfidf)

    def with_rows(self, rows: Interactions) -> "ReviewFeatures":
        """Add reviews. Each replaces an earlier one for the same pair, unless it is blank."""
        assert rows.texts is not None
        store = ReviewStore.from_vocabulary(self.vocabulary)
        tfidf = _compute_tfidf(store.with_texts(rows.texts, rows.users, rows.items))
        vectors = self.projection.transform(tfidf[:, : len(self.projection.components)])
        vectors = np.concatenate([self.vectors, vectors * _find_originals(rows, tfidf)[:, None]])
        tfidf = sparse.vstack([self.tfidf, tfidf], format="csr")
        earlier, sources = pd.Index(self.rows.keys).get_indexer(rows.keys), np.arange(len(vectors))
        is_unchanged = ~has_text(rows.texts) & (earlier >= 0)
        sources[len(self.rows) :][is_unchanged] = earlier[is_unchanged]
        rows = self.rows.concatenate(rows)
        merged = replace(self, rows=rows, vectors=vectors[sources], tfidf=tfidf[sources])
        return merged.select_rows(~find_superseded(rows.keys))

    def compute_profiles(self, side: Side, table_size: int) -> sparse.csr_array:
        """Return the highest ``PROFILE_WORDS`` entries of each user's or item's summed TF-IDF."""
        members = self._group_rows(side, table_size, np.ones(len(self.rows)))
        return keep_largest(members @ self.tfidf, PROFILE_WORDS)

    def compute_sentiment_biases(
        self, scores: np.ndarray, table_sizes: tuple[int, int]
    ) -> list[np.ndarray]:
        """Return by user, and by item, the shrunken mean sentiment that ``scores`` do not explain.

        The sentiment is refitted, so that it depends on no row that ``select_rows`` removed.
        """
        mask = self.vectors.any(axis=1)
        rows, scores, tfidf = self.rows[mask], scores[mask], self.tfidf[mask][:, : MAX_WORDS + 1]
        sentiment, _ = _predict_sentiment(tfidf, scores, rows.items)
        design = np.column_stack([scores, np.ones(len(scores))])
        residuals = sentiment - design @ np.linalg.lstsq(design, sentiment)[0]
        return [
            np.bincount(indices, residuals, size)
            / (np.bincount(indices, minlength=size) + SENTIMENT_PSEUDOCOUNT)
            for indices, size in zip((rows.users, rows.items), table_sizes, strict=True)
        ]

    def compute_means(self, side: Side, table_size: int) -> np.ndarray:
        """Return the shrunken mean vector of each user's or item's unrated reviews."""
        is_read = self.vectors.any(axis=1) & (np.isnan(self.rows.ratings) | bool(len(self.slopes)))
        members = self._group_rows(side, table_size, is_read)
        return members @ self.vectors / (members.sum(axis=1)[:, None] + self.pseudocounts[side])

    def compute_review_effects(self, table_sizes: tuple[int, int]) -> np.ndarray:
        """Return the part of each row's score that the residual of its own review predicts."""
        effects = self.vectors @ self.slopes
        for side, size in zip(SIDES, table_sizes, strict=True):
            mean_effects = self.compute_means(side, size) @ self.slopes
            effects = effects - mean_effects[self.rows.get_indices(side)]
        return effects * self.vectors.any(axis=1)

    def _group_rows(self, side: Side, table_size: int, weights: np.ndarray) -> sparse.csr_array:
        coordinates = self.rows.get_indices(side), np.arange(len(weights))
        return sparse.csr_array((weights, coordinates), (table_size, len(weights)), np.float32)


def _find_originals(rows: Interactions, tfidf: sparse.csr_array) -> np.ndarray:
    """Return a mask of non-empty reviews, less a user's copies: those are not new evidence."""
    is_copy = pd.DataFrame({"user": rows.users, "text": rows.texts}).duplicated().to_numpy()
    return ~is_copy & (np.diff(tfidf.indptr) > 0)


def _compute_tfidf(store: ReviewStore) -> sparse.csr_array:
    """Return L2-normalized TF-IDF, with binary term frequencies and IDF from corpus counts."""
    counts, entries = store.vocabulary.counts, np.ones(len(store.tokens), np.float32)
    shape = len(store), len(counts)
    tfidf = sparse.csr_array((entries, store.tokens, store.offsets), shape, copy=True)
    tfidf.sum_duplicates()
    tfidf.data = np.log1p(counts.max() / counts.clip(1), dtype=np.float32)[tfidf.indices]
    return normalize(tfidf, copy=False)[store.reviews]


def _subsample_rows(rows: np.ndarray) -> slice:
    return slice(None, None, len(rows) // MAX_FIT_REVIEWS + 1)


def _predict_sentiment(
    tfidf: sparse.csr_array, scores: np.ndarray, items: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each review's centered score as predicted out of fold, and the mean coefficients.

    Folds are by item, since the words that name a known item say nothing of a new one.
    """
    folds = pd.factorize(items)[0] % FOLD_COUNT
    sentiment, weights = np.zeros(len(scores)), np.zeros((FOLD_COUNT, tfidf.shape[1]))
    for fold in range(FOLD_COUNT):
        if len(rows := np.flatnonzero(folds != fold)):
            rows = rows[_subsample_rows(rows)]
            weights[fold] = Ridge(RIDGE_ALPHA).fit(tfidf[rows], scores[rows]).coef_
            predictions = tfidf @ weights[fold]
            sentiment[folds == fold] = predictions[folds == fold] - predictions.mean()
    return sentiment, weights.mean(axis=0)


def _estimate_pseudocounts(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Empirical Bayes shrinkage: each column's within-group over its between-group variance."""
    means = pd.DataFrame(values).groupby(groups).transform("mean").to_numpy()
    degrees_of_freedom = len(groups) - len(np.unique(groups))
    within = np.square(values - means).sum(axis=0) / max(degrees_of_freedom, 1) + 1e-9
    return np.maximum(within / np.maximum(values.var(axis=0) - within, within / 100), 0.1)
