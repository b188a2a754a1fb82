"""The definition of id equality, and the mapping from ids to the indices that models use."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from recutils.core.serialization import serializable

#: The index of an id that is not in an ``IdIndex``. It selects the last row of a table.
UNKNOWN = -1
DIGEST_PREFIX = "sha256:"


@serializable("id_index")
@dataclass(frozen=True, eq=False)
class IdIndex:
    """Indexes ids in order of appearance. ``196``, ``196.0`` and ``"196"`` are one id.

    Ids are compared as strings, so ``"007"`` and ``7`` are two.
    """

    ids: pd.Index
    has_digests: bool = False  # whether some ids have been replaced by their digests

    @classmethod
    def from_ids(cls, ids: Any) -> tuple["IdIndex", np.ndarray]:
        """Return the index of the distinct ``ids``, and the index of each element."""
        indices, unique_ids = _factorize_ids(ids)
        if unique_ids.dtype == object:  # only a mixed column can hold one id in two types
            merged, _ = pd.factorize(_format_ids(unique_ids))
            indices = merged[indices]
            unique_ids = unique_ids[np.unique(merged, return_index=True)[1]]
        return cls(unique_ids), indices

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def table_size(self) -> int:
        """The row count of a table with one row per id, and a last row for ``UNKNOWN``."""
        return len(self.ids) + 1

    def get_indices(self, ids: Any) -> np.ndarray:
        """Return the index of each id, or ``UNKNOWN``."""
        inverse, unique_ids = _factorize_ids(ids)
        if unique_ids.dtype == self.ids.dtype and unique_ids.dtype != object:
            indices = self.ids.get_indexer(unique_ids)
        else:
            indices = self._strings.get_indexer(_format_ids(unique_ids))
        if self.has_digests and (is_unknown := indices == UNKNOWN).any():
            indices[is_unknown] = self._strings.get_indexer(_hash_ids(unique_ids[is_unknown]))
        return indices[inverse]

    def pseudonymize(self, indices: np.ndarray) -> "IdIndex":
        """Return a copy that still finds the ids at ``indices``, but holds only their digests."""
        if len(indices) == 0:
            return self
        ids = self.ids.to_numpy(dtype=object, copy=True)
        ids[indices] = _hash_ids(self.ids[indices])
        return IdIndex(pd.Index(ids, dtype=object, tupleize_cols=False), has_digests=True)

    def with_ids(self, ids: Any) -> "IdIndex":
        """Return a copy with the unknown ones among ``ids`` appended."""
        unique_ids = IdIndex.from_ids(ids)[0].ids
        new_ids = unique_ids[self.get_indices(unique_ids) == UNKNOWN]
        if len(new_ids) == 0:
            return self
        if new_ids.dtype == self.ids.dtype:
            return replace(self, ids=self.ids.append(new_ids))
        return replace(self, ids=pd.Index([*self.ids, *new_ids], dtype=object, tupleize_cols=False))

    @cached_property
    def _strings(self) -> pd.Index:
        return _format_ids(self.ids)


@serializable("pair_set")
@dataclass(frozen=True, eq=False)
class PairSet:
    """User-item pairs with their own id indexes, so that they may name ids unknown to a model."""

    users: IdIndex
    items: IdIndex
    user_indices: np.ndarray
    item_indices: np.ndarray

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "PairSet":
        users, user_indices = IdIndex.from_ids(frame["user"])
        items, item_indices = IdIndex.from_ids(frame["item"])
        return cls(users, items, user_indices, item_indices)

    def encode(self, users: IdIndex, items: IdIndex) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's indices in ``users`` and in ``items``."""
        return (
            users.get_indices(self.users.ids)[self.user_indices],
            items.get_indices(self.items.ids)[self.item_indices],
        )


def pad_rows(table: np.ndarray, row_count: int) -> np.ndarray:
    """Return a copy of ``table`` with rows of zeros appended, up to ``row_count`` rows."""
    padding = np.zeros((row_count - len(table), *table.shape[1:]), dtype=table.dtype)
    return np.concatenate([table, padding])


def encode_ids(*columns: Any) -> list[np.ndarray]:
    """Return indices for each column of ids, equal exactly where the ids are."""
    index, first_indices = IdIndex.from_ids(columns[0])
    for column in columns[1:]:
        index = index.with_ids(column)
    return [first_indices, *map(index.get_indices, columns[1:])]


def encode_pairs(*frames: pd.DataFrame) -> list[np.ndarray]:
    """Return a key for each row of each frame, equal exactly where the user and the item are."""
    users, items = (encode_ids(*(frame[side] for frame in frames)) for side in ("user", "item"))
    return list(map(pack_pairs, users, items))


def pack_pairs(users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return one int64 key for each pair of indices. Either index may be ``UNKNOWN``."""
    return (users.astype(np.int64, copy=False) << 32) + items


def _factorize_ids(ids: Any) -> tuple[np.ndarray, pd.Index]:
    column = ids if isinstance(ids, pd.Series | pd.Index) else pd.Series(ids)
    indices, uniques = pd.factorize(column)
    if (indices < 0).any():
        row, name = np.argmax(indices < 0), column.name or "id"
        raise ValueError(f"Row {row} has no {name}. Fill it in, or drop the row.")
    if uniques.dtype.kind == "f":
        dtype = np.dtype(getattr(uniques.dtype, "numpy_dtype", uniques.dtype))
        if (np.abs(uniques) >= 2 ** (np.finfo(dtype).nmant + 1)).any():
            raise ValueError(f"Ids this long lose digits as {dtype}. Read the id columns as text.")
    if uniques.dtype == np.int64 or isinstance(uniques.dtype, pd.StringDtype):
        return indices, uniques.rename(None)
    values = [_normalize_id(value) for value in uniques.tolist()]
    # pandas would cast [1, 2.5] to floats, which rounds long integers.
    has_fractions = any(isinstance(value, float) for value in values)
    return indices, pd.Index(values, dtype=object if has_fractions else None, tupleize_cols=False)


def _normalize_id(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _hash_ids(ids: pd.Index) -> list[str]:
    return [
        text
        if text.startswith(DIGEST_PREFIX)
        else DIGEST_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:32]
        for text in _format_ids(ids)
    ]


def _format_ids(ids: pd.Index) -> pd.Index:
    return pd.Index([str(_normalize_id(value)) for value in ids.tolist()], dtype=object)
