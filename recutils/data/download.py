"""Locating a data set's files in ``RECUTILS_DATA`` or the cache, and downloading missing ones."""

import gzip
import hashlib
import logging
import os
import shutil
import threading
import zipfile
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pooch
from tqdm import tqdm

from recutils.core.files import write_atomically
from recutils.data.archives import READ_ERRORS

logger = logging.getLogger("recutils")

CONNECT_TIMEOUT_SECONDS = 4.5  # until the first response, including DNS resolution
READ_TIMEOUT_SECONDS = 30.0  # between two chunks of a download


class DataUnavailableError(OSError):
    """A data set has no local copy, and could not be downloaded."""


@dataclass(frozen=True)
class Source:
    """The URL of a data set, and the checks that verify a copy."""

    url: str  # of the only file, or of a zip whose member names are the keys of `files`
    files: Mapping[str, str | None]  # path in a data directory: SHA-256 of its decompressed bytes
    md5: str | None = None  # of the download; for files whose SHA-256 is unknown
    validate: Callable[[Path], object] | None = None  # likewise; raises if a file does not parse


def cache_folder() -> Path:
    """Return the directory for downloads and derived files, which may not exist yet.

    It is ``RECUTILS_CACHE``, or else the operating system's cache directory.
    """
    return Path(os.environ.get("RECUTILS_CACHE") or pooch.os_cache("recutils")).expanduser()


def get_data_directories() -> list[Path]:
    """Return the directories to search, in order."""
    configured = os.environ.get("RECUTILS_DATA")
    return [Path(configured).expanduser(), cache_folder()] if configured else [cache_folder()]


def compute_fingerprint(*parts: object) -> str:
    """Return a cache key that changes with any of ``parts``, and with the file at any ``Path``."""

    def get_metadata(path: Path) -> tuple:
        status = path.stat()
        return path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns

    values = [get_metadata(part) if isinstance(part, Path) else part for part in parts]
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


def find_local_copy(source: Source) -> Path | None:
    """Return the first data directory that contains a verified copy of ``source``."""
    for directory in get_data_directories():
        paths = [directory / name for name in source.files]
        if not all(path.is_file() for path in paths):
            continue
        # Hashing GloVe takes over a second, so a marker file records each verification.
        marker = cache_folder() / "checked" / compute_fingerprint(source.files, *paths)
        try:
            if not os.path.exists(marker):  # noqa: PTH110 (Path.exists can raise PermissionError)
                _verify_hashes(source, paths)
        except READ_ERRORS as error:
            logger.warning(f"Ignored the corrupt copy in {directory}: {error}")
            continue
        with suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        return directory
    return None


def ensure_downloaded(source: Source, download: bool = True) -> Path:
    """Return a data directory that contains ``source``, after downloading it if none does."""
    if directory := find_local_copy(source):
        return directory
    filename, directories = next(iter(source.files)), get_data_directories()
    searched = " and ".join(map(str, directories))
    cause = f"{filename} is missing or failed SHA-256 verification in {searched}."
    action = "extract it to create" if source.url.endswith(".zip") else "save it as"
    remedy = (
        f"Download {source.url} and {action} {directories[0] / filename}. "
        "Set RECUTILS_DATA to use another directory."
    )
    if not download:
        raise DataUnavailableError(f"{cause} {remedy}")
    try:
        _check_connection(source.url)
        _download_to_cache(source)
    except READ_ERRORS as error:
        raise DataUnavailableError(
            f"{cause} The download failed: {error}\nRetry, or install the file manually. {remedy}"
        ) from error
    return cache_folder()


def _verify_hashes(source: Source, paths: list[Path]) -> None:
    for path, (name, expected) in zip(paths, source.files.items(), strict=True):
        if expected is not None:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
                actual = hashlib.file_digest(stream, "sha256").hexdigest()
            if actual != expected:
                raise ValueError(f"SHA-256 mismatch for {name}: expected {expected}, got {actual}.")


def _check_connection(url: str) -> None:
    """Send a HEAD request from a thread, since socket timeouts do not cover DNS resolution."""
    response: Future = Future()

    def send_request() -> None:
        try:
            downloader = pooch.HTTPDownloader(timeout=READ_TIMEOUT_SECONDS)
            response.set_result(downloader(url, None, None, check_only=True))
        except Exception as error:
            response.set_exception(error)

    threading.Thread(target=send_request, daemon=True).start()
    try:
        response.result(CONNECT_TIMEOUT_SECONDS)
    except TimeoutError:
        raise TimeoutError(f"no response within {CONNECT_TIMEOUT_SECONDS} seconds.") from None


class _ProgressBar(tqdm):
    def reset(self, total: float | None = None) -> None:
        """Do nothing. Pooch calls this on completion, which would draw the bar before its delay."""


def _download_to_cache(source: Source) -> None:
    """Download and verify ``source``. No file enters the cache unless all pass their checks."""
    with ExitStack() as stack:
        paths = [stack.enter_context(write_atomically(cache_folder() / x)) for x in source.files]
        filename = source.url.rpartition("/")[2]
        is_zip = filename.endswith(".zip")
        download_path = paths[0].with_name(filename) if is_zip else paths[0]
        bar = _ProgressBar(desc=filename, total=1, unit="B", unit_scale=True, delay=2, leave=False)
        with bar:
            downloader = pooch.HTTPDownloader(bar, chunk_size=2**16, timeout=READ_TIMEOUT_SECONDS)
            downloader(source.url, str(download_path), None)
        if source.md5 and (actual := pooch.file_hash(download_path, "md5")) != source.md5:
            raise ValueError(f"MD5 mismatch for {source.url}: expected {source.md5}, got {actual}.")
        if is_zip:  # only the expected members are extracted, so path traversal is impossible
            archive = stack.enter_context(zipfile.ZipFile(download_path))
            for name, path in zip(source.files, paths, strict=True):
                if name not in archive.namelist():
                    raise ValueError(f"the archive has no {name}.")
                with archive.open(name) as member, path.open("wb") as output:
                    shutil.copyfileobj(member, output)
        _verify_hashes(source, paths)
        if source.validate and None in source.files.values():
            source.validate(*paths)
