from typing import Self, type_check_only

from thapi_py.base.extensions import Counter, Coverage, DamagedFile, DirectTrace, Settings, Tables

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
