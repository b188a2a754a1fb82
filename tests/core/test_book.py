"""The committed pages, the display helpers and the build scripts."""

import json
import logging
import re
import subprocess
from importlib.machinery import ModuleSpec
from importlib.util import find_spec

import nbformat
import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt

from recutils import book
from recutils.book import display
from recutils.data import DataUnavailableError
from scripts import modes
from scripts.book import ROOT, list_chapters
from scripts.notebooks import INSTALL_CELL
from scripts.site import stage_sources

NOTEBOOKS = sorted((ROOT / "book").glob("[a-z]*.ipynb"))


def test_toc_lists_every_notebook():
    assert sorted(list_chapters()) == NOTEBOOKS


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_has_real_data_outputs_and_required_cells(path):
    cells = nbformat.read(path, 4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert not [output for output in outputs if output.output_type == "error"]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    output_text = json.dumps([{**o.get("data", {}), "image/png": o.get("text")} for o in outputs])
    assert "This run uses simulated data" not in output_text
    assert not re.search(r"site-packages|/(home|root|tmp|work|Users)/", output_text)

    def find_tagged_cells(tag):
        return [cell for cell in code if tag in cell.metadata.get("tags", [])]

    assert code[0].source == INSTALL_CELL
    [parameters] = find_tagged_cells("parameters")
    assert all(
        f"\n{name} = " in parameters.source for name in ("DATASET", "DEVICE", "SEED", "FULL")
    )
    assert len(find_tagged_cells("solution")) >= 3
    assert find_tagged_cells("check")
    for cell in code:
        if any("image/png" in output.get("data", {}) for output in cell.outputs):
            assert cell.metadata.mystnb.image.alt
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert not re.search(r"\{[a-z:]+\}`|```\{", prose), "MyST shows as source in plain Jupyter"


def test_readme_contains_current_headline():
    readme, headline = (
        " ".join((ROOT / page).read_text("utf-8").split())
        for page in ("README.md", "book/headline.txt")
    )
    assert headline and headline in readme, "copy book/headline.txt into README.md"


@pytest.fixture
def stub_chapters(tmp_path, monkeypatch):
    """Three chapters, of which only the second has local data, and the attempted downloads."""
    attempts = []

    def fetch(name, download=True):
        if name != "local":
            attempts.extend([name] * download)
            raise DataUnavailableError(name)

    paths = [tmp_path / name for name in ("absent", "local", "also absent")]
    for path in paths:
        path.write_text(json.dumps({"metadata": {"recutils": {"needs": [path.name]}}}))
    monkeypatch.setattr(modes, "fetch", fetch)
    monkeypatch.delenv("RECUTILS_BOOK", raising=False)
    return paths, attempts


def test_select_modes_attempts_one_download_and_uses_local_data(stub_chapters):
    paths, attempts = stub_chapters
    assert list(modes.select_modes(paths).values()) == ["simulated", "real", "simulated"]
    assert attempts == ["absent"]


def test_environment_variable_overrides_select_modes(stub_chapters, monkeypatch):
    paths, attempts = stub_chapters
    monkeypatch.setenv("RECUTILS_BOOK", "simulated")
    assert set(modes.select_modes(paths).values()) == {"simulated"}
    assert not attempts
    assert book.select_dataset("ml-100k") == "simulated-movies"
    monkeypatch.setenv("RECUTILS_BOOK", "real")
    with pytest.raises(DataUnavailableError):
        modes.select_modes(paths)


@pytest.fixture
def package_logger(monkeypatch):
    """The package's logger. Its handlers are restored after the test."""
    logger = logging.getLogger("recutils")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
    return logger


def test_configure_notebook_logs_to_stdout(package_logger, capsys):
    book.configure_notebook("ml-100k", checks=False)
    package_logger.warning("Dropped 3 rows.")
    assert capsys.readouterr() == ("Dropped 3 rows.\n", "")


def test_check_claim_raises_only_on_default_data(package_logger):
    book.configure_notebook("ml-100k", checks=True)
    with pytest.raises(AssertionError, match="a false claim"):
        book.check_claim(False, "a false claim")
    book.configure_notebook("simulated-movies", checks=True)
    book.check_claim(False, "a false claim")


def test_escape_markdown_and_show_table_escape_markup(monkeypatch):
    text = "<b>*five*</b> [stars](x) `a` &amp; $1$"
    rendered = MarkdownIt().parseInline(book.escape_markdown(text))[0].children
    assert [(token.type, token.content) for token in rendered] == [("text", text)]
    displayed = []
    monkeypatch.setattr(display, "display", lambda data, raw: displayed.append(data["text/html"]))
    book.show_table(pd.DataFrame({"text": [text]}))
    assert "&lt;b&gt;" in displayed[0]


def run_install_cell(source, monkeypatch, spec=None):
    commands = []

    def record_command(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, 0)

    with monkeypatch.context() as patch:
        patch.setattr("importlib.util.find_spec", lambda _: spec)
        patch.setattr(subprocess, "run", record_command)
        exec(source, {})
    return commands


def test_missing_repository_url_omits_button_and_fails_install(tmp_path, monkeypatch):
    stage_sources(tmp_path, [], "")
    assert "launch_buttons" not in yaml.safe_load((tmp_path / "_config.yml").read_text("utf-8"))
    assert run_install_cell(INSTALL_CELL, monkeypatch, find_spec("recutils")) == []
    for spec in (None, ModuleSpec("recutils", None, is_package=True)):  # namespace package
        with pytest.raises(RuntimeError, match="Set REPOSITORY"):
            run_install_cell(INSTALL_CELL, monkeypatch, spec)


def test_staged_notebooks_install_from_repository_url(tmp_path, monkeypatch):
    url = "https://example.org/owner/book"
    stage_sources(tmp_path, [], url)
    config = yaml.safe_load((tmp_path / "_config.yml").read_text("utf-8"))
    assert config["repository"]["url"] == url and config["launch_buttons"]["colab_url"]
    for path in NOTEBOOKS:
        source = nbformat.read(tmp_path / "book" / path.name, 4).cells[1].source
        [command] = run_install_cell(source, monkeypatch)
        assert command[-1] == f"git+{url}"


def test_committed_headline_matches_notebook_outputs(tmp_path):
    stage_sources(tmp_path, [], "")
    for name in ("book/headline.txt", "book/_static/headline.png"):
        assert len((ROOT / name).read_bytes()) > 100
        assert (tmp_path / name).read_bytes() == (ROOT / name).read_bytes()
