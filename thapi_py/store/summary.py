"""Reads and writes a host's summary file. docs/internals/trace-format.md describes its rows.

Every name and type of the file is spelled out here, and none is taken from ``tables``: those may change,
and a stored file does not. To store more, add a kind of row, or begin a new trace format.
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError
from thapi_py.base.version import __version__
from thapi_py.store.folders import SUMMARY_NAME
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.schemas import DIAGNOSTICS, TELEMETRY, TIMERS, TOTALS, conform
from thapi_py.tables.totals import HostSummary, TotalKind

STORED = pl.Schema(
    {
        "table": pl.String,
        "host": pl.String,
        "rank": pl.Int32,
        "pid": pl.Int32,
        "tid": pl.Int32,
        "backend": pl.String,
        "device": pl.UInt64,
        "subdevice": pl.UInt64,
        "name": pl.String,
        "detail": pl.String,
        "count": pl.Int64,
        "errors": pl.Int64,
        "total": pl.Int64,
        "min": pl.Int64,
        "max": pl.Int64,
    }
)
_STORED_TELEMETRY = pl.Schema(
    dict.fromkeys(["host", "device", "metric"], pl.String())
    | dict.fromkeys(["samples", "first", "last"], pl.Int64())
    | dict.fromkeys(["weight", "weighted", "min", "peak", "energy"], pl.Float64())
)
# The values of ``table`` that mark rows of totals. They are also the values of TotalKind.
_STORED_TOTALS = [
    TotalKind(each).value for each in ("host", "self", "device", "traffic", "sent", "received", "cpu_samples")
]
# A row of totals that has a site has this after its kind, and its detail is JSON of this form.
_BY_SITE, _WITH_SITE = "_by_site", pl.Struct({"detail": pl.String, "site": pl.String})
_MOST = 2**63 - 1


def write(summary: HostSummary, folder: Path) -> None:
    atomic_write.write(folder / SUMMARY_NAME, packed(summary))


def packed(summary: HostSummary) -> bytes:
    telemetry = conform(summary.telemetry.lazy(), _STORED_TELEMETRY)
    by_kind = {
        "starts": pl.LazyFrame({"count": [summary.starts]}),
        "diagnostic": summary.diagnostics.lazy(),
        "label": pl.LazyFrame({"detail": list(summary.labels)}, {"detail": pl.String}),
        "has_self": pl.LazyFrame({"count": [None] * summary.has_self_times}, {"count": pl.Int64}),
        "timer": summary.timers.lazy().with_columns(name="timer", min="time", count="used"),
        "telemetry": telemetry.select(detail=pl.struct(pl.all()).struct.json_encode()),
        "coverage": pl.LazyFrame(
            {"total": [min(summary.time_in_calls, _MOST)], "count": [summary.ranks_with_calls]}
        ),
        "version": pl.LazyFrame({"detail": [__version__]}),
    }
    parts = [
        _packed_sites(_in_64_bits(summary.totals)).lazy(),
        *(rows.with_columns(table=pl.lit(kind)) for kind, rows in by_kind.items()),
    ]
    file = io.BytesIO()
    pl.concat(conform(each, STORED) for each in parts).collect().write_parquet(file, statistics=False)
    return file.getvalue()


def _packed_sites(totals: pl.DataFrame) -> pl.DataFrame:
    has_site, table = pl.col("site").is_not_null(), pl.col("table")
    return totals.with_columns(
        table=pl.when(has_site).then(table + _BY_SITE).otherwise(table),
        detail=pl.when(has_site).then(pl.struct("detail", "site").struct.json_encode()).otherwise("detail"),
    )


def _unpacked_sites(rows: pl.DataFrame) -> pl.DataFrame:
    details = _decoded(rows["detail"], _WITH_SITE, "a site")
    return rows.drop("detail").with_columns(pl.col("table").str.strip_suffix(_BY_SITE)).hstack(details)


def _in_64_bits(totals: pl.DataFrame) -> pl.DataFrame:
    """Splits a total that its column cannot hold. The added rows have the same keys, and count no call."""
    total = pl.col("total")
    is_over, whole_parts = total > _MOST, (total // _MOST).cast(pl.Int64)
    added = totals.filter(is_over).select(
        pl.all().gather(pl.int_range(pl.len()).repeat_by(whole_parts).explode())
    )
    return pl.concat(
        [
            totals.with_columns(total=pl.when(is_over).then(total % _MOST).otherwise(total)),
            added.with_columns(count=0, errors=0, total=_MOST),
        ],
        how="vertical_relaxed",
    )


class Unreadable(ThapiError):
    """A summary's file cannot be read, or is damaged."""


def read_parquet(
    files: Sequence[Path], schema: pl.Schema, contents: list[bytes] | None = None
) -> pl.DataFrame:
    try:
        return pl.scan_parquet(contents or [each.read_bytes() for each in files], schema=schema).collect()
    except OSError as error:
        raise Unreadable(f"cannot read {error.filename or files[0]}: {error.strerror or error}") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = str(error).partition("\n")[0]
        raise Unreadable(f"{files[0]} is damaged ({reason}); copy it again, or remove it") from None


def read(files: Sequence[Path]) -> tuple[HostSummary, bool]:
    """Returns the files as one summary, and whether this release wrote them all."""
    return unpacked(read_parquet(files, STORED), files)


def unpacked(rows: pl.DataFrame, files: Sequence[Path]) -> tuple[HostSummary, bool]:
    is_total = rows["table"].is_in(_STORED_TOTALS)
    rest = rows.filter(~is_total)
    versions, diagnostics = rest.filter(table="version")["detail"], rest.filter(table="diagnostic")
    if len(versions) != len(files):
        raise ThapiError(f"{files[0]} is not a summary that iprof wrote; remove it")
    if unknown := set(diagnostics["name"]) - set(Diagnostic):
        raise ThapiError(
            f"{files[0]} has a diagnostic {unknown.pop()!r} of a later release; upgrade thapi-py"
        )
    timers = rest.filter(table="timer").with_columns(timer="name", time="min", used="count")
    totals, coverage = _converted(rows.filter(is_total), TOTALS), rest.filter(table="coverage")
    if (by_site := rest.filter(pl.col("table").is_in([each + _BY_SITE for each in _STORED_TOTALS]))).height:
        totals = pl.concat([totals, _converted(_unpacked_sites(by_site), TOTALS)])
    summary = HostSummary(
        totals,
        _converted(diagnostics, DIAGNOSTICS),
        rest.filter(table="label")["detail"].to_list(),
        int(rest.filter(table="starts")["count"].sum()),
        _converted(
            _decoded(rest.filter(table="telemetry")["detail"], pl.Struct(_STORED_TELEMETRY), "the telemetry"),
            TELEMETRY,
        ),
        _converted(timers, TIMERS),
        has_self_times=rest.filter(table="has_self").height == len(files),
        time_in_calls=int(coverage["total"].cast(pl.Int128).sum()),
        ranks_with_calls=int(coverage["count"].sum()),
    )
    return summary, bool((versions == __version__).all())


def _converted(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Converts stored rows to the current schema. A column that was not stored is null."""
    return rows if rows.schema == schema else conform(rows.lazy(), schema).collect()


def _decoded(packed: pl.Series, form: pl.Struct, what: str) -> pl.DataFrame:
    if packed.is_empty():
        return pl.DataFrame(schema=form.to_schema())
    try:
        return packed.str.json_decode(form).struct.unnest()
    except pl.exceptions.PolarsError:
        raise ThapiError(f"{what} in a {SUMMARY_NAME} is damaged; copy it again") from None
