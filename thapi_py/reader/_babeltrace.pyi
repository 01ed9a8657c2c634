class Reader:
    def __init__(
        self,
        folders: tuple[bytes, ...],
        tables: tuple[object, ...],
        rules: tuple[object, ...],
        first_call: int,
        /,
    ) -> None: ...
    def read(self, events: int, /) -> list[tuple[object, object]] | None:
        """Arrow capsules for the calls and then for each table; None after the last batch."""

    def texts(self, first: int, /) -> list[bytes]: ...
    def counters(self) -> dict[str, int]: ...
