"""Adds up the CPU samples of all threads and hosts by the path of calls that led to each."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from itertools import groupby

import polars as pl

from thapi_py.analysis import sampled_stacks
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions
from thapi_py.store.sources import TraceFiles

DEEPEST = 80
_MIDDLE = "(frames left out)"


@dataclass(slots=True)
class Node:
    time: int = 0  # of the function on this path, and of all that it called
    callees: dict[str, Node] = field(default_factory=dict)


@dataclass
class CallTree:
    root: Node = field(default_factory=Node)
    is_shortened: bool = False  # some path was longer than DEEPEST

    def add(self, functions: list[str], time: int) -> None:
        """The outermost function is first. One that calls itself counts once."""
        path = [name for name, _ in groupby(functions)]
        if len(path) > DEEPEST:  # the ends say the most: which phase of the program, and what it was doing
            path[DEEPEST // 2 - 1 : -DEEPEST // 2] = [_MIDDLE]
            self.is_shortened = True
        node = self.root
        node.time += time
        for name in path:
            if name not in node.callees:
                node.callees[name] = Node()
            node = node.callees[name]
            node.time += time


def of(files: TraceFiles, options: ReadOptions, on_progress: Progress) -> CallTree:
    tree, lock = CallTree(), threading.Lock()

    def take(host: sampled_stacks.HostSamples) -> None:
        times = host.rows.group_by("stack").agg(pl.col("duration").cast(pl.Int128).sum())
        with lock:
            for stack, time in times.iter_rows():
                tree.add([each.function for each in host.stacks[stack]], time)

    sampled_stacks.read(files, options, take, on_progress)
    return tree
