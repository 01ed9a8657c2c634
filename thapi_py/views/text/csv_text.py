"""Tables as CSV that a spreadsheet can open: no name from a trace runs as a formula."""

from __future__ import annotations

import polars as pl

from thapi_py.views.text import cells

# Spreadsheets skip leading blanks, and some take the full-width signs too. A text that already looks
# guarded gets one more quote, so that a program can undo this.
_FORMULA = r"^'*(?:[\t\r\n]|\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}])"


def render(rows: pl.DataFrame, *, header: bool = True, for_terminal: bool = False) -> str:
    """Null is an empty field, and an empty text is ``""``. Numbers are left as they are."""

    def safe(texts: pl.Series) -> pl.Series:
        return _guarded(cells.escaped(texts) if for_terminal else texts)

    columns = [cells.flat(column) for column in rows]
    body = pl.DataFrame([safe(each) if each.dtype == pl.String else each for each in columns])
    if not header:
        return body.write_csv(include_header=False)
    names = safe(pl.Series(rows.columns, dtype=pl.String))
    heading = pl.DataFrame([names.to_list()], orient="row")
    return heading.write_csv(include_header=False) + body.write_csv(include_header=False)


def _guarded(texts: pl.Series) -> pl.Series:
    return cells.replaced(texts, {each: f"'{each}" for each in cells.matching(texts, _FORMULA)})
