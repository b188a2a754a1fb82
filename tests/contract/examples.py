"""The models in CONTRIBUTING.md, defined in a module so that they can be pickled."""

from tests.markdown import read_python_blocks

for block in read_python_blocks("CONTRIBUTING.md"):
    exec(block)
