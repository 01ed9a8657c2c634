"""``thapi query``."""

from __future__ import annotations

import argparse
import os

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, filters, traces
from thapi_py.cli.console import log

SUMMARY = "run Polars SQL on a trace's tables: calls, device, traffic, samples and diagnostics"


def add_to(parser: argparse.ArgumentParser) -> None:
    traces.add_to(parser)
    parser.add_argument("sql", metavar="SQL", help='as in "SELECT name, duration FROM device"')
    form = parser.add_mutually_exclusive_group().add_argument
    form("-j", "--json", action="store_true", help="print an array with an object for each row")
    form("--csv", action="store_true", help="print CSV")
    parser.set_defaults(run=_query)


def _query(options: argparse.Namespace) -> int:
    from thapi_py.analysis import sql, warnings
    from thapi_py.analysis.emptiness import nothing_within
    from thapi_py.cli.progress import progress_bar
    from thapi_py.ingest import read_tables
    from thapi_py.store.sources import discover
    from thapi_py.tables.schemas import BATCHED
    from thapi_py.views.text import rows

    files, only = discover([options.trace]), filters.parsed(options)
    sql.check(options.sql)
    reading = traces.reading(files, only, "a query")
    # Only all the tables together can show that a region's name is wrong.
    wanted = BATCHED if only else sql.named(options.sql)
    with progress_bar(files) as advance:
        tables = read_tables(files, reading, wanted, advance)
    if only and not any(tables[name].height for name in BATCHED):
        raise ThapiError(nothing_within(only))
    result = sql.run(options.sql, tables)
    if options.json:
        pieces = rows.as_json(result)
    else:
        pieces = rows.as_csv(result, os.isatty(1)) if options.csv else rows.as_text(result)
    for piece in pieces:
        console.write(piece)
    for loss in warnings.losses(tables["diagnostics"]):
        log.warning("%s", loss)
    return 0
