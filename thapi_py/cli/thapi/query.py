"""``thapi query``."""

import os
from typing import Annotated

import typer

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.cli import console, traces
from thapi_py.cli.console import log
from thapi_py.cli.thapi.options import Csv, Region, TimeRange, Trace, at_most_one


def query(
    ctx: typer.Context,
    trace: Trace,
    statement: Annotated[
        str, typer.Argument(metavar="SQL", help='As in "SELECT name, duration FROM device".')
    ],
    region: Region = None,
    time_range: TimeRange = None,
    as_json: Annotated[
        bool, typer.Option("-j", "--json", help="Print an array with an object for each row.")
    ] = False,
    as_csv: Csv = False,
) -> None:
    """Run Polars SQL on a trace's tables: calls, device, traffic, messages, waits and others."""
    from thapi_py.analysis import sql, warnings
    from thapi_py.analysis.emptiness import nothing_within
    from thapi_py.cli.progress import progress_bar
    from thapi_py.ingest import scan_tables
    from thapi_py.store.sources import discover
    from thapi_py.tables.schemas import FILTERED
    from thapi_py.views.text import rows

    at_most_one(ctx, {"--json": as_json, "--csv": as_csv})
    files, only = discover([trace]), Filters(region, time_range)
    sql.check(statement)
    reading = traces.reading(files, only, "a query")
    # Only all the tables together can show that a region's name is wrong.
    wanted = [*sql.named(statement), *(FILTERED if only else ())]
    with progress_bar(files) as advance:
        tables = scan_tables(files, reading, wanted, advance)
    if only and not any(tables[name].head(1).collect().height for name in FILTERED):
        raise ThapiError(nothing_within(only))
    result = sql.run(statement, tables)
    if as_json:
        pieces = rows.as_json(result)
    else:
        pieces = rows.as_csv(result, os.isatty(1)) if as_csv else rows.as_text(result)
    for piece in pieces:
        console.write(piece)
    for loss in warnings.losses(tables["diagnostics"].collect()):
        log.warning("%s", loss)
