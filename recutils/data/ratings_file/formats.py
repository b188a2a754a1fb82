"""Opening a file of any supported format or compression as a :class:`Table`."""

import bz2
import codecs
import gzip
import io
import json
import lzma
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError

from recutils.data import jsonlines
from recutils.data.archives import iterate_members, translate_read_errors
from recutils.data.ratings_file.columns import SAMPLE_ROW_COUNT, Choices, find_header
from recutils.data.ratings_file.delimited import read_delimited
from recutils.data.ratings_file.table import STRING, Table, drop_blank_rows

DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
    ".lz4": partial(pa.input_stream, compression="lz4"),
}
PARQUET_SUFFIXES = (".parquet", ".pq")
TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def read_table(
    path: Path,
    choices: Choices,
    encoding: str,
    separator: str | None,
    quoting: bool | None,
    sheet: str | None,
) -> Table:
    """Read a file in the format that its name gives. An unknown suffix means delimited text."""
    with ExitStack() as stack, translate_read_errors(path):
        stream, suffix = _open_file(path, stack)
        if suffix in PARQUET_SUFFIXES:
            return _read_parquet(stream, path)
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _read_workbook(stream, path, choices, sheet)
        content = _transcode_to_utf8(raw := stream.read(), path, encoding)
        is_verbatim = content is raw and type(stream) is io.BufferedReader
        del raw
    _check_line_lengths(content, path)
    if suffix in (".jsonl", ".ndjson", ".json"):
        return _read_json_lines(content, path)
    return read_delimited(content, path, choices, separator, quoting, is_verbatim)


def wrap_frame(frame: pd.DataFrame, path: Path, pandas_call: str) -> Table:
    """Wrap a DataFrame whose headers are its column names, then the names of its index levels."""
    names = [name for name in frame.index.names if name is not None and name not in frame]
    columns = [*(column for _, column in frame.items()), *map(frame.index.get_level_values, names)]
    cells = pd.DataFrame({k: column.array for k, column in enumerate(columns)}, copy=False)
    headers = [str(name) for name in (*frame.columns, *names)]
    pandas_call += ".reset_index()" if names else ""
    return Table(path, cells, headers, lambda index: f"row {index + 1:,}", pandas_call)


def _open_file(path: Path, stack: ExitStack) -> tuple[IO[bytes], str]:
    """Return the decompressed stream, and the suffix that gives its format."""
    stream: Any = stack.enter_context(path.open("rb"))
    name = path.name.lower()
    if name.endswith((".zip", *TAR_SUFFIXES)):
        members = [
            member
            for member in iterate_members(stream, name)
            if not Path(member.name).name.lower().startswith((".", "readme", "licen"))
        ]
        if len(members) != 1:
            raise ValueError(
                f"{path} is an archive of {len(members)} files, not of one table: "
                f"{[x.name for x in members[:10]]}. Extract it, and pass the files of ratings."
            )
        stream, name = stack.enter_context(members[0].open()), members[0].name.lower()
    if ".parquet." in name and name.endswith((".gz", ".gzip", ".snappy", ".zst")):
        return stream, ".parquet"  # the suffix names Parquet's internal compression
    if decompress := DECOMPRESSORS.get(Path(name).suffix):
        stream, name = stack.enter_context(decompress(stream)), Path(name).stem
    return stream, Path(name).suffix


def _transcode_to_utf8(content: bytes, path: Path, encoding: str) -> bytes:
    codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    if codec == "utf-8-sig" and content.isascii():
        return content
    blocks = iter(partial(io.BytesIO(content).read, 2**16), b"")  # one str could be 4 times larger
    output = io.BytesIO()
    try:
        output.writelines(map(str.encode, codecs.iterdecode(blocks, codec)))
    except UnicodeError as error:
        output.write(error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b"")
        raise ValueError(
            f"{path}, line {output.getvalue().count(b'\n') + 1:,}: not {encoding} text. Save it as "
            "UTF-8, or pass encoding=, such as 'cp1252', 'utf-16' or 'gbk'."
        ) from None
    return output.getvalue()


