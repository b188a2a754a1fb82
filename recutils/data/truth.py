"""The parameters that a simulated data set was generated from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from recutils.core.files import write_atomically
from recutils.data.download import cache_folder


@dataclass(frozen=True, repr=False, eq=False)
class Truth:
    """A simulator's ground truth. Tables are indexed by user, by item, or like the ratings.

    A rating is ``score`` plus Gaussian noise, rounded to an integer from 1 to 5. The score is
    ``mean + user_bias + item_bias + user_factors · item_factors``; for movies, add the mean
    of ``genre_tastes`` over the movie's genres, and ``mood``.

    Attributes
    ----------
    mean
        The score of an average user for an average item.
    noise
        The standard deviation of the noise, before rounding.
    score
        Each row's noiseless score.
    user_bias
        Each user's bias.
    item_bias
        Each item's bias.
    user_factors
        Users × rank.
    item_factors
        Items × rank.
    genre_tastes
        Movies only. Users × genres.
    mood
        Movies only. Each row's session effect, shared by the rows of one session.
    topics
        Reviews only. Topics × words; each row sums to 1.
    topic_shares
        Reviews only. Rows × topics; each row sums to 1.
    word_vectors
        Reviews only. Words × 50; a topic's words form a cluster.
    """

    mean: float
    noise: float
    score: pd.Series
    user_bias: pd.Series
    item_bias: pd.Series
    user_factors: pd.DataFrame
    item_factors: pd.DataFrame
    genre_tastes: pd.DataFrame | None = None
    mood: pd.Series | None = None
    topics: pd.DataFrame | None = None
    topic_shares: pd.DataFrame | None = None
    word_vectors: pd.DataFrame | None = None

    def word_vectors_path(self) -> Path:
        """Write the word vectors to the cache in GloVe's text format, and return the path."""
        if self.word_vectors is None:
            raise ValueError("Only simulated reviews have word vectors.")
        content = self.word_vectors.to_csv(sep=" ", header=False, lineterminator="\n").encode()
        path = cache_folder() / f"simulated-vectors-{hashlib.sha256(content).hexdigest()[:16]}.txt"
        if not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
        return path
