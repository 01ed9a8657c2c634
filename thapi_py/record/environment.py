"""Finds the tracer libraries, and builds the environment that loads them into the program."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from thapi_py.base import installation
from thapi_py.base.errors import ThapiError
from thapi_py.record.lttng.daemon import without_lttng_locations
from thapi_py.registry import Backend

_PRELOAD = "libthapi_preload.so"


def library_folder() -> Path:
    # An editable install keeps the sources and the built files in different folders.
    for folder in installation.library_folders():
        if (folder / _PRELOAD).exists():
            return folder
    raise ThapiError(
        "this build has no tracers, and only replays; on Linux, install lttng-tools, liblttng-ust-dev "
        "and pkg-config, then reinstall thapi-py with pip's --force-reinstall --no-cache-dir"
    )


def inherited() -> dict[str, str]:
    """Returns the environment that iprof was given, undoing the LC_CTYPE that Python sets in the C locale."""
    environment = dict(os.environ)
    environment.pop("LC_CTYPE", None)
    for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
        if entry.startswith(b"LC_CTYPE="):
            environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment


def traced(
    environment: dict[str, str], backends: Sequence[Backend], home: Path, warnings: Path
) -> dict[str, str]:
    folder = library_folder()
    if re.search(r"[\s:$]", str(folder)):  # LD_PRELOAD has no way to quote these
        with contextlib.suppress(FileExistsError):  # another rank has made it
            (home / "lib").symlink_to(folder)
        folder = home / "lib"
    # The common library is the last of ours: it finds the real functions in the libraries that follow it.
    preload = [*(folder / _library(each) for each in backends if not each.tool_variable), folder / _PRELOAD]

    def ahead_of_own(name: str, *ours: object) -> dict[str, str]:
        return {name: ":".join(filter(None, [*map(str, ours), environment.get(name)]))}

    return {
        # By default a process gives up on a busy daemon after 3 s, and runs untraced.
        "LTTNG_UST_REGISTER_TIMEOUT": "30000",
        "LTTNG_UST_WITHOUT_BADDR_STATEDUMP": "1",
        **without_lttng_locations(environment),
        **ahead_of_own("LD_PRELOAD", *preload),
        # A program built with AddressSanitizer would refuse to start behind a preloaded library.
        **ahead_of_own("ASAN_OPTIONS", "verify_asan_link_order=0"),
        **_ompt_tools(environment, [folder / each.ompt_tool for each in backends if each.ompt_tool]),
        **_sole_tools(environment, backends, folder, warnings),
        "LTTNG_HOME": str(home),
        "LTTNG_UST_ALLOW_BLOCKING": "1",
        "THAPI_WARNINGS": str(warnings),
    }


def _library(backend: Backend) -> str:
    return f"libthapi_{backend.api}.so"


def _sole_tools(
    environment: dict[str, str], backends: Sequence[Backend], folder: Path, warnings: Path
) -> dict[str, str]:
    """Returns the variables for APIs that accept only one tool. A tool that the user has set is kept."""
    settings = {}
    for backend in backends:
        if not (variable := backend.tool_variable):
            continue
        if os.path.basename(environment.get(variable) or _library(backend)) == _library(backend):
            settings[variable] = str(folder / _library(backend))
        else:
            # The warnings file is deduplicated, so this is reported once for all of a node's ranks.
            with contextlib.suppress(OSError), warnings.open("a") as file:
                file.write(f"{backend.title} is not recorded, because {variable} names another tool\n")
    return settings


def _ompt_tools(environment: dict[str, str], ours: Sequence[Path]) -> dict[str, str]:
    """Returns OMP_TOOL_LIBRARIES with ours last, since a runtime takes the first tool that accepts.

    Archer is listed because LLVM's runtime would try it last in an untraced run. It accepts in a program
    built with ThreadSanitizer.
    """
    tools = [environment.get("OMP_TOOL_LIBRARIES"), "libarcher.so", *map(str, ours)]
    return {"OMP_TOOL_LIBRARIES": ":".join(filter(None, tools))} if ours else {}
