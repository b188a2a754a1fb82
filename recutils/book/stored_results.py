"""Stored tables of the sweeps that are too slow for a chapter, with their provenance."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from recutils.core.files import write_atomically

RESULTS_DIRECTORY = Path(__file__).with_name("results")


def describe_machine() -> str:
    """Return the hardware and library versions, to quote with a measurement."""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "pandas"))
    system = f"{os.cpu_count()} {platform.machine()} cores, {platform.system()}"
    return f"{system}, Python {platform.python_version()}, {libraries}"


def save_results(name: str, table: pd.DataFrame, command: str) -> None:
    """Write ``table`` as CSV, after a comment line that gives ``command`` and the machine."""
    rows = table.to_csv(index=False, float_format="%.5g", lineterminator="\n")
    with write_atomically(RESULTS_DIRECTORY / f"{name}.csv") as path:
        path.write_text(f"# Recorded by `{command}`, on {describe_machine()}.\n{rows}", "utf-8")


def load_results(name: str) -> tuple[pd.DataFrame, str]:
    """Return the table that :func:`save_results` wrote, and its provenance in Markdown."""
    with (RESULTS_DIRECTORY / f"{name}.csv").open(encoding="utf-8") as file:
        provenance = file.readline().removeprefix("#").strip()
        return pd.read_csv(file), provenance
