"""Measures and wraps text in a terminal's cells, of which a CJK character takes two."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

_LEAST_ROOM = 20


def cells_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # the tally must not wait for rich

    return cell_len(text)


def wrapped(text: str, width: int | None, indent: int = 2, separator: str = " ") -> list[str]:
    """Returns a printable line as lines of at most ``width`` cells, or as it is if that is None.

    It is broken where ``separator`` stands, and inside a part only if that is longer than a line.
    The lines after the first are indented, by less if that would leave little room.
    """
    if width is None or cells_of(text) <= width:
        return [text]
    indent = indent if width - indent >= _LEAST_ROOM else 2
    first, *parts = _parts(text.rstrip(), separator, width - indent)
    lines = [first[1]]
    for joint, part in parts:
        if cells_of(longer := lines[-1] + joint + part) <= width:
            lines[-1] = longer
        elif part:
            lines.append(" " * indent + part)
    return [line.rstrip() for line in lines]


def filled(lines: Iterable[str], width: int | None, indent: int = 2) -> str:
    """Returns the lines as one text, each ``wrapped``."""
    return "".join(f"{each}\n" for line in lines for each in wrapped(line, width, indent))


def _parts(text: str, separator: str, room: int) -> Iterator[tuple[str, str]]:
    """Yields pieces of at most ``room`` cells, each with the text that joins it to the one before."""
    for part in text.split(separator):
        if cells_of(part) <= room:
            pieces = [("", part)]
        elif separator != " ":
            pieces = list(_parts(part, " ", room))
        else:
            from rich.cells import chop_cells

            steps = filter(None, re.split("(?<=[/,<])", part))  # of a path, a list or a template
            pieces = [("", each) for step in steps for each in chop_cells(step, max(room, 2))]
        yield separator, pieces[0][1]
        yield from pieces[1:]
