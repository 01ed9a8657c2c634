"""Reads the metadata of ITT tasks in upstream's traces. An event with the values precedes each call."""

from __future__ import annotations

import polars as pl

from thapi_py.backends.base import Records
from thapi_py.reader.plan import Field, Part, Record, text

_SHOWN = 4  # the elements shown of an array: the reader extracts a limited number of parts per event
_SIZES = (8, 4, 2)


def _signed(bits: pl.Expr, width: int) -> pl.Expr:
    number = bits.reinterpret(signed=True)
    return (
        number
        if width == 64
        else pl.when(number >= 2 ** (width - 1)).then(number - 2**width).otherwise(number)
    )


def _real(bits: pl.Expr, exponent_width: int, fraction_width: int) -> pl.Expr:
    """Decodes IEEE 754 bits into text with six significant digits."""
    exponent = (bits // 2**fraction_width % 2**exponent_width).cast(pl.Float64)
    fraction = (bits % 2**fraction_width).cast(pl.Float64) / 2**fraction_width
    bias = 2 ** (exponent_width - 1) - 1
    size = (fraction + (exponent > 0).cast(pl.Float64)) * 2.0 ** (exponent.clip(lower_bound=1) - bias)
    value = pl.when(bits // 2 ** (exponent_width + fraction_width) == 1).then(-size).otherwise(size)
    finite = value.round_sig_figs(6).cast(pl.String).str.strip_suffix(".0")
    special = pl.when(fraction > 0).then(pl.lit("nan")).when(value < 0).then(pl.lit("-inf"))
    return pl.when(exponent == 2 * bias + 1).then(special.otherwise(pl.lit("inf"))).otherwise(finite)


def _value(index: int) -> pl.Expr:
    long, word, short = (pl.col(f"bytes{size}_{index}") for size in _SIZES)
    # In the order of __itt_metadata_type, from 1.
    by_type = [long, _signed(long, 64), word, _signed(word, 32), short, _signed(short, 16)]
    by_type += [_real(word, 8, 23), _real(long, 11, 52)]
    return pl.coalesce(
        pl.when(pl.col("type") == number, pl.col("count") > index).then(value.cast(pl.String))
        for number, value in enumerate(by_type, 1)
    )


class Metadata:
    VALUES = Record(
        ["lttng_ust_itt_metadata:metadata"],
        {"type": Field("type"), "count": Field("count")}
        | {
            f"bytes{size}_{index}": Field("data_val", Part.BYTES, index * size, size)
            for size in _SIZES
            for index in range(_SHOWN)
        },
    )
    CALLS = Record(
        ["lttng_ust_itt:__itt_metadata_add"], {"key": Field("domain"), "label": text("key__strA_val")}
    )
    records = (VALUES, CALLS)

    def __init__(self) -> None:
        self._waiting: list[pl.DataFrame] = []

    def feed(self, records: Records) -> pl.DataFrame:
        """Returns the metadata calls, each with its domain as ``key`` and ``k=v`` as ``note``."""
        if records[self.VALUES].is_empty() and records[self.CALLS].is_empty():
            return records[self.CALLS].with_columns(note="label")
        more = pl.when(pl.col("count") > _SHOWN).then(pl.lit("..."))
        joined = pl.concat_str(*map(_value, range(_SHOWN)), more, separator=", ", ignore_nulls=True)
        values = records[self.VALUES].select("order", "pid", "tid", value=joined)
        rows = pl.concat([*self._waiting, values, records[self.CALLS]], how="diagonal").sort("order")
        last = rows.unique(["pid", "tid"], keep="last")
        self._waiting = [last.drop_nulls("value").select(values.columns)]
        value = pl.col("value").shift(1).over("pid", "tid").fill_null("")
        rows = rows.with_columns(note=pl.col("label").fill_null("") + "=" + value)
        return rows.filter(pl.col("value").is_null())
