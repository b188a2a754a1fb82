"""Delimited text: choosing the separator and the quoting, and parsing with Arrow."""

import csv
import io
import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recutils.data.jsonlines import MAX_LINE_BYTES
from recutils.data.ratings_file.columns import (
    SAMPLE_ROW_COUNT,
    Choices,
    find_header,
    find_rating_position,
)
from recutils.data.ratings_file.table import STRING, Table, drop_blank_rows

logger = logging.getLogger("recutils")

SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # on a tie, the first wins
QUOTED_LINE_BREAK = r'^([^"]*"[^"\n]*")*[^"]*"[^"\n]*\n'
BLOCK_BYTES = 2**17  # a block stays in the CPU cache while it is scanned
UNIT_SEPARATOR = "\x1f"


def read_delimited(
    content: bytes,
    path: Path,
    choices: Choices,
    separator: str | None,
    quoting: bool | None,
    is_verbatim: bool,
) -> Table:
    """Parse UTF-8 ``content``. ``separator`` and ``quoting`` are inferred if they are None.

    ``is_verbatim`` means that ``path`` contains exactly these bytes.
    """
    sample = list(islice(_open_lines(content), SAMPLE_ROW_COUNT))
    separator = separator or max(SEPARATORS, key=lambda text: _score_separator(sample, text))
    call_options = f", sep={separator!r}" if separator != "," else ""
    if len(separator.encode()) > 1:
        content, separator = shorten_separator(content, separator)
        quoting, is_verbatim = bool(quoting), False
    # Arrow accepts stray quotes and would merge rows, so it gets only well-formed quoting.
    has_quotes = b'"' in content
    is_valid_csv = not has_quotes or quoting is False or _is_valid_csv(content, separator)
    if quoting is None:
        quoting = has_quotes and (
            separator != "\t" or _infer_tsv_quoting(content, path, sample, is_valid_csv)
        )

    def iterate_rows() -> Iterator[tuple[int, list[str]]]:
        return _iterate_rows(content, path, separator, quoting)

    top_rows = list(islice(iterate_rows(), SAMPLE_ROW_COUNT))
    start, headers = (
        find_header([row for _, row in top_rows], choices, path) if top_rows else (0, [])
    )
    if start == len(top_rows):
        return Table(path, pd.DataFrame(), headers, str, "")
    first_line, first_row = top_rows[start]
    width = len(headers or first_row)
    cells = None
    # Arrow keeps the spaces after a separator.
    if (is_valid_csv or not quoting) and f"{separator} " not in sample[top_rows[0][0] - 1]:
        offset = len("".join(islice(_open_lines(content), first_line - 1)).encode())
        body = pa.py_buffer(content)[offset:]
        # Parsing numbers directly is fastest, but must not make the ids 007 and 7 equal.
        rating = find_rating_position(headers, choices)
        is_plain = (k == rating or re.fullmatch(r"0|[1-9]\d*", x) for k, x in enumerate(first_row))
        if separator in f",\t{UNIT_SEPARATOR}" and all(is_plain) and not has_quotes:
            source = path if is_verbatim else io.BytesIO(content)  # pandas parallelizes a path
            cells = _parse_plain_numbers(source, body, separator, first_line, width, rating)
        if cells is None:
            cells = _parse_with_arrow(body, separator, quoting, width)
    if cells is None:
        cells = _parse_irregular_rows(islice(iterate_rows(), start, None), path, width)
    call_options += ", quoting=3" if has_quotes and not quoting else ""
    table_line = top_rows[start - bool(headers)][0]
    call_options += f", skiprows={table_line - 1}" if table_line > 1 else ""
    return Table(
        path,
        drop_blank_rows(cells).reset_index(drop=True),
        headers,
        lambda index: f"line {next(islice(iterate_rows(), start + index, None))[0]:,}",
        f"pd.read_csv(path, dtype=str{call_options}{'' if headers else ', header=None'})",
    )


def shorten_separator(content: bytes, separator: str) -> tuple[bytes, str]:
    """Replace a separator such as ``::`` in ``content``, since fast parsers accept one byte."""
    if len(separator.encode()) == 1:
        return content, separator
    return content.replace(separator.encode(), UNIT_SEPARATOR.encode()), UNIT_SEPARATOR


def _open_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _score_separator(sample: list[str], separator: str) -> tuple[float, bool]:
    """Return the fraction of rows with the modal width. csv.Sniffer fails on titles and reviews."""
    widths = Counter(line.count(separator) + 1 for line in sample if line.strip())
    counters = [widths] if separator in ("::", "\t") else []  # these may have no quoting
    if len(separator) == 1:
        with suppress(csv.Error):
            rows = csv.reader(sample, delimiter=separator, skipinitialspace=True)
            counters.append(Counter(len(row) for row in rows if row))
    fractions = [n / x.total() for x in counters for width, n in x.items() if width > 2]
    weight = 0.5 if separator == " " else 1  # prose has spaces too
    return weight * max(fractions, default=0), not fractions and separator == ","


def _matches_regex(content: bytes, pattern: str) -> bool:
    """Search with Arrow's regex engine, which takes linear time and is far faster than ``re``."""
    return pc.match_substring_regex(pa.scalar(content, pa.large_binary()), pattern).as_py()


