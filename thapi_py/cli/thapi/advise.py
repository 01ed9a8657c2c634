"""``thapi advise``."""

from typing import Annotated

import typer

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.cli import console, traces
from thapi_py.cli.thapi.options import Region, TimeRange, Trace


def advise(
    trace: Trace = None,
    region: Region = None,
    time_range: TimeRange = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with times in nanoseconds.")] = False,
) -> None:
    """Say how busy each device was, and what to fix."""
    import json
    from dataclasses import asdict

    from thapi_py.analysis.advice import hosts
    from thapi_py.analysis.emptiness import why_empty
    from thapi_py.cli.progress import progress_bar
    from thapi_py.store.sources import discover
    from thapi_py.views import advice_text

    files, only = discover([traces.chosen(trace)]), Filters(region, time_range)
    reading = traces.reading(files, only, "advice")
    with progress_bar(files) as advance:
        advice, diagnostics, starts = hosts.advise(files, reading, advance)
    traces.warn_of_losses(diagnostics)
    if emptiness := why_empty(files, only, not advice.is_empty, starts, diagnostics.frame()):
        if only and advice.is_empty:
            raise ThapiError(emptiness.message)
        console.log.warning("%s", emptiness.message)
    console.write(json.dumps(asdict(advice), indent=2) + "\n" if as_json else advice_text.render(advice))