def _check_line_lengths(content: bytes, path: Path) -> None:
    start = 0
    while (end := start + jsonlines.MAX_LINE_BYTES) < len(content):
        next_start = content.rfind(b"\n", start, end) + 1 or content.rfind(b"\r", start, end) + 1
        if not next_start:
            raise jsonlines.build_line_length_error(path, content.count(b"\n", 0, start) + 1)
        start = next_start


def _read_parquet(stream: IO[bytes], path: Path) -> Table:
    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(stream.read())).read()
    except pa.ArrowException as error:
        raise ValueError(f"{path} is not a Parquet file ({error}). Replace it.") from None
    return wrap_frame(table.to_pandas(types_mapper=pd.ArrowDtype), path, "pd.read_parquet(path)")


def _read_workbook(stream: IO[bytes], path: Path, choices: Choices, sheet: str | None) -> Table:
    options = {"header": None, "dtype": object, "na_filter": False, "engine": "calamine"}
    try:
        sheets = pd.read_excel(io.BytesIO(stream.read()), None, **options)
    except CalamineError as error:
        raise ValueError(f"{path} is not a workbook ({error}). Save it again.") from None
    names = [name for name, cells in sheets.items() if cells.shape[1] >= 3] or list(sheets)[:1]
    sheet = names[0] if sheet is None and len(names) == 1 else sheet
    if sheet not in sheets:
        raise ValueError(f"{path} has the sheets {list(sheets)}. Name one with sheet=.")
    # A workbook keeps 15 digits. As a float, a longer id is rejected as rounded.
    cells = sheets[sheet].map(lambda x: f"{x:e}" if type(x) is int and abs(x) >= 1e15 else x)
    cells = drop_blank_rows(cells.astype(STRING).fillna(""))
    if cells.empty:
        raise ValueError(f"{path} contains no ratings.")
    start, headers = find_header(cells.head(SAMPLE_ROW_COUNT).to_numpy().tolist(), choices, path)
    row_numbers = cells.index + 1
    header = f"header={row_numbers[start - 1] - 1 if headers else None}"
    return Table(
        path,
        cells.iloc[start:].reset_index(drop=True),
        headers,
        lambda index: f"row {row_numbers[start + index]:,}",
        f"pd.read_excel(path, {sheet!r}, dtype=str, {header}, engine='calamine')",
    )


def _read_json_lines(content: bytes, path: Path) -> Table:
    # Declared, since Arrow would infer a timestamp from an id that looks like a date.
    first_record = next(_iterate_records(content, path, json.JSONDecoder()), {})
    schema = pa.schema((k, pa.string()) for k, v in first_record.items() if type(v) is str)
    frame = None
    with suppress(pa.ArrowException):
        frame = _parse_json(content, schema)
    if frame is None or (frame.select_dtypes("float").abs().max() >= 1e15).any():
        # The slow path, for NaN, mixed types, a lone surrogate, or ids too long for a float.
        decoder = json.JSONDecoder(
            parse_float=lambda text: text.removesuffix(".0"),
            parse_constant=lambda text: None if text == "NaN" else text,
        )
        keys: dict[str, Any] = {}
        lines = []
        for record in _iterate_records(content, path, decoder):
            keys |= record
            strings = {key: str(value) for key, value in record.items() if value is not None}
            lines.append(jsonlines.encode_record(strings))
        frame = _parse_json(b"\n".join(lines or [b"{}"]), pa.schema((k, pa.string()) for k in keys))

    def locate_row(index: int) -> str:
        numbers = (number for number, line in enumerate(io.BytesIO(content), 1) if line.strip())
        return f"line {next(islice(numbers, index, None), 1):,}"

    call = "pd.read_json(path, lines=True, dtype=False)"
    return replace(wrap_frame(frame, path, call), locate_row=locate_row)


def _parse_json(content: bytes, schema: pa.Schema) -> pd.DataFrame:
    return jsonlines.parse_json(content, schema).to_pandas(types_mapper=pd.ArrowDtype)


def _iterate_records(
    content: bytes, path: Path, decoder: json.JSONDecoder
) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(io.BytesIO(content), 1):
        if not line.strip():
            continue
        try:
            if not isinstance(record := decoder.decode(line.decode()), dict):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{path}, line {number:,}: {getattr(error, 'msg', error)}. Each line must be one "
                "JSON object. For a JSON array: `read_ratings(pd.read_json(path, dtype=False))`."
            ) from None
        yield record
