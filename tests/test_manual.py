"""Every Python example in the README and the manual runs as written."""

from functools import partial

import dask.distributed
import pytest

import recutils
from recutils.models import Biases
from tests.markdown import ROOT, read_python_blocks
from tests.small import RATINGS
from tests.yelp_archive import write_yelp_download

PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("book/reference/*.md"))]
    if read_python_blocks(path)
]


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Create the files that the examples name, in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECUTILS_CACHE", str(tmp_path / "cache"))
    RATINGS.to_csv("reviews.csv", index=False)
    RATINGS[:250].to_csv("2023.csv.gz", index=False)
    RATINGS[250:].to_parquet("2024.parquet")
    export = RATINGS.rename(columns={"user": "Patient no.", "item": "Clinic"})
    export.to_excel("export.xlsx", sheet_name="2024", index=False)
    write_yelp_download(tmp_path, specialty="Dentists")


@pytest.mark.slow
@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_examples_run(page, monkeypatch):
    client = partial(dask.distributed.Client, n_workers=1, dashboard_address=None)
    monkeypatch.setattr(dask.distributed, "Client", lambda address: client())
    # Some examples continue from these names.
    namespace = {"recutils": recutils, "models": {"Biases": Biases()}, "ratings": RATINGS}
    namespace["frame"] = RATINGS
    exec("\n".join(read_python_blocks(page)), namespace)
    if "model" in namespace:
        assert len(namespace["model"].recommend("unknown user", n=3)) == 3
    else:
        assert len(namespace.get("results", namespace["ratings"])) > 0
