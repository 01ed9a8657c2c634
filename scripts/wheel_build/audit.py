"""Checks what auditwheel does not: that the wheel is whole, and shares nothing with another LTTng."""

import re
from collections.abc import Iterator
from pathlib import Path

from wheel_build import private_lttng
from wheel_build.commands import ROOT, Failure
from wheel_build.elf import Elf, elf_files
from wheel_build.toolchain import Toolchain

_GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so\.\d|ld-linux.*")


def check(toolchain: Toolchain, tree: Path, not_bundled: str) -> None:
    files = {file: Elf.read(toolchain, file) for file in elf_files(tree)}
    packed = {each.name for each in files} | {not_bundled}
    offered = {name.partition("@")[0] for each in files.values() for name in each.defined}
    found = [*_missing_parts(tree)]
    for file, elf in files.items():
        found += (f"{file.relative_to(tree)} {each}" for each in _faults(file, elf, packed, offered))
    if found:
        raise Failure("\n".join(["the wheel would be faulty:", *found]))


def _missing_parts(tree: Path) -> Iterator[str]:
    """CMake leaves out, with only a warning, any part whose library it does not find."""
    tracers = [
        f"lib/libthapi_{each.parent.name}_tracer.so" for each in ROOT.glob("tracepoints/*/annotations.toml")
    ]
    for part in (*tracers, "lib/libthapi_cpu_timers.so", "record/stacks/_unwind.abi3.so"):
        if not (tree / "thapi_py" / part).exists():
            yield f"{part} was not built"


def _faults(file: Path, elf: Elf, packed: set[str], offered: set[str]) -> Iterator[str]:
    for name in elf.needed:
        if not (name in packed or _GLIBC.fullmatch(name)):
            yield f"needs {name}, which is neither glibc's nor in the wheel"
    # A library links even if it calls a function that this glibc lacks. That symbol then has no version.
    for name in elf.undefined:
        if "@" not in name and name not in offered and not name.startswith(("Py", "_Py")):
            yield f"calls {name}, which glibc 2.28 does not have"
    if file.name.startswith(tuple(f"{each}-{private_lttng.RELEASE}." for each in private_lttng.LIBRARIES)):
        for name in elf.defined:
            if not name.startswith(private_lttng.SYMBOL_PREFIX):
                yield f"exports {name}, as another LTTng does"
    if file.name.startswith("libthapi_"):
        for name in (*elf.defined, *elf.undefined):
            if private_lttng.SYMBOL_PREFIX + name in offered:
                yield f"has {name}, which is another LTTng's name"
    if bytes(ROOT) in file.read_bytes():
        yield f"names the folder that it was built in, {ROOT}"
