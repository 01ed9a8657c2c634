"""Limits the length of text that comes from a trace."""

from __future__ import annotations

from thapi_py.base.names import printable, shortened

# In bytes, which escaping may make six times as many.
LONGEST_NAME = 200
_LONGEST_LABEL = 60
_LONGEST_SENTENCE = 800


def name(text: str | None) -> str:
    return shortened(printable("(unknown)" if text is None else text), LONGEST_NAME)


def label(text: str | None) -> str:
    return shortened(name(text), _LONGEST_LABEL)


def sentence(text: str) -> str:
    return shortened(printable(text), _LONGEST_SENTENCE)


def device(host: str | None, number: int | None) -> str:
    known = "" if number is None else f" {number:#x}" if number > 0xFFFF else f" {number}"
    return f"{label(host)} device{known}"


def left_out(shown: int, count: int, what: str) -> str:
    return f"Left out: {count - shown:,} of {count:,} {what}." if count > shown else ""
