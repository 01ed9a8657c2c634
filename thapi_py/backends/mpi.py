"""MPI. Our tracer writes its traffic in the shared form, which shared.py reads."""

from __future__ import annotations

from thapi_py.backends.base import Analysis, Context
from thapi_py.backends.mpi_calls import Mpi
from thapi_py.backends.mpi_upstream import UpstreamMpi


def analysis(context: Context, own_trace: bool) -> Analysis:
    return Mpi(context) if own_trace else UpstreamMpi(context)
