"""``python -m generator FOLDER BIT OUTPUT``, as CMake runs it."""

import sys
from pathlib import Path

from .render import render

folder, bit, output = sys.argv[1:]
render(Path(folder), int(bit), Path(output))
