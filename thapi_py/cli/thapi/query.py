"""``thapi query``."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from thapi_py.base.filters import Filters
from thapi_py.cli import console, traces
from thapi_py.cli.console import log
from thapi_py.cli.thapi.options import PATH, Csv, Region, TimeRange, at_most_one

_EXAMPLE = '"SELECT name, duration FROM device"'


def query(
    ctx: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[TRACE] SQL",
            help=f"A folder that iprof wrote (default: the newest), and a query, as in {_EXAMPLE}.",
        ),
    ],
    region: Region = None,
    time_range: TimeRange = None,
    as_json: Annotated[
        bool, typer.Option("-j", "--json", help="Print an array with an object for each row.")
    ] = False,
    as_csv: Csv = False,
) -> None:
    """Run Polars SQL on a trace's tables: calls, device, traffic, messages, waits and others."""
    from thapi_py.analysis import sql, sql_trace, warnings
    from thapi_py.cli.progress import progress_bar
    from thapi_py.store.sources import discover
    from thapi_py.views.text import rows

    at_most_one(ctx, {"--json": as_json, "--csv": as_csv})
    trace, statement = _trace_and_sql(ctx, words)
    files, only = discover([traces.chosen(trace)]), Filters(region, time_range)
    sql.check(statement)
    reading = traces.reading(files, only, "a query")
    with progress_bar(files) as advance:
        result, diagnostics = sql_trace.answer(statement, files, only, reading, advance)
    if as_json:
        pieces = rows.as_json(result)
    else:
        pieces = rows.as_csv(result, os.isatty(1)) if as_csv else rows.as_text(result)
    console.write_each(pieces)
    for loss in warnings.losses(diagnostics):
        log.warning("%s", loss)


def _trace_and_sql(ctx: typer.Context, words: list[str]) -> tuple[Path | None, str]:
    if len(words) > 2:
        ctx.fail(f"got {len(words)} arguments; put the SQL in quotes, as in {_EXAMPLE}")
    if len(words) == 2:
        return PATH(words[0]), words[1]
    # No query is a single word, so that is a trace even if it is mistyped.
    if os.path.isdir(words[0]) or re.fullmatch(r"[^\s(*]+", words[0]):
        ctx.fail(f"the SQL is missing; add it as the last argument, as in {_EXAMPLE}")
    return None, words[0]
