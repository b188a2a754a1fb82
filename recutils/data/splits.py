"""Splitting ratings into training, validation and test sets."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from recutils.core.columns import get_timestamps, require_columns
from recutils.core.ids import encode_pairs
from recutils.core.interactions import sort_oldest_first
from recutils.data.preprocessing import ID_COLUMNS

logger = logging.getLogger("recutils")


def split(
    ratings: pd.DataFrame,
    seed: int = 0,
    by: str = "random",
    sizes: Sequence[float] = (0.8, 0.1, 0.1),
) -> tuple[pd.DataFrame, ...]:
    """Split the rows into one table for each of ``sizes``. Every row is kept, with its index.

    ``by="random"`` orders the rows by ``numpy.random.default_rng(seed).permutation(n)``;
    ``by="time"`` orders them from the oldest, with ties in table order, and ignores ``seed``.
    With the default sizes, the first ``int(0.8 * n)`` rows train, those up to ``int(0.9 * n)``
    validate, and the rest test.

    The rows of a repeated user and item stay together, in the part that the last of them falls in.
    """
    require_columns(ratings, ID_COLUMNS, "ratings", allow_blanks=False)
    fractions = np.asarray(sizes, dtype=float)
    is_valid = fractions.ndim == 1 and len(fractions) >= 2 and (fractions > 0).all()
    if not is_valid or not np.isclose(sum(fractions), 1):
        raise ValueError(f"sizes must be 2 or more positive numbers that sum to 1; got {sizes!r}.")
    row_count = len(ratings)
    if by == "random":
        order = np.random.default_rng(seed).permutation(row_count)
    elif by == "time":
        require_columns(ratings, ["timestamp"], "ratings", allow_blanks=False)
        times = get_timestamps(ratings)
        assert times is not None
        order = sort_oldest_first(times)
    else:
        raise ValueError(f"by must be 'random' or 'time'; got {by!r}.")

    # Rounding is needed because 0.7 + 0.1 < 0.8 in floating point.
    boundaries = [int(round(float(x), 12) * row_count) for x in np.cumsum(fractions)[:-1]]
    parts = np.empty(row_count, dtype=int)
    parts[order] = np.searchsorted(boundaries, np.arange(row_count), side="right")
    [keys] = encode_pairs(ratings)
    if count := pd.Index(keys).duplicated().sum():
        logger.warning(f"{count:,} rows repeat a user and item; each pair stays in one part.")
        pairs = pd.Series(parts).groupby(keys)
        parts = pairs.transform("max" if by == "time" else "last").to_numpy()
    tables = tuple(ratings.take(order[parts[order] == part]) for part in range(len(fractions)))
    if any(table.empty for table in tables):
        raise ValueError(f"{row_count} rows are too few for sizes={sizes!r}: a part is empty.")
    return tables
