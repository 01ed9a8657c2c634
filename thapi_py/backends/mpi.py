"""Imports MPI calls. shared.py reads the traffic that our tracer writes."""

from __future__ import annotations

import re

from thapi_py.backends.base import Importer

_RETURNS_A_VALUE = re.compile(r"P?MPI_(Wtime|Wtick|Aint_add|Aint_diff|(?!Status_)\w+_(c2f|f2c))")


class Mpi(Importer):
    result_field = "mpiResult"

    def has_status(self, function: str) -> bool:
        return not _RETURNS_A_VALUE.fullmatch(function)
