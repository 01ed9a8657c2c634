"""``thapi report``."""

from pathlib import Path
from typing import Annotated

from thapi_py.base.filters import Filters
from thapi_py.cli import console, traces
from thapi_py.cli.thapi.options import Region, TimeRange, Trace, output_file


def report(
    trace: Trace = None,
    path: Annotated[Path, output_file("The page to write. Only an earlier report is replaced.")] = Path(
        "report.html"
    ),
    region: Region = None,
    time_range: TimeRange = None,
) -> None:
    """Write one HTML page with findings, tallies and plots."""
    from thapi_py.analysis.report import gather
    from thapi_py.base import atomic_write
    from thapi_py.cli.progress import progress_bar
    from thapi_py.store.sources import discover
    from thapi_py.views.report import page

    trace = traces.chosen(trace)
    files = discover([trace])
    # Opened first, to fail at once rather than after a long read.
    with atomic_write.signed(path, page.SIGNATURE, "report") as output:
        with progress_bar(files) as advance:
            report = gather(files, Filters(region, time_range), advance, trace.resolve().name)
        output.write(page.render(report).encode())
    for loss in report.losses:
        console.log.warning("%s", loss)
    if report.advice is None:
        console.log.warning("this trace keeps only totals; the findings and most plots need the raw trace")
    console.say(f"thapi: wrote {path}")
