"""The training loop that word2vec and Doc2vec share."""

import numpy as np
import pyarrow as pa

from recutils.text.review_store import ReviewStore
from recutils.text.tokens import filter_tokens

NEGATIVE_SAMPLE_COUNT = 5  # the kernel unrolls this many
SUBSAMPLING_THRESHOLD = 1e-3  # words with a higher frequency are subsampled
SIMD_WIDTH = 32  # the kernel's loops are fastest on a multiple of this many values
BATCH_SIZE = 8_192  # reviews per kernel call


def compute_keep_probabilities(counts: np.ndarray) -> np.ndarray:
    """Return the probability that subsampling keeps an occurrence of each word."""
    ratios = SUBSAMPLING_THRESHOLD * counts.sum() / np.maximum(counts, 1)
    return np.minimum(np.sqrt(ratios) + ratios, 1).astype(np.float32)


def draw_negative_samples(
    counts: np.ndarray, row_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return rows of words, drawn in proportion to their counts to the power 3/4."""
    weights = counts**0.75
    return rng.choice(len(counts), (row_count, NEGATIVE_SAMPLE_COUNT), p=weights / weights.sum())


def train_vectors(
    store: ReviewStore,
    size: int,
    rng: np.random.Generator,
    *,
    epochs: float,
    learning_rate: float,
    window: int,
    use_review_vectors: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the words' input and output vectors. The learning rate decays linearly to zero.

    A fraction of an epoch is a random sample of the reviews. ``run_sgd`` describes the models.
    """
    from recutils.kernels.negative_sampling import run_sgd

    def initialize_vectors(row_count: int) -> np.ndarray:
        vectors = rng.random((row_count, size + -size % SIMD_WIDTH), np.float32)
        vectors -= 0.5
        vectors *= 2 / size
        vectors[:, size:] = 0  # the gradient of these columns is always zero
        return vectors

    counts = np.bincount(store.tokens, minlength=len(store.vocabulary))
    keep_probabilities = compute_keep_probabilities(counts)
    review_vectors = initialize_vectors(len(store) if use_review_vectors else 0)
    input_vectors = initialize_vectors(len(counts))
    output_vectors = np.zeros_like(input_vectors)
    negative_samples = draw_negative_samples(counts, min(len(store.tokens), 2**18), rng)

    # Files come sorted by item, so shuffle. Short kernel calls bound memory and allow interrupts.
    reviews = pa.LargeListArray.from_arrays(store.offsets, store.tokens)
    order, step_count = rng.permutation(len(store)), int(np.ceil(epochs * len(store)))
    for epoch_start in range(0, step_count, len(store)):
        stop = min(len(store), step_count - epoch_start)
        for start in range(0, stop, BATCH_SIZE):
            positions = np.arange(start, min(start + BATCH_SIZE, stop))
            batch = reviews.take(order[positions])
            tokens = batch.values.to_numpy()
            is_kept = rng.random(len(tokens), np.float32) < keep_probabilities[tokens]
            tokens, offsets = filter_tokens(tokens, batch.offsets.to_numpy(), is_kept)
            rates = learning_rate * (1 - (epoch_start + positions) / step_count)
            run_sgd(
                offsets,
                tokens,
                rates.astype(np.float32)[:, None].copy(),
                review_vectors[start : start + len(positions)],
                input_vectors,
                output_vectors,
                np.ones_like(keep_probabilities),
                np.roll(negative_samples, rng.integers(len(negative_samples)), axis=0),
                window,
                True,
            )
    return input_vectors[:, :size].copy(), output_vectors[:, :size].copy()
