"""Arranges totals into the sections of a tally.

Each group of hosts is first reduced to a ``Partial``, which no longer has a row for every thread and name.
That keeps the merging of a large job small.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from thapi_py.analysis.tally import rank_statistics
from thapi_py.analysis.tally.options import TallyOptions
from thapi_py.analysis.tally.rank_statistics import RankStatistics
from thapi_py.tables import texts
from thapi_py.tables.schemas import TOTALS
from thapi_py.tables.totals import TotalKind, merge, renamed

_WHO = ["host", "pid", "tid", "device", "subdevice"]
_SECTION = ["table", "level"]
_PARTS_BETWEEN_MERGES = 32
_AT = " at "
_SENDS_AND_RECEIVES = "^MPI_(I?[sS]endrecv|Start)"
_IS_RECEIVED = pl.col("direction").eq_missing(TotalKind.RECEIVED.value)

_Scope = tuple[Any, ...]  # the values of some of ``_WHO``


class Row(NamedTuple):
    name: str  # it ends with the site, if there is one
    calls: int
    errors: int
    total: int  # total, min and max leave out the calls that failed
    min: int | None
    max: int | None
    by_rank: RankStatistics | None = None
    site: str | None = None
    direction: str | None = None  # "sent" or "received", for MPI's messages

    @property
    def is_received(self) -> bool:
        return self.direction == TotalKind.RECEIVED

    @property
    def name_alone(self) -> str:
        return self.name.removesuffix(f"{_AT}{self.site}") if self.site else self.name


@dataclass(frozen=True)
class Section:
    table: TotalKind
    level: int | None  # None for the device section, which all backends share, and for CPU samples
    backends: list[str]
    # Both are keyed by host, pid, tid and, for devices, device and subdevice. Only one is set: ``counts``
    # says how many of each the section covers, and ``scope`` which one, in a per-thread tally.
    counts: dict[str, int] | None
    scope: dict[str, str | int | None] | None
    rows: list[Row]
    by_rank: RankStatistics | None = None  # the section's total across the ranks
    is_self_time: bool = False
    # The bytes of MPI's point-to-point messages. Both are None if the section has none.
    sent: int | None = None
    received: int | None = None

    @property
    def unit(self) -> str:
        return "bytes" if self.table == TotalKind.TRAFFIC else "ns"

    @property
    def total(self) -> Row:
        """It counts a message once, where it was sent."""
        rows = [row for row in self.rows if not row.is_received]
        return Row(
            "Total",
            sum(row.calls for row in rows),
            sum(row.errors for row in rows),
            sum(row.total for row in rows),
            min((row.min for row in rows if row.min is not None), default=None),
            max((row.max for row in rows if row.max is not None), default=None),
            self.by_rank,
        )


class Partial(NamedTuple):
    rows: pl.DataFrame  # totals by ``_keys``. Those that are not shown have a level of -1
    who: pl.DataFrame  # each section's threads and devices
    by_rank: rank_statistics.Partial


def _keys(options: TallyOptions) -> list[str]:
    return [*_SECTION, "backend", "name", "site", "direction", *(_WHO if options.per_thread else ())]


def partial(totals: pl.DataFrame, options: TallyOptions) -> Partial:
    """Reduces totals, with names as recorded, to a Partial. They must hold all of a rank's rows or none."""
    kind = pl.col("table")
    if options.self_time:
        totals = totals.filter(kind != TotalKind.HOST).with_columns(
            kind.replace(TotalKind.SELF.value, TotalKind.HOST.value)
        )
    else:
        totals = totals.filter(kind != TotalKind.SELF)
    direction = pl.when(kind.is_in([TotalKind.SENT, TotalKind.RECEIVED])).then(kind)
    totals = totals.with_columns(
        table=pl.when(direction.is_null()).then(kind).otherwise(pl.lit(TotalKind.TRAFFIC)),
        direction=direction,
    )
    backend, levels = pl.col("backend"), dict(options.selection.levels)
    level = backend.replace_strict(levels, default=None, return_dtype=pl.Int64)
    is_shown = backend.is_null() | level.is_not_null()
    # Without debug information, a sample's site is usually its function again.
    site = (
        pl.when(pl.col("site") != pl.col("name")).then("site") if options.by_site else pl.lit(None, pl.String)
    )
    rows = renamed(totals, options.long_copy_names).with_columns(
        level=pl.when(~is_shown).then(-1).when(pl.col("table") != TotalKind.DEVICE).then(level),
        detail="detail" if options.details else pl.lit(None, pl.String),
        site=site,
    )
    rows = rows.with_columns(name=texts.once_each(rows, ["name", "direction", "detail", "site"], _labels))
    shown = rows.filter(is_shown)
    return Partial(
        merge(rows, _keys(options)),
        shown.select(*_SECTION, *_WHO).unique(),
        rank_statistics.partial(shown if options.by_rank else shown.clear(), _SECTION),
    )


def _labels(rows: pl.DataFrame) -> pl.Series:
    is_ambiguous = _IS_RECEIVED & pl.col("name").str.contains(_SENDS_AND_RECEIVES)
    endings = (
        pl.when(is_ambiguous).then(pl.lit(" (received)")),
        "[" + pl.col("detail") + "]",
        _AT + pl.col("site"),
    )
    return rows.select(pl.concat_str("name", *endings, ignore_nulls=True)).to_series()


