"""Writes a host's samples file (docs/internals/trace-format.md). ingest/samples.py reads it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import BinaryIO

FORMAT = 1

_SEPARATORS = re.compile(r"[\t\r\n]")


class Writer:
    def __init__(self, file: BinaryIO, host: str, clock_offset: int) -> None:
        self._file = file
        header = {"format": FORMAT, "host": host, "clock_offset": clock_offset}
        self._last = file.write(f"{json.dumps(header)}\n".encode())
        file.flush()

    def add(self, time: int, reading: Mapping[str, Mapping[str, float]], replaces_last: bool = False) -> None:
        lines = (
            f"{time}\t{_SEPARATORS.sub(' ', device)}\t{metric}\t{value!r}\n"
            for device, values in reading.items()
            for metric, value in values.items()
        )
        if replaces_last:
            self._file.truncate(self._file.seek(self._last))
        self._last = self._file.tell()
        self._file.write("".join(lines).encode(errors="replace"))
        self._file.flush()
