"""Bandwidth against size: each copy's bytes, paired with its time on the device."""

from __future__ import annotations

import polars as pl

from thapi_py.tables import DEVICE, TRAFFIC, Batch

RATES = pl.Schema(
    {
        "direction": pl.String(),
        "bin": pl.Int64(),
        **dict.fromkeys(["copies", "bytes", "time"], pl.Int64()),
        **dict.fromkeys(["slowest", "fastest"], pl.Float64()),
    }
)
_CALL = ["call", "raw_name"]
# One call may execute a list of copies. They pair in order, if both sides have as many.
_PLACE = {"place": pl.int_range(pl.len()).over(_CALL), "among": pl.len().over(_CALL)}
_PAIR = [*_CALL, *_PLACE]
# A size and its timing may come in different batches. Some never meet, so only the newest wait.
_HELD = 100_000


def merged(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by("direction", "bin").agg(
        pl.col("copies", "bytes", "time").sum(), pl.col("slowest").min(), pl.col("fastest").max()
    )


class CopyRates:
    def __init__(self) -> None:
        self.rows = RATES.to_frame()
        self.copies = 0  # all that were timed, paired or not
        self._sizes, self._times = _sizes([]), _times([])

    def feed(self, batch: Batch) -> None:
        if not (batch.traffic or batch.device):
            return
        new = _times(batch.device)
        self.copies += new.height
        sizes, times = pl.concat([self._sizes, _sizes(batch.traffic)]), pl.concat([self._times, new])
        pairs = sizes.join(times, on=_PAIR)
        self._sizes, self._times = (
            each.join(pairs, on=_PAIR, how="anti", maintain_order="left").tail(_HELD)
            for each in (sizes, times)
        )
        size, rate = pl.col("bytes"), pl.col("bytes") / pl.col("time")
        rows = pairs.filter(size > 0, pl.col("time") > 0).with_columns(
            bin=63 - size.bitwise_leading_zeros(), copies=1, slowest=rate, fastest=rate
        )
        self.rows = merged(pl.concat([self.rows, rows.select(*RATES).cast(RATES)]))


def _sizes(traffic: list[pl.LazyFrame]) -> pl.DataFrame:
    direction = pl.coalesce(pl.concat_str("source", "destination", separator=" to "), "name")
    rows = pl.concat([TRAFFIC.to_frame(eager=False), *traffic])
    return rows.select(*_CALL, "bytes", direction=direction, **_PLACE).collect()


def _times(device: list[pl.LazyFrame]) -> pl.DataFrame:
    rows = pl.concat([DEVICE.to_frame(eager=False), *device]).filter(kind="copy")
    return rows.select(*_CALL, time="duration", **_PLACE).drop_nulls("time").collect()
