"""Doc2vec: each review as the vector that best predicts its own words."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np

from recutils.core.serialization import serializable
from recutils.text.negative_sampling import (
    compute_keep_probabilities,
    draw_negative_samples,
    train_vectors,
)
from recutils.text.review_store import ReviewStore

Doc2VecAlgorithm = Literal["dbow", "dm"]

MAX_VECTOR_SIZE = 2_000
WINDOW = 5  # PV-DM's context: this many tokens on each side
# PV-DBOW would need several times the epochs at gensim's default of 0.025, which suits PV-DM.
LEARNING_RATES = {"dbow": 0.1, "dm": 0.025}
INFERENCE_BATCH_SIZE = 512
# One learning rate per epoch. With more epochs, a short review's vector would overfit.
INFERENCE_RATES = np.linspace(0.025, 0.005, 4, dtype=np.float32)


def choose_epoch_count(token_count: int) -> int:
    """Return the epochs for a corpus of this many tokens: a small one needs more."""
    return int(np.clip(3_500_000 // token_count, 5, 20))


@serializable("doc2vec_model")
@dataclass(frozen=True, eq=False)
class Doc2VecModel:
    """Le & Mikolov's distributed bag of words (PV-DBOW) or distributed memory (PV-DM) model.

    ``word_vectors`` are the words' output vectors, and ``context_vectors`` their input vectors,
    which only PV-DM has. The vectors that training gave its own reviews are discarded, and every
    review is inferred alike, so training and new reviews can be compared.
    """

    word_vectors: np.ndarray
    word_weights: np.ndarray
    negative_samples: np.ndarray
    context_vectors: np.ndarray | None = None

    @classmethod
    def fit(
        cls,
        store: ReviewStore,
        size: int = 300,
        seed: int = 0,
        algorithm: Doc2VecAlgorithm = "dbow",
    ) -> "Doc2VecModel":
        """Fit in one thread, so that the result depends on ``seed`` alone."""
        if not 1 <= size <= MAX_VECTOR_SIZE:
            raise ValueError(f"vector_size must be from 1 to {MAX_VECTOR_SIZE:,}, not {size}.")
        rng, window = np.random.default_rng(seed), WINDOW if algorithm == "dm" else 0
        context_vectors, word_vectors = train_vectors(
            store,
            size,
            rng,
            epochs=choose_epoch_count(len(store.tokens)),
            learning_rate=LEARNING_RATES[algorithm],
            window=window,
            use_review_vectors=True,
        )
        # Training subsamples frequent words. Inference weights each by its keep probability.
        counts = np.bincount(store.tokens, minlength=len(word_vectors))
        weights, samples = (
            compute_keep_probabilities(counts),
            draw_negative_samples(counts, 4096, rng),
        )
        return cls(word_vectors, weights, samples, context_vectors if window else None)

    def transform(self, store: ReviewStore) -> np.ndarray:
        """Return each review's vector, at unit length. It depends on that review's words alone."""
        from recutils.kernels.negative_sampling import run_sgd

        vectors = np.zeros((len(store), self.word_vectors.shape[1]), np.float32)

        def infer_batch(start: int) -> None:
            batch = vectors[start : start + INFERENCE_BATCH_SIZE]
            run_sgd(
                store.offsets[start : start + len(batch) + 1],
                store.tokens,
                np.tile(INFERENCE_RATES, (len(batch), 1)),
                batch,
                self.word_vectors if self.context_vectors is None else self.context_vectors,
                self.word_vectors,
                self.word_weights,
                self.negative_samples,
                0 if self.context_vectors is None else WINDOW,
                False,
            )
            batch /= np.maximum(np.linalg.norm(batch, axis=1, keepdims=True), 1e-12)

        with ThreadPoolExecutor(os.process_cpu_count()) as pool:  # the kernel releases the GIL
            list(pool.map(infer_batch, range(0, len(store), INFERENCE_BATCH_SIZE)))
        return vectors
