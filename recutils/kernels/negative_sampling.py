"""The inner loop of word2vec and Doc2vec, compiled: SGD on the negative-sampling loss.

gensim's loop is reproducible only on one worker, where it is several times slower. Its
``infer_vector`` depends on Python's ``hash``, and on the reviews that were inferred before.
"""

import math
from typing import Any

import numba
import numpy as np


@numba.njit(inline="always", fastmath=True)
def _add_scaled_row(
    target: np.ndarray, target_row: Any, scale: Any, source: np.ndarray, source_row: int
) -> None:
    """Take row indices, since a slice would update a reference count on every call."""
    for d in range(target.shape[1]):
        target[target_row, d] += scale * source[source_row, d]


@numba.njit(nogil=True, fastmath=True, cache=True, error_model="numpy")
def run_sgd(
    offsets: np.ndarray,
    tokens: np.ndarray,
    learning_rates: np.ndarray,
    review_vectors: np.ndarray,
    context_vectors: np.ndarray,
    word_vectors: np.ndarray,
    word_weights: np.ndarray,
    negative_samples: np.ndarray,
    window: int,
    is_training: bool,
) -> None:
    """Take a step for each token, in place. ``learning_rates`` is reviews by passes.

    The hidden layer is the weighted mean of the review's vector and the ``context_vectors`` of
    ``window`` tokens on each side: PV-DM. With ``window=0`` that is PV-DBOW, and with no rows in
    ``review_vectors`` it is word2vec's CBOW. Its dot products with ``word_vectors`` classify the
    token against the five words in one row of ``negative_samples``.

    Unless ``is_training``, only ``review_vectors`` change, and each review starts at the first
    row of ``negative_samples``. So its vector depends on its own tokens alone.
    """
    one, size = np.float32(1), word_vectors.shape[1]
    has_review_vectors = len(review_vectors) > 0
    hidden, gradient = np.empty((1, size), np.float32), np.empty((1, size), np.float32)
    steps = np.empty(6, np.float32)
    sample_row = 0
    for review in range(len(offsets) - 1):
        start, stop = offsets[review], offsets[review + 1]
        sample_row = sample_row if is_training else 0
        for learning_rate in learning_rates[review]:
            for position in range(start, stop):
                context = range(max(position - window, start), min(position + window + 1, stop))
                total_weight = np.float32(has_review_vectors)
                for d in range(size):
                    hidden[0, d] = review_vectors[review, d] if has_review_vectors else 0
                for n in context:
                    if n != position:
                        weight = word_weights[tokens[n]]
                        _add_scaled_row(hidden, 0, weight, context_vectors, tokens[n])
                        total_weight += weight
                scale = one / max(total_weight, one)

                # The six targets are unrolled, so that one loop reads them all.
                t0 = np.int64(tokens[position])
                t1, t2, t3, t4, t5 = negative_samples[sample_row]
                sample_row = sample_row + 1 if sample_row + 1 < len(negative_samples) else 0
                s0 = s1 = s2 = s3 = s4 = s5 = np.float32(0)
                for d in range(size):
                    h = hidden[0, d]
                    s0 += h * word_vectors[t0, d]
                    s1 += h * word_vectors[t1, d]
                    s2 += h * word_vectors[t2, d]
                    s3 += h * word_vectors[t3, d]
                    s4 += h * word_vectors[t4, d]
                    s5 += h * word_vectors[t5, d]
                rate = learning_rate * word_weights[t0]
                for t, score in enumerate((s0, s1, s2, s3, s4, s5)):
                    probability = one / (one + math.exp(min(-scale * score, np.float32(30))))
                    steps[t] = rate * (np.float32(t == 0) - probability)
                for t, target in enumerate((t1, t2, t3, t4, t5)):
                    if is_training and target == t0:  # often so, in a small vocabulary
                        steps[1 + t] = 0
                s0, s1, s2, s3, s4, s5 = steps
                for d in range(size):
                    gradient[0, d] = (
                        s0 * word_vectors[t0, d]
                        + s1 * word_vectors[t1, d]
                        + s2 * word_vectors[t2, d]
                        + s3 * word_vectors[t3, d]
                        + s4 * word_vectors[t4, d]
                        + s5 * word_vectors[t5, d]
                    )

                # As in word2vec, each input of the mean gets the mean's whole gradient.
                if has_review_vectors:
                    _add_scaled_row(review_vectors, review, one, gradient, 0)
                if is_training:
                    for t, target in enumerate((t0, t1, t2, t3, t4, t5)):
                        _add_scaled_row(word_vectors, target, scale * steps[t], hidden, 0)
                    for n in context:
                        if n != position:
                            _add_scaled_row(context_vectors, tokens[n], one, gradient, 0)
