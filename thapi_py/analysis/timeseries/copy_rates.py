"""Computes bandwidth by copy size, by pairing each copy's bytes with its time on the device."""

from __future__ import annotations

import polars as pl

from thapi_py.analysis.long_rows import Rows, aligned
from thapi_py.base.parallel import Progress
from thapi_py.tables.batch import Batch
from thapi_py.tables.schemas import SIZED_DEVICE, TRAFFIC

RATES = pl.Schema(
    {
        "direction": pl.String(),
        "bin": pl.Int64(),
        "copies": pl.Int64(),
        **dict.fromkeys(["bytes", "time"], pl.Int128()),
        **dict.fromkeys(["slowest", "fastest"], pl.Float64()),
    }
)
_CALL = ["call", "raw_name"]
# For copies whose device row has no size. One call may execute a list of them, so sizes and timings are
# paired in order, if the call has equally many of each.
_PLACE = {"place": pl.int_range(pl.len()).over(_CALL), "among": pl.len().over(_CALL)}
_PAIR = [*_CALL, *_PLACE]
_NAME = pl.col("raw_name").cast(pl.Categorical)
_DIRECTION = pl.coalesce(pl.concat_str("source", "destination", separator=" to "), "name")


def merged(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("direction", "bin").agg(
        pl.col("copies", "bytes", "time").sum(), pl.col("slowest").min(), pl.col("fastest").max()
    )


class CopyRates:
    def __init__(self, on_progress: Progress) -> None:
        self._rows = RATES.to_frame()
        self.copies = 0  # the number of timed copies, paired or not
        # A size and its timing may come in different batches, or never pair at all.
        self._sizes, self._times = (Rows(on_progress, key="call", ties=[pl.col("order")]) for _ in range(2))

    def feed(self, batch: Batch) -> None:
        if not (batch.traffic or batch.device):
            return
        copies = pl.concat([SIZED_DEVICE.to_frame(eager=False), *batch.device]).filter(kind="copy")
        times = copies.select(
            "call", _NAME, "knows_size", "bytes", direction=_DIRECTION, time="duration"
        ).collect()
        self.copies += times["time"].count()
        is_sized = times["knows_size"].fill_null(False)
        self._add(times.filter(is_sized))
        traffic = pl.concat([TRAFFIC.to_frame(eager=False), *batch.traffic])
        traffic = traffic.filter(pl.col("command").is_null(), pl.col("backend").ne_missing("mpi"))
        sizes = traffic.select("call", _NAME, "bytes", direction=_DIRECTION.cast(pl.Categorical)).collect()
        for kept, rows in (
            (self._sizes, sizes),
            (self._times, times.filter(~is_sized).select(*_CALL, "time")),
        ):
            kept.add(rows.drop_nulls("call").with_columns(order=pl.int_range(pl.len()) + kept.height))

    def finish(self) -> pl.DataFrame:
        if self._sizes.height and self._times.height:
            for (sizes, times), _ in aligned(self._sizes, self._times):
                self._add(sizes.with_columns(**_PLACE).join(times.with_columns(**_PLACE), on=_PAIR))
        return self._rows

    def _add(self, copies: pl.DataFrame) -> None:
        size, rate = pl.col("bytes"), pl.col("bytes") / pl.col("time")
        rows = copies.filter(size > 0, pl.col("time") > 0).with_columns(
            bin=63 - size.bitwise_leading_zeros(), copies=1, slowest=rate, fastest=rate
        )
        self._rows = merged(pl.concat([self._rows, rows.select(*RATES).cast(RATES)]))
