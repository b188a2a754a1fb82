"""LDA's inner loop, compiled. gensim runs it in Python, where it is nearly all of a fit's time."""

import math

import numba
import numpy as np

# Not fastmath=True, which lets vectorized loops divide approximately. Whether a loop runs
# vectorized depends on its arrays' addresses, so results would differ between runs.
FAST_MATH = {"reassoc", "nsz"}


@numba.njit(inline="always", fastmath=FAST_MATH)
def _compute_exp_digamma(x: float) -> float:
    """Return exp(digamma(x)): shift x up by four, where the asymptotic series is accurate."""
    recurrence_sum = 1 / x + 1 / (x + 1) + 1 / (x + 2) + 1 / (x + 3)
    y = x + 3.5
    return (y + 1 / (24 * y) - 37 / (5760 * y**3)) * math.exp(-recurrence_sum)


@numba.njit(nogil=True, fastmath=FAST_MATH, cache=True, error_model="numpy")
def run_e_step(
    indptr: np.ndarray,
    words: np.ndarray,
    counts: np.ndarray,
    word_weights: np.ndarray,
    prior: float,
    iterations: int,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Run the variational E-step of Blei et al. on each row of a CSR matrix of word counts.

    ``word_weights`` is exp E[log beta], words by topics. Return each review's Dirichlet
    parameters, and the sufficient statistics: the expected count of each word in each topic.
    """
    topic_count = word_weights.shape[1]
    gamma = np.empty((len(indptr) - 1, topic_count), np.float32)
    statistics = np.zeros_like(word_weights)
    theta = np.empty(topic_count, np.float32)
    new_gamma = np.empty(topic_count, np.float32)
    epsilon = np.float32(1e-30)
    for review in range(len(gamma)):
        start, stop = indptr[review], indptr[review + 1]
        # Words by topics and its transpose, so that both products below read contiguous memory.
        by_word = word_weights[words[start:stop]]
        by_topic = by_word.T.copy()
        ratio = np.empty(stop - start, np.float32)
        gamma[review] = 1
        for _ in range(iterations):
            ratio[:] = epsilon
            for k in range(topic_count):
                # Dividing by exp(digamma(sum of gamma)) would cancel in the ratio.
                theta[k] = _compute_exp_digamma(gamma[review, k])
                for n in range(len(ratio)):
                    ratio[n] += theta[k] * by_topic[k, n]
            for n in range(len(ratio)):
                ratio[n] = counts[start + n] / ratio[n]
            change = 0.0
            for k in range(topic_count):
                dot = np.float32(0)
                for n in range(len(ratio)):
                    dot += ratio[n] * by_topic[k, n]
                new_gamma[k] = prior + theta[k] * dot
                change += abs(new_gamma[k] - gamma[review, k])
            gamma[review] = new_gamma
            if change < tolerance * topic_count:
                break
        for n in range(len(ratio)):
            for k in range(topic_count):
                statistics[words[start + n], k] += ratio[n] * theta[k] * by_word[n, k]
    return gamma, statistics
