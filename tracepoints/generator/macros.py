"""Finds the enumerations that a header writes as macros under a comment, as OpenCL's do."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

RESULTS = "result codes"  # which have no type of their own

_DEFINITION = re.compile(r"#define\s+(CL_\w+)\s+(?:\(\(\w+\)\s*)?\(?\s*(?:-?\d|CL_)")
_HEADING = re.compile(r"/\*\s*(?:(cl_\w+)(?:\s+(?:and|or)\s+(cl_\w+))?|(?i:error codes?))")
_ASIDE = re.compile("deprecated|reserved", re.IGNORECASE)
_SCALAR = re.compile(r"cl_(u?(char|short|int|long)|bitfield)")


def groups(files: Iterable[Path]) -> dict[str, list[str]]:
    """The names of macros, by the type that they are values of."""
    found: dict[str, list[str]] = {}
    for file in files:
        types: list[str] = []
        for line in file.read_text(encoding="utf-8").splitlines():
            if (heading := _HEADING.match(line)) and not _SCALAR.fullmatch(heading[1] or ""):
                types = [each for each in heading.groups() if each] or [RESULTS]
            elif definition := _DEFINITION.match(line):
                for type_ in types:
                    found.setdefault(type_, []).append(definition[1])
            elif line.strip() and not line.startswith(("#", " ")) and not _ASIDE.search(line):
                types = []
    return found
