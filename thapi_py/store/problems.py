"""What went wrong in a recording. A problem's code is for programs, and its text only for people."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

OF_STACKS = "stacks: "  # begins such a line of the warnings file, which has no codes


class Code(StrEnum):
    """The kinds of problem. The values are stored in traces."""

    UNFINISHED = "unfinished"  # a host's trace was never saved
    PARTIAL = "partial"  # some ranks were killed, or never started
    CUT_SHORT = "cut_short"  # the program was stopped; what it had done by then was saved
    ENDED_EARLY = "ended_early"  # the recording was stopped, and the program went on
    TELEMETRY = "telemetry"  # only the telemetry samples are affected
    STACKS = "stacks"  # only stacks and CPU samples are
    CONDENSED = "condensed"  # the totals are whole, and the earlier events were not kept
    OTHER = "other"

    @property
    def is_incomplete(self) -> bool:
        """Whether the trace is of less than a whole run."""
        return self in (Code.UNFINISHED, Code.PARTIAL, Code.CUT_SHORT, Code.ENDED_EARLY)

    @property
    def loses_events(self) -> bool:
        """Whether calls that the program made may be missing."""
        return self not in (Code.CUT_SHORT, Code.TELEMETRY, Code.STACKS, Code.CONDENSED)


class Problem(NamedTuple):
    code: Code
    text: str


NOT_FINISHED = Problem(
    Code.UNFINISHED,
    "the recording did not finish (it was killed, or is still running), so its last events may be missing",
)

# Patterns for the messages of releases that stored no codes. Keep them when today's messages are reworded.
_UNCODED = (
    (Code.UNFINISHED, r"the recording did not finish|the trace is partial: .* did not finish recording"),
    (Code.PARTIAL, r"the trace is partial"),
    (Code.TELEMETRY, r"(on [^:]*: )?telemetry: "),
)


def other(texts: Iterable[str]) -> list[Problem]:
    return [Problem(Code.STACKS if text.startswith(OF_STACKS) else Code.OTHER, text) for text in texts]


def to_json(problems: Sequence[Problem]) -> dict[str, list[str]]:
    """Returns the JSON members that store the problems in a manifest, or in a node's state."""
    return {"problems": [each.text for each in problems], "problem_codes": [each.code for each in problems]}


def from_json(members: Mapping[str, Any]) -> list[Problem]:
    """The reverse of ``to_json``. Raises ValueError or TypeError if the members are damaged."""
    texts = members.get("problems", [])
    if not isinstance(texts, list) or not all(isinstance(each, str) for each in texts):
        raise ValueError(f"{texts!r} is not a list of strings")
    codes = map(_known, members["problem_codes"]) if "problem_codes" in members else map(_code_of, texts)
    return [Problem(*each) for each in zip(codes, texts, strict=True)]


def _known(code: str) -> Code:
    """A later release may add codes without a new format, since the text still tells the user."""
    return Code(code) if code in tuple(Code) else Code.OTHER


def _code_of(sentence: str) -> Code:
    return next((code for code, start in _UNCODED if re.match(start, sentence)), Code.OTHER)
