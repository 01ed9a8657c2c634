from typing import Self

from thapi_py.base.extensions import DirectTrace, Losses, ValueFormat

class Lister:
    def __new__(
        cls,
        *,
        traces: tuple[DirectTrace, ...],
        formats: list[ValueFormat],
        region: bytes | None,
        hidden_backends: int,
        begin: int,
        end: int,
    ) -> Self:
        """A trace's ``event_class`` may append to ``formats``. ``hidden_backends`` has a bit for each."""

    def read(self, *, size: int) -> bytes | None:
        """Returns whole lines, of about that size or none at all; None after the last."""

    def losses(self, *, trace: int) -> Losses: ...
