"""Reading the members of zip and tar archives without extracting them."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

# Raised by a corrupt file or a failed transfer. The exceptions of `requests` are OSErrors.
READ_ERRORS = (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]


def iterate_members(stream: IO[bytes], filename: str) -> Iterator[Member]:
    """Yield the regular files in a zip or a tar. A tar is decompressed only as far as needed."""
    if filename.lower().endswith(".zip"):
        archive = zipfile.ZipFile(stream)
        for entry in archive.infolist():
            if not entry.is_dir():
                yield Member(entry.filename, entry.file_size, partial(archive.open, entry))
    else:
        tar = tarfile.open(fileobj=stream)  # noqa: SIM115 (the caller closes `stream`)
        for member in filter(tarfile.TarInfo.isfile, tar):
            yield Member(member.name, member.size, partial(tar.extractfile, member))


@contextmanager
def translate_read_errors(name: object) -> Iterator[None]:
    """Convert a decompressor's exception to a ``ValueError`` that includes ``name``."""
    try:
        yield
    except (ValueError, PermissionError):
        raise
    except (*READ_ERRORS, lzma.LZMAError) as error:
        raise ValueError(f"{name} is corrupt or truncated ({error}). Replace the file.") from error
