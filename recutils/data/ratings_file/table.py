"""A parsed table and its columns, which can locate an invalid value in the source file."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

STRING = "string[pyarrow]"  # its .str methods run in Arrow, not in Python


@dataclass(frozen=True)
class Table:
    """The cells below the header, with rows and columns numbered from 0."""

    path: Path
    cells: pd.DataFrame
    headers: list[str]  # empty if there is no header
    locate_row: Callable[[int], str]  # such as "line 7"; may be slow, so only errors call it
    pandas_call: str  # the expression that loads it in pandas, for error messages


@dataclass(frozen=True)
class Column:
    """One column. Where a cast fails, each distinct value is parsed once, as a string."""

    table: Table
    label: str
    values: pd.Series

    @cached_property
    def factorized(self) -> tuple[np.ndarray, pd.Index]:
        try:
            return pd.factorize(self.values, use_na_sentinel=False)
        except (TypeError, NotImplementedError):  # nested values, such as {"$oid": "5f2b"}
            return pd.factorize(self.values.map(str, na_action="ignore"), use_na_sentinel=False)

    @cached_property
    def distinct_strings(self) -> pd.Series:
        strings = convert_to_strings(pd.Series(self.factorized[1]))
        return strings.str.strip().str.strip("\u200b\ufeff")  # zero-width spaces too

    def cast(self, *arrow_types: pa.DataType) -> np.ndarray | None:
        """The fast path: cast to the first type that fits every value, or else return None."""
        dtype = self.values.dtype
        if dtype in (np.int64, np.float64) and pa.from_numpy_dtype(dtype) == arrow_types[0]:
            return self.values.to_numpy(copy=True)
        for arrow_type in arrow_types:
            with suppress(pa.ArrowException, OverflowError):
                array = pa.array(self.values, from_pandas=True)
                if pa.types.is_large_string(array.type) and pc.any(pc.equal(array, "")).as_py():
                    array = pc.if_else(pc.equal(array, ""), None, array)
                return np.require(array.cast(arrow_type), requirements="W")
        return None

    def expand_to_rows(self, distinct_values: pd.Series) -> pd.Series:
        """Map one value per distinct string to one value per row."""
        return pd.Series(distinct_values.array[self.factorized[0]], self.values.index, copy=False)

    def raise_if_invalid(self, is_invalid: pd.Series, cause: str) -> None:
        """Raise a ``ValueError`` for the first row whose distinct string ``is_invalid``."""
        if is_invalid.any():
            rows = np.flatnonzero(self.expand_to_rows(is_invalid))
            location = self.table.locate_row(self.values.index[rows[0]])
            value = self.distinct_strings[is_invalid].iloc[0][:60]
            count = f" ({len(rows):,} rows have this error.)" if len(rows) > 1 else ""
            raise ValueError(
                f"{self.table.path}, {location}, column {self.label}: {value!r} {cause}{count}"
            )


def convert_to_strings(values: pd.Series) -> pd.Series:
    """Return Arrow strings, with ``""`` for a missing value."""
    return values.astype(STRING).fillna("")


def drop_blank_rows(cells: pd.DataFrame) -> pd.DataFrame:
    """Drop the rows whose cells are all blank."""
    is_blank = np.ones(len(cells), dtype=bool)
    for _, values in cells.items():
        is_blank &= np.asarray(
            values.eq("") | values.str.isspace() if values.dtype == STRING else values.isna(), bool
        )
        if not is_blank.any():
            return cells
    return cells[~is_blank]
