"""``thapi advise``."""

from __future__ import annotations

import argparse

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, filters, traces

SUMMARY = "say how busy each device was, and what to fix"


def add_to(parser: argparse.ArgumentParser) -> None:
    traces.add_to(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with times in nanoseconds")
    parser.set_defaults(run=_advise)


def _advise(options: argparse.Namespace) -> int:
    import json
    from dataclasses import asdict

    from thapi_py.analysis.advice.hosts import advise
    from thapi_py.analysis.emptiness import why_empty
    from thapi_py.cli.progress import progress_bar
    from thapi_py.store.sources import discover
    from thapi_py.views import advice_text

    files, only = discover([options.trace]), filters.parsed(options)
    reading = traces.reading(files, only, "advice")
    with progress_bar(files) as advance:
        advice, diagnostics, starts = advise(files, reading, advance)
    traces.warn_of_losses(diagnostics)
    if emptiness := why_empty(files, only, not advice.is_empty, starts, diagnostics.frame()):
        if only and advice.is_empty:
            raise ThapiError(emptiness.message)
        console.log.warning("%s", emptiness.message)
    console.write(json.dumps(asdict(advice), indent=2) + "\n" if options.json else advice_text.render(advice))
    return 0
