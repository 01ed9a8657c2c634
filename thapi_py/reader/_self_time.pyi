from typing import type_check_only

from thapi_py.base.extensions import ArrowStream

@type_check_only
class Timer:
    """A capsule that holds the time that each thread has spent in calls so far."""

def create(*, file: int) -> Timer:
    """``file`` is the descriptor of a temporary file, which takes the older intervals."""

def add(*, timer: Timer, spans: ArrowStream, self_times: bytearray) -> int:
    """Writes a native i64 to ``self_times`` for each span. Returns an errno, or 0.

    ``spans`` has the columns thread, start and duration, with no nulls.
    """

def store(*, timer: Timer, now: int, open: dict[int, bytes]) -> list[bytes]:
    """Empties the timer into a few spans, as in native/spans.h. Raises OSError.

    ``open`` has, by thread, the starts of the calls that have not ended, as native i64 in order.
    """

def restore(*, timer: Timer, spans: bytes) -> None: ...
