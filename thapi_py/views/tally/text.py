"""The tally as text: in upstream's layout, or fitted to a terminal's width."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.base import units
from thapi_py.base.names import printable, short_sites, shortened
from thapi_py.registry import BY_NAME
from thapi_py.tables.totals import TotalKind
from thapi_py.views.text.abbreviation import abbreviated, abbreviated_column
from thapi_py.views.text.fitting import Fitted, fitted
from thapi_py.views.text.screen import cells_of, wrapped

SCOPE_LABELS = {
    "host": "Hostname",
    "pid": "Process",
    "tid": "Thread",
    "device": "Device pointer",
    "subdevice": "Subdevice pointer",
}
_COUNT_LABELS = {
    "host": "Hostnames",
    "pid": "Processes",
    "tid": "Threads",
    "device": "Devices",
    "subdevice": "Subdevices",
}
_SHARE, _CALLS, _AVERAGE, _MIN, _MAX, _ERROR = range(2, 8)
_RANKS, _RANK_MIN, _RANK_MEAN = range(4, 7)
# The least useful go first.
_DROPPABLE = (_MIN, _MAX, _AVERAGE)
_DROPPABLE_BY_RANK = (_CALLS, _RANKS, _SHARE, _RANK_MIN, _RANK_MEAN)
_MOST_FUNCTIONS = 20
_NAME_SIZE = 80
_AT = " at "


def render(
    sections: Sequence[Section], metadata: Sequence[str], max_name_size: int | None, width: int | None = None
) -> Fitted:
    """Without ``max_name_size``, names are shortened to fit ``width``, or else as upstream does."""
    described = [line for each in metadata for line in wrapped(printable(each), width)]
    lines, dropped = ["Metadata", "", *described, ""] if metadata else [], []
    for section in sections:
        table = _table(section, max_name_size, width)
        lines += [*heading(_heading(section), width), "", *table.lines, ""]
        dropped += table.dropped
        if section.sent is not None and section.received is not None:
            sent, received = units.size(section.sent), units.size(section.received)
            said = f"Messages: {sent} sent, {received} received. The total counts each once, as sent."
            lines += [*wrapped(said, width), ""]
    return Fitted(lines, dropped)


def heading(items: Sequence[str], width: int | None) -> list[str]:
    line = "".join(f"{printable(item)} | " for item in items)
    if width is None or cells_of(line) <= width:
        return [line]
    return wrapped(line.removesuffix(" | "), width, separator=" | ")


def name_limit(max_name_size: int | None, width: int | None) -> int:
    """Returns the bytes that a name is cut to before its table is fitted, or -1 for no limit."""
    return max_name_size if max_name_size is not None else -1 if width else _NAME_SIZE


def title(table: TotalKind, names: Sequence[str]) -> str:
    backends = ",".join(sorted(f"BACKEND_{BY_NAME[name].title}" for name in names))
    titles = {
        TotalKind.HOST: backends,
        TotalKind.DEVICE: "Device profiling",
        TotalKind.TRAFFIC: f"Explicit memory traffic ({backends})",
        TotalKind.CPU: "CPU samples",
    }
    return titles[table]


def _heading(section: Section) -> list[str]:
    items = [title(section.table, section.backends)]
    items += [f"{count} {_COUNT_LABELS[key]}" for key, count in (section.counts or {}).items()]
    items += [f"{SCOPE_LABELS[key]}: {value}" for key, value in (section.scope or {}).items() if value]
    return items


def _table(section: Section, max_name_size: int | None, width: int | None) -> Fitted:
    total = section.total
    quantity = "Byte" if section.table == TotalKind.TRAFFIC else "Self" if section.is_self_time else "Time"
    heads = ["Name", quantity, f"{quantity}(%)", "Calls", "Average", "Min", "Max", "Error"]
    if section.by_rank:
        # The rank that spends the longest in MPI is usually one that waits.
        is_mpi = section.table == TotalKind.HOST and "mpi" in section.backends
        slowest = "Most" if is_mpi or section.table == TotalKind.TRAFFIC else "Slowest"
        heads[_AVERAGE:_ERROR] = ["Ranks", "Rank min", "Rank mean", "Rank max", slowest]
    rows = section.rows
    if section.table == TotalKind.CPU:
        rows, heads[_CALLS] = _hottest(section), "Samples"
    placed = [row.site for row in rows if row.site]
    sites = short_sites(placed) if placed else {}  # a per-thread tally may have 100,000 tables
    limit = name_limit(max_name_size, width)

    labels = [
        [
            shortened(printable(each), limit)
            for each in (row.name_alone, *([sites[row.site]] if row.site else []))
        ]
        for row in rows
    ]
    body = [[_AT.join(label), *_cells(row, total, section)] for label, row in zip(labels, rows, strict=True)]
    last = [total.name, *_cells(total, total, section)]
    table, hidden = [heads, *body, last], [] if total.errors else [len(heads) - 1]
    if width and section.by_rank:  # outside a job, the slowest is a host and a process
        table = abbreviated_column(table, len(heads) - 2, width // 4)
    if section.table == TotalKind.CPU:  # a sample cannot fail, and all are about equally long
        table, hidden = [each[: -1 if section.by_rank else _AVERAGE] for each in table], []
    droppable = _DROPPABLE_BY_RANK if section.by_rank else _DROPPABLE
    return fitted(
        table,
        width,
        0 if max_name_size is None else None,
        # The share is also what marks a row as received, and so as no part of the total.
        [each for each in droppable if each != _SHARE or section.received is None],
        hidden=hidden,
        hidden_in_last=() if section.by_rank else [_AVERAGE, _MIN, _MAX],
        name_share=2 / 3 if sites else 1 / 2,
        shorten=lambda names, room: [names[0], *_abbreviated(labels, room), names[-1]],
    )


def _abbreviated(labels: Sequence[Sequence[str]], room: int) -> list[str]:
    """Each label is a name, and a site if the row has one. Those are shortened apart, so that both show."""
    alone = iter(abbreviated([each[0] for each in labels if len(each) == 1], room))
    names, sites = ([each[at] for each in labels if len(each) == 2] for at in (0, 1))
    room -= len(_AT)
    names = abbreviated(names, max(room // 2, room - max(map(cells_of, sites), default=0)))
    sites = abbreviated(sites, room - max(map(cells_of, names), default=0))
    placed = map(_AT.join, zip(names, sites, strict=True))
    return [next(alone if len(each) == 1 else placed) for each in labels]


def _hottest(section: Section) -> list[Row]:
    """A large program has thousands of functions with a sample or two."""
    rest = replace(section, rows=section.rows[_MOST_FUNCTIONS:], by_rank=None)
    if len(rest.rows) < 2:
        return section.rows
    return [*section.rows[:_MOST_FUNCTIONS], rest.total._replace(name=f"({len(rest.rows):,} others)")]


def _cells(row: Row, total: Row, section: Section) -> list[str]:
    show = units.size if section.table == TotalKind.TRAFFIC else units.time
    if row.min is None or row.max is None:  # every call failed, or nothing was sent
        return ["", "", str(row.calls), *[""] * (5 if section.by_rank else 3), str(row.errors)]
    if each := row.by_rank:
        middle = [str(each.ranks), *map(show, (each.min, each.mean, each.max)), printable(str(each.slowest))]
    elif section.by_rank:  # no rank made the call, or it stands for several functions
        middle = ["" if section.table == TotalKind.CPU else "0", "", "", "", ""]
    else:
        middle = [show(row.total / (row.calls - row.errors)), show(row.min), show(row.max)]
    share = f"{100 * (row.total / total.total):.2f}%" if total.total else ""
    return [
        show(row.total),
        "received" if row.is_received else share,
        str(row.calls),
        *middle,
        str(row.errors),
    ]
