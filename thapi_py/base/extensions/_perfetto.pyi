from typing import type_check_only

from thapi_py.base.extensions import ArrowStream, Encoded, Layout

@type_check_only
class Sequence:
    """A capsule that holds a packet sequence's interned texts and lanes."""

def new_sequence(*, id: int) -> Sequence: ...
def encode(*, sequence: Sequence, rows: ArrowStream, layout: Layout) -> Encoded:
    """views/timeline/perfetto.py lists the columns that each layout needs. Releases the GIL."""
