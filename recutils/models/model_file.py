"""The model file: safetensors, with a JSON description among its arrays. No pickle."""

import hashlib
import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from recutils.core.files import write_atomically
from recutils.core.serialization import Arrays, Codec
from recutils.text.tokens import BUILT_IN_TOKENIZERS

FORMAT_VERSION = 2


class SavedState(NamedTuple):
    """A model's constructor parameters and fitted attributes, by name."""

    parameters: dict[str, Any]
    attributes: dict[str, Any]


class TorchCodec(Codec):
    """Also encodes tensors and devices, without importing torch for a model that has none."""

    def encode(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(value, torch.Tensor):
            return {"tensor": self.add_array(value.detach().cpu().numpy())}
        return super().encode(str(value) if torch and isinstance(value, torch.device) else value)

    def decode(self, value: Any) -> Any:
        if isinstance(value, dict) and "tensor" in value:
            import torch

            return torch.from_numpy(self.arrays[value["tensor"]])
        return super().decode(value)


def write_model_file(path: str | os.PathLike[str], model_class: type, state: SavedState) -> None:
    path = Path(path).expanduser().resolve()  # follows a symlink
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: the directory {path.parent} does not exist.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save {path}: it is a directory. Add a file name.")
    if callable(tokenizer := state.parameters.get("tokenizer")):  # only its name is saved
        names = (name for name, built_in in BUILT_IN_TOKENIZERS.items() if built_in is tokenizer)
        state.parameters["tokenizer"] = next(names, "custom")
    codec = TorchCodec({})
    description = {
        "class": model_class.__name__,
        "is_custom_class": not model_class.__module__.startswith("recutils.models."),
        "parameters": _encode_values(state.parameters, codec),
        "attributes": _encode_values(state.attributes, codec),
    }
    # The description is an array because safetensors limits its header to 100 MB.
    arrays = codec.arrays | {"description": np.frombuffer(json.dumps(description).encode(), "u1")}
    header = {"recutils_format": str(FORMAT_VERSION), "sha256": compute_checksum(arrays)}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(arrays, header))


def read_model_file(path: Path) -> tuple[int, str | None, Arrays]:
    """Return a file's format version, its stored checksum and its arrays."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no model file at {path}.")
    try:
        with safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            version = int(header["recutils_format"])
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (SafetensorError, AttributeError, KeyError, ValueError, TypeError) as error:
        raise ValueError(
            f"{path} is not a complete recutils model: it is truncated, or another kind of file. "
            "Pickles are never opened."
        ) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has the newer format {version}, and this recutils reads up to "
            f"{FORMAT_VERSION}. Upgrade recutils."
        )
    return version, header.get("sha256"), arrays


def compute_checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _encode_values(values: dict[str, Any], codec: Codec) -> Any:
    pairs = []
    for name, value in values.items():
        try:
            pairs.append([name, codec.encode(value)])
        except TypeError as error:
            raise TypeError(f"Cannot save {name}: {error}.") from None
    return {"dict": pairs}
