"""Detects from a program's file that the dynamic linker will not preload the tracer into it."""

from __future__ import annotations

import contextlib
import os
import stat
import struct
from pathlib import Path
from typing import BinaryIO

_ELF_64_LITTLE = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<32xQ14xHH")  # e_phoff, e_phentsize, e_phnum
_SEGMENT = struct.Struct("<I4xQ16xQ")  # type, offset, size
_PT_DYNAMIC, _PT_INTERP, _DT_SONAME = 2, 3, 14


def reason(path: str) -> str | None:
    with contextlib.suppress(OSError):
        if privilege := _privilege(path):
            return (
                f"{path} {privilege}, so the dynamic linker ignores LD_PRELOAD, and neither it nor its "
                "children are traced; run a plain copy of it, as `cp` makes"
            )
    with contextlib.suppress(OSError, ValueError, OverflowError, struct.error), open(path, "rb") as file:
        if _is_static(file):
            return f"{path} is linked statically, so its own calls are not traced; link it dynamically"
    return None


def _privilege(path: str) -> str | None:
    """Names the privilege that the kernel will grant the program, which may be less than its mode asks."""
    if os.statvfs(path).f_flag & os.ST_NOSUID or _is_script(path):
        return None
    if b"\nNoNewPrivs:\t1" not in Path("/proc/self/status").read_bytes():
        file = os.stat(path)
        if file.st_mode & stat.S_ISUID and file.st_uid != os.getuid():
            return "is setuid"
        if file.st_mode & stat.S_ISGID and file.st_mode & stat.S_IXGRP and file.st_gid != os.getgid():
            return "is setgid"
    return "has file capabilities" if os.getuid() and "security.capability" in os.listxattr(path) else None


def _is_script(path: str) -> bool:
    with contextlib.suppress(PermissionError), open(path, "rb") as file:
        return file.read(4) != _ELF_64_LITTLE[:4]
    return False


def _is_static(file: BinaryIO) -> bool:
    header = file.read(_HEADER.size)
    if not header.startswith(_ELF_64_LITTLE):
        return False
    start, step, count = _HEADER.unpack(header)
    segments = {}
    for index in range(count):
        kind, *place = _SEGMENT.unpack(os.pread(file.fileno(), _SEGMENT.size, start + index * step))
        segments[kind] = place
    if _PT_INTERP in segments:
        return False
    # The dynamic linker, run by name, has no interpreter either. Unlike a static PIE it has a soname.
    offset, size = segments.get(_PT_DYNAMIC, (0, 0))
    entries = struct.iter_unpack("<q8x", os.pread(file.fileno(), min(size, 1 << 16), offset))
    return (_DT_SONAME,) not in entries
