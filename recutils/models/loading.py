"""``load_model``: from a model file of any released format to a fitted model."""

import json
import os
from pathlib import Path
from typing import Any

from recutils import models
from recutils.core.parameters import Tokenizer
from recutils.models.base import Recommender
from recutils.models.migrations import add_empty_ensemble, compute_format_1_checksum, migrate_state
from recutils.models.model_file import SavedState, TorchCodec, compute_checksum, read_model_file
from recutils.text.tokens import BUILT_IN_TOKENIZERS


def load_model(
    path: str | os.PathLike[str],
    model_class: type[Recommender] | None = None,
    *,
    device: str = "auto",
    tokenizer: Tokenizer | None = None,
) -> Recommender:
    """Open a file written by ``model.save``. Nothing in the file is run.

    Parameters
    ----------
    path : path
    model_class : type, optional
        The model's class, if it is your own subclass. Classes are not saved.
    device : str
        Where the model computes now, wherever it was trained.
    tokenizer : callable, optional
        The custom tokenizer that the model was fitted with. Functions are not saved.
    """
    version, checksum, arrays = read_model_file(Path(path).expanduser())
    if checksum != (compute_format_1_checksum if version == 1 else compute_checksum)(arrays):
        raise ValueError(f"{path} is corrupt: its contents do not match its checksum.")
    try:
        description = json.loads(arrays["description"].tobytes())
    except (KeyError, ValueError) as error:
        raise ValueError(f"{path} is corrupt: it has no valid description.") from error
    model_class = _resolve_class(path, description, model_class)  # registers its serializable types
    try:
        if "fitted" in description:
            parameters, attributes = migrate_state(version, description, arrays)
        else:
            codec = TorchCodec(arrays)
            parameters, attributes = (codec.decode(description[key]) for key in SavedState._fields)
        if "review_slope_" in attributes:
            attributes = add_empty_ensemble(attributes)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is corrupt: decoding failed with {error!r}.") from error
    if isinstance(name := parameters.get("tokenizer"), str):
        parameters["tokenizer"] = BUILT_IN_TOKENIZERS.get(name, tokenizer)
        if not callable(parameters["tokenizer"]):
            raise ValueError(f"{path} needs its custom tokenizer: load_model(path, tokenizer=...).")
    if tokenizer is not None and tokenizer is not parameters.get("tokenizer"):
        raise ValueError(f"{path} was fitted without a custom tokenizer, so leave tokenizer= out.")
    if "device" in parameters:
        from recutils.nn.devices import resolve_device

        if device != "auto":
            resolve_device(device)  # some models would not reject an invalid one until a refit
        parameters["device"] = device
    model = model_class(**parameters)
    model._restore_attributes(attributes)
    return model


def _resolve_class(
    path: object, description: dict[str, Any], model_class: type[Recommender] | None
) -> type[Recommender]:
    name = description["class"]
    if model_class is not None:
        is_model = isinstance(model_class, type) and issubclass(model_class, Recommender)
        if not is_model or model_class.__name__ != name:
            raise ValueError(f"model_class={model_class!r}, but {path} holds a {name}.")
        return model_class
    if description.get("is_custom_class"):
        raise ValueError(
            f"{path} holds a {name}, which is not one of recutils.models. "
            f"Pass the class: load_model(path, model_class={name})."
        )
    if name not in models.__all__:
        raise ValueError(f"{path} holds a {name!r}. Upgrade recutils to open it.")
    return getattr(models, name)
