"""Demangles kernel names as ``c++filt -p`` does: with template arguments, without parameters."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable
from functools import cache

_OFFLOADED = re.compile(r"__omp_offloading_[^_]+_[^_]+_(.+)_([^_]+)")
_QUALIFIERS = re.compile(r"( const| volatile| restrict| &&| &)*( requires .*)?$")


@cache
def demangle(name: str) -> str:
    """Returns the demangled name, or ``name`` unchanged if it does not demangle."""
    if offloaded := _OFFLOADED.fullmatch(name):
        function = _symbol(offloaded[1])
        return f"{function}_{offloaded[2]}" if function else name
    return _symbol(name) or name


def _symbol(name: str) -> str | None:
    if not name.startswith("_Z"):
        return None
    name = name.partition(".")[0]  # drop a suffix such as .kd or .cold
    if name.startswith("_ZT"):
        special = _itanium()(name)
        return special and special.removeprefix("typeinfo name for ")  # how SYCL names its kernels
    # Demangle it as the scope of a local variable, where a function is printed without its return type.
    scoped = _itanium()(f"_ZZ{name[2:]}E1x")
    return scoped and _without_parameters(scoped.removesuffix("::x"))


def _without_parameters(function: str) -> str:
    function = _QUALIFIERS.sub("", function, count=1)
    if not function.endswith(")"):
        return function
    depth = 0
    for position in reversed(range(len(function))):
        depth += {")": 1, "(": -1}.get(function[position], 0)
        if depth == 0:
            return function[:position]
    return function


@cache
def _itanium() -> Callable[[str], str | None]:
    """Returns the demangler of the system's C++ library, which is the code that c++filt uses."""
    try:
        native = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    except OSError:
        return lambda _: None
    native.restype = ctypes.c_void_p
    free = ctypes.CDLL(None).free

    def call(name: str) -> str | None:
        address = native(name.encode(), None, None, ctypes.byref(ctypes.c_int()))
        if not address:
            return None
        result = ctypes.string_at(address).decode(errors="backslashreplace")
        free(ctypes.c_void_p(address))
        return result

    return call
