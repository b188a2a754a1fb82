"""Converting a column to ids, ratings or review texts."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recutils.core.ids import IdIndex
from recutils.data.ratings_file.table import STRING, Column, convert_to_strings

logger = logging.getLogger("recutils")

MAX_RATING = 1e6
MAX_CELL_CHARACTERS = 2**17  # the csv module's field limit, applied to every format


def parse_numbers(strings: pd.Series) -> pd.Series:
    """Return floats, with NaN for any other string. A decimal comma is read as a point."""
    strings = strings.str.replace("−", "-").str.replace(",", ".")
    is_number = strings.str.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
    return strings.where(is_number).astype("float64[pyarrow]").astype(float)


def parse_ids(column: Column) -> np.ndarray | pd.Series:
    """Return integers if every id is a plain one of up to 15 digits, and otherwise strings."""
    is_plain = pd.api.types.is_integer_dtype(column.values)
    if column.values.dtype == STRING:  # only digits, and no leading zero
        if _is_clean_text(column.values):
            return column.values.astype(str)
        strings = pa.array(column.values)
        is_plain = pc.all(pc.ascii_is_decimal(strings)).as_py() and (
            pc.starts_with(strings, "0").equals(pc.equal(strings, "0"))
        )
    integers = column.cast(pa.int64()) if is_plain else None
    if integers is not None and integers.min() >= 0 and integers.max() < 1e15:
        return integers
    ids, (codes, distinct_values) = column.distinct_strings, column.factorized
    column.raise_if_invalid(ids == "", "is a blank id. Fill it in, or delete the row.")
    column.raise_if_invalid(
        ids.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d"),
        "is an id that has been rounded like a number. Export the ids again, as text.",
    )
    if pd.api.types.infer_dtype(distinct_values) not in ("string", "integer"):
        index, indices = IdIndex.from_ids(distinct_values)  # merges 196, 196.0 and "196"
        ids = convert_to_strings(pd.Series(index.ids[indices])).str.strip()
    for suffix in ("", r"\.0"):  # pandas writes integers as floats beside a missing value
        if ids.str.fullmatch(r"(0|-?[1-9][0-9]{0,14})" + suffix).all():
            return ids.str.removesuffix(".0").astype("int64[pyarrow]").to_numpy("int64")[codes]
    return column.expand_to_rows(ids.astype(str))


def _is_clean_text(ids: pd.Series) -> bool:
    """The fast path: whether ``ids`` are not all numbers, and none is blank, padded or rounded."""
    if ids.head(200).str.fullmatch(r"-?[\d.]*").all() or ids.hasnans:
        return False
    strings = pa.table({"ids": ids})["ids"]
    buffers = (
        np.frombuffer(chunk.buffers()[2], np.uint8) for chunk in strings.chunks if len(chunk)
    )
    return pc.min(pc.binary_length(strings)).as_py() > 0 and all(
        ord("+") < data.min() and data.max() <= ord("~") for data in buffers
    )


def parse_ratings(column: Column, na_values: Sequence[object]) -> np.ndarray:
    """Return floats, with NaN for a blank or one of ``na_values``."""
    ratings = column.cast(pa.float64()) if column.values.dtype.kind != "b" else None
    if (
        na_values
        or ratings is None
        or not -MAX_RATING <= ratings.min() <= ratings.max() <= MAX_RATING
    ):
        ratings = column.expand_to_rows(_parse_rating_strings(column, na_values)).to_numpy()
    if np.fmin.reduce(ratings) == -1 and np.nanmax(ratings) > 2 and 0 not in np.trunc(ratings):
        logger.warning("Kept -1 as a rating. If it means unrated, pass na_values=-1.")
    return ratings


def _parse_rating_strings(column: Column, na_values: Sequence[object]) -> pd.Series:
    strings = column.distinct_strings
    ratings = parse_numbers(strings)
    na_strings = convert_to_strings(pd.Series(["", *na_values], dtype=object))
    is_blank = strings.isin(na_strings) | ratings.isin(parse_numbers(na_strings).dropna())
    ratings = ratings.mask(is_blank)
    column.raise_if_invalid(
        ~is_blank & ~np.isfinite(ratings),
        "is not a finite number. If it means unrated, pass it in na_values=. Otherwise convert "
        "the column in pandas and pass the DataFrame. For ratings such as '3/5': `read_ratings("
        f"{column.table.pandas_call}.replace({{{column.label}: r'\\s*/.*'}}, '', regex=True))`.",
    )
    could_be_thousands = strings.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}")
    if could_be_thousands.sum() == strings.str.contains(",").sum():
        column.raise_if_invalid(
            could_be_thousands, "could be a fraction or thousands. Write it without the comma."
        )
    column.raise_if_invalid(
        ratings.abs() > MAX_RATING,
        f"exceeds the limit of {MAX_RATING:,.0f} for a rating. Name the right column with rating=.",
    )
    return ratings


def parse_texts(column: Column) -> pd.Series:
    """Return the reviews as written, with ``""`` for a missing one and LF for CRLF."""
    texts = convert_to_strings(column.values)
    array = pa.table({"text": texts})["text"]
    if pc.max(pc.binary_length(array)).as_py() > MAX_CELL_CHARACTERS:  # bytes >= characters
        column.raise_if_invalid(
            column.distinct_strings.str.len() > MAX_CELL_CHARACTERS,
            f"exceeds the limit of {MAX_CELL_CHARACTERS:,} characters. Shorten it.",
        )
    # Searching the data buffers is 20 times faster than a replace that changes nothing.
    if any(b"\r" in bytes(chunk.buffers()[2] or b"") for chunk in array.chunks):
        texts = texts.str.replace("\r\n", "\n")
    return texts.astype(str)
