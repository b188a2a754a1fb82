"""Makes a bare ``pytest --nbval`` work, with or without the real data."""

import os
from unittest.mock import patch

import pytest

from recutils.data import DataUnavailableError
from scripts.modes import get_kernel_environment, select_modes

MODES = pytest.StashKey[dict]()


def pytest_configure(config):
    config.option.nbval_sanitize_with = str(config.rootpath / "tests" / "nbval_sanitize.cfg")


def pytest_itemcollected(item):
    if item.path.suffix == ".ipynb" or "load_real_dataset" in getattr(item, "fixturenames", ()):
        item.add_marker("slow")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    cells = [item for item in items if item.path.suffix == ".ipynb"]
    try:
        modes = config.stash[MODES] = select_modes(dict.fromkeys(cell.path for cell in cells))
    except DataUnavailableError as error:
        raise pytest.UsageError(str(error)) from error
    for cell in cells:
        if modes[cell.path] == "simulated":
            cell.options["check"] = False


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    """Patch the environment, since a chapter's kernel starts in the setup of its first cell."""
    mode = item.config.stash[MODES].get(item.path)
    if mode is None:
        return (yield)
    # The stored outputs were made on a CPU.
    with patch.dict(os.environ, get_kernel_environment(mode), CUDA_VISIBLE_DEVICES=""):
        return (yield)


def pytest_terminal_summary(terminalreporter, config):
    modes = config.stash.get(MODES, {})
    if simulated := [path.stem for path, mode in modes.items() if mode == "simulated"]:
        terminalreporter.write_line(
            f"Ran on simulated data, without comparing outputs: {', '.join(simulated)}. "
            "data/README.md says how to get the real data.",
            yellow=True,
        )
