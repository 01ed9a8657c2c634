"""Imports upstream's condensed traces: intervals after ``-l``, and totals after a plain run."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Context, Importer, Records
from thapi_py.reader.plan import Field, Record, signed, text
from thapi_py.registry import NAME_BY_NUMBER
from thapi_py.tables.batch import Batch
from thapi_py.tables.totals import TotalKind

_COMMON = {"host": text("hostname"), "backend": signed("backend"), "name": text("name")}
_DEVICE = {"device": Field("did"), "subdevice": Field("sdid")}
_DETAIL = {"detail": text("metadata")}


def _tidy(frame: pl.DataFrame) -> pl.DataFrame:
    backend = pl.col("backend")
    named = pl.when(backend.is_not_null()).then(backend.replace_strict(NAME_BY_NUMBER, default="unknown"))
    frame = frame.with_columns(backend=named.cast(pl.String))
    if "detail" in frame.columns:
        frame = frame.with_columns(pl.col("detail").replace(["", "discarded_metadata"], None))
    return frame


def _with_known_devices(frame: pl.DataFrame) -> pl.DataFrame:
    """Nulls device 0, which upstream writes for a device that it failed to find. Only CUDA has a real 0."""
    known = (pl.col("device") != 0) | (pl.col("backend") == "cuda")
    return frame.with_columns(pl.when(known).then(name).alias(name) for name in _DEVICE)


class Intervals(Importer):
    EVENTS = frozenset({"lttng:host", "lttng:device", "lttng:traffic"})

    _SPAN = _COMMON | {"start": signed("ts"), "duration": signed("dur"), "error": Field("err")}
    HOST = Record(["lttng:host"], _SPAN)
    DEVICE = Record(["lttng:device"], _SPAN | _DEVICE | _DETAIL)
    TRAFFIC = Record(["lttng:traffic"], _COMMON | _DETAIL | {"start": signed("ts"), "bytes": signed("size")})
    records = (HOST, DEVICE, TRAFFIC)

    def feed(self, records: Records) -> Batch:
        failed = pl.col("error") != 0
        calls = _tidy(records[self.HOST]).with_columns(error=failed)
        device = _with_known_devices(_tidy(records[self.DEVICE])).with_columns(
            error=failed, duration=pl.when(~failed).then("duration")
        )
        device = device.rename({"name": "raw_name", "detail": "geometry"})
        return Batch([calls.lazy()], [device.lazy()], [_tidy(records[self.TRAFFIC]).lazy()])


class Aggregates(Importer):
    EVENTS = frozenset({"aggreg:host", "aggreg:device", "aggreg:traffic"})

    _TOTALS = _COMMON | {name: signed(name) for name in ("count", "total", "min", "max")}
    HOST = Record(["aggreg:host"], _TOTALS | {"errors": signed("err_count")})
    DEVICE = Record(["aggreg:device"], _TOTALS | _DEVICE | _DETAIL)
    TRAFFIC = Record(["aggreg:traffic"], _TOTALS | _DETAIL)
    records = (HOST, DEVICE, TRAFFIC)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._seen: list[Records] = []

    def feed(self, records: Records) -> Batch:
        self._seen.append(records)
        return Batch()

    def finish(self) -> Batch:
        host, device, traffic = (_tidy(pl.concat(seen[each] for seen in self._seen)) for each in self.records)
        succeeded = pl.col("count") > pl.col("errors")
        host = host.with_columns(pl.when(succeeded).then(name).alias(name) for name in ("min", "max"))

        # Device totals name no backend. Infer it if the process called only one backend that times commands.
        only_backend = (
            host.filter(pl.col("backend").is_in(["cl", "ze", "cuda"]))
            .select("host", "pid", "backend")
            .unique()
            .filter(pl.len().over("host", "pid") == 1)
        )
        device = _with_known_devices(
            device.drop("backend").join(only_backend, on=["host", "pid"], how="left")
        )
        return Batch(
            totals=[
                host.lazy().with_columns(table=pl.lit(TotalKind.HOST)),
                device.lazy().with_columns(table=pl.lit(TotalKind.DEVICE), errors=0),
                traffic.lazy().with_columns(table=pl.lit(TotalKind.TRAFFIC), errors=0),
            ]
        )
