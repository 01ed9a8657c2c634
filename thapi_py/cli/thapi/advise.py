"""``thapi advise``."""

from __future__ import annotations

import argparse

from thapi_py.cli import console, filters, traces

SUMMARY = "say how busy each device was, and what to fix"


def add_to(parser: argparse.ArgumentParser) -> None:
    traces.add_to(parser)
    parser.add_argument("--json", action="store_true", help="print JSON, with times in nanoseconds")
    parser.set_defaults(run=_advise)


def _advise(options: argparse.Namespace) -> int:
    import json
    from dataclasses import asdict

    from thapi_py.analysis import warnings
    from thapi_py.analysis.advice.hosts import advise
    from thapi_py.cli.progress import progress_bar
    from thapi_py.store.sources import discover
    from thapi_py.views import advice_text

    contents = discover([options.trace])
    reading = traces.reading(contents, options, "advice")
    with progress_bar(contents) as advance:
        advice, diagnostics = advise(contents, reading, advance)
    traces.warn_of_losses(diagnostics)
    if advice.is_empty and filters.is_asked(options):
        raise filters.nothing_within(options)
    if advice.is_empty:
        console.log.warning("%s", warnings.no_calls(contents.manifests))
    console.write(json.dumps(asdict(advice), indent=2) + "\n" if options.json else advice_text.render(advice))
    return 0
