"""Small tables as lines of text. Long ones are streamed by ``rows``."""

from __future__ import annotations

import io
import sys
from collections.abc import Collection, Sequence

from thapi_py.base.names import printable


def upstream(
    rows: Sequence[Sequence[str]], hidden: Collection[int] = (), hidden_in_last: Collection[int] = ()
) -> list[str]:
    """Returns the lines of a table in upstream iprof's layout, which scripts parse.

    Each cell is aligned to the right and followed by `` | ``. Spaces replace the cells and bars of the
    columns in ``hidden``, and in the last row those of ``hidden_in_last`` too.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def template(blank: Collection[int]) -> str:
        return "".join(
            " " * (width + 3) if position in blank else f"{{{position}:>{width}}} | "
            for position, width in enumerate(widths)
        )

    usual, last = template(hidden), template({*hidden, *hidden_in_last})
    return [*(usual.format(*row) for row in rows[:-1]), last.format(*rows[-1])]


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = (), bars: bool = False) -> list[str]:
    """Returns one line for each row, however long, with control characters escaped and no markup read.

    The columns in ``right`` are aligned to the right. Two spaces separate columns, or `` | `` with ``bars``.
    """
    if len(rows) < 2:  # nothing to align, as for each of the many launches of `thapi metrics --time-only`
        return [(" | " if bars else "  ").join(map(printable, row)).rstrip() for row in rows]

    # The tally imports this module, and must not wait for rich.
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.ASCII if bars else None, show_header=False, show_edge=False)
    columns = [[printable(cell) for cell in column] for column in zip(*rows, strict=True)]
    for position, cells in enumerate(columns):
        table.add_column(
            justify="right" if position in right else "left", no_wrap=True, width=max(map(cell_len, cells))
        )
    # rich is slow for each cell, and `thapi metrics` prints a table for each launch, so a column is one cell.
    table.add_row(*(Text("\n".join(cells)) for cells in columns))
    # With a fixed size and no terminal, the environment cannot change the result.
    console = Console(
        file=io.StringIO(), width=sys.maxsize, height=1, force_terminal=False, force_jupyter=False
    )
    lines = console.render_lines(table, pad=False)
    # The left padding is cut off here, since rich 14.0 gets fixed widths wrong with pad_edge=False.
    return ["".join(segment.text for segment in line)[1:].rstrip() for line in lines]
