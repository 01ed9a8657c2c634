"""Writes CPU samples in speedscope's file format, as a sampled profile for each thread."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import TextIO

import polars as pl

from thapi_py.analysis.sampled_stacks import Frame, HostSamples
from thapi_py.base.version import __version__

FILE_NAME = "cpu_samples.speedscope.json"
_SCHEMA = "https://www.speedscope.app/file-format-schema.json"
_THREAD = ["host", "rank", "pid", "tid"]


class _Functions:
    """Numbers the functions. speedscope would keep two frames apart even if only their lines differed."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str | None], int] = {}
        self._lowest: dict[int, Frame] = {}

    def number(self, frame: Frame) -> int:
        number = self._numbers.setdefault((frame.function, frame.module or frame.file), len(self._numbers))
        lowest = self._lowest.setdefault(number, frame)
        if frame.line and (not lowest.line or frame.line < lowest.line):
            self._lowest[number] = frame
        return number

    def described(self) -> list[dict[str, object]]:
        frames = (
            {"name": each.function, "file": each.file or each.module, "line": each.line}
            for each in self._lowest.values()
        )
        return [{key: value for key, value in each.items() if value is not None} for each in frames]


def write(file: TextIO, name: str, hosts: Sequence[HostSamples]) -> int:
    """Returns the number of threads. Each sample repeats its stack, so the text is never held whole."""
    functions, times = _Functions(), list[int]()
    head = {"$schema": _SCHEMA, "exporter": f"thapi-py@{__version__}", "name": name}
    file.write(f'{{{_members(head)},"profiles":[')
    for host in sorted(hosts, key=lambda each: each.rows["host"][0] or ""):
        stacks = {id_: _json([*map(functions.number, frames)]) for id_, frames in sorted(host.stacks.items())}
        for _, thread in host.rows.sort(*_THREAD, "time").group_by(_THREAD, maintain_order=True):
            file.write(",\n" if times else "\n")
            times.append(sum(thread["duration"]))
            about = {"type": "sampled", "name": _title(thread), "unit": "nanoseconds"}
            file.write(f"{{{_members(about | {'startValue': 0, 'endValue': times[-1]})}")
            _write_array(file, "samples", (stacks[each] for each in thread["stack"]))
            _write_array(file, "weights", map(str, thread["duration"]))
            file.write("}")
    tail = {"activeProfileIndex": times.index(max(times)), "shared": {"frames": functions.described()}}
    file.write(f"],\n{_members(tail)}}}\n")
    return len(times)


def _title(thread: pl.DataFrame) -> str:
    host, rank, pid, tid = thread.select(_THREAD).row(0)
    parts = (host, None if rank is None else f"rank {rank}", f"process {pid}", f"thread {tid}")
    return ", ".join(filter(None, parts))


def _write_array(file: TextIO, key: str, items: Iterable[str]) -> None:
    file.write(f',"{key}":[')
    file.writelines(f",{each}" if at else each for at, each in enumerate(items))
    file.write("]")


def _members(value: object) -> str:
    return _json(value)[1:-1]


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
