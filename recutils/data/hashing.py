"""A hash prefilter for duplicate detection, which leaves few rows for the exact comparison."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa

from recutils.core.ids import IdIndex

MULTIPLIERS = np.array([0x61C8864680B583EB, 0x2545F4914F6CDD1D])  # odd; one per column
BLOCK_SIZE = 2**16  # temporary arrays of this length stay in the CPU cache


def find_duplicate_candidates(first: pd.Series, second: pd.Series) -> np.ndarray:
    """Return the indices of all rows that repeat a pair of values, and a few false positives."""
    if len(first) < 2:
        return np.zeros(0, np.int64)
    with ThreadPoolExecutor() as pool:  # NumPy releases the GIL
        hashes = np.bitwise_xor(*pool.map(_hash_column, (first, second), MULTIPLIERS))
    # A hash table of every row misses the CPU cache, so sort the hashes instead.
    sorted_hashes = np.sort(hashes)
    is_candidate = np.zeros(2**20, dtype=bool)
    is_candidate[sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]] >> 12] = True
    return np.flatnonzero(
        np.concatenate([is_candidate.take(x >> 12) for x in _split_blocks(hashes)])
    )


def _hash_column(values: pd.Series, multiplier: np.int64) -> np.ndarray:
    """Return 32-bit hashes that are equal wherever the ids in ``values`` are."""
    blocks: Iterable[np.ndarray]
    if isinstance(values.dtype, pd.StringDtype) and values.dtype.storage == "pyarrow":
        table = pa.table({"values": values}).cast(pa.schema({"values": pa.large_string()}))
        blocks = (_hash_strings(batch[0]) for batch in table.to_batches(BLOCK_SIZE) if len(batch))
    else:
        blocks = _split_blocks(
            np.asarray(values) if values.dtype == np.int64 else IdIndex.from_ids(values)[1]
        )
    return np.concatenate([(block * multiplier >> 32).astype(np.uint32) for block in blocks])


def _split_blocks(values: np.ndarray) -> list[np.ndarray]:
    return np.split(values, range(BLOCK_SIZE, len(values), BLOCK_SIZE))


def _hash_strings(strings: pa.LargeStringArray) -> np.ndarray:
    """Hash each string's first eight bytes and last eight, or all of a shorter one."""
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1, 8 * strings.offset)
    data = data if len(data) >= 8 else data.to_pybytes().ljust(8)
    words = np.ndarray(len(data) - 7, "V8", data, strides=1)  # one starts at every byte
    widths = np.minimum(np.diff(offsets), 8)

    def read_words(starts: np.ndarray) -> np.ndarray:
        if widths.min() == 8:
            return words[starts].view("<i8")
        clipped = np.minimum(starts, len(words) - 1)
        return words[clipped].view("<i8") >> 8 * (starts - clipped) << 8 * (8 - widths)

    mixed = read_words(offsets[:-1]) * MULTIPLIERS[0]
    mixed = (mixed ^ mixed >> 32) + read_words(offsets[1:] - widths)
    return mixed ^ mixed >> 29
