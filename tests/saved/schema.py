"""The names that a saved file depends on: attributes, type tags, fields and dict keys."""

import json

from safetensors.numpy import load_file

from tests.saved.cases import CASES

#: The first case of each model.
SCHEMA_CASES = sorted({case.split("-")[0]: case for case in reversed(CASES)}.values())


def list_saved_names(path):
    """Return the path, through the file's description, to each name that it stores."""
    description = json.loads(load_file(path)["description"].tobytes())
    return sorted(
        {x for key in ("parameters", "attributes") for x in _list_paths(description[key], key)}
    )


def _list_paths(node, prefix):
    match node:
        case {"object": [tag, fields]}:
            yield from _list_paths(fields, f"{prefix}<{tag}>")
        case {"dict": pairs} if pairs:
            for key, value in pairs:
                yield from _list_paths(value, f"{prefix}/{key}")
        case {"tuple": values} | list(values) if values:
            for value in values:
                yield from _list_paths(value, prefix)
        case _:
            yield prefix
