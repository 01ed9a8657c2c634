class Lister:
    def __init__(
        self,
        traces: tuple[object, ...],
        formats: list[object],
        region: bytes | None,
        hidden_backends: int,
        begin: int,
        end: int,
        /,
    ) -> None: ...
    def read(self, size: int, /) -> bytes | None:
        """Whole lines, of about that size or none at all; None after the last."""

    def losses(self, trace: int, /) -> tuple[dict[str, int], list[tuple[bytes, int, int]]]: ...
