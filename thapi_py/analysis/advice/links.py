"""Links each command and each copy to the call that issued it, and so to a thread and a time."""

from __future__ import annotations

import polars as pl

from thapi_py.analysis import lanes
from thapi_py.analysis.advice.inputs import THREAD, Inputs, matching
from thapi_py.analysis.long_rows import Rows, aligned
from thapi_py.base.parallel import Progress

_START, _END, _KIND = pl.col("start"), pl.col("end"), pl.col("kind")
_WHOLE_TRANSFER = r"_emi:transfer_\w+_device$"


class Links:
    """``devices`` has each ``device`` with its ``number``."""

    def __init__(self, inputs: Inputs, devices: pl.DataFrame, on_progress: Progress) -> None:
        self._devices, self._has_regions = devices.select("device", "number"), inputs.regions.height > 0
        self._copiers = pl.concat(each.unique() for each in inputs.copiers)["pid"].unique().implode()
        # These three are by ``at``, the place of the call's start on its thread's lane. Callers come first.
        self.calls = Rows(on_progress, key="at", ties=[-_END, pl.col("call")])
        self.kernels = Rows(on_progress, key="at")  # call, kernel, began, ended
        self.copies = Rows(on_progress, key="at")  # a row per call and name, as from ``_paired``
        self.stray_copies = Rows(on_progress)  # those whose call no rule knows
        # The timed commands, placed on their devices' lanes, with their ``kind`` and their calls' threads.
        self.commands = Rows(on_progress, key="start", ties=[pl.col("pid"), pl.col("tid")])
        self.issued = Rows(on_progress, key="at")  # under --region, the same by their calls

        for (calls, commands, transfers), _ in aligned(inputs.calls, inputs.commands, inputs.transfers):
            calls = calls.with_columns(at=lanes.place(THREAD, _START))
            issuers = calls.select("pid", "call", "at", issuer="tid")
            commands = commands.join(issuers, on=["pid", "call"], how="left", maintain_order="left")
            self._add_commands(commands)
            others = commands.filter(_KIND != "kernel")["call"]
            self.calls.add(calls.with_columns(more=pl.col("call").is_in(others.implode())))
            kernels = commands.filter(kind="kernel").drop_nulls("at")
            self.kernels.add(kernels.select("at", "call", kernel="name", began="start", ended="end"))
            copies = self._copies(calls, commands, transfers)
            copies = copies.join(issuers.drop("issuer"), on=["pid", "call"], how="left")
            self.copies.add(copies.drop_nulls("at"))
            self.stray_copies.add(copies.filter(pl.col("at").is_null()))
        for commands in inputs.commands_without_call:
            self._add_commands(
                commands.with_columns(issuer=pl.lit(None, pl.Int32), at=pl.lit(None, pl.Int128))
            )

    def _add_commands(self, rows: pl.DataFrame) -> None:
        rows = rows.select("device", "kind", "pid", "tid", "issuer", "at", "start", "end")
        rows = rows.join(self._devices, on="device", nulls_equal=True, maintain_order="left")
        if self._has_regions:
            # A command with no traced call is placed by its own start time.
            at = lanes.place(THREAD, pl.coalesce(lanes.time_of(pl.col("at")), _START)).alias("at")
            self.issued.add(rows.drop_nulls("end").select(at, "number", "start", "end"))
        rows = rows.select("number", "kind", "pid", "start", "end", tid="issuer")
        self.commands.add(lanes.placed(rows, pl.col("number")).drop("number"))

    def _copies(self, calls: pl.DataFrame, commands: pl.DataFrame, transfers: pl.DataFrame) -> pl.DataFrame:
        is_offload = ~pl.col("pid").is_in(self._copiers)
        # Leave out OpenMP's transfers where the device API below carries them out and records them too.
        transfers = transfers.filter(is_offload | pl.col("is_device_api"))
        commands = commands.filter(~is_offload, kind="copy")
        # Only the _emi callbacks have a duration, and that of an _async one covers only the queueing.
        calls = calls.filter(is_offload, matching(calls["name"], _WHOLE_TRANSFER))
        times = [
            commands.select("pid", "call", "start", "end", "raw_name", "bytes"),
            calls.select("pid", "call", "start", "end", raw_name="name", bytes=pl.lit(None, pl.Int64)),
        ]
        return _paired(transfers, pl.concat(times)).with_columns(is_offload=is_offload)


def _paired(transfers: pl.DataFrame, commands: pl.DataFrame) -> pl.DataFrame:
    """Returns the transfers with their device times, matching commands by call and name.

    A copy may run in several parts, and some of a graph's copies run as kernels. So where the commands have
    sizes, the bytes must add up, and not the number of copies.
    """
    keys, ends = ["pid", "call", "raw_name"], pl.col("source", "destination")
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
