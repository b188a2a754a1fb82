"""The rules of CONTRIBUTING.md that the import linter cannot check, and the public types."""

import ast
import subprocess
import sys

import pytest
from mypy import api

import recutils
from tests.markdown import ROOT

# A named tuple's, and those of an uncoalesced sparse tensor.
DOCUMENTED_LIBRARY_NAMES = {"_fields", "_replace", "_asdict", "_indices", "_values"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def list_private_names(source):
    """Return the private names that ``source`` imports or reads as attributes, and defines."""
    used, defined = set(), set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.ImportFrom(module=str(module)):
                used |= {*module.split("."), *(alias.name for alias in node.names)}
            case ast.Attribute(ctx=ast.Store()):
                defined.add(node.attr)
            case ast.Attribute(value=ast.Name(id="self") | ast.Call(func=ast.Name(id="super"))):
                pass  # a subclass may call the hooks of its base
            case ast.Attribute():
                used.add(node.attr)
            case ast.FunctionDef() | ast.ClassDef():
                defined.add(node.name)
            case ast.Name(ctx=ast.Store()):
                defined.add(node.id)
    return set(filter(is_private, used)), set(filter(is_private, defined))


def test_private_name_scanner_finds_imports_and_attributes():
    source = "from a._b import _c, d\ndef _e(self, x): return x._f, self._g"
    assert list_private_names(source) == ({"_b", "_c", "_f"}, {"_e"})


@pytest.mark.parametrize(
    "layer", [path.parent.name for path in ROOT.glob("recutils/*/__init__.py")]
)
def test_layer_uses_no_private_name_of_another(layer):
    paths = (ROOT / "recutils" / layer).rglob("*.py")
    used, defined = list_private_names("\n".join(path.read_text("utf-8") for path in paths))
    assert used - defined <= DOCUMENTED_LIBRARY_NAMES


def test_baselines_import_neither_torch_nor_gensim():
    code = (
        "import sys, recutils; recutils.models.Biases, recutils.compare, recutils.load_model;"
        "print({'torch', 'gensim'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.slow
def test_mypy_infers_the_type_of_every_public_name(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    names = [*recutils.__all__, *(f"models.{name}" for name in recutils.models.__all__)]
    lines = ["import recutils", *(f"reveal_type(recutils.{name})" for name in names)]
    (tmp_path / "usage.py").write_text("\n".join([*lines, "recutils.models.MF(rank='8')"]))
    output, _, _ = api.run([str(tmp_path / "usage.py")])
    revealed = [line.partition("Revealed type is ")[2] for line in output.splitlines()]
    assert len(list(filter(None, revealed))) == len(names)
    assert '"Any"' not in revealed
    assert 'Argument "rank" to "MF" has incompatible type "str"' in output
    assert "Found 1 error" in output
