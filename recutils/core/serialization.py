"""Python values as JSON plus arrays, and back. Decoding constructs only the listed types."""

import datetime
import io
import os
from collections.abc import Callable
from dataclasses import fields
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from scipy import sparse

type Arrays = dict[str, np.ndarray]

#: The dataclasses that a saved model may contain, by tag.
SERIALIZABLE: dict[str, type] = {}

#: Types that are stored as their ``str``: each one's tag, its class and its parser.
TEXT_TYPES: dict[str, tuple[type, Any]] = {
    "uuid": (UUID, UUID),
    "decimal": (Decimal, Decimal),
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "path": (os.PathLike, Path),
}


def serializable[Class: type](tag: str) -> Callable[[Class], Class]:
    """Allow a dataclass in saved models. Files hold ``tag`` and its field names, not its name."""

    def register(cls: Class) -> Class:
        SERIALIZABLE[tag] = cls
        return cls

    return register


class Codec:
    """Encodes values as JSON whose objects each name a type. Their arrays go in ``arrays``."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    def encode(self, value: Any) -> Any:
        match value:
            case np.generic():
                return self.encode(value.item())
            case None | bool() | int() | float() | str():
                return value
            case _ if value is pd.NA or value is pd.NaT:
                return None
            case list():
                return list(map(self.encode, value))
            case tuple():
                return {"tuple": self.encode(list(value))}
            case set() | frozenset():
                return {"set": self.encode(list(value))}
            case dict():
                return {"dict": [self.encode(list(pair)) for pair in value.items()]}
            case bytes():
                return {"bytes": value.hex()}
            case np.ndarray() if value.dtype.kind in "OU":
                return {"objects": self.encode(value.tolist())}
            case np.ndarray():
                return {"array": self.add_array(value)}
            case sparse.csr_array():
                return {"csr": self.encode([value.data, value.indices, value.indptr, value.shape])}
            case pd.Index():
                tag = "object_index" if value.dtype == object else "index"
                return {
                    tag: [list(map(self._encode_cell, value.tolist())), self.encode(value.name)]
                }
            case pd.Series():
                return {"series": self.encode([value.to_frame(), value.name])}
            case pd.DataFrame():
                return {"table": self._encode_frame(value)}
        for tag, (cls, _) in TEXT_TYPES.items():
            if isinstance(value, cls):
                return {"text": [tag, str(value)]}
        for tag, cls in SERIALIZABLE.items():
            if type(value) is cls:
                values = {field.name: getattr(value, field.name) for field in fields(cls)}
                return {"object": [tag, self.encode(values)]}
        raise TypeError(f"a {type(value).__name__} cannot be saved in a model")

    def decode(self, value: Any) -> Any:
        match value:
            case list():
                return [self.decode(x) if type(x) in (list, dict) else x for x in value]
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"set": items}:
                return set(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"bytes": text}:
                return bytes.fromhex(text)
            case {"objects": items}:
                return np.array(self.decode(items), dtype=object)
            case {"array": key}:
                return self.arrays[key]
            case {"csr": parts}:
                *arrays, shape = self.decode(parts)
                return sparse.csr_array(tuple(arrays), shape)
            case {"index": parts} | {"object_index": parts}:
                labels, name = self.decode(parts)
                dtype = None if "index" in value else object
                return pd.Index(labels, dtype, name=name, tupleize_cols=False)
            case {"series": parts}:
                frame, name = self.decode(parts)
                return frame.iloc[:, 0].rename(name)
            case {"table": parts}:
                return self._decode_frame(*self.decode(parts))
            case {"text": [tag, text]}:
                return TEXT_TYPES[tag][1](text)
            case {"object": [tag, values]}:
                return SERIALIZABLE[tag](**self.decode(values))
            case dict():
                raise ValueError(f"unknown type tag {list(value)}")
        return value

    def add_array(self, array: np.ndarray) -> str:
        key = str(len(self.arrays))
        self.arrays[key] = np.asarray(array, order="C")
        return key

    def read_parquet(self, key: str) -> pd.DataFrame:
        return pd.read_parquet(io.BytesIO(self.arrays[key].tobytes()))

    def _encode_cell(self, cell: Any) -> Any:
        """Ids and labels are compared as strings, so one of an unlisted type is saved as text."""
        try:
            return cell if type(cell) in (int, str) else self.encode(cell)
        except TypeError:
            return str(cell)

    def _encode_frame(self, frame: pd.DataFrame) -> list[Any]:
        # Parquet keeps dtypes, but cannot hold a column of mixed types.
        table = frame.reset_index(drop=True).set_axis(map(str, range(frame.shape[1])), axis=1)
        mixed = [name for name, dtype in table.dtypes.items() if dtype in (object, "category")]
        parquet = np.frombuffer(table.drop(columns=mixed).to_parquet(), np.uint8)
        cells = [[name, list(map(self._encode_cell, table[name].tolist()))] for name in mixed]
        return [self.add_array(parquet), cells, self.encode([frame.index, frame.columns])]

    def _decode_frame(self, key: str, cells: list, axes: list[pd.Index]) -> pd.DataFrame:
        index, names = axes
        columns = dict(self.read_parquet(key).items())
        columns |= {name: pd.Series(values, dtype=object) for name, values in cells}
        ordered = {position: columns[str(position)] for position in range(len(names))}
        return pd.DataFrame(ordered, range(len(index))).set_axis(index).set_axis(names, axis=1)
