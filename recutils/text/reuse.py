"""An LRU cache of text features, so that a sweep over other parameters does not refit them.

Keys are digests of the input, and results are deterministic given a seed. So the cache changes
the time that a fit takes and nothing else.
"""

import hashlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

MAX_BYTES = 2**29


def _estimate_bytes(value: Any) -> int:
    if is_dataclass(value):
        return sum(_estimate_bytes(getattr(value, field.name)) for field in fields(value))
    if isinstance(value, list):
        return 64 * len(value)  # about one short string each
    return value.nbytes if isinstance(value, np.ndarray) else 0


@cached(LRUCache(MAX_BYTES, _estimate_bytes), lambda key, _: key, threading.Lock())
def get_or_compute(key: Hashable, compute: Callable[[], Any]) -> Any:
    """Return the cached result for ``key``, or else call ``compute`` and cache its result."""
    return compute()


def forget_features() -> None:
    """Clear the cached text features, which take at most 512 MB."""
    get_or_compute.cache_clear()


def hash_arrays(*arrays: np.ndarray) -> str:
    digests = (hashlib.sha256(np.ascontiguousarray(array).data).digest() for array in arrays)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def hash_texts(texts: list[str] | np.ndarray) -> str:
    """Python's string hashes have 64 bits, and are stable for as long as the cache exists."""
    return hash_arrays(*(np.fromiter(map(f, texts), np.int64, len(texts)) for f in (hash, len)))
