"""A feature vector per review (words, LDA or Doc2vec), and the mean vector per user or item."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from tqdm import tqdm

from recutils.core.interactions import Side
from recutils.core.serialization import serializable
from recutils.text.doc2vec import Doc2VecAlgorithm, Doc2VecModel
from recutils.text.gensim_import import import_gensim
from recutils.text.lda import LDAModel, count_words
from recutils.text.reuse import get_or_compute
from recutils.text.review_store import EMPTY, ReviewStore

FEATURE_NAMES = ("words", "lda", "doc2vec")

type Matrix = np.ndarray | sparse.csr_array


@serializable("one_hot_words")
@dataclass(frozen=True, eq=False)
class OneHotWords:
    """Which of the ``size`` most frequent words a review contains, L2-normalized."""

    size: int

    def transform(self, store: ReviewStore) -> sparse.csr_array:
        indicators = count_words(store)[:, 1 : self.size + 1].sign()
        norms = np.sqrt(np.maximum(indicators.sum(axis=1), 1))
        return sparse.csr_array(indicators.multiply(1 / norms[:, None]), dtype=np.float32)


@serializable("dense_feature")
@dataclass(frozen=True, eq=False)
class DenseFeature:
    """A fitted text model, and the statistics that standardize its output."""

    model: LDAModel | Doc2VecModel
    mean: np.ndarray
    std: float
    values: np.ndarray  # the standardized output for the model's store, by review index
    cache_key: str

    @classmethod
    def fit(
        cls,
        name: str,
        store: ReviewStore,
        size: int,
        seed: int,
        algorithm: Doc2VecAlgorithm = "dbow",
    ) -> "DenseFeature":
        """Fit ``"lda"``, or ``"doc2vec"`` by ``algorithm``."""
        method = name if name == "lda" else algorithm
        cache_key = f"{method} {size} {seed} {store.compute_digest()} {len(store.vocabulary)}"

        def fit_model() -> DenseFeature:
            model = (
                LDAModel.fit(store, size, seed)
                if name == "lda"
                else Doc2VecModel.fit(store, size, seed, algorithm)
            )
            values = model.transform(store)
            std = float(np.sqrt(values[1:].var(axis=0).sum()))
            mean, std = values[1:].mean(axis=0), std if std > 1e-4 else 1.0
            return cls(model, mean, std, _standardize_in_place(values, mean, std), cache_key)

        return get_or_compute(cache_key, fit_model)

    @property
    def size(self) -> int:
        return len(self.mean)

    def transform(self, store: ReviewStore) -> np.ndarray:
        """Return vectors with mean 0 and mean squared norm 1. An empty review gets zeros."""
        return get_or_compute(
            (self.cache_key, store.compute_digest()),
            lambda: _standardize_in_place(self.model.transform(store), self.mean, self.std),
        )

    def with_reviews(self, store: ReviewStore) -> "DenseFeature":
        """Return a copy whose ``values`` cover the reviews that were appended to ``store``."""
        if len(store) == len(self.values):
            return self
        offsets = store.offsets[len(self.values) :]
        new = replace(
            store, tokens=store.tokens[offsets[0] :], offsets=np.r_[0, offsets - offsets[0]]
        )
        return replace(self, values=np.concatenate([self.values, self.transform(new)[1:]]))


type Feature = OneHotWords | DenseFeature


def fit_features(
    store: ReviewStore, sizes: Mapping[str, int], seed: int, algorithm: Doc2VecAlgorithm = "dbow"
) -> dict[str, Feature]:
    """Fit each named feature at its size, in threads: their inner loops release the GIL."""
    # Two threads that import a package at once can deadlock, so import them here first.
    if "lda" in sizes:
        import_gensim()
    import numba  # noqa: F401

    def fit_feature(name: str) -> Feature:
        if name == "words":
            return OneHotWords(min(sizes[name], len(store.vocabulary) - 1))
        return DenseFeature.fit(name, store, sizes[name], seed, algorithm)

    pool = ThreadPoolExecutor()
    features = pool.map(fit_feature, sizes)
    pool.shutdown(wait=False)  # so that an interrupt need not wait for the fits
    progress = tqdm(features, "text features", len(sizes), unit="feature", delay=2, leave=False)
    return dict(zip(sizes, progress, strict=True))


class MeanProfiles:
    """Each user's or item's mean review vector. ``values`` has a row per review of ``store``."""

    def __init__(self, store: ReviewStore, values: Matrix, side: Side, table_size: int) -> None:
        entities, reviews = store.group_reviews(side)
        entries = np.ones(len(entities), np.float32), (entities, reviews)
        incidence = sparse.csr_array(entries, (table_size, len(store)))
        # With sums and counts, excluding one review is one subtraction.
        self.values, self.sums, self.counts = values, incidence @ values, incidence.sum(axis=1)

    def compute_means(self, entities: np.ndarray, exclude: np.ndarray) -> np.ndarray:
        """Return each entity's mean without its review in ``exclude``, or zeros if none is left."""
        sums, counts = take_rows(self.sums, entities), self.counts[entities]
        sums -= take_rows(self.values, exclude)
        counts -= exclude != EMPTY
        sums *= ((counts > 0) / np.maximum(counts, 1))[:, None]
        return sums


def take_rows(matrix: Matrix, rows: np.ndarray) -> np.ndarray:
    """Return some rows of a dense or sparse matrix, as a dense array."""
    return matrix.take(rows, axis=0) if isinstance(matrix, np.ndarray) else matrix[rows].toarray()


def _standardize_in_place(values: np.ndarray, mean: np.ndarray, std: float) -> np.ndarray:
    values -= mean
    values /= std
    values[EMPTY] = 0
    return values
