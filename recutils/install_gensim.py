"""``python -m recutils.install_gensim`` builds gensim on Pythons that it has no wheel for.

Its source release contains C code from an old Cython, which does not compile on Python 3.14.
Without those files, its build regenerates them. It needs a C++ compiler.
"""

import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

VERSION = "4.4.0"
SHA256 = "a3f5b626da5518e79a479140361c663089fe7998df8ba52d56e1ded71ac5bdf5"


def run_pip(*arguments: str | Path) -> None:
    if subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments]).returncode:
        sys.exit("gensim was not installed. It needs a package index and a C++ compiler.")


def patch_source(directory: Path) -> None:
    """Remove the generated code, and the Levenshtein index, whose source the release lacks."""
    for generated in [*directory.rglob("*.c"), *directory.rglob("*.cpp")]:
        generated.unlink()
    keywords = {"setup.py": b"fastss", "gensim/similarities/__init__.py": b"levenshtein"}
    for name, keyword in keywords.items():
        lines = (directory / name).read_bytes().splitlines(keepends=True)
        (directory / name).write_bytes(b"".join(line for line in lines if keyword not in line))


def main() -> None:
    if find_spec("gensim"):
        print("gensim is already installed.")
        return
    print(f"Building gensim {VERSION}, which takes a minute or two.", flush=True)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        requirements = directory / "requirements.txt"
        requirements.write_text(f"gensim=={VERSION} --hash=sha256:{SHA256}\n", encoding="utf-8")
        run_pip("download", "--no-deps", "--no-binary=gensim", "--dest", name, "-r", requirements)
        with tarfile.open(directory / f"gensim-{VERSION}.tar.gz") as archive:
            archive.extractall(directory, filter="data")
        patch_source(directory / f"gensim-{VERSION}")
        run_pip("install", directory / f"gensim-{VERSION}")


if __name__ == "__main__":
    main()
