"""The environment variable that selects real or simulated data for the chapters."""

import os
from typing import Literal

from recutils.core.parameters import validate_value

MODE_VARIABLE = "RECUTILS_BOOK"


def is_simulated() -> bool:
    """Return whether ``RECUTILS_BOOK`` selects simulated data. The default is real data."""
    mode = os.environ.get(MODE_VARIABLE) or "real"
    validate_value(MODE_VARIABLE, mode, Literal["real", "simulated"])
    return mode == "simulated"


def select_dataset(name: str) -> str:
    """Return ``name``, or in simulated mode the simulated data set of the same kind."""
    if not is_simulated():
        return name
    return "simulated-movies" if name.startswith("ml-") else "simulated-reviews"
