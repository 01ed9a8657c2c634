"""One process as the advice rules see it: its outermost calls ("steps"), and the work that they issued."""

from __future__ import annotations

import re
from functools import cached_property

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.advice.inputs import Inputs

_START, _END, _ROLE, _KIND = pl.col("start"), pl.col("end"), pl.col("role"), pl.col("kind")
_WHOLE_TRANSFER = re.compile(r"_emi:transfer_\w+_device$")
# These calls may launch kernels that have no commands of their own, so they are recognised by name.
_HIDES_KERNELS = re.compile("Graph|CommandBuffer|target_submit")
_MAY_LAUNCH = re.compile(f"{_HIDES_KERNELS.pattern}|Launch|Kernel|Task|CommandLists")
_ROWS_AT_ONCE = 1 << 17


class Process:
    def __init__(self, host: str | None, pid: int, inputs: Inputs) -> None:
        self._inputs, self._pid = inputs, pid
        self.extent = self._own(inputs.extents)
        last = pl.lit(self.extent["end"].max(), pl.Int64)  # None if damage has taken all its times
        self.regions = self._own(inputs.regions).with_columns(_END.fill_null(last))
        self.commands = self._own(inputs.commands)
        rank = self.extent["rank"].max()
        self.label = (f"process {pid}" if rank is None else f"rank {rank!s}") + (
            f" on {host}" if host else ""
        )

    def _own(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.col("pid").eq_missing(self._pid)).drop("pid")

    @cached_property
    def span(self) -> int:
        """The process's total time, or its time in the selected region, to compare a finding's cost with."""
        if self.regions.is_empty():
            return intervals.length(self.extent)
        return intervals.length(self.regions)

    @cached_property
    def _calls(self) -> pl.DataFrame:
        """The calls, each with the ``step`` of its outermost call. Nesting comes from times, not depth."""
        places = self._inputs.calls["pid"].eq_missing(self._pid).arg_true()
        calls = self._inputs.calls.slice(places[0] if places.len() else 0, places.len()).drop("pid")
        # Loop over the threads, since a window expression would take several times the memory.
        flags, at = [pl.Series(dtype=pl.Boolean)], 0
        for count in calls["tid"].rle().struct.field("len"):
            ends = calls["end"].slice(at, count)
            flags.append((ends.cum_max().shift() < ends).fill_null(True))
            at += count
        is_outermost = pl.concat(flags, rechunk=True)
        return calls.with_columns(is_outermost=is_outermost, step=is_outermost.cum_sum() - 1)

    def _with_step(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Adds the ``step`` of each row's call, by a search, which takes a fraction of a join's memory."""
        steps = self._calls.select("id", "step").sort("id")
        at = steps["id"].search_sorted(rows["call"].fill_null(0))
        found = steps.select(pl.all().gather(at, null_on_oob=True))
        return rows.with_columns(step=pl.when(pl.col("call") == found["id"]).then(found["step"]))

    @cached_property
    def issued(self) -> pl.DataFrame:
        """The commands that do work, each with its ``step``."""
        rows = self.commands.filter(_KIND != "barrier").select("call", "name", "kind", "start", "end")
        return self._with_step(rows).drop("call").drop_nulls("step")

    @cached_property
    def steps(self) -> pl.DataFrame:
        """The outermost calls by ``step``. ``launches`` marks kernel launches, ``more`` other commands."""
        steps = self._calls.filter("is_outermost").drop("is_outermost", "id")
        step, is_kernel = pl.col("step"), self.issued["kind"] == "kernel"
        pattern = _MAY_LAUNCH if self.commands.is_empty() else _HIDES_KERNELS
        names = [name for name in steps["name"].unique() if pattern.search(name)]
        by_name = pl.col("name").is_in(names) & (_ROLE == "issue")
        return steps.with_columns(
            launches=step.is_in(self.issued["step"].filter(is_kernel).implode()) | by_name.fill_null(False),
            more=step.is_in(self.issued["step"].filter(~is_kernel).implode()),
        )

    @cached_property
    def launches(self) -> pl.DataFrame:
        """The steps that issue one timed kernel and nothing else, with ``kernel``, ``began`` and ``ended``.

        A kernel's first launch may compile or load it, and is left out. So is a graph, even of one kernel.
        """
        kernels = self.issued.filter(kind="kernel").sort("step")
        kernels = kernels.filter(pl.col("step").is_unique(), ~pl.col("name").is_first_distinct())
        kernels = kernels.drop_nulls("end").select("step", kernel="name", began="start", ended="end")
        graphs = [name for name in self.steps["name"].unique() if "Graph" in name]
        more = pl.col("more") | pl.col("name").is_in(graphs)
        steps = self.steps.select("start", "end", "site", more)[kernels["step"]]
        return kernels.hstack(steps).filter(~pl.col("more")).drop("more")

    @cached_property
    def copies(self) -> pl.DataFrame:
        """A row per call and name: ``count`` copies, and their ``time`` if each was timed."""
        transfers = self._own(self._inputs.transfers).drop_nulls("call")
        is_offload = not transfers["is_device_api"].any()
        if is_offload:
            # Only the _emi callbacks have a duration, and that of an _async one covers only the queueing.
            names = [name for name in self._calls["name"].unique() if _WHOLE_TRANSFER.search(name)]
            calls = self._calls.filter(pl.col("name").is_in(names))
            commands = calls.select("start", "end", call="id", raw_name="name", bytes=pl.lit(None, pl.Int64))
        else:
            # Leave out OpenMP's transfers, since the device API below carries them out and records them too.
            transfers = transfers.filter("is_device_api")
            commands = self.commands.select("call", "raw_name", "kind", "start", "end", "bytes")
            commands = commands.filter(kind="copy")
        parts = transfers.height // _ROWS_AT_ONCE + 1
        part = pl.col("call").hash() % parts
        rows = pl.concat(
            _paired(transfers.filter(part == n), commands.filter(part == n)) for n in range(parts)
        )
        return self._with_step(rows).drop("call").with_columns(is_offload=is_offload).rechunk()

    @cached_property
    def running(self) -> pl.DataFrame:
        """The intervals in which this process's devices ran a command from any process."""
        return intervals.merged(self._on_its_devices.filter(_KIND != "barrier"))

    @cached_property
    def computing(self) -> pl.DataFrame:
        """The intervals in which its devices ran a kernel, or an event-timed graph (of kind "other")."""
        return intervals.merged(self._on_its_devices.filter(_KIND.is_in(["kernel", "other"])))

    @property
    def _on_its_devices(self) -> pl.DataFrame:
        is_its = pl.col("device").is_in(self.commands["device"].unique().implode(), nulls_equal=True)
        return self._inputs.commands.select("device", "kind", "start", "end").filter(is_its)


def _paired(transfers: pl.DataFrame, commands: pl.DataFrame) -> pl.DataFrame:
    """Returns the transfers with their device times, matching commands by call and name.

    A copy may run in several parts, and some of a graph's copies run as kernels. So where the commands have
    sizes, the bytes must add up, and not the number of copies.
    """
    keys, ends = ["call", "raw_name"], pl.col("source", "destination")
    size = pl.col("bytes").cast(pl.Int128)  # so that no sum of these rows wraps
    times = commands.group_by(keys).agg(
        time=(_END - _START).cast(pl.Int128).sum(),
        timed=_END.count(),
        timed_bytes=pl.when(size.null_count() == 0).then(size.filter(_END.is_not_null()).sum()),
        began=_START.min(),
        ended=_END.max(),
    )
    rows = transfers.group_by(*keys, ends).agg(size.sum(), count=pl.len(), largest=pl.col("bytes").max())
    adds_up = (pl.col("timed_bytes") == pl.col("bytes")).fill_null(pl.col("timed") == pl.col("count"))
    is_timed = adds_up & (pl.col("timed") > 0) & pl.struct(keys).is_unique()
    rows = rows.join(times, on=keys, how="left").with_columns(pl.when(is_timed).then(pl.col("time")))
    return rows.drop("timed", "timed_bytes", "raw_name")
