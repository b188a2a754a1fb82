"""Types for constructor parameters. ``fit`` validates each dataclass field against its type."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

MAX_SEED = 2**32 - 1  # gensim's and scikit-learn's limit

type PositiveInt = int
type NonNegativeFloat = float
type DropoutRate = float
type Seed = int
type LayerWidths = Sequence[int]
type Tokenizer = Callable[[str], list[str]]
type WordVectorSource = str | os.PathLike[str]


def is_in_range(value: Any, number_type: type, low: float, high: float = math.inf) -> bool:
    """Return whether ``value`` is a ``number_type`` in [``low``, ``high``). A bool is not."""
    number: Any = value
    return isinstance(value, number_type) and not isinstance(value, bool) and low <= number < high


#: For each type, a description of its valid values and a predicate that accepts them.
CONSTRAINTS: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    NoneType: ("None", lambda x: x is None),
    bool: ("True or False", lambda x: isinstance(x, bool | np.bool_)),
    PositiveInt: ("an integer of at least 1", lambda x: is_in_range(x, Integral, 1)),
    NonNegativeFloat: ("a finite number of at least 0", lambda x: is_in_range(x, Real, 0)),
    DropoutRate: ("at least 0 and less than 1", lambda x: is_in_range(x, Real, 0, 1)),
    Seed: (
        f"an integer from 0 to {MAX_SEED:,}",
        lambda x: is_in_range(x, Integral, 0, MAX_SEED + 1),
    ),
    LayerWidths: (
        "a tuple of layer widths, such as (64,)",
        lambda x: isinstance(x, list | tuple) and all(is_in_range(n, Integral, 1) for n in x),
    ),
    Tokenizer: ("a function", callable),
    WordVectorSource: (
        "'word2vec', 'glove', 'random' or a file's path",
        lambda x: isinstance(x, str | os.PathLike),
    ),
}


def validate_parameters(model: Any) -> None:
    """Validate each dataclass field of ``model``, if it has any."""
    for field in fields(model) if is_dataclass(model) else ():
        validate_value(field.name, getattr(model, field.name), field.type)


def validate_value(name: str, value: Any, annotation: Any) -> None:
    """Raise a ``ValueError`` that gives ``name`` and ``value``, unless ``annotation`` allows it.

    ``annotation`` is a key of ``CONSTRAINTS``, a ``Literal`` of strings, or a union of those.
    Any other type allows every value.
    """
    is_union = get_origin(annotation) in (Union, UnionType)
    descriptions: list[str] = []
    for member in get_args(annotation) if is_union else [annotation]:
        if get_origin(member) is Literal:
            is_valid = isinstance(value, str) and value in get_args(member)
            descriptions += map(repr, get_args(member))
        elif member in CONSTRAINTS:
            description, predicate = CONSTRAINTS[member]
            is_valid = predicate(value)
            descriptions.append(description)
        else:
            is_valid = True
        if is_valid:
            return
    raise ValueError(f"{name} must be {' or '.join(descriptions)}, not {value!r}.")
