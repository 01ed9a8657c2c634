"""``--region`` and ``--time-range``, which every view of a trace takes."""

from __future__ import annotations

import argparse
import re
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

from thapi_py.base.errors import ThapiError

if TYPE_CHECKING:
    from thapi_py.ingest.window import Window
    from thapi_py.reader.stream import Options
    from thapi_py.store.sources import TraceFiles

_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "": 10**9, "min": 60 * 10**9, "h": 3600 * 10**9}
_TIME = re.compile(rf"([0-9]{{1,15}}(?:\.[0-9]*)?|\.[0-9]+) ?({'|'.join(_UNITS)})")
_LONGEST = 10**18


def add_to(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--region", metavar="NAME", help="only what is inside regions of this name")
    parser.add_argument(
        "--time-range",
        type=_time_range,
        metavar="A:B",
        help="only what starts between these times after the first event, as in 1.5:2 or 200ms:",
    )


def _time_range(text: str) -> Window:
    times = [_TIME.fullmatch(each.strip()) if each.strip() else None for each in text.split(":")]
    if len(times) != 2 or sum(map(bool, times)) != sum(bool(each.strip()) for each in text.split(":")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range; write it as in 1.5:2 (seconds) or 200ms:")
    begin, end = (min(int(Fraction(each[1]) * _UNITS[each[2]]), _LONGEST) if each else None for each in times)
    if end is not None and end <= (begin or 0):
        raise argparse.ArgumentTypeError(f"{text!r} does not end after it begins")
    return begin, end


def is_asked(options: argparse.Namespace) -> bool:
    return options.region is not None or options.time_range is not None


def nothing_within(options: argparse.Namespace) -> ThapiError:
    """For a view that the narrowing has left empty."""
    if options.region is None:
        return ThapiError(
            "nothing starts within --time-range, whose times count from the trace's first event"
        )
    where = " within --time-range" if options.time_range else ""
    return ThapiError(
        f"there is no region named {options.region!r}{where}; the tally without --region lists their names"
    )


def applied(options: argparse.Namespace, contents: TraceFiles, reading: Options) -> Options:
    if not is_asked(options):
        return reading
    from thapi_py.ingest import pipeline, window

    pipeline.require_rows(contents, "--time-range" if options.region is None else "--region")
    times = (
        window.placed(options.time_range, contents, reading.reader) if options.time_range else (None, None)
    )
    return replace(reading, region=options.region, window=times)
