"""The types of numeric options, for argparse."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable


def count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def positive(text: str) -> float:
    if not 0 < _real(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def between(least: str, most: str) -> Callable[[str], float]:
    """The limits are spelt as the message is to give them."""

    def number(text: str) -> float:
        if not float(least) <= _real(text) <= float(most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {least} to {most}")
        return float(text)

    return number


def _real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
