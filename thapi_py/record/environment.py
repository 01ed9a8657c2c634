"""Finds the tracer libraries, and builds the environment that loads them into the program."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from thapi_py.base import installation
from thapi_py.base.errors import ThapiError
from thapi_py.record import linux
from thapi_py.record.lttng import tools as lttng_tools
from thapi_py.record.lttng.daemon import UNTRACED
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
    if (original := linux.environment_of("self").get("LC_CTYPE")) is not None:
        environment["LC_CTYPE"] = original
    return environment


def traced(
    environment: dict[str, str],
    backends: Sequence[Backend],
    home: Path,
    warnings: Path,
    *,
    stacks: bool = False,
    cpu_samples: bool = False,
) -> dict[str, str]:
    environment, folder = _without_additions(environment), library_folder()
    if re.search(r"[\s:$]", str(folder)):  # LD_PRELOAD has no way to quote these
        with contextlib.suppress(FileExistsError):  # another rank has made it
            (home / "lib").symlink_to(folder)
        folder = home / "lib"
    apis = [api for each in backends if not each.tool_variable for api in (each.api, *each.further_apis)]
    apis += ["cpu_timers"] if cpu_samples else []
    # The common library is the last of ours: it finds the real functions in the libraries that follow it.
    preload = [*(folder / _library(api) for api in apis), folder / _PRELOAD]

    # gcc 12's LeakSanitizer misjudges the small block of libunwind's thread-local storage, and crashes.
    asan_options = ["intercept_tls_get_addr=0"] if stacks else []
    ompt_tools = [folder / each.ompt_tool for each in backends if each.ompt_tool]
    return {
        **_for_lttng(environment, home),
        **_added(environment, "LD_PRELOAD", "AHEAD", preload),
        # A program built with AddressSanitizer would refuse to start behind a preloaded library.
        **_added(environment, "ASAN_OPTIONS", "AHEAD", ["verify_asan_link_order=0", *asan_options]),
        # ThreadSanitizer would kill a forked child for starting LTTng's threads.
        **_added(environment, "TSAN_OPTIONS", "AHEAD", ["die_after_fork=0"]),
        # A runtime takes the first tool that accepts. LLVM's would try Archer last in an untraced run, which
        # accepts in a program built with ThreadSanitizer.
        **(
            _added(environment, "OMP_TOOL_LIBRARIES", "BEHIND", ["libarcher.so", *ompt_tools])
            if ompt_tools
            else {}
        ),
        **_sole_tools(environment, backends, folder, warnings),
        "THAPI_LTTNG_HOME": str(home),
        "THAPI_WARNINGS": str(warnings),
    }


def _for_lttng(environment: dict[str, str], home: Path) -> dict[str, str]:
    """Returns the environment with the settings that lead the tracers' LTTng to our daemon."""
    # By default a process gives up on a busy daemon after 3 s, and runs untraced.
    defaults = {"LTTNG_UST_REGISTER_TIMEOUT": "30000", "LTTNG_UST_WITHOUT_BADDR_STATEDUMP": "1"}
    fixed = {"LTTNG_HOME": str(home), "LTTNG_UST_ALLOW_BLOCKING": "1"}
    if not lttng_tools.bundled():
        kept = {name: value for name, value in environment.items() if name not in lttng_tools.LOCATIONS}
        return defaults | kept | fixed
    # The wheel's LTTng reads each with a prefix, which leaves the plain ones to a program that has its own.
    defaults, fixed = ({f"THAPI_{name}": value for name, value in each.items()} for each in (defaults, fixed))
    return defaults | environment | fixed


def _added(
    environment: dict[str, str], name: str, place: Literal["AHEAD", "BEHIND"], items: Sequence[object]
) -> dict[str, str]:
    """Returns a list with our items added, and a setting from which the tracer adds them again for a child.

    tracepoints/preload/children/environment.c reads those settings.
    """
    ours, theirs = ":".join(map(str, items)), environment.get(name)
    parts = [ours, theirs] if place == "AHEAD" else [theirs, ours]
    return {name: ":".join(filter(None, parts)), f"THAPI_{place}_{name}": ours}


def _without_additions(environment: dict[str, str]) -> dict[str, str]:
    """Drops what an outer iprof has added. The tracers of two installations cannot share a process."""
    environment = dict(environment)
    for setting, added in list(environment.items()):
        if (found := re.fullmatch(r"THAPI_(?:AHEAD|BEHIND)_(\w+)", setting)) and found[1] in environment:
            environment[found[1]] = f":{environment[found[1]]}:".replace(f":{added}:", ":", 1)[1:-1]
    outer = ("THAPI_AHEAD_", "THAPI_BEHIND_", "THAPI_DEFAULT_", "THAPI_RANK", UNTRACED)
    return {name: value for name, value in environment.items() if not name.startswith(outer)}


def _library(api: str | None) -> str:
    return f"libthapi_{api}.so"


def _sole_tools(
    environment: dict[str, str], backends: Sequence[Backend], folder: Path, warnings: Path
) -> dict[str, str]:
    """Returns the variables for APIs that accept only one tool. A tool that the user has set is kept."""
    settings = {}
    for backend in backends:
        if not (variable := backend.tool_variable):
            continue
        library = _library(backend.api)
        if os.path.basename(environment.get(variable) or library) == library:
            settings[variable] = settings[f"THAPI_DEFAULT_{variable}"] = str(folder / library)
        else:
            # The warnings file is deduplicated, so this is reported once for all of a node's ranks.
            with contextlib.suppress(OSError), warnings.open("a") as file:
                file.write(f"{backend.title} is not recorded, because {variable} names another tool\n")
    return settings
