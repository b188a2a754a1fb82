"""Streaming selected fields from a large JSON Lines file."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

import pyarrow as pa
import pyarrow.json
from tqdm import tqdm

from recutils.data.archives import translate_read_errors

MAX_LINE_BYTES = 2**22


def read_reviews(
    stream: IO[bytes],
    name: object,
    schema: pa.Schema,
    filter_rows: Callable[[pa.Table], pa.Table] = lambda table: table,
    byte_count: int | None = None,
) -> pa.Table:
    """Read the fields in ``schema``. Its first two are the user and the item, which are required.

    ``filter_rows`` is applied to each block, so only the selected rows stay in memory.
    """

    def parse_and_filter(block: bytes, first_line: int) -> pa.Table:
        return filter_rows(_parse_block(block, first_line, name, schema))

    tables = []
    bar = tqdm(desc="Reviews", total=byte_count, unit="B", unit_scale=True, delay=2, leave=False)
    with bar, ThreadPoolExecutor(1) as pool:  # parses one block while the next is decompressed
        pending = pool.submit(schema.empty_table)
        for first_line, block in iterate_blocks(stream, name):
            tables.append(pending.result())
            pending = pool.submit(parse_and_filter, block, first_line)
            bar.update(len(block))
        return pa.concat_tables([*tables, pending.result()])


def iterate_blocks(stream: IO[bytes], name: object) -> Iterator[tuple[int, bytes]]:
    """Yield blocks of complete lines, each with the number of its first line."""
    line_number, remainder = 1, b""
    with translate_read_errors(name):
        while chunk := stream.read(MAX_LINE_BYTES - len(remainder)):
            chunk = remainder + chunk
            if end := chunk.rfind(b"\n") + 1:
                yield line_number, chunk[:end]
            elif len(chunk) >= MAX_LINE_BYTES:
                raise build_line_length_error(name, line_number)
            line_number, remainder = line_number + chunk.count(b"\n"), chunk[end:]
    if remainder:
        yield line_number, remainder


def build_line_length_error(name: object, line_number: int) -> ValueError:
    return ValueError(
        f"{name}, line {line_number:,}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
        "Write one record per line."
    )


def encode_record(record: object) -> bytes:
    """Return one line of JSON. A lone surrogate, which Arrow rejects, becomes ``?``."""
    return json.dumps(record, ensure_ascii=False).encode(errors="replace")


def parse_json(content: bytes, schema: pa.Schema, other_fields: str = "infer") -> pa.Table:
    """Parse JSON Lines. ``other_fields`` is ``"infer"`` or ``"ignore"``."""
    has_many_blocks = len(content) > MAX_LINE_BYTES
    table = pyarrow.json.read_json(
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(use_threads=has_many_blocks, block_size=MAX_LINE_BYTES),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=other_fields),
    )
    table.validate(full=True)  # the parser does not check UTF-8
    return table


def _parse_block(block: bytes, first_line: int, name: object, schema: pa.Schema) -> pa.Table:
    """Parse ``block``, or raise a ``ValueError`` with the number of its first invalid line."""

    def parse_lines(content: bytes) -> pa.Table:
        table = parse_json(content, schema, "ignore") if content.strip() else schema.empty_table()
        for field in schema.names[:2]:
            if table[field].null_count:
                raise ValueError(f"missing field {field!r}")
        return table

    with suppress(ValueError):
        return parse_lines(block)
    lines = block.split(b"\n")
    for index, line in enumerate(lines):
        with suppress(ValueError):  # Python's parser accepts more than Arrow's
            lines[index] = encode_record(json.loads(line))
    with suppress(ValueError):
        return parse_lines(b"\n".join(lines))
    for line_number, line in enumerate(lines, first_line):
        try:
            parse_lines(line)
        except ValueError as error:
            cause = str(error).removesuffix(" in row 0").rstrip(".")
            raise ValueError(
                f"{name}, line {line_number:,}: {cause}. Correct the line, or replace the file."
            ) from None
    return parse_lines(block)
