class Reader:
    def __init__(
        self,
        trace: object,
        tables: tuple[object, ...],
        rules: tuple[object, ...],
        first_call: int,
        clock_offset: int,
        totals_only: bool,
        /,
    ) -> None: ...
    def read(self, rows: int, /) -> list[tuple[object, object]] | None:
        """Arrow capsules for the calls, their totals, and each table; None after the last batch."""

    def texts(self, first: int, /) -> list[bytes]: ...
    def counters(self) -> dict[str, int]: ...
    def damage(self) -> list[tuple[bytes, int, int]]: ...
