"""``thapi diff``."""

from __future__ import annotations

import argparse
import os
import re
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, filters, traces
from thapi_py.cli.console import log
from thapi_py.cli.iprof import options as iprof_options
from thapi_py.registry import Selection

if TYPE_CHECKING:
    from thapi_py.analysis.tally import TallyOptions
    from thapi_py.analysis.tally.sections import Section

SUMMARY = "compare the tallies of two runs row by row, the largest change first"

_OVER = 3  # 1 is an error, and 2 is one by convention


def add_to(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("a", type=traces.path, metavar="A", help="the trace to compare with")
    add("b", type=traces.path, metavar="B", help="the new trace")
    add(
        "--fail-over",
        type=_percent,
        metavar="PERCENT",
        help=f"exit with {_OVER} if a section's Total (host time of a level, device time, or bytes of a "
        "level) is more than this much larger in B than in A, or is above zero only in B",
    )
    add("--each-row", action="store_true", help="--fail-over also judges each row that both runs have")
    filters.add_to(parser)
    add("--self-time", action="store_true", help="compare host times less what is nested in them")
    add("-b", "--backends", metavar="NAME[:LEVEL],...", help="compare only these")
    add("-k", "--kernel-verbose", action="store_true", help="one row per kernel and work size")
    add(
        "--max-name-size",
        type=iprof_options.name_size,
        default=80,
        metavar="N",
        help="shorten longer names in the text (default: 80; -1 for no limit)",
    )
    form = parser.add_mutually_exclusive_group().add_argument
    form("-j", "--json", action="store_true", help="print JSON")
    form("--csv", action="store_true", help="print CSV")
    parser.set_defaults(run=_diff)


def _percent(text: str) -> Fraction:
    if not (number := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})%?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage; write it as in 5 or 0.5")
    return Fraction(number[1])


def _diff(options: argparse.Namespace) -> int:
    from thapi_py.analysis.diff import compare, over
    from thapi_py.analysis.tally import TallyOptions
    from thapi_py.views import diff

    if options.each_row and options.fail_over is None:
        raise ThapiError("--each-row is for --fail-over; add that, with a percentage")
    selection = Selection.parse(options.backends)
    wanted = TallyOptions(
        selection,
        details=options.kernel_verbose,
        self_time=options.self_time,
        filters=filters.parsed(options),
    )
    sections = compare(_sections("A", options.a, wanted), _sections("B", options.b, wanted))
    if options.json:
        console.write(diff.as_json(sections))
    elif options.csv:
        console.write(diff.as_csv(sections, os.isatty(1)))
    else:
        console.write(diff.as_text(sections, options.max_name_size))
    excesses = [] if options.fail_over is None else list(over(sections, options.fail_over, options.each_row))
    for section, change in excesses:
        log.warning("over --fail-over: %s", diff.growth(section, change))
    return _OVER if excesses else 0


def _sections(label: str, path: Path, wanted: TallyOptions) -> list[Section]:
    from thapi_py.analysis import tally, warnings
    from thapi_py.cli.progress import progress_bar
    from thapi_py.store.sources import discover

    try:
        files = discover([path], prefer_summaries=not wanted.filters)
        with progress_bar(files) as advance:
            result = tally.compute(files, wanted, advance)
    except ThapiError as error:
        raise ThapiError(f"{label}: {error}") from None
    for loss in result.losses:
        log.warning("%s: %s", label, loss)
    for each in files.manifests:
        if each.exit_status:
            log.warning("%s: the program ended with status %d", label, each.exit_status)
    if result.sections:
        return result.sections
    # A run that recorded nothing must not pass for a faster one.
    why = result.emptiness.message if result.emptiness else warnings.left_out(result.left_out, "-b")
    raise ThapiError(f"{label}: {why}")
