"""Formats all rows of a query's result, in chunks, to bound memory."""

from __future__ import annotations

import json
from collections.abc import Iterator

import polars as pl

from thapi_py.base.names import printable
from thapi_py.views.text import cells, csv_text

_ROWS_AT_ONCE = 1 << 16


def as_text(rows: pl.DataFrame) -> Iterator[str]:
    """A column widens where a later chunk needs that, so that the first line does not wait for the last."""
    heads = [printable(name) for name in rows.columns]
    widths = [len(head) for head in heads]
    is_right = [dtype.is_numeric() for dtype in rows.dtypes]

    def lines(columns: list[pl.Series]) -> str:
        pads = widths if is_right[-1] else [*widths[:-1], 0]
        padded = [
            pl.lit(each.str.pad_start(pad) if right else each.str.pad_end(pad))
            for each, pad, right in zip(columns, pads, is_right, strict=True)
        ]
        return f"{pl.select(pl.concat_str(padded, separator=' | ').str.join(chr(10))).item()}\n"

    def heading() -> str:
        return lines([pl.Series([head]) for head in heads]) + "-+-".join("-" * each for each in widths) + "\n"

    if rows.is_empty():
        yield heading()
    for number, part in enumerate(rows.iter_slices(_ROWS_AT_ONCE)):
        texts = [cells.escaped(cells.flat(each).cast(pl.String)).fill_null("null") for each in part]
        longest = (each.str.len_chars().top_k(1).item() for each in texts)
        widths = [max(pair) for pair in zip(widths, longest, strict=True)]
        yield ("" if number else heading()) + lines(texts)


def as_csv(rows: pl.DataFrame, for_terminal: bool) -> Iterator[str]:
    yield csv_text.render(rows.clear(), for_terminal=for_terminal)
    for part in rows.iter_slices(_ROWS_AT_ONCE):
        yield csv_text.render(part, header=False, for_terminal=for_terminal)


def as_json(rows: pl.DataFrame) -> Iterator[str]:
    """Yields the chunks of a JSON array with an object for each row."""
    # Decimals would be texts.
    decimals = {name: dtype for name, dtype in rows.schema.items() if isinstance(dtype, pl.Decimal)}
    numbers = pl.Schema({name: pl.Float64 if dtype.scale else pl.Int128 for name, dtype in decimals.items()})
    yield "["
    for number, part in enumerate(rows.iter_slices(_ROWS_AT_ONCE)):
        part = part.cast(numbers)
        part = part.with_columns(cells.flat(each) for each in part if not each.dtype.is_nested())
        text = part.write_json()[1:-1]
        # JSON itself asks only for the controls below a blank to be escaped.
        for character in set() if text.isprintable() else set(text):
            if not character.isprintable():
                text = text.replace(character, json.dumps(character).strip('"').replace("\x7f", "\\u007f"))
        yield f",{text}" if number else text
    yield "]\n"
