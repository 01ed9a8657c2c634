"""Fits a table to a terminal's width. No number is ever cut."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from thapi_py.base.names import printable
from thapi_py.views.text import tables
from thapi_py.views.text.abbreviation import abbreviated
from thapi_py.views.text.screen import cells_of, wrapped

_BAR, _BLANKS = " | ", "  "
_AMPLE_NAME = 80  # bars are not given up for more than this
_LEAST_NAME = 10


class Fitted(NamedTuple):
    lines: list[str]
    dropped: list[str]  # the headings of the columns that are left out


def fitted(
    rows: Sequence[Sequence[str]],
    width: int | None,
    name: int | None = 0,
    droppable: Sequence[int] = (),
    *,
    hidden: Collection[int] = (),
    hidden_in_last: Collection[int] = (),
    left: Collection[int] = (),
    bars: bool = True,
    name_share: float = 1 / 2,
    shorten: Callable[[Sequence[str], int], list[str]] = abbreviated,
) -> Fitted:
    """Returns a table of printable cells, headings first, in lines of at most ``width`` cells.

    With no width, that is ``tables.upstream``. To fit, it gives up the bars, then the columns in
    ``droppable`` in that order until the column ``name`` has ``name_share`` of the width, and then calls
    ``shorten`` on that. If ``name`` is None, no cell is shortened, and a table that cannot fit keeps all its
    columns. The columns in ``left`` are aligned to the left; that and ``bars`` apply only with a width.
    """
    if width is None:
        return Fitted(tables.upstream(rows, hidden, hidden_in_last), [])
    columns = {at: list(cells) for at, cells in enumerate(zip(*rows, strict=True)) if at not in hidden}
    sizes = {at: max(map(cells_of, cells)) for at, cells in columns.items()}
    longest = 0 if name is None else sizes[name]

    def room(gap: str, without: Sequence[int] = ()) -> int:
        """The cells that are left for the name."""
        return width + longest + len(gap) - sum(sizes[at] + len(gap) for at in sizes if at not in without)

    gap = _BAR if bars and room(_BAR) >= min(longest, _AMPLE_NAME) else _BLANKS
    spare = [at for at in droppable if at in columns]
    choices = (spare[:count] for count in range(len(spare) + 1))
    wanted = min(longest, int(width * name_share))
    dropped = next((each for each in choices if room(gap, each) >= wanted), [] if name is None else spare)
    is_closed = gap == _BAR and room(gap) - len(" |") >= longest
    if name is not None:
        columns[name] = shorten(columns[name], max(room(gap, dropped), _LEAST_NAME))
        sizes[name] = max(map(cells_of, columns[name]))

    def padded(at: int) -> list[str]:
        pads = ((cell, " " * (sizes[at] - cells_of(cell))) for cell in columns[at])
        cells = [(cell + pad if at in left else pad + cell) + gap for cell, pad in pads]
        return [*cells[:-1], " " * (sizes[at] + len(gap))] if at in hidden_in_last else cells

    lines = (
        "".join(cells).rstrip() if is_closed else "".join(cells)[: -len(gap)].rstrip()
        for cells in zip(*(padded(at) for at in columns if at not in dropped), strict=True)
    )
    return Fitted(list(lines), [rows[0][at] for at in sorted(dropped)])


def note(dropped: Iterable[str], width: int | None, cure: str = "pipe the output through cat") -> list[str]:
    """Returns the lines that name the dropped columns and say how to get them, if there are any."""
    headings = ", ".join(dict.fromkeys(dropped))
    return wrapped(f"No room for {headings}: widen the terminal, or {cure}.", width) if headings else []


def labelled(rows: Sequence[Sequence[str]], width: int | None, droppable: Sequence[int] = ()) -> str:
    """Returns the text of a table without bars, with labels in its first column and numbers in the others."""
    if width is None:
        lines = tables.aligned(rows, right=range(1, len(rows[0])))
    else:
        cells = [[printable(cell) for cell in row] for row in rows]
        lines, dropped = fitted(cells, width, 0, droppable, left=[0], bars=False, name_share=1 / 5)
        lines += note(dropped, width)
    return "".join(f"{line}\n" for line in lines)
