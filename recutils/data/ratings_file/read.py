"""Reading the user's own ratings, from files or a DataFrame."""

import csv
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from recutils.data.dataset import Dataset, LoadReport, clean_dataset
from recutils.data.ratings_file.columns import SYNONYMS, Choices, assign_roles
from recutils.data.ratings_file.formats import PARQUET_SUFFIXES, read_table, wrap_frame
from recutils.data.ratings_file.table import STRING, Column, Table
from recutils.data.ratings_file.times import parse_times
from recutils.data.ratings_file.values import parse_ids, parse_ratings, parse_texts

logger = logging.getLogger("recutils")

type RatingsSource = str | Path | Iterable[str | Path] | pd.DataFrame


def read_ratings(
    path: RatingsSource,
    *,
    user: str | int | None = None,
    item: str | int | None = None,
    rating: str | int | None = None,
    text: str | int | bool | None = None,
    timestamp: str | int | bool | None = None,
    time_format: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    quoting: bool | int | None = None,
    na_values: float | str | Iterable[float | str] | None = None,
    sheet: str | None = None,
    keep_duplicates: bool = False,
) -> pd.DataFrame:
    """Read ratings from delimited text, JSON Lines, Parquet, a workbook or a DataFrame.

    Columns are recognized by their headers, and logged. With no header, three or four columns are
    the user, the item, the rating and the time. Rows with a blank rating, and all but the latest
    row of a repeated user and item, are dropped and counted in the log.

    Parameters
    ----------
    path
        A file, a list of files, a directory of Parquet files, or a DataFrame. A file's suffix
        gives its format and compression; an unknown suffix means delimited text.
    user
        The user's column, by header or by position from 0. By default, inferred.
    item
        The item's column, likewise.
    rating
        The rating's column, likewise.
    text
        The review's column, likewise, or ``False`` to ignore it.
    timestamp
        The time's column, likewise, or ``False`` to ignore it.
    time_format
        A ``strptime`` format, or ``"%s"`` for Unix times, for dates that are ambiguous.
    encoding
        The encoding of a text file.
    separator
        The delimiter between cells. By default, inferred.
    quoting
        ``True`` if quotes enclose cells, as in CSV; ``False`` or ``csv.QUOTE_NONE`` if they are
        plain text. By default ``True``, but inferred for tab-separated text.
    na_values
        A rating, or a list of ratings, that means "unrated", such as ``-1`` or ``"N/A"``.
    sheet
        The sheet to read, if a workbook has several tables.
    keep_duplicates
        Keep every row of a repeated user and item.

    Returns
    -------
    pandas.DataFrame
        ``user``, ``item``, ``rating`` and, where the source has them, ``text`` and ``timestamp``.

    Raises
    ------
    ValueError
        The input is ambiguous or corrupt. The message gives the line and a remedy.
    """
    choices = {"user": user, "item": item, "rating": rating, "text": text, "timestamp": timestamp}
    data = read_source(path, time_format, encoding, separator, quoting, na_values, sheet, **choices)
    return clean_dataset(data, keep_duplicates).ratings


def read_source(
    source: RatingsSource,
    time_format: str | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    quoting: bool | int | None = None,
    na_values: Any = None,
    sheet: str | None = None,
    **choices: str | int | bool | None,
) -> Dataset:
    """Read the rows that have a rating, and count the others."""
    if unknown := set(choices) - set(SYNONYMS):
        raise TypeError(f"read_ratings has no option {', '.join(sorted(unknown))}.")
    choices = dict.fromkeys(SYNONYMS) | choices
    if isinstance(na_values, Mapping):
        raise TypeError(f"na_values must be a rating or a list of ratings; got {na_values!r}.")
    if na_values is not None:
        na_values = list(na_values) if pd.api.types.is_list_like(na_values) else [na_values]
    if quoting not in (None, *range(4)):
        raise ValueError(f"quoting must be True, False or a csv.QUOTE_* value; got {quoting!r}.")
    if quoting is not None:
        quoting = quoting is not False and quoting != csv.QUOTE_NONE

    if isinstance(source, pd.DataFrame):
        tables: Iterable[Table] = [wrap_frame(source, Path("DataFrame"), "frame")]
    else:
        tables = (
            _add_columns(read_table(path, choices, encoding, separator, quoting, sheet), partitions)
            for path, partitions in _list_files(source)
        )
    names, frames, row_count = [], [], 0
    for table in tables:
        names.append(str(table.path))
        if len(table.cells):
            frames.append(_convert_table(table, choices, na_values or [], time_format))
            row_count += len(table.cells)
    name = str(source) if isinstance(source, str | os.PathLike) else ", ".join(names) or "[]"
    if not (frames := [frame for frame in frames if len(frame)]):
        raise ValueError(f"{name} contains no ratings.")
    return Dataset(name, _concatenate_frames(frames), report=LoadReport(rows_read=row_count))


