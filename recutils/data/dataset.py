"""The ``Dataset`` that every reader returns, and the cleaning that they share."""

import logging
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from recutils.data import preprocessing
from recutils.data.truth import Truth

logger = logging.getLogger("recutils")


@dataclass(frozen=True)
class LoadReport:
    """Counts of the rows that loading dropped or flagged.

    Attributes
    ----------
    rows_read
        Rows in the source.
    blank_ratings
        Rows dropped because their rating is blank.
    repeated_pairs
        Rows for which a later row has the same user and item. They are dropped, unless
        ``keep_duplicates=True``.
    repeated_texts
        Kept rows whose text the same user also wrote on another kept row.
    empty_texts
        Kept rows with no text, in a data set that has texts.
    """

    rows_read: int = 0
    blank_ratings: int = 0
    repeated_pairs: int = 0
    repeated_texts: int = 0
    empty_texts: int = 0


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Ratings, with side data for their users and items.

    Attributes
    ----------
    name
        The name or the file that it was loaded from.
    ratings
        ``user``, ``item``, ``rating`` and, where the source has them, ``text`` and ``timestamp``
        (UTC, without a time zone), in file order.
    items
        Side data indexed by item, or ``None``.
    users
        Side data indexed by user, or ``None``.
    folds
        Five ``(train, test)`` pairs for ``ml-100k`` and ``simulated-movies``, or ``None``.
    truth
        A simulator's ground truth, or ``None`` for real data.
    report
        Counts of the rows that loading dropped or flagged.
    """

    name: str
    ratings: pd.DataFrame
    items: pd.DataFrame | None = None
    users: pd.DataFrame | None = None
    folds: list[tuple[pd.DataFrame, pd.DataFrame]] | None = None
    truth: Truth | None = None
    report: LoadReport = field(default_factory=LoadReport)

    def __repr__(self) -> str:
        users, items = (self.ratings[column].nunique() for column in ("user", "item"))
        sizes = f"{len(self.ratings):,} ratings, {users:,} users, {items:,} items"
        return f"Dataset({self.name!r}: {sizes})"


def clean_dataset(data: Dataset, keep_duplicates: bool = False) -> Dataset:
    """Drop blank ratings and repeated pairs from ``data``, and fill in its report."""
    is_rated = data.ratings["rating"].notna()
    rated = data.ratings if is_rated.all() else data.ratings[is_rated]
    if rated.empty:
        raise ValueError(f"{data.name} contains no ratings.")
    if (is_infinite := np.isinf(rated["rating"])).any():
        raise ValueError(f"{data.name}, row {is_infinite.idxmax() + 1:,}: fix the infinite rating.")
    row_count = data.report.rows_read or len(data.ratings)
    if blank_count := row_count - len(rated):
        logger.warning(f"Dropped {blank_count:,} rows with a blank rating.")
    is_superseded = preprocessing.find_superseded_rows(rated)
    superseded_count, empty_count = int(is_superseded.sum()), 0
    ratings = rated.reset_index(drop=True)
    if superseded_count and not keep_duplicates:
        preprocessing.log_dropped_duplicates(superseded_count)
        ratings = preprocessing.filter_rows(rated, ~is_superseded)
    if "text" in ratings:
        ratings["text"] = ratings["text"].fillna("").astype(str)
        empty_count = int((ratings["text"].eq("") | ratings["text"].str.isspace()).sum())
    if copy_count := int(preprocessing.repeated_texts(ratings).sum()):
        logger.warning(
            f"{copy_count:,} rows have a text that their user also wrote on another row."
        )
    report = LoadReport(row_count, blank_count, superseded_count, copy_count, empty_count)
    return replace(data, ratings=ratings, report=report)


def parse_unix_times(times: pd.Series, unit: str = "s") -> pd.Series:
    """Convert Unix times to ``datetime64[ns]``, the dtype that every reader returns."""
    return pd.to_datetime(times, unit=unit).astype("datetime64[ns]")


def make_contiguous_folds(ratings: pd.DataFrame) -> list[tuple[pd.DataFrame, pd.DataFrame]]:
    """Make five folds as MovieLens 100K does: fold k tests on the k-th fifth of the rows.

    Like its files ``u1.base`` to ``u5.test``, each table is sorted by user, then item.
    """
    table = ratings.sort_values(["user", "item"])
    test_folds = table.index * 5 // len(ratings)
    return [(table[test_folds != k].copy(), table[test_folds == k].copy()) for k in range(5)]
