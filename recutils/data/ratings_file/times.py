"""Converting a column to UTC times. A date with two interpretations is an error."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from recutils.data.ratings_file.table import Column, convert_to_strings
from recutils.data.ratings_file.values import parse_numbers

logger = logging.getLogger("recutils")

YEAR, MONTH, DAY = r"(19|20)\d\d", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
COMPACT_DATE = rf"{YEAR}{MONTH}{DAY}(\d{{4}}|\d{{6}})?"  # 20210314, with or without a time
DATE_LIKE_NUMBER = (
    rf"({YEAR}(\.\d+|\d{{2,3}})?"  # 2021, 2021.03, 202103, 2021073
    rf"|\d\d?{DAY}(\d\d|{YEAR})"  # 210314, 14032021
    rf"|({YEAR}|2\d){MONTH}{DAY}[0-2]\d([0-5]\d){{0,2}})"  # 2021031405, 210314050607
)
NUMERIC_DATE = r"^((?:.*\s)??)(\d\d?)[-/. ]+(\d\d?)[-/., ]+(\d{4}|\d\d)((?:[^\d:].*)?)$"
REMEDY = "Pass time_format=, such as {}, or timestamp=False to ignore the column."


def parse_times(column: Column, time_format: str | None) -> pd.Series:
    """Return UTC times without a zone, with NaT for a blank."""
    if time_format is None and (cast_times := _cast_times(column)) is not None:
        return pd.Series(cast_times, column.values.index, copy=False)
    strings = column.distinct_strings
    nonblank = strings[strings != ""].str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    if column.values.dtype.kind == "M":
        times = _parse_dates(nonblank, "ISO8601")
    elif time_format == "%s":
        times = _convert_by_magnitude(parse_numbers(nonblank))
    elif time_format is not None:
        times = _parse_dates(nonblank, time_format)
    else:
        numbers = parse_numbers(nonblank).dropna()
        times = _parse_numeric_times(column, nonblank[numbers.index], numbers)
        times = pd.concat([times, _parse_text_times(column, nonblank.drop(numbers.index))])
    times = times.reindex(strings.index)
    column.raise_if_invalid(
        (strings != "") & times.isna(), "is not a time. " + REMEDY.format("'%d/%m/%Y'")
    )
    return column.expand_to_rows(times)


def _cast_times(column: Column) -> np.ndarray | None:
    """The fast path: datetimes, ISO 8601, or Unix times after 1973. Otherwise return None."""
    sample = convert_to_strings(column.values.head(200)).str.removesuffix(".0")
    if sample.str.match(r"\d{4}-").any():  # Arrow needs an offset on every string, or on none
        return column.cast(pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
    if sample.str.fullmatch(f"({COMPACT_DATE}|{DATE_LIKE_NUMBER})").mean() > 0.2:
        return None
    unix_times = column.cast(pa.int64(), pa.float64()) if sample.ne("").any() else None
    if unix_times is None or not 1e8 <= np.nanmin(unix_times) <= np.nanmax(unix_times) < 9e18:
        return None
    if unix_times.dtype.kind == "i" and unix_times.max() < 9e9:
        return (unix_times * 10**9).view("datetime64[ns]")
    times = _convert_by_magnitude(pd.Series(unix_times))
    return times.to_numpy(copy=True) if times.count() == pd.notna(unix_times).sum() else None


def _parse_dates(strings: pd.Series, time_format: str) -> pd.Series:
    strings = strings[strings.str.contains(r"\d")]  # pandas would read "now" and "today"
    times = pd.to_datetime(strings, format=time_format, utc=True, errors="coerce")
    times = times.dt.tz_localize(None)
    return times[times.dt.year.between(1678, 2261)].astype("datetime64[ns]")


def _convert_by_magnitude(unix_times: pd.Series) -> pd.Series:
    """Read seconds, milliseconds, microseconds or nanoseconds: after 1973, by magnitude."""
    unit_index = np.digitize(unix_times.abs(), [1e11, 1e14, 1e17])
    microseconds = np.rint(unix_times.to_numpy(float) * np.array([1e6, 1e3, 1, 1e-3])[unit_index])
    microseconds[np.abs(microseconds) >= 9e15] = np.nan  # outside the range of datetime64[ns]
    times = microseconds.astype("datetime64[us]").astype("datetime64[ns]")
    return pd.Series(times, unix_times.index)


def _parse_numeric_times(column: Column, strings: pd.Series, numbers: pd.Series) -> pd.Series:
    """Read compact dates and Unix times, and reject numbers that could be either."""
    is_compact = strings.str.fullmatch(COMPACT_DATE)
    is_date_like = strings.str.fullmatch(DATE_LIKE_NUMBER) | numbers.between(30_000, 60_000)
    if (is_compact | is_date_like).sum() > len(strings) / 2:
        column.raise_if_invalid(
            (~is_compact).reindex(column.distinct_strings.index, fill_value=False),
            "could be a date, a spreadsheet's day number, or Unix seconds. Format the column as "
            "dates. " + REMEDY.format("'%Y', '%Y%m', or '%s' for Unix times"),
        )
        return _parse_dates(strings.str.ljust(14, "0"), "%Y%m%d%H%M%S")
    if (numbers < 1e8).any():
        logger.warning(f"Read times such as {numbers.min():g} as seconds since 1970.")
    return _convert_by_magnitude(numbers)


def _parse_text_times(column: Column, strings: pd.Series) -> pd.Series:
    """Read ISO 8601, then other dates, if the whole column allows only one order of the fields."""
    iso_times = _parse_dates(strings, "ISO8601")
    strings = strings.drop(iso_times.index)
    # Without a year, pandas would fill in today's date. It would also swap a month above 12.
    has_year = strings.str.contains(r"\d{4}|\d[- ][A-Za-z]{3}[- ]\d\d")
    has_year &= ~strings.str.match(r"\d{4}[-/. ](1[3-9]|[23]\d)")
    is_numeric = strings.str.match(NUMERIC_DATE)
    if is_numeric.any():
        strings[is_numeric] = _reorder_date_fields(column, strings[is_numeric])
    strings = strings[has_year | is_numeric]
    # One format for the column is far faster than "mixed", which infers one for each string.
    time_format = guess_datetime_format(strings.iloc[0]) if len(strings) else None
    times = _parse_dates(strings, time_format or "mixed")
    return pd.concat([iso_times, times, _parse_dates(strings.drop(times.index), "mixed")])


def _reorder_date_fields(column: Column, dates: pd.Series) -> pd.Series:
    """Rewrite dates such as 25/12/2021 or 12/25/21 as 2021-12-25."""
    triples = dates.str.replace(NUMERIC_DATE, r"\2/\3/\4", regex=True)
    year = "%Y" if len(triples.iloc[0].rpartition("/")[2]) == 4 else "%y"
    formats = [f"%d/%m/{year}", f"%m/%d/{year}", "%y/%m/%d"]
    distinct = triples.drop_duplicates()
    candidates = [_parse_dates(distinct, time_format) for time_format in formats]
    complete = [days for days in candidates if len(days) == len(distinct)]
    if not complete or not all(days.equals(complete[0]) for days in complete):
        first_row = max(candidates, key=len).reindex(distinct.index).isna().idxmax()
        column.raise_if_invalid(
            column.distinct_strings == column.distinct_strings[first_row],
            "is ambiguous or invalid: the column does not show one order of day, month and year. "
            + REMEDY.format("'%d/%m/%Y', '%m/%d/%Y' or '%y-%m-%d'"),
        )
    clock_times = dates.str.replace(NUMERIC_DATE, r"\5 \1", regex=True).str.strip(" ,T")
    iso_dates = convert_to_strings(complete[0]).array[pd.factorize(triples)[0]]
    return (iso_dates + " " + clock_times).str.strip()
