"""Selects real or simulated data for each chapter, for both papermill and nbval."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from recutils.book.settings import MODE_VARIABLE, is_simulated
from recutils.data import DataUnavailableError, fetch


def select_modes(chapters: Iterable[Path]) -> dict[Path, str]:
    """Return ``"real"`` for each chapter whose data is local or downloads, else ``"simulated"``.

    A chapter lists its data in its metadata, under ``recutils.needs``. ``RECUTILS_BOOK`` overrides
    this: with ``real``, missing data is an error. After one failed download, no other is tried.
    """
    if is_simulated():
        return dict.fromkeys(chapters, "simulated")
    modes, is_online = {}, True
    for chapter in chapters:
        metadata = json.loads(chapter.read_text(encoding="utf-8"))["metadata"]
        try:
            for name in metadata.get("recutils", {}).get("needs", []):
                fetch(name) if is_online else fetch(name, download=False)
            modes[chapter] = "real"
        except DataUnavailableError:
            if os.environ.get(MODE_VARIABLE):
                raise
            modes[chapter], is_online = "simulated", False
    return modes


def get_kernel_environment(mode: str) -> dict[str, str]:
    """Return a kernel's environment variables. Progress bars depend on timing, so they are off."""
    return {MODE_VARIABLE: mode, "TQDM_DISABLE": "1"}
