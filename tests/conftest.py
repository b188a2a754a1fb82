import os

import pytest

import recutils
from recutils.data import DataUnavailableError, fetch


@pytest.fixture(scope="session")
def load_real_dataset():
    """Load a local copy of a real data set, or skip. RECUTILS_BOOK=real downloads it, or fails."""

    def load_or_skip(name):
        is_required = os.environ.get("RECUTILS_BOOK") == "real"
        try:
            fetch(name, download=is_required)
        except DataUnavailableError:
            if is_required:
                raise
            pytest.skip(f"{name} has no local copy; see data/README.md")
        return recutils.load_dataset(name)

    return load_or_skip
