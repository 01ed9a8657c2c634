"""Traces, comparisons and parts of the report, as a notebook shows them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

import polars as pl

from thapi_py.analysis.diff import Diff
from thapi_py.analysis.tally.sections import Section
from thapi_py.base import units
from thapi_py.base.names import printable, shortened
from thapi_py.tables.totals import TotalKind
from thapi_py.views.diff import text as diff_text
from thapi_py.views.tally import text as tally_text

_MOST_ROWS = 10
_MOST_LINES = 30
_LONGEST_NAME = 120
_LONGEST_LINE = 1000
# Where a notebook drops this script, the frame keeps its first height, and scrolls.
_FIT = (
    "const page = this.contentDocument.documentElement;"
    "new this.contentWindow.ResizeObserver(() => this.height = page.offsetHeight + 2).observe(page)"
)


class Page:
    """A page of the report, which a notebook shows inline. ``html`` is its text."""

    def __init__(self, title: str, html: str) -> None:
        self._title = printable(title)
        self.html = html

    def __repr__(self) -> str:
        return f"<{self._title}: a notebook shows it, or save its .html>"

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{escape(self._title)}" width="100%" height="600" style="border: 0" '
            f'onload="{escape(_FIT)}" srcdoc="{escape(self.html)}"></iframe>'
        )


def narrowed(frame: pl.DataFrame) -> pl.DataFrame:
    """Gives 64 bits to the 128-bit columns that need no more, since Arrow and pandas have no such type."""
    narrow = (each.cast(pl.Int64, strict=False) for each in frame if each.dtype == pl.Int128)
    return frame.with_columns(each for each in narrow if each.null_count() == frame[each.name].null_count())


def trace(lines: Sequence[str], sections: Iterable[Section]) -> str:
    tables = (_table(tally_text.title(each.table, each.backends), _tally(each)) for each in sections)
    return _block(lines, tables)


def _tally(section: Section) -> list[list[str]]:
    quantity, show = ("Bytes", units.size) if section.unit == "bytes" else ("Time", units.time)
    count = "Samples" if section.table == TotalKind.CPU else "Calls"
    rows = [row for row in (*section.rows, section.total) if not row.is_received]
    return [["Name", quantity, count], *([row.name, show(row.total), f"{row.calls:,}"] for row in rows)]


def diff(lines: Sequence[str], result: Diff) -> str:
    tables = (
        _table(tally_text.title(each.table, each.backends), diff_text.table(each, result.is_repeated))
        for each in result.sections
    )
    return _block(lines, tables)


def _block(lines: Sequence[str], tables: Iterable[str]) -> str:
    more = [f"... and {len(lines) - _MOST_LINES:,} more"] if len(lines) > _MOST_LINES else []
    text = "<br>".join(_text(each, _LONGEST_LINE) for each in (*lines[:_MOST_LINES], *more))
    # The classes keep MathJax from reading a name's dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{text}</p>{"".join(tables)}</div>'


def _table(caption: str, rows: Sequence[Sequence[str]]) -> str:
    heads, *body, total = rows
    if len(body) > _MOST_ROWS + 1:
        body[_MOST_ROWS:] = [[f"({len(body) - _MOST_ROWS:,} more)", *[""] * (len(heads) - 1)]]

    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_text(each, _LONGEST_NAME)}</{tag}>' for each in cells)}</tr>"

    return (
        f'<table style="text-align: right"><caption style="text-align: left">{escape(caption)}</caption>'
        f"<thead>{row('th', heads)}</thead>"
        f"<tbody>{''.join(row('td', each) for each in (*body, total))}</tbody></table>"
    )


def _text(text: str, limit: int) -> str:
    return escape(shortened(printable(text), limit))
