"""Reads samples of power and activity from CSV, or hands a FLEX trace on."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thapi_py.base.errors import ThapiError
from thapi_py.counters import inputs
from thapi_py.counters.csv_input import CsvTable, cell, key, read_csv_table
from thapi_py.counters.text import begins, mentions, text_of
from thapi_py.modelling.pt_act import flex
from thapi_py.modelling.pt_act.samples import RANGES, Floats, Samples, Steps, resampled, usable

# A heading's letters. These take the columns of aiu-smi's scripts too, but not their power above idle.
_HEADINGS = {
    "power": r"(avg|mean|total|measured)?((power|pwr)(w|watts)?|watts)",
    "activity": r"(avg|mean|measured)?(ptact(ive|ivity)?|activity)(percent|pct)?",
    "job": r"job(id|name|index)?",
}
_OPTIONS = {"power": "--power-column", "activity": "--activity-column", "job": "--job-column"}


class Columns(NamedTuple):
    """The headings that the user named."""

    power: str | None = None
    activity: str | None = None
    job: str | None = None

    def matching(self, role: str, headings: Iterable[str]) -> list[int]:
        given = getattr(self, role)
        return [
            position
            for position, each in enumerate(headings)
            if (
                key(each) == key(given)
                if given
                else re.fullmatch(_HEADINGS[role], re.sub(r"\W", "", key(each)))
            )
        ]


def read(path: Path, columns: Columns, warn: Callable[[str], object]) -> list[Samples]:
    if path.is_dir():
        raise ThapiError(f"{path} is a folder; name the files in it")
    with inputs.rereadable(path) as source:
        if begins(source, r"\s*(\{|\[\s*[{\]])"):
            return flex.read(str(source), text_of(source))
        table = _table(source, columns)
    if table.column("hostcpu %") is not None and not columns.activity:
        warn(f"{source} is a log of smi, whose pt_act is not measured but computed from the power")
    if table.column("avg_pt_active") is not None and table.column("event_count") is not None:
        warn(f"{source} was resampled by aiu-smi's script, which can halve the activity; give the trace")
    return [_samples(table, columns)]


def _table(source: inputs.Source, columns: Columns) -> CsvTable:
    def is_header(keys: set[str]) -> bool:
        return all(columns.matching(role, keys) for role in ("power", "activity"))

    named = columns.power or columns.activity
    table = read_csv_table(source, is_header) if named or mentions(source, rb"power|pwr|watts") else None
    if table is None:
        wanted = f"{columns.power or 'power'} and {columns.activity or 'pt_act'}"
        raise ThapiError(
            f"{source} has no heading with both {wanted}; "
            "name its columns of watts and percent with --power-column and --activity-column"
        )
    return table


def _column(table: CsvTable, columns: Columns, role: str) -> int | None:
    found = columns.matching(role, table.header)
    if len(found) > 1:
        both = " and ".join(repr(table.header[each]) for each in found[:2])
        raise ThapiError(f"{table.path}: both {both} may be the {role}; choose with {_OPTIONS[role]}")
    if not found and (role != "job" or columns.job):
        raise ThapiError(f"{table.path} has no column {getattr(columns, role) or role}")
    return next(iter(found), None)


def _values(table: CsvTable, ranges: dict[int | None, tuple[float, float, str]]) -> list[Floats]:
    """Returns these columns, with NaN for an empty cell. A cell may end in its unit."""
    for _, row in table.rows:
        for column in ranges:
            if column is not None and cell(row, column).endswith(("%", "W")):
                row[column] = row[column][:-1].rstrip()
    numbers = table.numbers(ranges)

    def value(line: int, text: str, least: float, most: float, meaning: str) -> float:
        number = numbers.read(text, table.where(line))
        if number is not None and not least <= number <= most:
            raise ThapiError(f"{table.where(line)}: {text} is not {meaning}")
        return np.nan if number is None else float(number)

    return [
        np.array([value(line, cell(row, column), *limits) for line, row in table.rows], np.float64)
        for column, limits in ranges.items()
    ]


def _samples(table: CsvTable, columns: Columns) -> Samples:
    source = str(table.path)
    ranges: dict[int | None, tuple[float, float, str]] = {
        _column(table, columns, role): limits for role, limits in RANGES.items()
    }
    if len(ranges) < len(RANGES):
        raise ThapiError("the power and the activity cannot be the same column")
    # The timeline of aiu-smi's scripts has a row for each change, and not for each interval.
    if (time := table.column("us_from_start")) is not None and table.rows:
        power, activity, times = map(np.nan_to_num, _values(table, ranges | {time: (0, 1e19, "a time")}))
        if activity.all():  # the analyzer returns the activity to 0 after each kernel
            raise ThapiError(f"{source} is a timeline whose idle rows were removed; give the trace itself")
        order = times.argsort(kind="stable")
        times, power, activity = times[order], power[order], activity[order]
        is_new = np.diff(power, prepend=np.inf) != 0
        return usable(source, *resampled(Steps(times[is_new], power[is_new]), Steps(times, activity))[1:])
    power, activity = _values(table, ranges)
    job = _column(table, columns, "job")
    names = [cell(row, job) for _, row in table.rows]
    indices = {name: index for index, name in enumerate(filter(None, dict.fromkeys(names)))}
    if not indices:
        return usable(source, power, activity)
    # A row without a name is of the job before it.
    rows = np.maximum.accumulate([position if name else 0 for position, name in enumerate(names)])
    jobs = np.array([indices.get(name, 0) for name in names])[rows]
    return usable(source, power, activity, tuple(indices), jobs)
