from typing import Self, type_check_only

from thapi_py.base.extensions import Counter, Coverage, DamagedFile, DirectTrace, NativeCut, Settings, Tables

@type_check_only
class AnyReader:
    """The methods that this module's reader shares with that of _babeltrace."""

    def read(self, *, rows: int) -> Tables | None:
        """Returns a batch of about that many rows, or None after the last. Releases the GIL."""

    def texts(self, *, first: int) -> list[bytes]:
        """Returns the strings that text columns refer to by index, from that index on."""

    def counters(self) -> dict[Counter, int]: ...
    def coverage(self) -> Coverage: ...
    def damage(self) -> list[DamagedFile]: ...

class Reader(AnyReader):
    def __new__(cls, *, trace: DirectTrace, settings: Settings) -> Self: ...
    def resume(self, *, coverage: bytes) -> Tables:
        """Reads the carried events, ahead of any ``read``. The last cut has counted their rows."""

    def cut(self, *, held: tuple[int, ...]) -> tuple[NativeCut, Tables]:
        """Follows the last ``read``, with ``most_events``. The tables have what is still open.

        ``held`` has the orders of further records to carry over.
        """

    def leave_cores(self, *, count: int) -> None:
        """Leaves so many cores to other work, as it starts threads. It may be called during ``read``."""
