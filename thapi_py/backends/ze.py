"""Imports Level Zero calls. commands.py reads the device commands that our tracer writes."""

from __future__ import annotations

from thapi_py.backends.base import Importer
from thapi_py.backends.needs import LevelZeroNeeds

NOT_READY = 1
# The two answers of a call that asks a yes-or-no question.
_QUERY_TRUE, _QUERY_FALSE = 0x78000022, 0x78000023
_QUERY_TRUE_EXP, _QUERY_FALSE_EXP = 0x7FFF0000, 0x7FFF0001


class LevelZero(LevelZeroNeeds, Importer):
    successes = (0, NOT_READY, _QUERY_TRUE, _QUERY_FALSE, _QUERY_TRUE_EXP, _QUERY_FALSE_EXP)
