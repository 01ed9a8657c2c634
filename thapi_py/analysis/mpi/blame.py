"""Adds waits up by the rank that caused them, and by the rank that had them."""

from __future__ import annotations

import polars as pl

from thapi_py.analysis.mpi.results import Blame, RankBlame
from thapi_py.tables.mpi import WAIT_KINDS

# A shorter wait is about what a message takes anyway, so no balance would win it.
_LATENCY = 20_000
_MOST_LONGEST = 20_000


class WaitTotals:
    """``longest`` has the longest waits, and ``beyond_latency`` each rank's time in those that are long."""

    def __init__(self) -> None:
        self._caused = pl.DataFrame(schema={"rank": pl.Int32, "kind": pl.String, "duration": pl.Int64})
        self._waited = pl.DataFrame(schema={"rank": pl.Int32, "duration": pl.Int64, "long": pl.Int64})
        self._errors = self._between_hosts = 0
        self.longest: pl.DataFrame | None = None

    def add(self, waits: pl.DataFrame) -> None:
        """The rows have the columns of ``ingest.mpi.waits``."""
        duration = pl.col("duration")
        caused = waits.select(rank="culprit", kind=pl.col("kind").cast(pl.String), duration=duration)
        self._caused = pl.concat([self._caused, caused]).group_by("rank", "kind").sum()
        waited = waits.select("rank", duration, long=pl.when(duration > _LATENCY).then(duration))
        self._waited = pl.concat([self._waited, waited]).group_by("rank").sum()
        errors = waits["clock_error"].filter(waits["clock_error"] > 0)
        self._errors += int(errors.sum())
        self._between_hosts += len(errors)
        held = [] if self.longest is None else [self.longest]
        self.longest = pl.concat([*held, waits.filter(duration > _LATENCY)]).top_k(_MOST_LONGEST, by=duration)

    @property
    def beyond_latency(self) -> list[int]:
        return self._waited["long"].to_list()

    def blame(self, is_estimate: bool, notes: list[str]) -> Blame:
        caused = {(rank, kind): time for rank, kind, time in self._caused.iter_rows()}
        waited = dict(self._waited.select("rank", "duration").iter_rows())
        ranks = [
            RankBlame(rank, waited=waited.get(rank, 0), **{k: caused.get((rank, k), 0) for k in WAIT_KINDS})
            for rank in waited.keys() | {rank for rank, _ in caused}
        ]
        ranks.sort(key=lambda each: (each.waited - each.caused, each.rank))
        return Blame(ranks, is_estimate, self._errors // max(1, self._between_hosts), notes)
