"""``thapi advise``."""

from typing import Annotated

import typer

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

    from thapi_py.analysis.advice import compute
    from thapi_py.cli.progress import progress_bar
    from thapi_py.store.sources import discover
    from thapi_py.views import advice_text

    files = discover([traces.chosen(trace)])
    with progress_bar(files) as advance:
        advice, warnings = compute(files, Filters(region, time_range), advance)
    for each in warnings:
        console.log.warning("%s", each)
    if as_json:
        console.write(json.dumps(asdict(advice), indent=2) + "\n")
    else:
        console.write(advice_text.render(advice, console.width()))