def _merged(partials: list[Partial], options: TallyOptions) -> Partial:
    return Partial(
        merge(pl.concat(each.rows for each in partials), _keys(options)),
        pl.concat(each.who for each in partials),
        rank_statistics.merged([each.by_rank for each in partials], _SECTION),
    )


def arrange(
    partials: Iterable[Partial], options: TallyOptions, rank_count: int = 0
) -> tuple[list[Section], dict[str, int]]:
    """Returns the sections, and the device time of each backend that has data but is not shown.

    ``rank_count`` includes the ranks that have no row at all, and so are in no partial.
    """
    held: list[Partial] = []
    for each in partials:
        held.append(each)
        if len(held) > _PARTS_BETWEEN_MERGES and not options.per_thread:
            held = [_merged(held, options)]
    whole = _merged(held or [partial(TOTALS.to_frame(), options)], options)
    whole = whole._replace(by_rank=whole.by_rank._replace(members=max(whole.by_rank.members, rank_count)))

    selection = options.selection
    levels = sorted(set(selection.levels.values()), reverse=not selection.by_level_option)
    order: list[tuple[TotalKind, int | None]] = [(TotalKind.HOST, level) for level in levels]
    order += [(TotalKind.DEVICE, None)]
    order += [(TotalKind.TRAFFIC, level) for level in levels]
    order += [(TotalKind.CPU, None)]
    present = set(whole.rows.select(_SECTION).iter_rows())
    sections = [each for key in order if key in present for each in _sections(whole, *key, options)]

    device_time = pl.col("total").filter(pl.col("table") == TotalKind.DEVICE).sum()
    left_out = whole.rows.filter(level=-1).group_by("backend").agg(device_time).sort("backend")
    return sections, dict(left_out.iter_rows())


def _sections(
    whole: Partial, table: TotalKind, level: int | None, options: TallyOptions
) -> Iterator[Section]:
    is_its = (pl.col("table") == table) & pl.col("level").eq_missing(level)
    rows, keys = whole.rows.filter(is_its), _WHO if table == TotalKind.DEVICE else _WHO[:3]
    is_self = options.self_time and table == TotalKind.HOST
    scope, counts = (
        (keys, None)
        if options.per_thread
        else ([], {key: _count(whole.who.filter(is_its), key) for key in keys})
    )
    statistics = {} if options.per_thread else rank_statistics.by_name(whole.by_rank, is_its)
    backends, messages = _backends(rows, scope), _messages(rows, scope)
    for values, own in _rows(rows, scope, statistics):
        yield Section(
            table,
            level,
            backends[values],
            counts,
            dict(zip(scope, values, strict=True)) or None,
            own,
            statistics.get(None),
            is_self,
            *messages.get(values, (None, None)),
        )


def _messages(rows: pl.DataFrame, scope: list[str]) -> dict[_Scope, tuple[int, int]]:
    """Returns the bytes that were sent and received, where there are messages."""
    sums = [pl.col("total").filter(direction=way).sum().alias(way) for way in ("sent", "received")]
    found = rows.drop_nulls("direction").group_by("table", *scope).agg(sums).drop("table")
    return {each[:-2]: each[-2:] for each in found.iter_rows()}


_IDENTITIES = {
    "host": ["host"],
    "pid": ["host", "pid"],
    "tid": ["host", "pid", "tid"],
    "device": ["host", "device"],
    "subdevice": ["host", "device", "subdevice"],
}


def _count(who: pl.DataFrame, key: str) -> int:
    """Counts the distinct hosts, threads or the like. Returns at least 1, even if no row names one."""
    return max(1, who.drop_nulls(_IDENTITIES[key][1:2]).select(_IDENTITIES[key]).n_unique())


def _backends(rows: pl.DataFrame, scope: list[str]) -> dict[_Scope, list[str]]:
    found: dict[_Scope, list[str]] = {}
    for *values, backend in rows.select(*scope, "backend").unique().sort("backend").iter_rows():
        found.setdefault(tuple(values), []).extend([backend] if backend else [])
    return found


def _rows(
    rows: pl.DataFrame, scope: list[str], statistics: dict[str | None, RankStatistics]
) -> Iterator[tuple[_Scope, list[Row]]]:
    """Yields the rows for each value of ``scope``. A query for each would take a millisecond."""
    # MPI_Start may also have collectives, and an older trace replayed with this one has no directions.
    directed = rows.with_columns(pl.col("direction").max().over(*scope, texts.key("name")))
    merged = merge(directed, [*scope, "name", "site", "direction"]).sort(
        *scope,
        _IS_RECEIVED,
        "total",
        pl.col("name").rank("dense"),
        descending=[*(False for _ in scope), False, True, False],
        nulls_last=True,
    )
    figures = merged.select("count", "errors", "total", "min", "max", "direction", *scope).iter_rows()
    named = zip(texts.shared(merged["name"]), texts.shared(merged["site"]), figures, strict=True)
    for values, own in itertools.groupby(named, lambda each: each[2][6:]):
        yield (
            values,
            [Row._make((name, *each[:5], statistics.get(name), site, each[5])) for name, site, each in own],
        )
