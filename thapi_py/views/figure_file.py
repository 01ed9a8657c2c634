"""The file of a command's plot. It replaces only an earlier plot of that command."""

from __future__ import annotations

import importlib
import logging
from pathlib import Path
from typing import NamedTuple

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError

SUFFIXES = (".svg", ".png", ".html")


class FigureFile(NamedTuple):
    path: Path
    command: str
    kind: str  # as in "an earlier roofline"
    option: str = "-o"

    @property
    def signature(self) -> str:
        return f"drawn by thapi {self.command}"

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def check(self) -> None:
        """Raises ThapiError if the picture cannot be drawn or written. Call it before the work."""
        if self.suffix not in SUFFIXES:
            raise ThapiError(
                f"cannot tell the format of {self.path}; end its name in one of {', '.join(SUFFIXES)}"
            )
        self.save(b"")  # writing no bytes leaves the file as it is
        logging.getLogger("matplotlib").setLevel(logging.ERROR)  # hides its messages about the font cache
        try:
            importlib.import_module("matplotlib")
        except ImportError:
            raise ThapiError(
                "the plot needs matplotlib; `pip install matplotlib`, or use --no-plot"
            ) from None

    def save(self, picture: bytes) -> None:
        with atomic_write.signed(self.path, self.signature, self.kind, self.option) as output:
            output.write(picture)
