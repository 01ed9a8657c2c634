"""Decodes the Python frames that the tracer has copied (tracepoints/stacks/python.h)."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator

from thapi_py.store.stacks import PythonFrame

FRAME = struct.Struct("=iHHBB?x")
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


def split(data: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(data):
        _, name_size, file_size, *_ = FRAME.unpack_from(data, at)
        yield data[at : (at := at + FRAME.size + name_size + file_size)]


def decoded(frame: bytes) -> PythonFrame:
    line, name_size, _, name_width, file_width, is_entry = FRAME.unpack_from(frame)
    function = frame[FRAME.size : FRAME.size + name_size].decode(_ENCODINGS[name_width], "backslashreplace")
    file = frame[FRAME.size + name_size :].decode(_ENCODINGS[file_width], "backslashreplace")
    file = file if file.startswith("<") else os.path.normpath(file)  # as for ./script.py
    return PythonFrame(function, file, line if line > 0 else None, is_entry)
