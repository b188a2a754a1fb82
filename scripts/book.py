"""Builds the site: ``python -m scripts.book {build,site,refresh} [CHAPTER ...]``.

build    execute the chapters, then build the site
site     build the site from the committed outputs
refresh  execute the chapters on real data, and write their outputs back into book/
"""

import argparse
import os
import shutil
import sys
from pathlib import Path

import yaml

from recutils.book.settings import MODE_VARIABLE
from recutils.data import DataUnavailableError
from scripts.modes import select_modes
from scripts.notebooks import execute_notebook
from scripts.site import BUILD_DIRECTORY, ROOT, build_site, write_headline


def list_chapters() -> list[Path]:
    """Return the notebooks in the table of contents, in reading order."""
    contents = yaml.safe_load((ROOT / "_toc.yml").read_text(encoding="utf-8"))
    pages = [page["file"] for part in contents["parts"] for page in part["chapters"]]
    return [path for page in pages if (path := ROOT / f"{page}.ipynb").exists()]


def execute_chapters(notebooks: list[Path]) -> list[Path]:
    """Execute ``notebooks`` into _build/, and return the output paths of those on real data."""
    modes = select_modes(notebooks)
    if simulated := [path.stem for path in notebooks if modes[path] == "simulated"]:
        print(
            f"Running on the simulator: {', '.join(simulated)}.\n"
            "Their pages keep the committed outputs from real data. See data/README.md.",
            flush=True,
        )
    for path in notebooks:
        execute_notebook(path, BUILD_DIRECTORY / modes[path] / path.name, modes[path])
    return [BUILD_DIRECTORY / "real" / path.name for path in notebooks if modes[path] == "real"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["build", "site", "refresh"])
    parser.add_argument(
        "names", nargs="*", metavar="CHAPTER", help="a notebook's name; all if none"
    )
    options = parser.parse_args()
    selected = [ROOT / "book" / f"{Path(name).stem}.ipynb" for name in options.names]
    notebooks = selected or list_chapters()
    if missing := [path.name for path in notebooks if not path.exists()]:
        parser.error(f"book/ has no {', '.join(missing)}")
    if options.action == "refresh":
        os.environ[MODE_VARIABLE] = "real"
        for notebook in notebooks:
            shutil.copy(execute_chapters([notebook])[0], notebook)
        write_headline(ROOT / "book")
    else:
        build_site(execute_chapters(notebooks) if options.action == "build" else [])


if __name__ == "__main__":
    try:
        main()
    except DataUnavailableError as error:
        sys.exit(str(error))
