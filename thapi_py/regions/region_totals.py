"""Stores each process's region totals in a mapped file, which survives a crash. Writes keep the GIL."""

from __future__ import annotations

import math
import mmap
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field

VARIABLE = "THAPI_REGION_TOTALS"
FLOPS, BYTES = "cpu.flops", "cpu.memory_bytes"  # the quantities that a region may declare
UNITS = {
    "duration": "us",
    "cpu.time": "us",
    "cpu.thread_time": "us",
    "cpu.page_faults": "faults",
    "cpu.context_switches": "switches",
    FLOPS: "FLOP",
    BYTES: "bytes",
}
_LENGTH = struct.Struct("q")  # the length of the name plus one, so that 0 marks the end of the file
# Calls begun, calls that shared their CPU, then the count, sum, minimum and maximum of each quantity.
_TOTALS = struct.Struct(f"{2 + 4 * len(UNITS)}d")
_EMPTY = (0.0, 0.0, math.inf, -math.inf)


class TotalsFile:
    """Writes the totals of one process. Not thread-safe."""

    def __init__(self, folder: str) -> None:
        descriptor = os.open(f"{folder}/{os.urandom(8).hex()}.totals", os.O_RDWR | os.O_CREAT | os.O_EXCL)
        try:
            os.ftruncate(descriptor, mmap.PAGESIZE)
            self._map = mmap.mmap(descriptor, mmap.PAGESIZE)
        finally:
            os.close(descriptor)
        self._end = 0
        self._places: dict[str, int] = {}

    def begin(self, name: str) -> None:
        if name not in self._places:
            encoded = name.encode(errors="surrogatepass")
            start = self._end
            place = start + _LENGTH.size + len(encoded)
            self._end = place + _TOTALS.size
            if self._end > len(self._map):
                self._map.resize(2 * self._end)
            self._map[start + _LENGTH.size : place] = encoded
            _TOTALS.pack_into(self._map, place, 0, 0, *_EMPTY * len(UNITS))
            _LENGTH.pack_into(self._map, start, len(encoded) + 1)
            self._places[name] = place
        place = self._places[name]
        struct.pack_into("d", self._map, place, struct.unpack_from("d", self._map, place)[0] + 1)

    def end(self, name: str, values: Sequence[float | None], shared: bool) -> None:
        place = self._places[name]
        totals = list(_TOTALS.unpack_from(self._map, place))
        totals[1] += shared
        for at, value in zip(range(2, len(totals), 4), values):
            if value is not None:
                number, total, least, greatest = totals[at : at + 4]
                totals[at : at + 4] = number + 1, total + value, min(least, value), max(greatest, value)
        # Not pack_into: it clears its target first, so a kill at that moment would lose the totals.
        self._map[place : place + _TOTALS.size] = _TOTALS.pack(*totals)


@dataclass
class Totals:
    begun: int = 0
    shared: int = 0
    quantities: dict[str, tuple[float, ...]] = field(default_factory=lambda: dict.fromkeys(UNITS, _EMPTY))

    def calls(self, quantity: str = "duration") -> int:
        """Returns the number of finished calls that have a value for ``quantity``."""
        return int(self.quantities[quantity][0])

    def per_call(self, quantity: str) -> tuple[float, float, float]:
        """Returns the minimum, mean and maximum of ``quantity`` per call."""
        number, total, least, greatest = self.quantities[quantity]
        return least, min(max(total / number, least), greatest), greatest


def read(folder: str) -> dict[str, Totals]:
    """Returns the totals by region name, combined over all processes."""
    regions: dict[str, Totals] = {}
    for entry in os.listdir(folder):
        if not entry.endswith(".totals"):
            continue
        with open(f"{folder}/{entry}", "rb") as file:
            while length := _LENGTH.unpack(file.read(_LENGTH.size).ljust(_LENGTH.size, b"\0"))[0]:
                totals = regions.setdefault(file.read(length - 1).decode(errors="surrogatepass"), Totals())
                begun, shared, *rest = _TOTALS.unpack(file.read(_TOTALS.size))
                totals.begun += int(begun)
                totals.shared += int(shared)
                for index, (quantity, a) in enumerate(totals.quantities.items()):
                    b = rest[4 * index : 4 * index + 4]
                    totals.quantities[quantity] = a[0] + b[0], a[1] + b[1], min(a[2], b[2]), max(a[3], b[3])
    return regions
