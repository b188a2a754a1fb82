"""``read_ratings`` against ``pandas.read_csv``, on generated files of two million rows.

``read_ratings`` also validates every value, converts the times and drops duplicate pairs.
"""

import logging
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import BenchmarkResult, measure_time
from recutils.data import read_ratings

ROW_COUNT, USER_COUNT, ITEM_COUNT = 2_000_000, 100_000, 20_000
TARGET_RATIO = 0.5  # at most twice pandas' time


def generate_tables(row_count: int) -> dict[str, pd.DataFrame]:
    """Return the same ratings with different types of column."""
    rng = np.random.default_rng(0)
    integers = pd.DataFrame(
        {
            "user": rng.integers(USER_COUNT, size=row_count),
            "item": (ITEM_COUNT * rng.random(row_count) ** 2).astype(int),
            "rating": rng.integers(1, 11, row_count) / 2,
            "timestamp": rng.integers(10**9, 17 * 10**8, row_count),
        }
    )
    ids = np.array([f"A{rng.bytes(6).hex().upper()}" for _ in range(USER_COUNT)], dtype=object)
    strings = integers.assign(
        user=ids[integers["user"]],
        item=ids[integers["item"]],
        timestamp=pd.to_datetime(integers["timestamp"], unit="s"),
    )
    words = [rng.bytes(rng.integers(1, 5)).hex() for _ in range(5_000)]
    phrases = np.array([" ".join(row) for row in rng.choice(words, (50_000, 8))], dtype=object)
    texts = rng.choice(phrases, row_count) + ', "good" ' + rng.choice(phrases, row_count)
    return {
        "integer ids and Unix times": integers,
        "string ids and ISO times": strings,
        "string ids, ISO times and reviews": strings.assign(text=texts),
    }


def clean_with_pandas(rows: pd.DataFrame) -> pd.DataFrame:
    """Convert the times and keep each pair's latest row."""
    unit = "s" if rows["timestamp"].dtype.kind == "i" else None
    rows = rows.assign(timestamp=pd.to_datetime(rows["timestamp"], unit=unit))
    duplicates = rows[rows.duplicated(["user", "item"], keep=False)]
    is_superseded = duplicates.sort_values("timestamp", kind="stable").duplicated(
        ["user", "item"], keep="last"
    )
    return rows.drop(is_superseded.index[is_superseded])


def run_benchmark(row_count: int = ROW_COUNT) -> list[BenchmarkResult]:
    logging.getLogger("recutils").setLevel(logging.ERROR)
    results = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "ratings.csv")
        for name, table in generate_tables(row_count).items():
            table.to_csv(path, index=False)
            seconds, ratings = measure_time(partial(read_ratings, path))
            peer_seconds, rows = measure_time(partial(pd.read_csv, path))
            cleaning_seconds, latest = measure_time(partial(clean_with_pandas, rows), repeats=3)
            columns = rows.columns.drop("timestamp")
            pd.testing.assert_frame_equal(ratings[columns], latest[columns].reset_index(drop=True))
            note = (
                f"A generated CSV file of {path.stat().st_size / 1e6:.0f} MB. Only `read_ratings` "
                f"converts the times, and drops the {len(rows) - len(ratings):,} repeated pairs. "
                f"With those steps, pandas takes {peer_seconds + cleaning_seconds:.2f} s."
            )
            job = f"`read_ratings`, {row_count:,} rows with {name}"
            results.append(
                BenchmarkResult(job, "`pandas.read_csv`", seconds, peer_seconds, TARGET_RATIO, note)
            )
    return results
