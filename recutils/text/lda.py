"""Latent Dirichlet allocation: each review as a mixture of topics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from recutils.core.serialization import serializable
from recutils.text.gensim_import import import_gensim
from recutils.text.review_store import ReviewStore

MAX_TOPICS = 1_000
CHUNK_SIZE = 500
# gensim's own limits for the E-step.
ITERATIONS = 50
TOLERANCE = 1e-3


def count_words(store: ReviewStore) -> sparse.csr_array:
    """Return how often each review uses each word: reviews by words."""
    counts = sparse.csr_array(
        (np.ones(len(store.tokens), np.float32), store.tokens, store.offsets),
        shape=(len(store), len(store.vocabulary)),
        copy=True,  # summing sorts in place
    )
    counts.sum_duplicates()
    return counts


def choose_pass_count(review_count: int) -> int:
    """Return the passes that give online LDA about 120 updates: a small corpus needs more."""
    return int(np.clip(120 * CHUNK_SIZE // review_count, 2, 30))


@serializable("lda_model")
@dataclass(frozen=True, eq=False)
class LDAModel:
    """Fitted topics. ``weights[k]`` is the Dirichlet posterior over topic ``k``'s words.

    Both priors are symmetric, one over the number of topics, as in gensim.
    """

    weights: np.ndarray

    @classmethod
    def fit(
        cls, store: ReviewStore, n_topics: int = 20, seed: int = 0, passes: int | None = None
    ) -> "LDAModel":
        """Fit by gensim's online variational Bayes, with its E-step compiled."""
        import_gensim()
        from gensim.models import LdaModel
        from gensim.utils import FakeDict

        if not 1 <= n_topics <= MAX_TOPICS:
            raise ValueError(f"n_topics must be from 1 to {MAX_TOPICS:,}, not {n_topics}.")
        counts = count_words(store)

        class CompiledLda(LdaModel):
            def inference(self, chunk: list[int], collect_sstats: bool = False) -> Any:
                gamma, statistics = _infer_topics(counts[chunk], self.expElogbeta)
                return gamma, statistics.T

        # The corpus is the review indices, shuffled because files come sorted by item.
        order = np.random.default_rng(seed).permutation(len(store)).tolist()
        model = CompiledLda(
            order,
            n_topics,
            FakeDict(counts.shape[1]),
            chunksize=min(CHUNK_SIZE, len(store) // 5 + 1),
            passes=choose_pass_count(len(store)) if passes is None else passes,
            eval_every=None,
            random_state=seed,
        )
        return cls(model.state.get_lambda())

    def transform(self, store: ReviewStore) -> np.ndarray:
        """Return each review's topic proportions, which depend on that review's words alone."""
        totals = self.weights.sum(axis=1, keepdims=True)
        word_weights = np.exp(special.digamma(self.weights) - special.digamma(totals))
        gamma, _ = _infer_topics(count_words(store), word_weights)
        return gamma / gamma.sum(axis=1, keepdims=True)

    def get_word_probabilities(self) -> np.ndarray:
        """Return the probability of each word in each topic: topics by words."""
        return self.weights / self.weights.sum(axis=1, keepdims=True)

    def find_top_words(self, n: int = 9) -> np.ndarray:
        """Return the indices of the ``n`` words that best distinguish each topic from the corpus.

        Words are ranked by p log(p / q), where p is a word's probability in the topic and q
        overall. Ranking by p alone would fill every topic with the same common words.
        """
        in_topic, overall = (
            self.get_word_probabilities(),
            self.weights.sum(axis=0) / self.weights.sum(),
        )
        return 1 + np.argsort(-special.rel_entr(in_topic, overall)[:, 1:], axis=1)[:, :n]


def _infer_topics(
    counts: sparse.csr_array, word_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    from recutils.kernels.lda import run_e_step

    return run_e_step(
        counts.indptr.astype(np.int64),
        counts.indices.astype(np.int64),
        counts.data,
        np.ascontiguousarray(word_weights.T, np.float32),
        1 / len(word_weights),
        ITERATIONS,
        TOLERANCE,
    )
