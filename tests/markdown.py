"""The Python examples in the documentation."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def read_python_blocks(path):
    text = (ROOT / path).read_text("utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
