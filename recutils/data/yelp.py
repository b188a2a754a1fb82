"""The Yelp Open Dataset, streamed from a local zip, tar or directory."""

import difflib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recutils.core.files import write_atomically
from recutils.data import download
from recutils.data.archives import READ_ERRORS, iterate_members, translate_read_errors
from recutils.data.dataset import Dataset, clean_dataset
from recutils.data.jsonlines import encode_record, iterate_blocks, read_reviews

DOWNLOAD_URL = "https://business.yelp.com/data/resources/open-dataset/"
MEDICAL_CATEGORY = "Health & Medical"
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz")
MAX_CACHED_ROWS = 1_000_000
CACHE_VERSION = 1

FIELDS = {"user_id": "user", "business_id": "item", "stars": "rating", "text": "text"}
FIELDS |= {"date": "timestamp"}
TYPES = [pa.string(), pa.string(), pa.float64(), pa.string(), pa.timestamp("s")]
SCHEMA = pa.schema(zip(FIELDS, TYPES, strict=True))


def read_yelp(
    path: str | Path, category: str | None = MEDICAL_CATEGORY, *, keep_duplicates: bool = False
) -> Dataset:
    """Read the reviews of one category of business from the Yelp Open Dataset.

    The reviews are streamed, so only the selected ones stay in memory. A result of up to a
    million rows is cached, until the files change.

    Parameters
    ----------
    path
        The zip as downloaded, the tar inside it, or a directory with either or with the extracted
        JSON files.
    category
        One of Yelp's categories, exactly as it is spelled, or ``None`` for all.
    keep_duplicates
        Keep every review of a business by a user, not just the latest.

    Returns
    -------
    Dataset
        The reviews, with each reviewed business's ``name`` and ``categories`` as ``items``.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Yelp's data set is at {DOWNLOAD_URL}")
    if _is_record_file("review", path.name) or _is_record_file("business", path.name):
        path = path.parent
    business_file, review_file = (_find_source_file(path, kind) for kind in ("business", "review"))
    if business_file is None or review_file is None:
        raise ValueError(f"{path} has neither Yelp's archive nor its business and review files.")
    key = download.compute_fingerprint(CACHE_VERSION, category, business_file, review_file)
    cache_directory = download.cache_folder() / "parsed"
    cache_paths = [cache_directory / f"{key}-{part}.parquet" for part in ("ratings", "items")]
    try:
        ratings, items = map(pd.read_parquet, cache_paths)
    except READ_ERRORS:
        items = _read_businesses(business_file, category)
        ratings = _read_ratings(review_file, None if category is None else items.index)
        items = items[items.index.isin(ratings["item"].unique())]
        if len(ratings) <= MAX_CACHED_ROWS:
            for table, cache_path in zip((ratings, items), cache_paths, strict=True):
                # A failed write, as on a full disk, only causes a cache miss on the next call.
                with suppress(OSError), write_atomically(cache_path) as temporary_path:
                    table.to_parquet(temporary_path)
    name = {MEDICAL_CATEGORY: "yelp-medical", None: "yelp"}.get(category, f"yelp/{category}")
    return clean_dataset(Dataset(name, ratings, items), keep_duplicates)


def find_download() -> Path:
    """Return the first ``yelp*`` or ``Yelp*`` path in a data directory that has the reviews."""
    directories = download.get_data_directories()
    for directory in directories:
        for path in sorted(directory.glob("[Yy]elp*")):
            if _is_record_file("review", path.name) or _find_source_file(path, "review"):
                return path
    raise download.DataUnavailableError(
        f"Yelp's terms require each user to download its data. Accept them at {DOWNLOAD_URL} and "
        f"save the zip, unmodified, as {directories[0] / 'yelp' / 'Yelp-JSON.zip'}. "
        "Set RECUTILS_DATA to use another directory."
    )


def is_yelp_download(path: Path) -> bool:
    """Whether ``path`` is a directory or an archive of Yelp's data set, not of other ratings."""
    if path.is_dir():
        return bool(_find_source_file(path, "review") or _find_source_file(path, "business"))
    if not _is_archive(path.name):
        return False
    with translate_read_errors(path), path.open("rb") as stream:
        return any(
            _is_record_file("business", name) or "yelp_academic" in name or _is_archive(name)
            for name, _, _ in iterate_members(stream, path.name)
        )


