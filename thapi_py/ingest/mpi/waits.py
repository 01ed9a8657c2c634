"""Finds the waits: the parts of calls that passed before the operations that they depend on were posted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import polars as pl

from thapi_py.ingest.mpi.clocks import Clocks
from thapi_py.tables.mpi import IS_COLLECTIVE, IS_SEND, OPERATIONS, WAIT_KINDS, Kind
from thapi_py.tables.schemas import WAITS
from thapi_py.tables.spill import Partitions, spread_by

_WAIT_KIND = pl.Enum(WAIT_KINDS)
# With the two processes, and when the culprit came by its own clock.
SCHEMA = pl.Schema(
    {name: dtype for name, dtype in WAITS.items() if name != "host"}
    | {"kind": _WAIT_KIND, "other_start": pl.Int64()}
    | {f"{side}{name}": OPERATIONS[name] for side in ("", "other_") for name in ("clock", "pid")}
)
# Otherwise two ends with one number are not one message: an earlier one is missing from the trace.
SIZES_AGREE = (pl.col("bytes") == pl.col("other_bytes")).fill_null(True)
_KIND = pl.col("kind")
_IS_MEMBER = IS_COLLECTIVE & (_KIND < Kind.NEIGHBOURHOOD)
_NEARLY_LAST = 0.2  # is a member that entered in this last share of a wait
_LATE = ("clock", "pid", "rank", "call", "start")
_WAITER = ("clock", "pid", "rank", "kind", "end_call", "end_start", "end", "together")


def found(joined: Iterable[pl.DataFrame], clocks: Clocks) -> Iterator[pl.DataFrame]:
    """``joined`` is from ``Matcher.joined``. One call's operations may be in several of its parts."""
    with Partitions(spread_by("clock", pl.col("call") // 4096)) as by_call:
        for part in joined:
            rows = _claims(part, clocks)
            is_alone = pl.col("together") == 1
            by_call.add(rows.filter(~is_alone))
            yield _claimed(rows.filter(is_alone), pl.col("end_start"))
        for part in by_call:
            yield _shared_out(part)


def _claims(part: pl.DataFrame, clocks: Clocks) -> pl.DataFrame:
    """Returns the operations whose call was under way at ``until``, when the late one was posted."""
    rows = part.lazy().with_columns(posted=pl.col("start") - clocks.offset("clock", "start"))
    columns = (*_WAITER, *(f"other_{name}" for name in _LATE), "instance", "is_end_selected")
    direct = _timed(rows.filter(SIZES_AGREE | IS_COLLECTIVE).select(columns), clocks)
    by_order = _with_origins(_timed(_last_to_enter(rows).select(columns), clocks), rows)
    # A member that waited for its root is not also said to wait for the last member.
    by_order = by_order.join(direct.filter(IS_COLLECTIVE), on=["instance", "clock", "pid"], how="anti")
    kind = pl.when(IS_COLLECTIVE).then(1).when(IS_SEND).then(2).otherwise(0)
    return pl.concat([direct, by_order]).with_columns(
        kind=pl.lit(pl.Series(WAIT_KINDS, dtype=_WAIT_KIND)).gather(kind),
        call="end_call",
        culprit="other_rank",
        culprit_call="other_call",
    )


def _last_to_enter(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Gives each member of a collective the one that entered last; for a scan, of the ranks up to its own."""
    members = rows.filter(_IS_MEMBER).drop(pl.selectors.starts_with("other_"))
    is_scan, posted = _KIND == Kind.SCAN, pl.col("posted")
    ranked = members.filter(is_scan).sort("position").with_columns(last=posted.cum_max().over("instance"))
    members = pl.concat([ranked, members.filter(~is_scan).with_columns(last=posted.max().over("instance"))])
    lasts = members.filter(posted == pl.col("last")).sort("rank").unique(["instance", "last"], keep="first")
    late = lasts.select("instance", "last", pl.col(*_LATE).name.prefix("other_"))
    return members.join(late, on=["instance", "last"])


def _with_origins(claims: pl.DataFrame, rows: pl.LazyFrame) -> pl.DataFrame:
    """Of the members that came nearly last, blames the one that would have been last if none had waited.

    A late rank delays its neighbours in an exchange, and one of those is often last to the next collective.
    """
    if claims.is_empty():
        return claims
    posted = pl.col("posted")
    origins = (
        rows.filter(_IS_MEMBER, _KIND != Kind.SCAN)
        .with_columns(lead=posted.max().over("instance") - posted)
        .filter(pl.col("lead") <= _NEARLY_LAST * pl.max("lead").over("instance"))
        .sort(pl.col("lead") + pl.col("idle").fill_null(0), "rank")
        .unique("instance", keep="first")
        .select("instance", "lead", pl.col(*_LATE).name.prefix("origin_"))
    )
    is_origins = pl.col("lead") <= _NEARLY_LAST * (pl.col("until") - pl.col("end_start"))
    is_origins &= pl.col("origin_rank") != pl.col("rank")
    late = {
        f"other_{name}": pl.when(is_origins).then(f"origin_{name}").otherwise(f"other_{name}")
        for name in _LATE
    }
    joined = claims.lazy().join(origins, on="instance", how="left").with_columns(**late)
    return joined.select(claims.columns).collect(engine="in-memory")


def _timed(rows: pl.LazyFrame, clocks: Clocks) -> pl.DataFrame:
    rows = rows.filter("is_end_selected").drop_nulls(["end_call", "other_start"])
    shift = clocks.offset("clock", "end") - clocks.offset("other_clock", "other_start")
    # Within a host the offsets must cancel, though the two times may be in different windows.
    until = pl.col("other_start") + pl.when(pl.col("clock") != pl.col("other_clock")).then(shift).otherwise(0)
    later = rows.with_columns(until=until).filter(pl.col("until") > pl.col("end_start"))
    end, error = pl.col("end"), pl.col("error")
    return (
        clocks.with_errors(later.collect(engine="in-memory"))
        .filter(pl.col("until") <= end + error)  # or else the call did not need it, as an eager send does not
        .with_columns(pl.col("until").clip(upper_bound=end))
        .filter(pl.col("until") - pl.col("end_start") > error)
    )


def _shared_out(rows: pl.DataFrame) -> pl.DataFrame:
    """Keeps each call's latest claim of each kind. A later kind gets only the time that is left."""
    call, kind, until = pl.col("call"), _KIND, pl.col("until")
    continues = (call == call.shift()) & (pl.col("clock") == pl.col("clock").shift())
    rows = rows.sort(
        "clock", "call", "kind", "until", "culprit", descending=[False, False, False, True, False]
    )
    rows = rows.filter(~(continues & (kind == kind.shift())).fill_null(False))
    previous = pl.when(continues).then(until.shift())
    first = pl.when(continues, continues.shift()).then(until.shift(2))
    return _claimed(rows, pl.max_horizontal("end_start", previous, first))


def _claimed(rows: pl.DataFrame, start: pl.Expr) -> pl.DataFrame:
    rows = rows.with_columns(start=start, duration=pl.col("until") - start, clock_error="error")
    return rows.filter(pl.col("duration") > pl.col("error")).select(*SCHEMA)
