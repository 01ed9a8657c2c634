"""A host's summary: all that a tally needs of its trace, in one small Parquet file.

Its rows are those of ``tables.TOTALS``, with details and with names as recorded. More values of ``table``
hold the rest. A ``diagnostic`` has its ``name``, ``detail`` and ``count``. ``starts`` has the ``count`` of
times that recording was resumed. A ``label``, and the ``version`` that wrote the file, are in ``detail``.
A ``has_self`` row says that the ``self`` rows are there, even if there are none. A ``telemetry`` row has
one of ``tables.TELEMETRY`` in ``detail``, as JSON. A ``timer`` row is one of ``tables.TIMERS``, with its
timer in ``name``, its time in ``min``, and a ``count`` of 1 if it was used.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from thapi_py.base.errors import ThapiError
from thapi_py.base.version import __version__
from thapi_py.store.folders import SUMMARY_NAME
from thapi_py.tables.schemas import DIAGNOSTICS, TELEMETRY, TIMERS, TOTALS, conform


def notes(
    diagnostics: pl.DataFrame, labels: Sequence[str], starts: int = 0, has_self: bool = False
) -> pl.DataFrame:
    rows = [
        pl.LazyFrame({"table": ["starts"], "count": [starts]}),
        diagnostics.lazy().with_columns(table=pl.lit("diagnostic")),
        pl.LazyFrame({"detail": labels}, {"detail": pl.String}).with_columns(table=pl.lit("label")),
    ]
    if has_self:
        rows.append(pl.LazyFrame({"table": ["has_self"]}))
    return pl.concat(conform(each, TOTALS) for each in rows).collect()


def diagnostics(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(table="diagnostic").select(*DIAGNOSTICS)


def telemetry_notes(rows: pl.DataFrame) -> pl.DataFrame:
    packed = rows.lazy().select(detail=pl.struct(pl.all()).struct.json_encode())
    return conform(packed.with_columns(table=pl.lit("telemetry")), TOTALS).collect()


def telemetry(rows: pl.DataFrame) -> pl.DataFrame:
    packed = rows.filter(table="telemetry")["detail"]
    if packed.is_empty():
        return TELEMETRY.to_frame()
    try:
        return packed.str.json_decode(pl.Struct(TELEMETRY)).struct.unnest()
    except pl.exceptions.PolarsError:
        raise ThapiError(f"the telemetry in a {SUMMARY_NAME} is damaged; copy it again") from None


def timer_notes(rows: pl.DataFrame) -> pl.DataFrame:
    packed = rows.lazy().with_columns(table=pl.lit("timer"), name="timer", min="time", count="used")
    return conform(packed, TOTALS).collect()


def timers(rows: pl.DataFrame) -> pl.DataFrame:
    unpacked = rows.lazy().filter(table="timer").with_columns(timer="name", time="min", used="count")
    return conform(unpacked, TIMERS).collect()


def labels(rows: pl.DataFrame) -> list[str]:
    return rows.filter(table="label")["detail"].to_list()


def starts(rows: pl.DataFrame) -> int:
    return int(rows.filter(table="starts")["count"].sum())


def have_self_times(rows: pl.DataFrame, files: int) -> bool:
    return rows.filter(table="has_self").height == files


def write(rows: pl.DataFrame, folder: Path) -> None:
    version = conform(pl.LazyFrame({"table": ["version"], "detail": [__version__]}), TOTALS).collect()
    draft = folder / f".{SUMMARY_NAME}"
    with draft.open("wb") as file:
        pl.concat([rows, version]).write_parquet(file, statistics=False)
    draft.replace(folder / SUMMARY_NAME)


def read(files: Sequence[Path]) -> tuple[pl.DataFrame, bool]:
    """The rows, and whether this release wrote them all."""
    try:
        scan = pl.scan_parquet([each.read_bytes() for each in files], schema=TOTALS)
        rows = scan.collect()
    except OSError as error:
        raise ThapiError(f"cannot read {error.filename or files[0]}: {error.strerror or error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise ThapiError(f"{files[0]} is damaged ({reason}); copy it again, or remove it") from None
    versions = rows.filter(table="version")["detail"]
    if len(versions) != len(files):
        raise ThapiError(f"{files[0]} is not a summary that iprof wrote; remove it")
    return rows.filter(pl.col("table") != "version"), bool((versions == __version__).all())
