"""Builds the site from a copy of the book, so that book/ is not modified."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import yaml

ROOT = Path(__file__).resolve().parents[1]
BUILD_DIRECTORY = ROOT / "_build"
REPOSITORY_VARIABLE = "RECUTILS_REPOSITORY"
PAGES_BRANCH = "gh-pages"


def build_site(executed: list[Path]) -> None:
    source = BUILD_DIRECTORY / "source"
    for directory in (source, BUILD_DIRECTORY / "html", BUILD_DIRECTORY / ".doctrees"):
        shutil.rmtree(directory, ignore_errors=True)
    stage_sources(source, executed, os.environ.get(REPOSITORY_VARIABLE, ""))
    builder = Path(sys.executable).with_name("jupyter-book")
    command = [builder, "build", source, "--path-output", ROOT, "-W", "--keep-going", "-q"]
    if subprocess.run([str(argument) for argument in command], check=False).returncode:
        sys.exit("The site did not build cleanly.")


def stage_sources(source: Path, executed: list[Path], repository: str) -> None:
    """Copy the book to ``source``, with the ``executed`` notebooks and the ``repository`` URL."""
    shutil.copytree(ROOT / "book", source / "book")
    shutil.copy(ROOT / "_toc.yml", source)
    for path in executed:
        shutil.copy(path, source / "book")
    write_headline(source / "book")
    config = yaml.safe_load((ROOT / "_config.yml").read_text(encoding="utf-8"))
    if repository:
        # Colab opens the site's own copies of the notebooks, since only they contain the URL.
        url = repository.removesuffix(".git")
        config["repository"] = {"url": url, "branch": PAGES_BRANCH, "path_to_book": "_sources"}
        config["launch_buttons"] = {"colab_url": "https://colab.research.google.com"}
        config["html"] = {"use_repository_button": True}
        for path in (source / "book").glob("*.ipynb"):
            insert_repository_url(path, repository)
    (source / "_config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")


def insert_repository_url(path: Path, repository: str) -> None:
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        if "install" in cell.metadata.get("tags", []):
            assignment = f"REPOSITORY = {json.dumps(repository)}"
            cell.source = cell.source.replace('REPOSITORY = ""', assignment)
    nbformat.write(notebook, path)


def write_headline(book_directory: Path) -> None:
    """Copy the outputs of cells tagged ``headline`` to the introduction's and README's files."""
    sentences = []
    for path in sorted(book_directory.glob("*.ipynb")):
        for cell in nbformat.read(path, 4).cells:
            if "headline" in cell.metadata.get("tags", []):
                for data in (output.get("data", {}) for output in cell.outputs):
                    if "image/png" in data:
                        image = base64.b64decode(data["image/png"])
                        (book_directory / "_static" / "headline.png").write_bytes(image)
                    elif "text/markdown" in data:
                        sentences.append(data["text/markdown"])
    (book_directory / "headline.txt").write_text("\n\n".join(sentences) + "\n", encoding="utf-8")
