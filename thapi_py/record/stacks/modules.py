"""Opens each file of code as soon as it is seen, so that it can still be read once it has been deleted."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import stat
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from thapi_py.record import linux
from thapi_py.record.stacks.events import Mapping

VDSO = "[vdso]"
_ELF_64 = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<32xq16xH")  # where the segments are described, and how many
_SEGMENT = struct.Struct("<IIQQ8xQ16x")
_LOAD, _EXECUTABLE = 1, 1
_EXECUTABLE_LINE = re.compile(rb"^([\da-f]+)-([\da-f]+) ..x. ([\da-f]+) \S+ (\d+) +(.+)\n", re.M)
_PACKAGE_MANAGERS = ("conda-meta", ".spack")


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


@dataclass(eq=False)
class Module:
    path: str
    descriptor: int | None = None  # None if it could not be opened
    segments: Sequence[Segment] = ()  # those that are loaded, in order of address
    version: tuple[int, int] = (0, 0)
    is_installed: bool = False  # by a package manager, or by another user

    def is_intact(self) -> bool:
        """Returns False if it could not be opened, or has since been overwritten in place."""
        return self.descriptor is not None and _version(os.fstat(self.descriptor)) == self.version

    def bias(self, mapping: Mapping) -> int:
        """Returns what the process has added to the file's addresses. Without the file, to its offsets."""
        for _, flags, offset, address, size in self.segments:
            if flags & _EXECUTABLE and offset - offset % mmap.PAGESIZE <= mapping.offset < offset + size:
                return mapping.start - mapping.offset - (address - offset)
        return mapping.start - mapping.offset


class Code(NamedTuple):
    """A mapping of a module."""

    start: int
    end: int
    bias: int
    module: Module


class Modules:
    def __init__(self) -> None:
        self._known: dict[tuple[str, int], Module] = {}
        self.lacks_descriptors = False

    def code(self, mapping: Mapping, pid: int | None) -> Code:
        """``pid`` has it mapped, and may be in a container."""
        path = mapping.path.removesuffix(" (deleted)")
        module = self._known.get((path, mapping.inode))
        if not module or not module.is_intact():
            opened = None
            if linux.has_spare_descriptors():
                opened = _vdso() if path == VDSO else _opened(path, mapping.inode, pid)
            else:
                self.lacks_descriptors = True
            module = self._known[path, mapping.inode] = opened or module or Module(path)
        if mapping.modified not in (0, module.version[1]):  # it has been overwritten since
            module = Module(path)
        return Code(mapping.start, mapping.end, module.bias(mapping), module)


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _opened(path: str, inode: int, pid: int | None) -> Module | None:
    for place in (f"/proc/{pid}/root{path}", path):
        with contextlib.suppress(OSError, ValueError), contextlib.ExitStack() as undo:
            descriptor = os.open(place, os.O_RDONLY | os.O_NONBLOCK)
            undo.callback(os.close, descriptor)
            status = os.fstat(descriptor)
            if status.st_ino == inode and stat.S_ISREG(status.st_mode):
                module = _of_file(path, descriptor)
                marks = (folder / name for folder in Path(place).parents for name in _PACKAGE_MANAGERS)
                module.is_installed = status.st_uid != os.geteuid() or any(map(_is_prefix_mark, marks))
                undo.pop_all()
                return module
    return None


def _is_prefix_mark(path: Path) -> bool:
    """Spack keeps its settings in a .spack too, in the home folder. That one describes no package."""
    return os.path.exists(path / "spec.json" if path.name == ".spack" else path)


def _of_file(path: str, descriptor: int) -> Module:
    version, header = _version(os.fstat(descriptor)), os.pread(descriptor, _HEADER.size, 0)
    if len(header) < _HEADER.size or not header.startswith(_ELF_64):
        raise ValueError(f"{path} is not a 64-bit ELF file")
    first, count = _HEADER.unpack(header)
    table = os.pread(descriptor, count * _SEGMENT.size, first)
    segments = map(Segment._make, _SEGMENT.iter_unpack(table[: len(table) - len(table) % _SEGMENT.size]))
    return Module(path, descriptor, [each for each in segments if each.kind == _LOAD], version)


def _vdso() -> Module | None:
    """Every 64-bit process has the same one."""
    with contextlib.suppress(OSError, ValueError, StopIteration), open("/proc/self/mem", "rb") as memory:
        mappings = executable_mappings(Path("/proc/self/maps").read_bytes())
        own = next(each for each in mappings if each.path == VDSO)
        descriptor = linux.memory_file("vdso")
        os.write(descriptor, os.pread(memory.fileno(), own.end - own.start, own.start))
        return _of_file(VDSO, descriptor)
    return None


def executable_mappings(text: bytes) -> list[Mapping]:
    """Returns those in the whole lines of a /proc/PID/maps that are not anonymous."""
    found = [
        Mapping(int(start, 16), int(end, 16), int(offset, 16), int(inode), os.fsdecode(path))
        for start, end, offset, inode, path in _EXECUTABLE_LINE.findall(text)
    ]
    return [each for each in found if each.inode or each.path == VDSO]
