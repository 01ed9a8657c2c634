"""Finds the waits: the parts of calls that passed before the operations that they depend on were posted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import polars as pl

from thapi_py.ingest.mpi.clocks import Clocks
from thapi_py.tables.mpi import IS_COLLECTIVE, IS_LARGE, IS_MEMBER, IS_SEND, OPERATIONS, WAIT_KINDS, Kind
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
_NEEDS_THE_OTHER = _KIND.is_in([Kind.SYNCHRONOUS_SEND, Kind.RECEIVE, Kind.PROBE, Kind.BARRIER])
_MAY_BE_EAGER = (_KIND == Kind.SEND) & ~IS_LARGE & (pl.col("together") > 1)
_SLOW_TIME_PER_BYTE = 2
_NEARLY_LAST = 0.2  # is a member that entered in this last share of a wait
_LEAST_ABSENCE = 0.25  # of a wait, for a rank to be blamed for being outside MPI
_LATE = ("clock", "pid", "rank", "call", "start")
_WAITER = ("clock", "pid", "rank", "kind", "end_call", "end_start", "end", "together", "bytes", "idle")


def found(joined: Iterable[pl.DataFrame], clocks: Clocks) -> Iterator[pl.DataFrame]:
    """``joined`` is from ``Matcher.joined``. One call's operations may be in several of its parts."""
    with Partitions(spread_by("clock", pl.col("call") // 4096)) as by_call:
        for part in joined:
            rows = _claims(part, clocks)
            has_doubts = pl.col("instance").is_in(rows.filter("is_doubtful")["instance"].implode())
            is_alone = (pl.col("together") == 1) & ~has_doubts
            by_call.add(rows.filter(~is_alone))
            yield _claimed(rows.filter(is_alone), pl.col("end_start"))
        for part in by_call:
            yield _shared_out(part)


def _claims(part: pl.DataFrame, clocks: Clocks) -> pl.DataFrame:
    """Returns the operations whose call was under way at ``until``, when the late rank came.

    A claim ``is_doubtful`` if a transfer, or another of its operations, may have held the call up instead.
    """
    rows = part.lazy().with_columns(posted=pl.col("start") - clocks.offset("clock", "start"))
    columns = (*_WAITER, *(f"other_{name}" for name in _LATE), "instance", "is_end_selected")
    direct = _timed(rows.filter(SIZES_AGREE | IS_COLLECTIVE).select(columns), clocks, _NEEDS_THE_OTHER)
    by_order = _with_origins(_timed(_last_to_enter(rows).select(columns), clocks, _NEEDS_THE_OTHER), rows)
    absent = [_absent_peers(rows), _absent_members(rows, clocks)]
    progress = _timed(
        pl.concat(each.select(*columns, "other_absence") for each in absent), clocks, pl.lit(False)
    )
    # After a wait for the root, one for the last member is doubtful.
    rooted = direct.filter(IS_COLLECTIVE).select("instance", "clock", "pid", is_doubtful=True)
    claims = [
        direct.with_columns(is_doubtful=_MAY_BE_EAGER),
        by_order.join(rooted.unique(), on=["instance", "clock", "pid"], how="left"),
        progress.with_columns(is_doubtful=True),
    ]
    kind = pl.when(IS_COLLECTIVE).then(1).when(IS_SEND).then(2).otherwise(0)
    return pl.concat(claims, how="diagonal").with_columns(
        pl.col("is_doubtful").fill_null(False),
        may_be_eager=_MAY_BE_EAGER,
        kind=pl.lit(pl.Series(WAIT_KINDS, dtype=_WAIT_KIND)).gather(kind),
        call="end_call",
        culprit="other_rank",
        culprit_call="other_call",
    )


def _returns(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Gives two late calls: the one that completed the other's request, and one after an earlier absence."""
    completions = rows.with_columns(other_call="other_end_call", other_start="other_end_start")
    earlier = rows.with_columns(
        other_call="other_return_call", other_start="other_return_start", other_absence="other_return_absence"
    )
    return pl.concat([completions, earlier]).drop_nulls("other_absence")


def _absent_peers(rows: pl.LazyFrame) -> pl.LazyFrame:
    is_message = (_KIND <= Kind.RECEIVE) & SIZES_AGREE & (IS_LARGE | (_KIND == Kind.SYNCHRONOUS_SEND))
    return _returns(rows.filter(is_message | (_KIND == Kind.FROM_NEIGHBOUR)))


def _absent_members(rows: pl.LazyFrame, clocks: Clocks) -> pl.LazyFrame:
    """Gives each member of a non-blocking collective the two that came back to MPI nearest to its end.

    One that came after the end is blamed only if the clocks may be off by that much.
    """
    members = rows.filter(IS_MEMBER, pl.col("call") != pl.col("end_call")).drop(
        pl.selectors.starts_with("other_")
    )
    members = members.with_columns(time=pl.col("end") - clocks.offset("clock", "end"))
    since_all_posted = pl.col("time") - pl.max("posted").over("instance")
    unexplained = pl.min_horizontal(pl.col("end") - pl.col("end_start"), since_all_posted)
    members = members.with_columns(unexplained=unexplained).sort("time")
    others = members.select(
        "instance", pl.max("unexplained").over("instance"), pl.all().name.prefix("other_")
    )
    returns = (
        _returns(others)
        # Or it was only held up in another call, and has come to this one meanwhile.
        .filter(pl.col("other_absence") >= _LEAST_ABSENCE * pl.col("unexplained"))
        .select(
            "instance",
            *(f"other_{name}" for name in (*_LATE, "absence")),
            time=pl.col("other_start") - clocks.offset("other_clock", "other_start"),
        )
        .sort("time")
    )
    return pl.concat(
        members.join_asof(returns, on="time", by="instance", strategy=each, check_sortedness=False)
        for each in ("backward", "forward")
    )


def _last_to_enter(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Gives each member of a collective the one that entered last; for a scan, of the ranks up to its own."""
    members = rows.filter(IS_MEMBER).drop(pl.selectors.starts_with("other_"))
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
        rows.filter(IS_MEMBER, _KIND != Kind.SCAN)
        .with_columns(
            lead=posted.max().over("instance") - posted,
            idle_of_last=pl.col("idle").get(posted.arg_max()).over("instance"),
        )
        .filter(pl.col("lead") <= _NEARLY_LAST * pl.max("lead").over("instance"))
        .sort(pl.col("lead") + pl.col("idle").fill_null(0), "rank")
        .unique("instance", keep="first")
        .select("instance", "lead", "idle_of_last", pl.col(*_LATE).name.prefix("origin_"))
    )
    wait = pl.col("until") - pl.col("end_start")
    is_origins = (pl.col("lead") <= _NEARLY_LAST * wait) & (pl.col("origin_rank") != pl.col("rank"))
    is_origins &= 2 * (pl.col("idle_of_last") - pl.col("idle")) >= wait  # or it was late by its own work
    late = {
        f"other_{name}": pl.when(is_origins).then(f"origin_{name}").otherwise(f"other_{name}")
        for name in _LATE
    }
    joined = claims.lazy().join(origins, on="instance", how="left").with_columns(**late)
    return joined.select(claims.columns).collect(engine="in-memory")


def _timed(rows: pl.LazyFrame, clocks: Clocks, is_needed: pl.Expr) -> pl.DataFrame:
    """A call that ended before the other began did not need it, or else shows how far the clocks are off."""
    rows = rows.filter("is_end_selected").drop_nulls(["end_call", "other_start"])
    shift = clocks.offset("clock", "end") - clocks.offset("other_clock", "other_start")
    # Within a host the offsets must cancel, though the two times may be in different windows.
    until = pl.col("other_start") + pl.when(pl.col("clock") != pl.col("other_clock")).then(shift).otherwise(0)
    later = rows.with_columns(until=until).filter(pl.col("until") > pl.col("end_start"))
    end, error = pl.col("end"), pl.col("error")
    return (
        clocks.with_errors(later.collect(engine="in-memory"))
        .filter((pl.col("until") <= end + error) | (is_needed & (error > 0)))
        .with_columns(
            pl.col("until").clip(upper_bound=end), error=pl.max_horizontal(error, pl.col("until") - end)
        )
        .filter(pl.col("until") - pl.col("end_start") > error)
    )


def _shared_out(rows: pl.DataFrame) -> pl.DataFrame:
    """Keeps each call's latest claim of each kind, and the doubtful one that explains most of the rest."""
    turn, until = pl.when("is_doubtful").then(len(WAIT_KINDS)).otherwise(_KIND.to_physical()), pl.col("until")
    claimed = pl.when(~pl.col("is_doubtful")).then(until).max().over("clock", "call")
    explained = pl.min_horizontal(until - pl.max_horizontal("end_start", claimed), "other_absence")
    rows = rows.sort(
        "clock",
        "call",
        turn,
        explained,
        "kind",
        "culprit",
        descending=[False, False, False, True, False, False],
    )

    def same_call(back: int) -> pl.Expr:
        return pl.all_horizontal(pl.col("clock", "call") == pl.col("clock", "call").shift(back))

    rows = rows.filter(~(same_call(1) & (turn == turn.shift())).fill_null(False))
    earlier = [pl.when(same_call(back)).then(until.shift(back)) for back in range(1, len(WAIT_KINDS) + 1)]
    return _claimed(rows, pl.max_horizontal("end_start", *earlier))


def _claimed(rows: pl.DataFrame, start: pl.Expr) -> pl.DataFrame:
    """A doubtful claim must be longer than the rest of its call, and than a slow transfer."""
    duration, until = pl.col("duration"), pl.col("until")
    # A small send that did block ends at once when its receiver comes.
    rest = (pl.col("end") - until) * pl.when("may_be_eager").then(10).otherwise(1)
    least = pl.max_horizontal(rest, _SLOW_TIME_PER_BYTE * pl.col("bytes"))
    rows = rows.with_columns(start=start, duration=until - start, clock_error="error")
    rows = rows.filter((pl.col("other_absence") >= _LEAST_ABSENCE * duration).fill_null(True))
    return rows.filter(duration > pl.col("error"), ~pl.col("is_doubtful") | (duration > least)).select(
        *SCHEMA
    )
