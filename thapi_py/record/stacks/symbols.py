"""Finds the function, file and line of an address, with drgn. It reads DWARF from the module itself, or from
a separate file that is installed or lies beside it. It never asks a debuginfod server."""

from __future__ import annotations

import bisect
import contextlib
import os
import re
from collections.abc import Collection

import drgn

from thapi_py.record.stacks.modules import Module
from thapi_py.store.stacks import Location
from thapi_py.tables.demangle import demangled

# What compilers add to the name of a part, or of a specialised copy, and what linkers add for a version.
_SUFFIXES = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|localalias|llvm)(\.\d+)?)+$|@.*")
_OF_FORTRAN = re.compile(r"^__\w+_MOD_|(?<!_omp_fn)\.\d+$")  # in a module, or contained in another


class Symboliser:
    def __init__(self, module: Module, descriptor: int) -> None:
        self._program = program = drgn.Program()
        program.set_enabled_debug_info_finders(["standard"])
        file = program.extra_module(module.path, create=True)
        file.address_range = (module.segments[0].address, 2**64 - 1)  # so that addresses are the file's own
        with contextlib.suppress(Exception):  # drgn has no narrower class for a damaged file
            file.try_file(module.path, fd=os.dup(descriptor), force=True)
            program.load_module_debug_info(file)
        functions = (each for each in program.symbols() if each.kind == drgn.SymbolKind.FUNC and each.size)
        # Of several names for one function, the last is taken: an exported one, with the fewest underscores.
        self._functions = sorted(
            (each.address, each.binding != drgn.SymbolBinding.LOCAL, -len(each.name), each.name, each.size)
            for each in functions
        )

    def locations(self, addresses: Collection[int]) -> dict[int, list[Location]]:
        """Returns each address's inlined functions, the innermost first, and last the one that has them."""
        symbols = {address: self._symbol(address) for address in addresses}
        plain = demangled(filter(None, symbols.values()))
        found = {}
        for address, symbol in symbols.items():
            *inlined, outer = self._sources(address) or [Location(None, None, None)]
            # DWARF's names lack their classes and namespaces, and Fortran's symbols have decorations.
            name = plain.get(symbol or "") or outer.function or symbol
            found[address] = [*inlined, outer._replace(function=name and _OF_FORTRAN.sub("", name))]
        return found

    def _symbol(self, address: int) -> str | None:
        at = bisect.bisect_left(self._functions, (address + 1,))
        start, _, _, name, size = self._functions[at - 1] if at else (0, 0, 0, "", 0)
        return _SUFFIXES.sub("", name) if address < start + size else None

    def _sources(self, address: int) -> list[Location]:
        with contextlib.suppress(Exception):  # there is no DWARF for it, or that is damaged
            return [
                Location(
                    each.name(), os.path.normpath(each.filename) if each.line else None, each.line or None
                )
                for each in self._program.source_location(address)
            ]
        return []
