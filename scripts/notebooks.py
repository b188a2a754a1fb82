"""Runs one chapter with papermill, and normalizes its metadata for the site and for git."""

import os
from pathlib import Path
from unittest.mock import patch

import nbformat
import papermill
from nbformat import NotebookNode

from scripts.modes import get_kernel_environment

# Every chapter's first code cell. The name `recutils` on PyPI is another project's, so the
# package is only installed from a repository URL.
INSTALL_CELL = """\
# @title Install the book's package, if it is missing
import importlib.util
import subprocess
import sys

REPOSITORY = ""  # the book's git address, which the published notebooks have filled in
found = importlib.util.find_spec("recutils")
if found is None or found.origin is None:  # a mere folder of that name has no origin
    if not REPOSITORY:
        raise RuntimeError(
            "The book's package is not installed. Set REPOSITORY, above, to the book's git "
            "address, and run this cell again. (The 'recutils' on PyPI is another project.)"
        )
    command = [sys.executable, "-m", "pip", "install", "--quiet", f"git+{REPOSITORY}"]
    pip = subprocess.run(command, capture_output=True, text=True)
    if pip.returncode:
        raise RuntimeError(f"pip could not install {REPOSITORY}:\\n{pip.stderr}")
    importlib.invalidate_caches()"""

# The tags that collapse a cell in JupyterLab and Colab: each one's site tag and toggle label.
COLLAPSING_TAGS = {
    "solution": ("hide-cell", "the solution"),
    "figure": ("hide-input", "the drawing code"),
    "sentence": ("remove-input", None),
    "setup": ("remove-input", None),
    "check": ("remove-cell", None),
    "install": ("remove-cell", None),
}


def execute_notebook(chapter: Path, output_path: Path, mode: str) -> None:
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with patch.dict(os.environ, get_kernel_environment(mode)):
        notebook = papermill.execute_notebook(
            chapter,
            output_path,
            cwd=chapter.parent,
            progress_bar={"desc": f"{chapter.stem} ({mode} data)", "disable": False},
            request_save_on_cell_execute=False,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
        )
    nbformat.write(normalize_metadata(notebook), output_path)


def normalize_metadata(notebook: NotebookNode) -> NotebookNode:
    """Drop run-specific metadata, and derive each cell's display settings from its tags."""
    notebook.metadata.pop("papermill", None)
    notebook.metadata["language_info"] = {"name": "python", "pygments_lexer": "ipython3"}
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        metadata: dict = {}
        mystnb: dict = {}
        for tag in [tag for tag in tags if tag in COLLAPSING_TAGS]:
            site_tag, label = COLLAPSING_TAGS[tag]
            tags = list(dict.fromkeys([*tags, site_tag]))
            hidden = {"source_hidden": True, "outputs_hidden": tag == "solution"}
            metadata |= {"jupyter": hidden, "cellView": "form"}
            if label:
                mystnb |= {
                    "code_prompt_show": f"Show {label}",
                    "code_prompt_hide": f"Hide {label}",
                }
        for output in cell.get("outputs", []):
            if description := output.get("metadata", {}).get("image/png", {}).get("alt"):
                mystnb["image"] = {"alt": description}
        metadata |= {"tags": tags, "mystnb": mystnb}
        cell.metadata = nbformat.from_dict({key: value for key, value in metadata.items() if value})
    return notebook
