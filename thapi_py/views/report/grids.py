"""The report's sortable tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.base import units
from thapi_py.base.names import short_sites
from thapi_py.registry import BY_NAME
from thapi_py.tables.totals import TotalKind
from thapi_py.views.report import text

_MOST_ROWS = 800  # of all tallies together
_MOST_SITES = 100  # likewise
_NOUNS = {"host": ("host", "hosts"), "pid": ("process", "processes"), "tid": ("thread", "threads")}
_NOUNS["device"] = ("device", "devices")


class Cell(NamedTuple):
    text: str
    value: float | None = None  # what it sorts by, if not its text
    is_share: bool = False


_RECEIVED = Cell("received", -1)  # sorts below every share


@dataclass(frozen=True)
class Grid:
    title: str
    scope: str
    heads: list[str]
    rows: list[list[Cell]]
    total: list[Cell]
    note: str
    sorted_by: int | None = 1  # the column in whose falling order the rows are
    caption: str = ""
    ends_in_words: bool = False  # its last column is text, which may wrap


def tallies(sections: Sequence[Section]) -> Iterator[Grid]:
    for whole in sections:
        section = _by_name(whole)
        shown = section.rows[: _MOST_ROWS // len(sections)]
        grid = _grid(section, shown, [text.name(row.name) for row in shown], "names")
        yield replace(grid, caption=_sent_and_received(whole))


def sites(sections: Sequence[Section]) -> Iterator[Grid]:
    timed = (each for each in sections if each.table in (TotalKind.HOST, TotalKind.DEVICE))
    with_sites = [each for each in timed if any(row.site for row in each.rows)]
    for section in with_sites:
        rows = [row for row in section.rows if row.site]
        shown = rows[: _MOST_SITES // len(with_sites)]
        short = short_sites(row.site for row in shown if row.site)
        names = [f"{text.name(row.name_alone)} at {text.name(short[row.site])}" for row in shown if row.site]
        yield replace(_grid(replace(section, rows=rows), shown, names, "sites"), scope="by site")


def _by_name(section: Section) -> Section:
    """Joins the rows that differ only in their site, so that one reading of the trace serves both tables."""
    if not any(row.site for row in section.rows):
        return replace(section, rows=sorted(section.rows, key=lambda row: -row.total))
    same = defaultdict(list)
    for row in section.rows:
        same[row.name_alone, row.direction].append(
            row._replace(direction=None)
        )  # a total skips received rows
    rows = (
        replace(section, rows=own).total._replace(name=name, direction=direction)
        for (name, direction), own in same.items()
    )
    return replace(section, rows=sorted(rows, key=lambda row: (-row.total, row.name)))


def _grid(section: Section, shown: list[Row], names: list[str], what: str) -> Grid:
    total, is_traffic = section.total, section.table == TotalKind.TRAFFIC
    show = units.size if is_traffic else units.time
    heads = ["Name", "Bytes" if is_traffic else "Time", "Share", "Calls", "Average", "Min", "Max"]
    heads += ["Errors"] if any(row.errors for row in section.rows) else []
    if section.table == TotalKind.CPU:  # all samples are about equally long
        heads = ["Function", "CPU time", "Share", "Samples"]
    rest = show(total.total - sum(row.total for row in shown if not row.is_received))
    last = _cells(total.name, total, total, show)
    last[4:7] = [Cell("")] * 3
    return Grid(
        _title(section),
        ", ".join(
            f"{n:,} {_NOUNS[key][n != 1]}" for key, n in (section.counts or {}).items() if key in _NOUNS
        ),
        heads,
        [_cells(name, row, total, show)[: len(heads)] for name, row in zip(names, shown, strict=True)],
        last[: len(heads)],
        text.left_out(len(shown), len(section.rows), f"{what}, the smallest. The total has their {rest}"),
    )


def _title(section: Section) -> str:
    backends = ", ".join(BY_NAME[name].title for name in section.backends)
    titles = {TotalKind.HOST: "Host calls", TotalKind.TRAFFIC: "Memory traffic", TotalKind.CPU: "CPU samples"}
    if section.table == TotalKind.DEVICE:
        return "Device commands"
    return titles[section.table] + (f": {backends}" if backends else "")


def _sent_and_received(section: Section) -> str:
    if section.sent is None and section.received is None:
        return ""
    sent, received = (units.size(each or 0) for each in (section.sent, section.received))
    return (
        f"Point-to-point messages: {sent} sent, {received} received. "
        "The total counts a message once, so it leaves out the rows marked received."
    )


def _cells(name: str, row: Row, total: Row, show: Callable[[float], str]) -> list[Cell]:
    succeeded = row.calls - row.errors
    return [
        Cell(name),
        cell(row.total if succeeded else None, show),
        _RECEIVED if row.is_received else share(row.total, total.total if succeeded else 0),
        cell(row.calls, "{:,}".format),
        cell(round(row.total / succeeded, 2) if succeeded else None, show),
        cell(row.min, show),
        cell(row.max, show),
        cell(row.errors, "{:,}".format),
    ]


def cell(value: float | None, show: Callable[[float], str]) -> Cell:
    return Cell("") if value is None else Cell(show(value), value)


def share(part: int, whole: int) -> Cell:
    return Cell(f"{part / whole:.2%}", round(100 * part / whole, 6), True) if whole else Cell("")