def _is_record_file(kind: str, name: str) -> bool:
    return bool(re.search(rf"(^|/)(yelp_academic_dataset_)?{kind}\.json(\.gz)?$", name))


def _is_archive(name: str) -> bool:
    is_macos_metadata = Path(name).name.startswith("._")
    return name.lower().endswith(ARCHIVE_SUFFIXES) and not is_macos_metadata


def _find_source_file(path: Path, kind: str) -> Path | None:
    """Return the JSON file of one ``kind`` of record, or else the archive expected to have it."""
    if not path.is_dir():
        return path if _is_archive(path.name) else None
    files = [file for glob in ("*", "*/*") for file in sorted(path.glob(glob)) if file.is_file()]
    extracted = [file for file in files if _is_record_file(kind, file.name)]
    archives = [file for file in files if _is_archive(file.name) and "yelp" in file.name.lower()]
    archives.sort(key=lambda file: "photo" in file.name.lower())  # Yelp's photo archive goes last
    return next(iter(extracted + archives), None)


@contextmanager
def _open_records(path: Path, kind: str) -> Iterator[tuple[IO[bytes], str, int | None]]:
    """Yield the stream, the name and the byte count of one ``kind`` of record."""
    if not _is_archive(path.name):
        with translate_read_errors(path), pa.input_stream(path) as stream:
            yield stream, str(path), path.stat().st_size if path.suffix == ".json" else None
        return
    with translate_read_errors(path), path.open("rb") as stream:
        members = iterate_members(stream, path.name)
        if path.suffix.lower() == ".zip":  # Yelp's zip contains a tar
            outer = list(members)
            inner = [iterate_members(x.open(), x.name) for x in outer if _is_archive(x.name)]
            members = chain(outer, *inner)
        member = next((x for x in members if _is_record_file(kind, x.name)), None)
        if member is None:
            raise ValueError(f"{path} has no yelp_academic_dataset_{kind}.json. See {DOWNLOAD_URL}")
        yield member.open(), f"{path}: {member.name}", member.size


def _read_businesses(path: Path, category: str | None) -> pd.DataFrame:
    """Parse with ``json``, since Arrow rejects ``categories`` that mix lists and strings."""
    rows: dict[str, tuple] = {}
    all_categories = set()
    with _open_records(path, "business") as (stream, name, _):
        for first_line, block in iterate_blocks(stream, name):
            for line_number, line in enumerate(block.splitlines(), first_line):
                if not line.strip():
                    continue
                try:
                    line = encode_record(json.loads(line)) if b"\\u" in line else line
                    business = json.loads(line)
                    field = business.get("categories") or []
                    parts = field.split(",") if isinstance(field, str) else field
                    labels = [part.strip() for part in parts]
                    row = {business["business_id"]: (business.get("name"), "|".join(labels))}
                except (ValueError, KeyError, AttributeError, TypeError) as error:
                    raise ValueError(
                        f"{name}, line {line_number:,}: not a business record ({error!r}). "
                        "Correct the line, or replace the file."
                    ) from None
                all_categories.update(labels)
                # In a string, a category such as "Beer, Wine & Spirits" spans two labels.
                is_span = isinstance(field, str) and f", {category}, " in f", {', '.join(labels)}, "
                if category is None or category in labels or is_span:
                    rows |= row
    if category is not None and not rows:
        matches = difflib.get_close_matches(category, all_categories)
        hint = f"Did you mean {matches[0]!r}?" if matches else "Pass category=None for all of them."
        raise ValueError(f"No business in {name} has the category {category!r}. {hint}")
    return pd.DataFrame(rows.values(), pd.Index(rows, name="item"), ["name", "categories"])


def _read_ratings(path: Path, business_ids: pd.Index | None) -> pd.DataFrame:
    selected = None if business_ids is None else pa.array(list(business_ids), pa.string())

    def filter_rows(table: pa.Table) -> pa.Table:
        return table if selected is None else table.filter(pc.is_in(table["business_id"], selected))

    with _open_records(path, "review") as (stream, name, byte_count):
        table = read_reviews(stream, name, SCHEMA, filter_rows, byte_count)
    return table.rename_columns(FIELDS).to_pandas().astype({"timestamp": "datetime64[ns]"})
