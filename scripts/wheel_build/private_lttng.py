"""Changes LTTng-UST so that it shares nothing with another copy in the same process.

A program may have an LTTng of its own, of any version. Ours gets other file names and symbols, reads other
variables, and connects only to iprof's daemon. Each copy then works as it would alone.
"""

import datetime
import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from wheel_build.commands import Failure

# libtool's -release puts this into each library's name: liblttng-ust-thapi.so.1.
RELEASE = "thapi"
SYMBOL_PREFIX = "thapi_"
# The libraries that a traced process loads.
LIBRARIES = ("liblttng-ust", "liblttng-ust-common", "liblttng-ust-tracepoint")
NAMES_HEADER = "include/lttng/thapi-names.h"


class _Edit(NamedTuple):
    file: str
    pattern: str
    replacement: str
    matches: int


_EDITS = (
    # The libraries open one another by name, and look some functions up by name.
    _Edit("include/lttng/ust-tracer.h", r'("liblttng-ust[-a-z]*)\.so\."', rf'\1-{RELEASE}.so."', 3),
    _Edit("include/lttng/tracepoint.h", r'"(lttng_ust_(tp_|tracepoint_module_))', rf'"{SYMBOL_PREFIX}\1', 7),
    # They would complain of a copy of 2.12 or earlier, which can no longer be confused with them.
    _Edit("src/lib/lttng-ust/lttng-ust-comm.c", r'(SONAME_0_SYM\s+")', rf"\1{SYMBOL_PREFIX}", 1),
    _Edit("src/lib/lttng-ust-tracepoint/tracepoint.c", r'(SONAME_0_SYM\s+")', rf"\1{SYMBOL_PREFIX}", 1),
    # LTTNG_HOME and the other settings are the program's. Ours begin with THAPI_.
    _Edit(
        "src/common/getenv.c",
        r"(\t+)(.*getenv\()e->key\);",
        r'\1char own_key[64] = "THAPI_";\n\1\2strcat(own_key, e->key));',
        1,
    ),
    _Edit("src/common/getenv.c", r"\A", "#include <string.h>\n", 1),
    _Edit("src/common/logging.c", r'getenv\("', 'getenv("THAPI_', 2),
    _Edit("include/lttng/tracepoint.h", r'getenv\("', 'getenv("THAPI_', 1),
    # This turns off the thread that connects to the system's daemon.
    _Edit("src/lib/lttng-ust/lttng-ust-comm.c", r"get_map_shm\(&global_apps\)", "NULL", 1),
)


def apply(tree: Path, symbols: Iterable[str]) -> str:
    """Edits the source, and returns the changes as a patch. ``symbols`` are those that the libraries export.

    They are renamed in whatever is compiled with ``NAMES_HEADER``.
    """
    renames = "".join(f"#pragma redefine_extname {each} {SYMBOL_PREFIX}{each}\n" for each in sorted(symbols))
    before = {edit.file: (tree / edit.file).read_text() for edit in _EDITS} | {NAMES_HEADER: ""}
    after = before | {NAMES_HEADER: f"#ifndef __ASSEMBLER__\n{renames}#endif\n"}
    for edit in _EDITS:
        after[edit.file], count = re.subn(edit.pattern, edit.replacement, after[edit.file])
        if count != edit.matches:
            raise Failure(f"/{edit.pattern}/ should match {edit.matches} times in {edit.file}, not {count}")
    patch: list[str] = []
    for file, text in after.items():
        # The LGPL asks for this in each changed file.
        text = f"/* Changed for thapi-py on {datetime.date.today()}. */\n{text}"
        (tree / file).write_text(text)
        patch += difflib.unified_diff(
            before[file].splitlines(keepends=True), text.splitlines(keepends=True), f"a/{file}", f"b/{file}"
        )
    return "".join(patch)
