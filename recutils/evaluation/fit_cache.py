"""A disk cache of test predictions, keyed by a hash of the model, the split and the code."""

import hashlib
import io
import logging
import math
import os
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np

import recutils
from recutils.core.files import write_atomically
from recutils.models.base import Recommender

LIBRARIES = ("gensim", "numba", "numpy", "pandas", "scikit-learn", "scipy", "torch")
CHECKSUM_SIZE = hashlib.sha256().digest_size


class FitSummary(NamedTuple):
    """What ``compare`` reports of a fit, besides its predictions. NaN where it does not apply."""

    seconds: float = math.nan
    best_epoch: float = math.nan
    bias_rmse: float = math.nan  # on the test rows, of a network's biases alone


class FitCache:
    """One file per fit. With ``directory=None``, nothing is cached."""

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        self.directory = None if directory is None else Path(directory).expanduser()
        self._split_hashes: dict[int, str] = {}
        if self.directory:
            self.directory.mkdir(parents=True, exist_ok=True)

    def get_path(self, model: Recommender, split: tuple) -> Path | None:
        """Return the entry's path, or ``None`` if the fit is unseeded or runs external code."""
        parameters = model.get_params(deep=False)
        is_external = not type(model).__module__.startswith("recutils.")
        has_callable = any(map(callable, parameters.values()))
        is_unseeded = parameters.get("random_state", 0) is None
        if self.directory is None or is_external or has_callable or is_unseeded:
            return None
        if id(split) not in self._split_hashes:
            self._split_hashes[id(split)] = joblib.hash(split)
        hashes = {name: (joblib.hash(x), _hash_file(x)) for name, x in parameters.items()}
        key = _hash_code(), type(model).__name__, hashes, self._split_hashes[id(split)]
        return self.directory / f"{joblib.hash(repr(key))}.npy"

    def load_entry(self, path: Path | None) -> tuple[np.ndarray, FitSummary] | None:
        """Return the predictions and summary, or ``None`` if the entry is missing or corrupt."""
        if path is None or not path.exists():
            return None
        content = path.read_bytes()
        payload, checksum = content[:-CHECKSUM_SIZE], content[-CHECKSUM_SIZE:]
        if checksum != _compute_checksum(path, payload):
            logging.getLogger("recutils").warning(f"Cache entry {path} is corrupt; refitting.")
            return None
        summary, predictions = np.split(np.load(io.BytesIO(payload)), [len(FitSummary._fields)])
        return predictions, FitSummary(*summary.tolist())

    def save_entry(self, path: Path | None, predictions: np.ndarray, summary: FitSummary) -> None:
        """Write a ``.npy`` array followed by its checksum."""
        if path is None:
            return
        buffer = io.BytesIO()
        np.save(buffer, np.append(summary, predictions))
        payload = buffer.getvalue()
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(payload + _compute_checksum(path, payload))


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    # Hashing the file name too rejects an intact entry that belongs to another fit.
    return hashlib.sha256(path.name.encode() + payload).digest()


def _hash_file(value: Any) -> str | None:
    """Return the SHA-256 of the file at ``value``, if it is a path, as ``word_vectors`` may be."""
    if not isinstance(value, str | os.PathLike) or not Path(value).expanduser().is_file():
        return None
    with Path(value).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _hash_code() -> str:
    """Return a hash of the package's source files and of the versions of ``LIBRARIES``."""
    sources = sorted(Path(recutils.__file__).parent.rglob("*.py"))
    versions = [[package.version for package in distributions(name=name)] for name in LIBRARIES]
    return joblib.hash([[path.read_bytes() for path in sources], versions])
