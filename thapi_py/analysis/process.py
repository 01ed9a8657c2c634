"""One process as the rules of advice see it: its own calls, with the layers below folded into them."""

from __future__ import annotations

from functools import cached_property

import polars as pl

from thapi_py.analysis import intervals
from thapi_py.analysis.activity import Activity

_START, _END, _ROLE, _KIND = pl.col("start"), pl.col("end"), pl.col("role"), pl.col("kind")


class Process:
    def __init__(self, host: str | None, pid: int, activity: Activity) -> None:
        self._activity, self._pid = activity, pid
        self.extent = self._own(activity.extents)
        self.regions = self._own(activity.regions).with_columns(_END.fill_null(self.extent["end"].max()))
        self.commands = self._own(activity.commands)
        rank = self.extent["rank"].max()
        self.label = (f"process {pid}" if rank is None else f"rank {rank!s}") + (f" on {host}" if host else "")

    def _own(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(pl.col("pid").eq_missing(self._pid)).drop("pid")

    @cached_property
    def span(self) -> int:
        """The time that a finding is a share of."""
        if self.regions.is_empty():
            return intervals.length(self.extent)
        return intervals.length(self.regions)

    @cached_property
    def _calls(self) -> pl.DataFrame:
        """``step`` numbers the outermost calls, thread by thread. Containment needs no recorded depth."""
        calls = self._own(self._activity.calls).sort(
            "tid", "start", "end", "id", descending=[False, False, True, False]
        )
        is_outermost = (_END.cum_max().shift().over("tid") < _END).fill_null(True)
        return calls.with_columns(is_outermost=is_outermost).with_columns(
            step=pl.col("is_outermost").cum_sum() - 1
        )

    def _with_step(self, rows: pl.DataFrame) -> pl.DataFrame:
        steps = self._calls.select("step", call="id")
        return rows.join(steps, on="call", how="left", maintain_order="left")

    @cached_property
    def issued(self) -> pl.DataFrame:
        """The commands that do work, each with its ``step``."""
        rows = self.commands.filter(_KIND != "barrier").select("call", "name", "kind", "start", "end")
        return self._with_step(rows).drop("call").drop_nulls("step")

    @cached_property
    def steps(self) -> pl.DataFrame:
        """The outermost calls by ``step``, and whether each ``launches`` kernels or does ``more``."""
        steps = self._calls.filter("is_outermost").drop("is_outermost", "id")
        step, is_kernel = pl.col("step"), self.issued["kind"] == "kernel"
        names = [name for name in steps["name"].unique() if "Launch" in name or "Kernel" in name]
        # With no commands recorded, only its name says that a call launches.
        names += ["ompt_callback_target_submit_emi", "ompt_callback_target_submit"]
        by_name = pl.col("name").is_in(names) & (_ROLE == "issue") & self.commands.is_empty()
        return steps.with_columns(
            launches=step.is_in(self.issued["step"].filter(is_kernel).implode()) | by_name.fill_null(False),
            more=step.is_in(self.issued["step"].filter(~is_kernel).implode()),
        )

    @cached_property
    def launches(self) -> pl.DataFrame:
        """The steps that issue one timed kernel and nothing else, with that ``kernel``, ``began``, ``ended``.

        A kernel's first launch may compile or load it, and is left out.
        """
        kernels = self.issued.filter(kind="kernel").sort("step")
        kernels = kernels.filter(pl.col("step").is_unique(), ~pl.col("name").is_first_distinct())
        kernels = kernels.drop_nulls("end").select("step", kernel="name", began="start", ended="end")
        steps = self.steps.select("start", "end", "more")[kernels["step"]]
        return kernels.hstack(steps).filter(~pl.col("more")).drop("more")

    @cached_property
    def copies(self) -> pl.DataFrame:
        """A row per call and name: ``count`` copies, and their ``time`` if each was timed."""
        transfers = self._own(self._activity.transfers).drop_nulls("call")
        is_offload = not transfers["is_device_api"].any()
        keys, size = ["call", "raw_name"], pl.col("bytes")
        # OpenMP's transfers are carried out by the layer below, if that is traced.
        rows = (
            transfers.filter(pl.col("is_device_api") | is_offload)
            .group_by(keys)
            .agg(
                size.sum(),
                pl.col("source", "destination").first(),
                count=pl.len(),
                largest=size.max(),
                is_mixed=(pl.col("source").min() != pl.col("source").max())
                | (pl.col("destination").min() != pl.col("destination").max()),
            )
        )
        if is_offload:
            # Only the _emi callbacks have a duration, and an _async one's is that of queueing.
            is_whole = pl.col("name").cast(pl.String).str.contains(r"_emi:transfer_\w+_device$")
            commands = self._calls.filter(is_whole).select("start", "end", call="id", raw_name="name")
        else:
            commands = self.commands.filter(kind="copy")
        times = commands.group_by(keys).agg(
            time=(_END - _START).sum(), timed=_END.count(), began=_START.min(), ended=_END.max()
        )
        rows = rows.filter(~pl.col("is_mixed")).join(times, on=keys, how="left")
        rows = rows.with_columns(pl.when(pl.col("timed") == pl.col("count")).then(pl.col("time")))
        rows = rows.drop("timed", "is_mixed").with_columns(is_offload=is_offload)
        return self._with_step(rows).drop("call")

    @cached_property
    def running(self) -> pl.DataFrame:
        """When its devices ran a command, of any process."""
        return intervals.merged(self._on_its_devices.filter(_KIND != "barrier"))

    @cached_property
    def computing(self) -> pl.DataFrame:
        return intervals.merged(self._on_its_devices.filter(kind="kernel"))

    @property
    def _on_its_devices(self) -> pl.DataFrame:
        is_its = pl.col("device").is_in(self.commands["device"].unique().implode(), nulls_equal=True)
        return self._activity.commands.select("device", "kind", "start", "end").filter(is_its)
