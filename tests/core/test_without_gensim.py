"""On Python 3.14 and newer, pip installs the package without gensim."""

import pytest

from recutils import install_gensim
from recutils.text import gensim_import
from recutils.text.reuse import forget_features
from tests.small import TRAIN, build_small_model


@pytest.fixture
def without_gensim(monkeypatch):
    monkeypatch.setattr(gensim_import, "find_spec", lambda _: None)
    forget_features()  # a cache hit would skip the import


def test_fit_without_gensim_raises_error_with_install_command(without_gensim):
    with pytest.raises(ModuleNotFoundError, match=r"python -m recutils\.install_gensim"):
        build_small_model("DeepFM").fit(TRAIN)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("DeepFM", {"features": ("words", "doc2vec")}), ("DeepCoNN", {"word_vectors": "word2vec"})],
)
def test_fit_succeeds_without_gensim_if_no_feature_needs_it(name, parameters, without_gensim):
    assert len(build_small_model(name, **parameters).fit(TRAIN).predict(TRAIN)) == len(TRAIN)


def test_source_patch_removes_only_generated_code_and_levenshtein_index(tmp_path):
    package = tmp_path / "gensim" / "similarities"
    package.mkdir(parents=True)
    for name in ("inner.c", "inner.cpp", "inner.pyx", "inner.h"):
        (package / name).touch()
    (package / "__init__.py").write_text("from .levenshtein import A\nfrom .docsim import B\n")
    (tmp_path / "setup.py").write_text("nmf_pgd.c\nfastss.c\n")
    install_gensim.patch_source(tmp_path)
    assert {path.name for path in package.iterdir()} == {"__init__.py", "inner.pyx", "inner.h"}
    assert (package / "__init__.py").read_text() == "from .docsim import B\n"
    assert (tmp_path / "setup.py").read_text() == "nmf_pgd.c\n"
