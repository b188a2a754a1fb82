"""The network's inputs and targets: genres as multi-hot vectors, and ratings as classes."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recutils.core.ids import IdIndex
from recutils.core.serialization import serializable
from recutils.core.side_data import add_side_data_ids, split_labels, validate_side_table

MAX_GENRES = 500
MAX_CLASSES = 11  # enough for half stars, and for 0 to 10

logger = logging.getLogger("recutils")


def encode_genres(items: pd.DataFrame) -> pd.DataFrame:
    """Return one boolean column per genre, in alphabetical order, with the index of ``items``.

    A ``genres`` column may hold text such as ``"Action|Comedy"``, lists of names, or blanks.
    Without one, every column that holds only 0 and 1 is a genre.
    """
    validate_side_table(items, "item")
    if "genres" in items.columns:
        label_lists = [split_labels(cell) for cell in items["genres"]]
    else:
        flags = select_genre_columns(items).rename(columns=str)
        if incomplete := list(flags.columns[flags.isna().any()]):
            raise ValueError(f"The genre flags {incomplete} have blanks. Use items.fillna(0).")
        if flags.shape[1] == 0:
            raise ValueError(
                f"items has no 'genres' column and no columns of 0/1 flags; it has "
                f"{list(items.columns)}. Add a column 'genres', such as 'Action|Comedy'."
            )
        label_lists = [list(flags.columns[row]) for row in flags.to_numpy(bool)]
    labels = [label for label_list in label_lists for label in label_list]
    genres = pd.Index(sorted(set(labels)), name="genre")
    if len(genres) > MAX_GENRES:
        raise ValueError(
            f"items has {len(genres):,} genres, and the limit is {MAX_GENRES}. Separate an "
            "item's genres with '|', and keep the most frequent."
        )
    multi_hot = np.zeros((len(items), len(genres)), dtype=bool)
    rows = np.repeat(np.arange(len(items)), list(map(len, label_lists)))
    multi_hot[rows, genres.get_indexer(labels)] = True
    return pd.DataFrame(multi_hot, items.index, genres)


def select_genre_columns(items: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of ``items`` that :func:`encode_genres` reads."""
    if "genres" in items.columns:
        return items[["genres"]]
    is_binary = (items.isin([0, 1]) | items.isna()).all() & items.notna().any()
    return items.loc[:, is_binary.to_numpy()]


def encode_catalog(items: pd.DataFrame, rated: IdIndex) -> tuple[IdIndex, pd.Index, np.ndarray]:
    """Return the id index (``rated``, then the rest of ``items``), genres and multi-hot table."""
    catalog, encoded = add_side_data_ids(rated, items, "item"), encode_genres(items)
    multi_hot = np.zeros((catalog.table_size, encoded.shape[1]), dtype=bool)
    multi_hot[catalog.get_indices(items.index)] = encoded.to_numpy()
    missing = rated.ids[~multi_hot[: len(rated)].any(axis=1)]
    if len(missing) == len(rated):
        raise ValueError(f"items gives no genre for any rated item, such as {missing[0]}.")
    if len(missing):
        logger.warning(
            f"items gives no genre for {len(missing):,} of the rated items, such as {missing[0]}."
        )
    return catalog, encoded.columns, multi_hot


def encode_genre_updates(items: pd.DataFrame, genres: pd.Index) -> pd.DataFrame:
    """Encode ``items`` with a fitted model's ``genres``. Omit a blank, which changes nothing."""
    encoded = encode_genres(items)
    if "genres" in items.columns:
        encoded = encoded[encoded.any(axis=1)]
    if unknown := list(encoded.columns.difference(genres)):
        logger.warning(f"Ignored genres new to the model: {unknown}.")
    return encoded.reindex(columns=genres, fill_value=False)


@serializable("rating_classes")
@dataclass(frozen=True, eq=False)
class RatingClasses:
    """One class for each distinct rating, or for each nonempty bin of a finer scale."""

    values: np.ndarray  # each class's rating, or its bin's mean
    edges: np.ndarray  # the lower bound of each class but the first
    priors: np.ndarray  # each class's fraction of the training ratings

    @classmethod
    def from_ratings(cls, ratings: np.ndarray) -> "RatingClasses":
        values, counts = np.unique(ratings, return_counts=True)
        if len(values) <= MAX_CLASSES:
            return cls(values, (values[:-1] + values[1:]) / 2, counts / len(ratings))
        counts, edges = np.histogram(ratings, MAX_CLASSES)
        sums, _ = np.histogram(ratings, edges, weights=ratings)
        bins = np.flatnonzero(counts)
        return cls(sums[bins] / counts[bins], edges[bins[1:]], counts[bins] / len(ratings))

    def get_indices(self, ratings: np.ndarray) -> np.ndarray:
        """Return the class of each rating, including a rating that is not in the training set."""
        return np.searchsorted(self.edges, ratings, side="right")
