"""Reads what ``thapi smi`` or aiu-smi printed, as text or as CSV."""

from __future__ import annotations

import datetime
import functools
import re
from collections.abc import Iterator

import polars as pl

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Window
from thapi_py.counters import inputs
from thapi_py.counters.csv_input import CsvTable, cell, key, table_in
from thapi_py.counters.gpu import devices
from thapi_py.counters.text import mentions, text_of
from thapi_py.modelling.llm.telemetry import METRICS, Telemetry
from thapi_py.tables.schemas import SAMPLES

# aiu-smi's manual has GB above the same columns.
_SCALES = {"gib/s": 2**30, "gb/s": 2**30, "gib": 2**30, "gb": 2**30, "%": 1}
_ROWS = pl.Schema({"device": pl.String(), "metric": pl.String(), "time": pl.Int64(), "value": pl.Float64()})
_TIME_FORMS = ("%Y%m%d %H:%M:%S", "%Y%m%d %I:%M:%S %p")  # the second is a spreadsheet's
_DEVICE = re.compile(r'^"?#(?:Device)?[\s",;|]+(\d+)[\s",;|]+((?:nvidia|amd|intel)\d+)\b(.*)', re.MULTILINE)


def read(path: inputs.Source, window: Window) -> Telemetry:
    """``window`` counts from the first line."""
    text = text_of(path) if mentions(path, rb"hostcpu") else ""
    tables = list(_text_tables(path, text))
    if not tables and (table := table_in(path, text, lambda keys: {"id", "hostcpu%"} <= keys)):
        tables = [table]
    if not tables:
        raise ThapiError(f"{path} is not a log of `thapi smi`: it has no heading that begins ID, Date, Time")
    listed = {each[1]: (each[2], devices.named(each[3])) for each in _DEVICE.finditer(text)}
    rows = pl.DataFrame([each for table in tables for each in _values(table)], _ROWS, orient="row")
    names = {id_: listed[id_][0] if id_ in listed else f"ID {id_}" for id_ in rows["device"].unique()}
    samples = rows.with_columns(
        pl.col("device").replace(names), host=pl.lit(None), time=pl.col("time") - pl.col("time").min()
    )
    begin, end = window
    samples = samples.filter(pl.col("time") >= (begin or 0), *([] if end is None else [pl.col("time") < end]))
    products: dict[tuple[str | None, str], devices.Device] = {
        (None, name): product for name, product in listed.values() if product
    }
    return Telemetry(samples.select(*SAMPLES).cast(SAMPLES).drop_nulls("value"), products)


def _text_tables(path: inputs.Source, text: str) -> Iterator[CsvTable]:
    """Yields a table for each heading, as the CSV would have it. Lines of anything else are passed over."""
    table, names = None, []
    for number, line in enumerate(text.split("\n"), 1):
        words = line.split()
        if words[:3] == ["#ID", "Date", "Time"]:
            names = words[3:]
        elif words[:3] == ["#", "YYYYMMDD", "HH:MM:SS"] and names:
            yield from [table] if table else []
            headings = [f"{name} {unit}" for name, unit in zip(names, words[3:], strict=False)]
            table = CsvTable(path, ["ID", "Date", "Time", *headings], [], ",")
        elif table and len(words) == len(table.header) and words[0].isdecimal():
            table.rows.append((number, words))
    yield from [table] if table else []


def _values(table: CsvTable) -> Iterator[tuple[str, str, int, float | None]]:
    columns = {}
    for position, heading in enumerate(table.header):
        if metric := next((each for each in METRICS if key(heading).startswith(each)), None):
            if (unit := key(heading).removeprefix(metric)) not in _SCALES:
                raise ThapiError(f"{table.path}: the column {heading!r} is not in the unit that smi writes")
            columns[metric] = position, _SCALES[unit]
    id_, day, clock = (
        table.require(*names) for names in (["ID"], ["Date (YYYYMMDD)", "Date"], ["Time (HH:MM:SS)", "Time"])
    )
    numbers = table.numbers(range(len(table.header)))
    for line, row in table.rows:
        where = table.where(line)
        is_cut_short = len(row) < len(table.header) and line == table.rows[-1][0]
        if is_cut_short or not cell(row, id_)[:1].isdecimal():  # as for the host alone, a warning or a total
            continue
        device = numbers.read(row[id_], where)
        when = f"{numbers.read(cell(row, day), where) or 0:.0f} {cell(row, clock)}"
        if (time := _nanoseconds(when)) is None:
            raise ThapiError(f"{where}: {when!r} is not a date and time, as in 20270131 23:59:00")
        for metric, (position, scale) in columns.items():
            value = numbers.read(cell(row, position), where)
            if value is not None and value < 0:
                raise ThapiError(f"{where}: {metric} is negative")
            yield f"{device:.0f}", metric, time, None if value is None else float(value) * scale


@functools.lru_cache(maxsize=1)
def _nanoseconds(text: str) -> int | None:
    for form in _TIME_FORMS:
        try:
            moment = datetime.datetime.strptime(text, form).replace(tzinfo=datetime.UTC)
        except ValueError:
            continue
        return int(moment.timestamp()) * 10**9 if 1970 <= moment.year < 2200 else None
    return None
