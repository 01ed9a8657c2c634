"""A host's processes as the advice rules see them. Every query covers all of them at once."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property

import polars as pl

from thapi_py.analysis import intervals, lanes, long_rows
from thapi_py.analysis.advice.inputs import EXTENT, USAGE, Inputs
from thapi_py.analysis.advice.links import Links
from thapi_py.analysis.advice.steps import Steps
from thapi_py.analysis.lanes import Timeline
from thapi_py.analysis.long_rows import Parts, Rows, reduced
from thapi_py.base.parallel import Progress

PID = pl.col("pid")
_START, _END = pl.col("start"), pl.col("end")
_LEAST_SHARE, _LEAST_TIME = 0.05, 1_000_000


def is_of(pids: Collection[int]) -> pl.Expr:
    return PID.is_in(pl.Series(list(pids), dtype=pl.Int32).implode())


class Processes:
    def __init__(self, host: str | None, inputs: Inputs, on_progress: Progress) -> None:
        self.host, self.on_progress = host, on_progress
        self.failed_commands, self.cpu_samples = inputs.failed_commands, inputs.cpu_samples
        self.extents = reduced(inputs.extents, ["pid"], *EXTENT)
        self.usage = reduced(inputs.usage, ["pid", "tid", "device"], *USAGE)
        self.devices = self.usage.group_by("device").agg(USAGE).sort("device").with_row_index("number")
        links = Links(inputs, self.devices, on_progress)
        self.commands, self.issued = links.commands, links.issued
        self.steps = Steps(links, self.usage["pid"], on_progress)

        # A region that never ends lasts until its process's last call does.
        last = PID.replace_strict(self.extents["pid"], self.extents["end"], default=None)
        self.regions = self.kept(each.with_columns(_END.fill_null(last)) for each in inputs.regions)
        self.visitors = set(reduced(self.regions, ["pid"])["pid"])
        self.pids = {*self.extents["pid"], *self.usage["pid"], *self.visitors}
        self._ranks = dict(self.extents["pid", "rank"].iter_rows())
        # Each process's total time, or its time in the selected region, to compare a finding's cost with.
        self.spans = dict.fromkeys(self.pids, 0) | lanes.lengths(self.visits_or(self.extents))

        # Processes that use the same devices share a lane.
        numbered = self.usage.join(self.devices.select("device", "number"), on="device", nulls_equal=True)
        sets = numbered.group_by("pid").agg(pl.col("number").unique().sort())
        distinct = sets.select("number").unique().with_row_index("lane")
        sets = sets.join(distinct, on="number")
        self._members = distinct.explode("number").drop_nulls()
        self.lane = PID.replace_strict(sets["pid"], sets["lane"].cast(pl.Int64), default=-1)
        running = self._members.join(self.devices.filter(pl.col("ran") > 0), on="number")
        self.with_device_times = set(sets.join(running, on="lane", how="semi")["pid"])

    def label(self, pid: int) -> str:
        rank = self._ranks.get(pid)
        return (f"process {pid}" if rank is None else f"rank {rank}") + (
            f" on {self.host}" if self.host else ""
        )

    def least_time(self, pid: int) -> float:
        """Returns the time that a finding must have at stake."""
        return max(_LEAST_TIME, _LEAST_SHARE * self.spans[pid])

    def kept(self, parts: Parts) -> Rows:
        return Rows(self.on_progress, parts)

    def steps_of(self, pids: Collection[int], *columns: str) -> Iterator[pl.DataFrame]:
        is_wanted = is_of(pids)
        return (each.filter(is_wanted) for each in self.steps.rows.select("pid", *columns))

    def timeline(self, *tables: Parts) -> Timeline:
        """Puts intervals on the lanes of their pids."""
        spans = (each.select("pid", "start", "end") for parts in tables for each in parts)
        return Timeline(self.on_progress, (lanes.placed(each, PID) for each in spans))

    def visits_or(self, others: pl.DataFrame) -> Timeline:
        """Returns the visits to the selected region, and these intervals for the processes that made none."""
        return self.timeline(self.regions, [others.filter(~is_of(self.visitors))])

    def outside(self, hiding: Timeline, *tables: Parts) -> dict[int, int]:
        """Returns by pid the time that these intervals cover, and ``running`` or ``computing`` does not."""
        spans = (
            each.select("pid", "start", "end", owner=PID.cast(pl.Int32)) for parts in tables for each in parts
        )
        return lanes.lengths(
            Timeline(self.on_progress, (lanes.placed(each, self.lane) for each in spans)), hiding
        )

    @cached_property
    def running(self) -> Timeline:
        """When each process's devices ran a command from any process."""
        return self._on_lanes(self.commands)

    @cached_property
    def computing(self) -> Timeline:
        """When its devices ran a kernel, or an event-timed graph (of kind "other")."""
        return self._on_lanes(
            each.filter(pl.col("kind").is_in(["kernel", "other"])) for each in self.commands
        )

    def _on_lanes(self, commands: Parts) -> Timeline:
        found = Timeline(self.on_progress, [pl.DataFrame(schema={"start": pl.Int128, "end": pl.Int128})])
        most_lanes = max(self._members["number"].unique_counts(), default=1)
        for part in commands:
            busy = lanes.timed(intervals.merged(part), "number").cast({"number": pl.UInt32})
            for rows in busy.iter_slices(2 * long_rows.PART_ROWS // most_lanes + 1):
                rows = rows.join(self._members, on="number", maintain_order="left")
                found.add(lanes.placed(rows, pl.col("lane")))
        return found
