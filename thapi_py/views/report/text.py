"""Fits text that comes from a trace for the page."""

from __future__ import annotations

import re

from markupsafe import Markup, escape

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


def message(text: str) -> Markup:
    """Returns a sentence of ours as HTML, with code for what it has in backticks.

    Ours stand around whole words, and those within a word are part of a program's name.
    """
    return Markup(re.sub(r"(?<![^\s(])`([^`]+)`(?!\w)", r"<code>\1</code>", str(escape(sentence(text)))))


def left_out(shown: int, count: int, what: str) -> str:
    return f"Left out: {count - shown:,} of {count:,} {what}." if count > shown else ""
