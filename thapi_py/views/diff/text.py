"""A comparison as text: the elapsed time, a table for each section, and the gate's verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from fractions import Fraction

from thapi_py.analysis.diff import Diff, Verdict
from thapi_py.analysis.diff.changes import Change, Comparison
from thapi_py.analysis.diff.gate import Growth
from thapi_py.analysis.diff.measure import CONFIDENCE, Measure
from thapi_py.base import units
from thapi_py.base.names import printable, shortened
from thapi_py.tables.totals import TotalKind
from thapi_py.views.tally.text import name_limit, title
from thapi_py.views.text import fitting
from thapi_py.views.text.screen import filled, wrapped

Show = Callable[[float], str]

_DROPPABLE = ("Change", "Calls A", "Calls B", "Error A", "Error B")


def render(diff: Diff, max_name_size: int | None = None, width: int | None = None) -> str:
    """Without ``max_name_size``, names are shortened to fit ``width``, or else as in the tally."""
    lines, dropped = [*(line for each in summary(diff) for line in wrapped(each, width)), ""], []
    limit = name_limit(max_name_size, width)
    for section in diff.sections:
        heads, *body, total = table(section, diff.is_repeated)
        rows = [heads, *([shortened(name, limit), *cells] for name, *cells in body), total]
        droppable = [heads.index(each) for each in _DROPPABLE if each in heads]
        name = 0 if max_name_size is None else None
        fit = fitting.fitted(rows, width, name, droppable)
        # A column of B says nothing without A's.
        if gone := [at for at in droppable if heads[at].replace(" B", " A") in fit.dropped]:
            fit = fitting.fitted(rows, width, name, hidden=gone)
            dropped += [heads[at] for at in gone]
        lines += [*wrapped(title(section.table, section.backends), width), ""]
        lines += [*(line.removesuffix(" ") for line in fit.lines), ""]
        lines += [*wrapped(note, width), ""] if (note := _left_out(section)) else []
    return filled([*lines, *fitting.note(dropped, width)], None)


def summary(diff: Diff) -> Iterator[str]:
    """Yields the lines that come first. They have no bar, by which scripts know a line of a table."""
    if diff.elapsed:
        wall, cpu, outside, *_ = diff.elapsed
        for name, measure in ((_lead(diff), wall), ("CPU time", cpu), ("Outside traced calls", outside)):
            if measure:
                a, b = (units.time(number(each)) for each in (measure.a, measure.b))
                yield f"{name}: {a} in A, {b} in B ({_change(measure, units.time, CONFIDENCE)})"
    elif diff.filters:
        yield "Elapsed: unknown for this part of the runs, so only traced time is compared."
    else:
        yield "Elapsed: not in every trace, so only traced time is compared."
    yield _noise(diff)


def _noise(diff: Diff) -> str:
    a, b = diff.counts
    if not diff.is_repeated:
        return "With one run a side, the noise is unknown."
    if min(a, b) > 1:
        return f"Values are means of {a} runs in A and {b} in B."
    one, other = ("A", "B") if a == 1 else ("B", "A")
    return f"{one} is one run, taken to vary as the {max(a, b)} of {other} do, whose values are means."


def _lead(diff: Diff) -> str:
    region = diff.elapsed and diff.elapsed.region
    return "Elapsed" if region is None else f"Elapsed in {shortened(printable(region), 80)}"


def table(section: Comparison, is_repeated: bool) -> list[list[str]]:
    """Returns the heads, the rows and the total."""
    quantity = "Byte" if section.table == TotalKind.TRAFFIC else "Self" if section.is_self_time else "Time"
    heads = ["Name", f"{quantity} A", f"{quantity} B", "Change", "Change(%)", "Calls A", "Calls B"]
    has_errors = bool(section.total.errors.a or section.total.errors.b)
    heads += ["Error A", "Error B"] if has_errors else []
    heads[5:5] = [f"{CONFIDENCE:.0%} interval"] if is_repeated else []
    show = _unit(section)

    def cells(change: Change) -> list[str]:
        def sides(measure: Measure, show: Show) -> list[str]:
            present = ((measure.a, change.in_a), (measure.b, change.in_b))
            return [show(number(mean)) if is_there else "" for mean, is_there in present]

        total, is_shared = change.total, change.in_a and change.in_b
        return [
            printable(change.name),
            *sides(total, show),
            _signed(total.amount, show),
            _percent(total) if is_shared else change.state,
            *([_interval(total, CONFIDENCE) if is_shared else ""] if is_repeated else []),
            *sides(change.calls, _count),
            *(sides(change.errors, _count) if has_errors else []),
        ]

    return [heads, *map(cells, [*section.rows, section.total])]


def _left_out(section: Comparison) -> str:
    received = ", ".join(printable(row.name) for row in section.rows if row.is_received)
    return received and f"The total counts each message once, and so leaves out {received}."


def reasons(diff: Diff, verdict: Verdict) -> list[str]:
    """Returns a sentence for each thing that failed the gate."""
    return [*verdict.faults, *(growth(diff, each) for each in verdict.over)]


def doubts(diff: Diff, verdict: Verdict) -> list[str]:
    return [
        f"within the noise, which more runs would narrow: {_grew(diff, it)}" for it in verdict.within_noise
    ]


def growth(diff: Diff, grown: Growth) -> str:
    is_shown = grown.measure.is_beyond_noise(grown.confidence)
    return _grew(diff, grown) + ("" if is_shown else "; each run of B is over the limit against each of A")


def _grew(diff: Diff, grown: Growth) -> str:
    measure, confidence, _, section, change = grown
    if section is None or change is None:
        return f"{_lead(diff)} grew from {_from_to(measure, units.time, confidence)}"
    name = shortened(printable(change.name), 80)
    if change is not section.total and name == section.total.name:
        name = f"the row named {name}"
    name += f" of {title(section.table, section.backends)}"
    if measure is change.calls:
        return f"the calls in {name} grew from {_from_to(measure, _count, confidence)}"
    return f"{name} grew from {_from_to(measure, _unit(section), confidence)}"


def number(mean: Fraction) -> float:
    """Returns an int if the mean is whole, as that of one run is."""
    return mean.numerator if mean.denominator == 1 else float(mean)


def _unit(section: Comparison) -> Show:
    return units.size if section.table == TotalKind.TRAFFIC else units.time


def _count(value: float) -> str:
    return str(round(value, 2))


def _from_to(measure: Measure, show: Show, confidence: float) -> str:
    return f"{show(number(measure.a))} to {show(number(measure.b))} ({_change(measure, show, confidence)})"


def _change(measure: Measure, show: Show, confidence: float) -> str:
    details = [_signed(measure.amount, show), _percent(measure)]
    if interval := _interval(measure, confidence):
        details.append(f"{100 * confidence:.4g}% interval {interval}")
    return ", ".join(filter(None, details))


def _signed(amount: Fraction, show: Show) -> str:
    return ("+" if amount > 0 else "-" if amount else "") + show(number(abs(amount)))


def _percent(measure: Measure) -> str:
    return "" if measure.percent is None else f"{float(measure.percent):+.2f}%"


def _interval(measure: Measure, confidence: float) -> str:
    interval = measure.interval(confidence)
    return "{:+.1f}% to {:+.1f}%".format(*interval) if interval else ""
