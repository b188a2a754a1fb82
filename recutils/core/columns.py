"""Validation and parsing of the columns of a ratings DataFrame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd


def require_columns(
    frame: Any, columns: Sequence[str], name: str, allow_blanks: bool = True
) -> None:
    """Raise unless ``frame``, the argument called ``name``, is a DataFrame with ``columns``."""
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"{name} must be a DataFrame with the columns {list(columns)}, such as a data set's "
            f".ratings, not {type(frame).__name__}."
        )
    if missing := [column for column in columns if column not in frame.columns]:
        raise ValueError(
            f"{name} has no {' or '.join(map(repr, missing))} column; it has "
            f"{list(frame.columns)}. Rename them, or load the file with recutils.read_ratings."
        )
    for column in [] if allow_blanks else columns:
        if count := frame[column].isna().sum():
            raise ValueError(f"{count:,} rows have no {column!r}. Fill it in, or drop those rows.")


def validate_ratings(values: Any, row_count: int, *, allow_blanks: bool = False) -> np.ndarray:
    """Return ``values`` as float64, or raise an error that names the first invalid row."""
    if np.ndim(values) != 1 or len(values) != row_count:
        raise ValueError(f"Expected {row_count} ratings, one per row, got {np.shape(values)}.")
    raw = pd.Series(values)
    ratings = pd.to_numeric(raw, errors="coerce").to_numpy(np.float64, na_value=np.nan, copy=True)
    is_invalid = ~np.isfinite(ratings)
    if allow_blanks:
        is_invalid &= raw.notna().to_numpy()
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"The rating in row {raw.index[row]} is {raw.tolist()[row]!r}, not a finite "
            f"number ({is_invalid.sum():,} invalid in total). Correct or drop those rows."
        )
    return ratings


def get_texts(frame: pd.DataFrame) -> np.ndarray:
    """Return ``text`` as an object array, with "" for a blank or for a missing column."""
    if "text" not in frame.columns:
        return np.full(len(frame), "", dtype=object)
    return frame["text"].astype("string").fillna("").to_numpy(dtype=object)


def has_text(texts: np.ndarray) -> np.ndarray:
    """Return a mask of the ``texts`` that are not blank."""
    return np.fromiter((not text.isspace() and text != "" for text in texts), bool, len(texts))


def get_timestamps(frame: pd.DataFrame) -> np.ndarray | None:
    """Return ``timestamp`` as float64, NaN where blank, or ``None`` if there is no such column.

    Dates become Unix seconds, and numbers are unchanged. Text must be in ISO 8601 format.
    """
    if "timestamp" not in frame:
        return None
    column = frame["timestamp"].infer_objects()
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    dates = pd.to_datetime(column, utc=True, format="ISO8601", errors="coerce")
    if (is_invalid := (dates.isna() & column.notna()).to_numpy()).any():
        raise ValueError(
            f"'timestamp' holds text that is not an ISO 8601 time, such as "
            f"{column[is_invalid].iloc[0]!r}. Convert it with pandas.to_datetime first."
        )
    return convert_to_unix_seconds(dates)


def get_unix_seconds(frame: pd.DataFrame) -> np.ndarray:
    """Return ``timestamp`` in Unix seconds. Numbers are rejected, since their unit is unknown."""
    column = frame.get("timestamp", pd.Series(np.nan, range(len(frame))))
    if not pd.api.types.is_datetime64_any_dtype(column) and column.notna().any():
        raise ValueError("'timestamp' must hold dates. Convert it with pandas.to_datetime first.")
    return convert_to_unix_seconds(column)


def convert_to_unix_seconds(dates: pd.Series) -> np.ndarray:
    """Return ``dates`` as float64 seconds since 1970, NaN where blank. A naive date is in UTC."""
    elapsed = pd.to_datetime(dates, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return elapsed.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
