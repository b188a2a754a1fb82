"""gensim is not installed with the package on Python 3.14 or newer, where it has no wheel."""

from importlib import import_module
from importlib.util import find_spec


def import_gensim() -> None:
    """Import gensim, or raise an error that gives the command to install it."""
    if not find_spec("gensim"):
        raise ModuleNotFoundError(
            "LDA needs gensim. Run: python -m recutils.install_gensim",
            name="gensim",
        )
    import_module("gensim")