def _list_files(source: Any) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield each file, with the values that a Parquet directory such as ``rating=5/`` gives it."""
    for name in [source] if isinstance(source, str | os.PathLike) else source:
        if (path := Path(name).expanduser()).is_file():
            yield path, {}
            continue
        parts = [file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file()]
        parts = [part for part in parts if part.suffix.lower() in PARQUET_SUFFIXES]
        if not parts:
            raise FileNotFoundError(
                f"{path} is neither a file nor a directory of Parquet files. "
                "Pass a file of ratings, or a list of them."
            )
        for part in parts:
            if not any(x.startswith(("_", ".")) for x in part.parts):  # Spark skips these too
                pairs = [unquote(component).partition("=") for component in part.parent.parts]
                yield path / part, {key: value for key, equals, value in pairs if equals}


def _add_columns(table: Table, constants: dict[str, str]) -> Table:
    for header, value in constants.items():
        table.cells[table.cells.shape[1]] = value.replace("__HIVE_DEFAULT_PARTITION__", "")
        table.headers.append(header)
    return table


def _convert_table(
    table: Table, choices: Choices, na_values: Sequence[object], time_format: str | None
) -> pd.DataFrame:
    """Convert the columns of the rows that have a rating. Other rows are not validated."""
    if not table.headers:  # drop blank leading and trailing columns
        used = [k for k, x in table.cells.items() if x.dtype != STRING or x.ne("").any()]
        cells = table.cells.loc[:, used[0] : used[-1]]
        table = replace(table, cells=cells.set_axis(range(cells.shape[1]), axis=1))
    if str(table.cells.iloc[-1, 0]).strip(" :").lower() in ("total", "totals", "grand total"):
        location = table.locate_row(len(table.cells) - 1)
        raise ValueError(f"{table.path}, {location}: a row of totals. Delete it.")
    columns = {
        role: Column(table, repr(table.headers[k] if table.headers else k), table.cells[k])
        for role, k in assign_roles(table, choices).items()
    }
    ratings = parse_ratings(columns.pop("rating"), na_values)
    if (is_blank := np.isnan(ratings)).all():
        return pd.DataFrame()
    if is_blank.any():
        ratings = ratings[~is_blank]
        columns = {role: replace(c, values=c.values[~is_blank]) for role, c in columns.items()}
    parsers: dict[str, Callable[[Column], Any]] = {"user": parse_ids, "item": parse_ids}
    parsers |= {"text": parse_texts, "timestamp": partial(parse_times, time_format=time_format)}
    with ThreadPoolExecutor() as pool:  # Arrow releases the GIL
        futures = {role: pool.submit(parsers[role], column) for role, column in columns.items()}
    values = {role: future.result() for role, future in futures.items()}
    values["rating"] = ratings
    if "timestamp" in values and not values["timestamp"].count():
        del values["timestamp"]
    return pd.DataFrame({role: values[role] for role in SYNONYMS if role in values}, copy=False)


def _concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    if len(frames) == 1:
        return frames[0]
    ratings = pd.concat(frames, ignore_index=True)
    for role in ratings:
        if count := sum(role not in frame for frame in frames):
            logger.warning(f"{count} of {len(frames)} files have no {role}, so it is blank there.")
        elif ratings[role].dtype == object:
            ratings[role] = ratings[role].astype(str)  # IdIndex equates 196 with "196"
    return ratings[[role for role in SYNONYMS if role in ratings]]
