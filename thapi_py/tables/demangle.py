"""Demangles kernel names. ``demangler`` does the work, in a subprocess."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from thapi_py.base.errors import ThapiError

_OFFLOADED = re.compile(r"__omp_offloading_[^_]+_[^_]+_(.+)(_[^_]+)")
_DEMANGLER = Path(__file__).with_name("demangler.py")
_ENDED_BY_A_SYMBOL = (-signal.SIGPROF, -signal.SIGSEGV)  # out of time, or out of stack

_known: dict[str, str | None] = {}
_lock = threading.Lock()


def demangled(names: Iterable[str]) -> dict[str, str]:
    """Returns what each name demangles to. One that does not demangle is left out."""
    parts = {name: each for name in names if (each := _symbol_and_suffix(name))[0].startswith("_Z")}
    with _lock:
        new = list(dict.fromkeys(symbol for symbol, _ in parts.values() if symbol not in _known))
        while new:
            found = _demangle_some(new)
            _known.update(zip(new, found, strict=False))
            del new[: len(found)]
    return {raw: name + suffix for raw, (symbol, suffix) in parts.items() if (name := _known[symbol])}


def _symbol_and_suffix(name: str) -> tuple[str, str]:
    offloaded = _OFFLOADED.fullmatch(name)
    symbol, line = offloaded.groups() if offloaded else (name, "")
    return symbol.partition(".")[0], line  # drop an ending such as .kd or .cold


def _demangle_some(symbols: list[str]) -> list[str | None]:
    """Returns the names of the symbols up to the first that ends the demangler, which has none."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-S", _DEMANGLER],
            input=json.dumps(symbols).encode(),
            capture_output=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
    except OSError as error:
        raise ThapiError(
            f"cannot start {sys.executable} to demangle names: {error.strerror}; "
            "check `ulimit -u` and `ulimit -n`"
        ) from None
    if done.returncode and done.returncode not in _ENDED_BY_A_SYMBOL:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ThapiError(f"cannot demangle names ({reason or f'status {done.returncode}'}); run `pip check`")
    return [*map(json.loads, done.stdout.splitlines()), None][: len(symbols)]
