"""Reads a host's CPU samples, and finds the call and the region that each was in.

The samples are no events of the trace, so they wait here, sorted by thread and time, while its batches pass.
"""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Records
from thapi_py.base.errors import ThapiError
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.row_filters import filtered
from thapi_py.ingest.stacks import Stacks
from thapi_py.reader.plan import Field, Record
from thapi_py.registry import REGIONS_PROVIDER
from thapi_py.store.folders import CPU_SAMPLES_NAME
from thapi_py.store.stacks import SAMPLE, SAMPLE_COLUMNS
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.schemas import CPU_SAMPLES, conform

_THREAD = pl.col("pid").cast(pl.Int128) * 2**32 + pl.col("tid")
_LAST_TIME = 2**63 - 1


def _key(time: pl.Expr) -> pl.Expr:
    """Returns a number that sorts by thread, and then by time."""
    return _THREAD * pl.lit(2**64, pl.Int128) + time


class CpuSamples:
    """``clock_offset`` is from the samples' clock to the trace's."""

    PATHS = Record([f"{REGIONS_PROVIDER}:in_region"], {})
    SWITCHES = Record(
        [f"{REGIONS_PROVIDER}:{each}" for each in ("switched", "inherited")], {"on": Field("on")}
    )
    records = (PATHS, SWITCHES)

    def __init__(self, stacks: Stacks, context: Context, clock_offset: int) -> None:
        self._stacks, self._context = stacks, context
        rows = _read(stacks, context).with_columns(start=pl.col("time") + clock_offset)
        self._rows = rows.with_columns(key=_key(pl.col("start"))).sort("key").with_row_index()
        self._calls: list[pl.DataFrame] = []
        self._paths: list[pl.DataFrame] = []
        self._switches: list[pl.DataFrame] = []
        context.count(Diagnostic.LOST_CPU_SAMPLES, stacks.contents.lost_samples)

    def _first_from(self, rows: pl.DataFrame, time: pl.Expr) -> pl.Series:
        """Returns the index of the first sample of each row's thread from that time on, or of the next's."""
        return self._rows["key"].search_sorted(rows.select(_key(time)).to_series())

    def note_calls(self, calls: pl.DataFrame) -> None:
        """A call that never returned has all later samples of its thread that are in no other."""
        start = pl.col("start").cast(pl.Int128)
        end = (start + pl.col("duration")).fill_null(_LAST_TIME)
        rows = calls.select(
            call="id", start="start", first=self._first_from(calls, start), last=self._first_from(calls, end)
        )
        rows = rows.filter(pl.col("first") < pl.col("last"))
        inside = rows.select("call", "start", index=pl.int_ranges("first", "last", dtype=pl.UInt32))
        self._calls.append(inside.explode("index"))

    def note_records(self, records: Records) -> None:
        self._switches.append(records[self.SWITCHES].select("pid", "on", start="time"))
        paths = records[self.PATHS]
        rows = paths.select("pid", "tid", "path", index=self._first_from(paths, pl.col("time")))
        self._paths.append(rows.unique(["pid", "tid", "index"], keep="last"))

    def rows(self, options: ReadOptions) -> pl.LazyFrame:
        """Returns rows of ``schemas.CPU_SAMPLES``, once all batches have been noted. A pause has none."""
        rows = self._rows.lazy()
        if self._calls:
            innermost = (
                pl.concat(self._calls).lazy().sort("start", maintain_order=True).unique("index", keep="last")
            )
            rows = rows.join(innermost.drop("start"), on="index", how="left", maintain_order="left")
        if self._paths:
            changes = pl.concat(self._paths).lazy().unique(["pid", "tid", "index"], keep="last")
            rows = rows.join(changes, on=["pid", "tid", "index"], how="left", maintain_order="left")
            rows = rows.with_columns(pl.col("path").forward_fill().over("pid", "tid"))
        is_on = pl.lit(not self._stacks.contents.start_paused)
        if self._switches:
            switches = pl.concat(self._switches).lazy().sort("start", maintain_order=True)
            rows = rows.sort("start").join_asof(switches, on="start", by="pid", check_sortedness=False)
            is_on = (pl.col("on") != 0).fill_null(is_on)
        context = self._context
        # Under `iprof mpirun`, only the tracer knows a process's rank. One that has none keeps its parent's.
        rank = (
            pl.col("pid").replace_strict(context.ranks, default=pl.col("rank")) if context.ranks else "rank"
        )
        rows = filtered(rows.filter(is_on), context, options).with_columns(
            host=pl.lit(context.host), rank=rank, time="start", region=context.paths.innermost()
        )
        return conform(self._stacks.of_samples(rows), CPU_SAMPLES)


def _read(stacks: Stacks, context: Context) -> pl.DataFrame:
    path, contents = stacks.path.with_name(CPU_SAMPLES_NAME), stacks.contents
    try:
        data = path.read_bytes()
    except FileNotFoundError:  # the program was too short for a sample, or only --stacks was given
        data = b""
    except OSError as error:
        raise ThapiError(f"cannot read {path}: {error.strerror}") from None
    count, rest = divmod(len(data), SAMPLE.size)
    width = len(SAMPLE_COLUMNS)
    words = pl.Series([data[: len(data) - rest]]).bin.reinterpret(dtype=pl.Array(pl.Int64, count * width))
    numbers = words.explode() if count else pl.Series(dtype=pl.Int64)
    rows = pl.DataFrame({name: numbers.gather_every(width, at) for at, name in enumerate(SAMPLE_COLUMNS)})
    processes = pl.DataFrame(
        [(number, *each) for number, each in contents.processes.items()],
        {"process": pl.Int64, "pid": pl.Int32, "rank": pl.Int32},
        orient="row",
    )
    rows = rows.join(processes, on="process").filter(
        pl.col("stack").is_in(pl.Series(list(contents.stacks), dtype=pl.Int64).implode()),
        pl.col("time", "duration").is_between(0, 2**61),
        pl.col("tid").is_between(0, 2**31 - 1),
    )
    lost = rest + (count - rows.height) * SAMPLE.size
    context.count(Diagnostic.DAMAGED_BYTES, lost, f"{path} is corrupt or cut short")
    return rows.with_columns(pl.col("tid").cast(pl.Int32))