def _is_valid_csv(content: bytes, separator: str) -> bool:
    """Whether every quote opens a cell, closes a cell, or is doubled inside a quoted cell."""
    data = np.frombuffer(content, np.uint8)
    is_boundary = np.isin(np.arange(256), list(f'{separator}"\r\n'.encode()))
    quote_count = 0
    for start in range(0, len(data), 8 * BLOCK_BYTES):
        quotes = start + np.flatnonzero(data[start : start + 8 * BLOCK_BYTES] == ord('"'))
        opening, closing = quotes[quote_count % 2 :: 2], quotes[1 - quote_count % 2 :: 2]
        if not is_boundary[data.take(np.append(opening - 1, closing + 1), mode="clip")].all():
            return False
        quote_count += len(quotes)
    return quote_count % 2 == 0


def _infer_tsv_quoting(content: bytes, path: Path, sample: list[str], is_valid_csv: bool) -> bool:
    """Whether quotes enclose cells. In many TSV files, such as Amazon's, they are plain text."""
    if not _matches_regex(content, r'(^|[\t\n])"'):
        return False  # both interpretations are the same
    tab_count = max(Counter(line.count("\t") for line in sample).most_common(1)[0][0], 2)
    row = rf"([^\t\n]*\t){{{tab_count}}}[^\t\n]*"
    is_one_row_per_line = _matches_regex(content, rf"^([^\t\n]*\n)*(({row}|[\t\r ]*)(\n|$))*$")
    if is_one_row_per_line and is_valid_csv and not _matches_regex(content, QUOTED_LINE_BREAK):
        if b'""' not in content and not content.startswith(b'"'):
            logger.warning(f"{path.name}: removed quotes around cells. quoting=False keeps them.")
        return True
    quoted_row = r'(^|[\t\n])"[^"\t\r\n][^"]*\n[^"\s]' + row.replace("^", '^"') + r"\n"
    if is_one_row_per_line and (not is_valid_csv or _matches_regex(content, quoted_row)):
        logger.warning(
            f"{path.name}: kept quotes as text. If they enclose cells, pass quoting=True."
        )
        return False
    if is_one_row_per_line or _matches_regex(content, quoted_row):
        raise ValueError(
            f"{path}: a pair of quotes spans lines that could also be separate rows. Pass "
            "quoting=False if quotes are plain text, or quoting=True if they enclose cells."
        )
    return True


def _is_plain_numbers(body: pa.Buffer) -> bool:
    """Whether ``body`` has no letter, plus sign or leading zero, which parsing would lose."""
    data = np.frombuffer(body, np.uint8)
    for start in range(0, len(data), BLOCK_BYTES):
        block = data[start : start + BLOCK_BYTES + 2]
        has_leading_zero = block[1:-1] == ord("0")
        has_leading_zero &= block[:-2] < ord(".")
        has_leading_zero &= block[2:] > ord("/")
        if block.max() > ord("9") or has_leading_zero.any() or ord("+") in block:
            return False
    return True


def _parse_plain_numbers(
    source: Path | io.BytesIO,
    body: pa.Buffer,
    separator: str,
    first_line: int,
    width: int,
    rating_position: int | None,
) -> pd.DataFrame | None:
    """Return None unless every cell is an integer as written, or a numeric or blank rating."""
    if not _is_plain_numbers(body):
        return None
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            cells = pd.read_csv(source, sep=separator, header=None, skiprows=first_line - 1)
    except ValueError:
        return None
    kinds = ["if" if position == rating_position else "i" for position in range(width)]
    is_numeric = (dtype.kind in kind for dtype, kind in zip(cells.dtypes, kinds, strict=True))
    return cells if cells.shape[1] == width and all(is_numeric) else None


def _parse_with_arrow(
    body: pa.Buffer, separator: str, quoting: bool, width: int
) -> pd.DataFrame | None:
    """Return the cells as strings, or None if a row does not have ``width`` of them."""
    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MAX_LINE_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, quote_char=quoting and '"', newlines_in_values=quoting
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    cells = table.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    return cells.set_axis(range(width), axis=1)


def _iterate_rows(
    content: bytes, path: Path, separator: str, quoting: bool
) -> Iterator[tuple[int, list[str]]]:
    """Yield each nonblank row with the number of its first line, which Arrow does not report."""
    reader = csv.reader(
        _open_lines(content),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for row in reader:
            if "".join(row).strip():
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {line:,}: {error}. A cell that opens with a quote must close with one, "
            f"with inner quotes doubled, within the limit of {csv.field_size_limit():,} "
            "characters. If quotes are plain text in this file, pass quoting=False."
        ) from None


def _parse_irregular_rows(
    rows: Iterator[tuple[int, list[str]]], path: Path, width: int
) -> pd.DataFrame:
    """The slow path, for files that Arrow rejects. Short rows are padded with blanks."""
    frames, short_lines = [], []
    for batch in batched(rows, 100_000, strict=False):
        for line, row in batch:
            if len(row) < width:
                short_lines.append(line)
            elif len(row) > width and "".join(row[width:]).strip():
                raise ValueError(
                    f"{path}, line {line:,}: more cells than the table's {width} columns. Put "
                    "quotes around any cell that contains the separator, or pass separator=."
                )
            row[:] = row[:width] + [""] * (width - len(row))
        frames.append(pd.DataFrame([row for _, row in batch], dtype=STRING))
    if short_lines:
        logger.warning(
            f"{path.name}: {len(short_lines):,} row(s), from line {short_lines[0]:,}, have fewer "
            f"than {width} cells. The missing cells are read as blank."
        )
    return pd.concat(frames, ignore_index=True)
