"""The results of ``thapi metrics`` as text and CSV."""

from __future__ import annotations

import re
from collections.abc import Iterator

from thapi_py.base.names import printable, shortened
from thapi_py.counters.results import Kernel, Results, Value
from thapi_py.views.text import fitting, tables
from thapi_py.views.text.screen import filled

_DURATION = "duration"
_LONGEST_NAME = 400  # PyTorch has kernels with names of 10,000 characters


def as_text(results: Results) -> str:
    return "".join(blocks(results, None))


def blocks(results: Results, width: int | None) -> Iterator[str]:
    """Yields the text a kernel at a time, since a run may have a great many launches."""
    about = [results.device, results.architecture, results.threads and f"CPUs: {results.threads}"]
    heading = printable(", ".join(dict.fromkeys(each for each in about if each)))
    if heading:
        yield filled([heading], width)
    dropped: set[str] = set()
    for number, kernel in enumerate(results.kernels):
        block = _block(kernel, results, width)
        dropped.update(block.dropped)
        yield ("\n" if number or heading else "") + filled(block.lines, width, indent=4)
    if dropped:
        yield filled(["", *fitting.note(sorted(dropped), width, "write a file with -o")], None)


def _block(kernel: Kernel, results: Results, width: int | None) -> fitting.Fitted:
    noun = ("launch", "launches") if results.kind == "gpu" else ("call", "calls")
    title = shortened(printable(kernel.name), _LONGEST_NAME)
    values = [(name, value, unit) for _, name, value, unit, _ in _entries(kernel, results) if value]
    has_range = any(value.min != value.max for _, value, _ in values)
    rows = [["", "Min", "Average", "Max", ""]] if has_range else []
    for name, value, unit in values:
        rows.append(
            [printable(name), *map(_number, value if has_range else [value.avg]), printable(unit or "")]
        )
    last = 4 if has_range else 2
    if width and rows:
        table = fitting.fitted(rows, width - 2, 0, (1, 3) if has_range else (), left=(0, last), bars=False)
    else:
        table = fitting.Fitted(tables.aligned(rows, right=range(1, last)), [])
    lines = [f"{title} ({kernel.calls} {noun[kernel.calls != 1]})", *(f"  {line}" for line in table.lines)]
    by_reason: dict[str, list[str]] = {}
    for _, name, _, _, reason in _entries(kernel, results):
        if reason is not None:
            by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        lines.append(printable(f"  No value for {', '.join(names)}: {reason}"))
    return table._replace(lines=lines)


def _number(value: float) -> str:
    """Formats a value with enough digits that only zero is printed as 0."""
    if float(value).is_integer() or abs(value) >= 1e6:
        return f"{value:.0f}"
    return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"


def _entries(
    kernel: Kernel, results: Results
) -> Iterator[tuple[str, str, Value | None, str | None, str | None]]:
    """Yields each entry's kind, name, value and unit, and the reason if it has no value."""
    yield "time", _DURATION, kernel.duration_us, "us", None if kernel.duration_us else "no time was recorded"
    for name, value in kernel.metrics.items():
        yield "metric", name, value, results.units.get(name), None
    for name, reason in kernel.missing.items():
        yield "metric", name, None, results.units.get(name), reason
    for name, value in kernel.counters.items():
        yield "counter", name, value, None, None


def _utf8(text: str | None) -> str | None:
    """Escapes what UTF-8 cannot encode, such as the bytes of a file's name in another encoding."""
    return text and re.sub("[\ud800-\udfff]", lambda found: printable(found[0]), text)


def as_csv(results: Results) -> str:
    import polars as pl

    from thapi_py.views.text import csv_text

    schema = pl.Schema(
        {
            "index": pl.Int64(),
            "kernel" if results.kind == "gpu" else "region": pl.String(),
            "calls": pl.Int64(),
        }
        | dict.fromkeys(["kind", "name", "unit"], pl.String())
        | dict.fromkeys(Value._fields, pl.Float64())
        | {"why_missing": pl.String()}
    )
    rows = [
        (
            index,
            _utf8(kernel.name),
            kernel.calls,
            kind,
            _utf8(name),
            _utf8(unit),
            *(value or [None] * 3),
            _utf8(why),
        )
        for index, kernel in enumerate(results.kernels)
        for kind, name, value, unit, why in _entries(kernel, results)
    ]
    return csv_text.render(pl.DataFrame(rows, schema, orient="row"))
