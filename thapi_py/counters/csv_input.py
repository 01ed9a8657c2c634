"""Reads CSV files, including those that a spreadsheet or an editor has saved again."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal

from thapi_py.base.errors import ThapiError
from thapi_py.counters.inputs import Source
from thapi_py.counters.text import text_of

NO_VALUE = {"", "n/a", "na", "nan", "-nan", "-", "null", "none", "#n/a"}
_SPACES = re.compile("[\\s'\u2019]")
_NUMBER = r"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{0}\d\d)*(?:{0}\d{{3}})+)(?:{1}\d*)?|{1}\d+)(?:[eE][-+]?\d\d?)?"
_BY_MARK = {".": re.compile(_NUMBER.format(",", r"\.")), ",": re.compile(_NUMBER.format(r"\.", ","))}


class NoColumn(ThapiError):
    """A table lacks a column that a recording must have."""


def key(heading: str) -> str:
    """Returns the same key for "Kernel Name", "kernel_name" and "KernelName"."""
    return re.sub(r"[\s_-]", "", heading).lower()


class Numbers:
    """Reads the numbers of one file, with the decimal mark inferred from all of them, which are ``cells``."""

    def __init__(self, cells: Iterable[str], default: str | None = None) -> None:
        marks = set()
        for cell in {_SPACES.sub("", cell) for cell in cells if "," in cell or "." in cell}:
            fitting = [mark for mark, pattern in _BY_MARK.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                marks.add(fitting[0])
        self._marks = sorted(marks or default or ".,")

    def read(self, cell: str, where: str) -> Decimal | None:
        """Returns None for an empty cell, else a Decimal: timestamps have more digits than a float holds."""
        if cell.isdecimal():
            return Decimal(cell)
        text = _SPACES.sub("", cell)
        if text.lower() in NO_VALUE:
            return None
        readings = {
            Decimal(text.replace("," if mark == "." else ".", "").replace(",", "."))
            for mark in self._marks
            if _BY_MARK[mark].fullmatch(text)
        }
        if not readings:
            raise ThapiError(f"{where}: {cell!r} is not a number")
        if len(readings) > 1:
            raise ThapiError(
                f"{where}: {cell!r} may have a decimal mark or a thousands separator; "
                "save the file with decimal points and no separators"
            )
        return readings.pop()


@dataclass
class CsvTable:
    path: Source
    header: list[str]
    rows: list[tuple[int, list[str]]]  # with line numbers; a row may be shorter than the header
    delimiter: str

    def column(self, *names: str) -> int | None:
        keys = [key(heading) for heading in self.header]
        return next((keys.index(key(name)) for name in names if key(name) in keys), None)

    def require(self, *names: str) -> int:
        column = self.column(*names)
        if column is None:
            raise NoColumn(f"{self.path} has no column {names[0]}")
        return column

    def numbers(self, columns: Iterable[int | None]) -> Numbers:
        cells = (cell(row, column) for column in columns for _, row in self.rows)
        return Numbers(cells, "." if self.delimiter == "," else None)

    def where(self, line: int) -> str:
        return f"{self.path}, line {line}"


def cell(row: list[str], column: int | None) -> str:
    return row[column] if column is not None and column < len(row) else ""


def read_csv_table(path: Source, is_header: Callable[[set[str]], bool]) -> CsvTable | None:
    return table_in(path, text_of(path), is_header)


def table_in(path: Source, text: str, is_header: Callable[[set[str]], bool]) -> CsvTable | None:
    """Returns the table under the first line whose cells' keys satisfy ``is_header``, or None."""
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines):
        for delimiter in ",;\t|":
            if is_header({key(part).strip("\"'") for part in line.split(delimiter)}):
                return _table(path, lines, start, delimiter)
    return None


def _table(path: Source, lines: list[str], start: int, delimiter: str) -> CsvTable:
    # Template kernels have names longer than the module's default limit.
    csv.field_size_limit(max(csv.field_size_limit(), 1 << 24))
    kept = ("\n" if re.match(r'"?(==[A-Z]+==|#|```)', line) else line for line in lines[start:])
    reader = csv.reader(kept, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(start + reader.line_num, [part.strip() for part in row]) for row in reader]
    except csv.Error as error:
        raise ThapiError(f"{path}, line {start + reader.line_num}: {error}") from None
    header = rows[0][1]
    body = [(line, row) for line, row in rows[1:] if any(row) and row != header]
    for line, row in body:
        if any(row[len(header) :]):
            raise ThapiError(f"{path}, line {line}: more cells than headings; is a {delimiter!r} unquoted?")
    return CsvTable(path, header, body, delimiter)
