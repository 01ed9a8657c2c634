"""``--region`` and ``--time-range``, which every view of a trace takes."""

from __future__ import annotations

import argparse
import re
from fractions import Fraction

from thapi_py.base.filters import Filters, Window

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


def parsed(options: argparse.Namespace) -> Filters:
    return Filters(options.region, options.time_range)
