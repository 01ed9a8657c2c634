"""Reads what a program or library asks of the dynamic linker, and what it offers."""

import re
from dataclasses import dataclass
from pathlib import Path

from wheel_build.commands import run
from wheel_build.toolchain import Toolchain

_LINKER_SYMBOLS = ("_init", "_fini", "_end", "_edata", "__bss_start", "__start_", "__stop_")


@dataclass(frozen=True)
class Elf:
    needed: list[str]
    defined: list[str]
    undefined: list[str]  # each with its version, if it has one: memcpy@GLIBC_2.14. None is weak

    @classmethod
    def read(cls, toolchain: Toolchain, file: Path) -> "Elf":
        environment = toolchain.environment()
        section = run(toolchain.tool("readelf"), "--dynamic", file, env=environment)
        listed = run(toolchain.tool("nm"), "--dynamic", "--portability", file, env=environment)
        symbols = [line.split()[:2] for line in listed.splitlines()]
        return cls(
            re.findall(r"\(NEEDED\).*\[(.*)\]", section),
            [name for name, kind in symbols if kind not in "Uwv" and not name.startswith(_LINKER_SYMBOLS)],
            [name for name, kind in symbols if kind == "U"],
        )


def elf_files(folder: Path) -> list[Path]:
    files = sorted(each for each in folder.rglob("*") if each.is_file())
    return [each for each in files if each.read_bytes().startswith(b"\x7fELF")]
