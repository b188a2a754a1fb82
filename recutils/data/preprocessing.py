"""Deduplication and k-core filtering of a ratings DataFrame."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from recutils.core.columns import get_timestamps, require_columns
from recutils.core.ids import IdIndex, encode_pairs, pack_pairs
from recutils.core.interactions import find_superseded
from recutils.data.hashing import find_duplicate_candidates

logger = logging.getLogger("recutils")

ID_COLUMNS = ["user", "item"]


def find_superseded_rows(ratings: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows for which a later row has the same user and item."""
    is_superseded = np.zeros(len(ratings), dtype=bool)
    rows = find_duplicate_candidates(ratings["user"], ratings["item"])
    candidates = _take_rows(ratings.filter([*ID_COLUMNS, "timestamp"]), rows)
    [keys] = encode_pairs(candidates)
    is_repeated = pd.Index(keys).duplicated(keep=False)
    if is_repeated.any():  # only these rows need valid timestamps
        times = get_timestamps(candidates[is_repeated])
        is_superseded[rows[is_repeated]] = find_superseded(keys[is_repeated], times)
    return is_superseded


def repeated_texts(ratings: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows whose nonblank text the same user also wrote on another row."""
    is_repeated = np.zeros(len(ratings), dtype=bool)
    if "text" in ratings:
        table = ratings[["user"]].assign(text=ratings["text"].fillna(""))
        rows = find_duplicate_candidates(table["user"], table["text"])
        table = _take_rows(table, rows)
        keys = pack_pairs(IdIndex.from_ids(table["user"])[1], pd.factorize(table["text"])[0])
        is_nonblank = (table["text"].str.strip() != "").to_numpy(dtype=bool)
        is_repeated[rows] = is_nonblank & pd.Index(keys).duplicated(keep=False)
    return is_repeated


def _take_rows(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """``table.iloc[rows]`` for sorted ``rows``. Arrow would first concatenate a column's chunks."""
    mask = np.zeros(len(table), dtype=bool)
    mask[rows] = True
    return filter_rows(table, mask)


def filter_rows(table: pd.DataFrame, mask: np.ndarray) -> pd.DataFrame:
    """Return ``table[mask]`` with a default index, several times faster than pandas does."""
    with ThreadPoolExecutor() as pool:  # NumPy and Arrow release the GIL
        arrays = pool.map(lambda column: column.array[mask], [x for _, x in table.items()])
    return pd.DataFrame(dict(zip(table.columns, arrays, strict=True)), copy=False)


def drop_duplicates(ratings: pd.DataFrame) -> pd.DataFrame:
    """Keep one row for each user and item: the latest, or the last in the table on a tie.

    The rows keep their order and their index. The number dropped is logged.
    """
    require_columns(ratings, ID_COLUMNS, "ratings", allow_blanks=False)
    is_superseded = find_superseded_rows(ratings)
    log_dropped_duplicates(is_superseded.sum())
    return ratings[~is_superseded].copy()


def log_dropped_duplicates(count: int) -> None:
    if count:
        logger.warning(f"Dropped {count:,} rows that repeat a user and item; kept the latest.")


def k_core(ratings: pd.DataFrame, k: int) -> pd.DataFrame:
    """Keep the largest subset in which every user has ``k`` items and every item has ``k`` users.

    Dropping a user can put an item below ``k``, so the filter repeats until nothing changes.
    A repeated pair counts once. The rows keep their order and their index.
    """
    require_columns(ratings, ID_COLUMNS, "ratings", allow_blanks=False)
    if not isinstance(k, int | np.integer) or k < 1:
        raise ValueError(f"k must be an integer of at least 1; got {k!r}.")
    users, items = (IdIndex.from_ids(ratings[column])[1] for column in ID_COLUMNS)
    is_first = ~pd.Index(pack_pairs(users, items)).duplicated()
    rows = np.arange(len(ratings))
    while True:
        is_kept = np.ones(len(rows), dtype=bool)
        for indices in (users[rows], items[rows]):
            is_kept &= np.bincount(indices, is_first[rows])[indices] >= k
        if is_kept.all():
            break
        rows = rows[is_kept]
    if dropped_count := len(ratings) - len(rows):
        logger.warning(f"The {k}-core filter dropped {dropped_count:,} of {len(ratings):,} rows.")
    return ratings.iloc[rows].copy()
