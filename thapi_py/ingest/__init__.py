"""Reads a trace folder into tables or summaries, by running the reader and the backends over it.

``pipeline`` gives each CTF trace to a ``source_reader``, which feeds the reader's records to the importers
and yields batches of rows. ``summarise`` adds the batches up for a tally; ``read_tables`` keeps every row.
``mpi`` matches the ends of messages across hosts.
"""

from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.summaries import save_summary, summarise, work_units
from thapi_py.ingest.whole_tables import read_tables, read_timers, scan_tables
from thapi_py.ingest.window import first_time, in_detail, with_filters
from thapi_py.reader.decoder import ReaderName

__all__ = [
    "ReadOptions",
    "ReaderName",
    "first_time",
    "in_detail",
    "read_tables",
    "read_timers",
    "save_summary",
    "scan_tables",
    "summarise",
    "with_filters",
    "work_units",
]
