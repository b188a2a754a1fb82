"""``python -m tests.saved schema`` rewrites schema.json; ``files`` adds the missing model files."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from recutils.models.model_file import FORMAT_VERSION
from tests.saved import DIRECTORY
from tests.saved.cases import CASES, collect_outputs, fit_case
from tests.saved.schema import SCHEMA_CASES, list_saved_names


def write_schema():
    schema = {}
    with TemporaryDirectory() as directory:
        for case in SCHEMA_CASES:
            fit_case(case).save(Path(directory, case))
            schema[case] = list_saved_names(Path(directory, case))
    (DIRECTORY / "schema.json").write_text(json.dumps(schema, indent=1) + "\n", "utf-8")


def write_missing_files():
    for case in CASES:
        path = DIRECTORY / f"{case}-{FORMAT_VERSION}.model"
        if not path.exists():
            model = fit_case(case)
            model.save(path)
            lines = [
                f"{json.dumps(name)}: "
                + json.dumps([round(x, 6) if isinstance(x, float) else x for x in values])
                for name, values in collect_outputs(model).items()
            ]
            path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


commands = {"schema": write_schema, "files": write_missing_files}
if len(sys.argv) != 2 or sys.argv[1] not in commands:
    sys.exit(__doc__)
commands[sys.argv[1]]()
