"""Where this package's own files are."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

PACKAGE_FOLDER = Path(__file__).parent.parent


def library_folders() -> Iterator[Path]:
    """Where the tracers may be. An editable install keeps built files apart from the source."""
    return (Path(each) / "lib" for each in sys.modules["thapi_py"].__path__)
