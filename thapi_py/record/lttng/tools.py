"""Finds LTTng's programs and the environment that they need. None of it affects the traced program."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from thapi_py.base import installation


def find(name: str) -> str | None:
    return shutil.which(name, path=_search_path())


def settings() -> dict[str, str]:
    """Returns the variables that LTTng's programs need. An unpacked copy would look for its parts in /usr."""
    needed = {"PATH": _search_path()}
    if (daemon := find("lttng-sessiond")) and (prefix := Path(daemon).resolve().parent.parent) != Path(
        "/usr"
    ):
        for variable, pattern in (
            ("LTTNG_CONSUMERD64_BIN", "lib/*/lttng/libexec/lttng-consumerd"),
            ("LTTNG_SESSION_CONFIG_XSD_PATH", "share/xml/lttng"),
        ):
            if variable not in os.environ and (part := next(prefix.glob(pattern), None)):
                needed[variable] = str(part)
    return needed


def _search_path() -> str:
    """Returns PATH, then the folder where the build found LTTng's programs if that is not the system's."""
    notes = (each / "lttng-tools.path" for each in installation.library_folders())
    seen = [os.fsdecode(each.read_bytes()).rstrip("\n") for each in notes if each.exists()]
    return os.pathsep.join([os.environ.get("PATH", os.defpath), *filter(None, seen)])
