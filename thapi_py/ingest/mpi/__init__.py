"""Matches the MPI operations of all hosts into the tables ``messages`` and ``waits``.

``channels`` numbers each host's operations by MPI's ordering rule, and ``absences`` adds when their processes
were outside MPI. ``matching`` joins equal numbers, ``clock_bounds`` and ``clocks`` estimate the hosts'
offsets from the pairs, and ``waits`` compares times. ``condensing`` makes a host's summary. Rows wait on disk
between the steps, so memory is bounded.
"""

from thapi_py.ingest.mpi.channels import passing
from thapi_py.ingest.mpi.matching import Matcher, has_operations, read

__all__ = ["Matcher", "has_operations", "passing", "read"]
