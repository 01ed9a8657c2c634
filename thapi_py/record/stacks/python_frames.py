"""Decodes the Python frames that the tracer has copied (tracepoints/stacks/python.h)."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from thapi_py.store.stacks import PythonFrame

FRAME = struct.Struct("=iHHBB?x")
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


def decoded(data: bytes) -> Iterator[PythonFrame]:
    at = 0
    while at < len(data):
        line, name_size, file_size, name_width, file_width, is_entry = FRAME.unpack_from(data, at)
        name, file = at + FRAME.size, at + FRAME.size + name_size
        at = file + file_size
        function = data[name:file].decode(_ENCODINGS[name_width], "backslashreplace")
        path = data[file:at].decode(_ENCODINGS[file_width], "backslashreplace")
        yield PythonFrame(function, path, line if line > 0 else None, is_entry)
