"""What is known of a trace's MPI communication. Times are nanoseconds, and ranks are those of the world."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl


@dataclass(frozen=True)
class Matrix:
    """Who sent how much to whom, in point-to-point messages."""

    ranks: int
    block: int  # a power of two. Each row and column stands for this many ranks, so there are at most 128
    # source and destination, each the first rank of its block; messages; bytes. Empty cells have no row.
    cells: pl.DataFrame
    # size_class, messages and bytes, in order of class. Class 0 has the empty messages, and class n those
    # of 2**(n - 1) to 2**n - 1 bytes. Empty classes have no row.
    sizes: pl.DataFrame


class RankBlame(NamedTuple):
    rank: int
    late_sender: int  # these three are how long it made other ranks wait, added up over those
    late_receiver: int
    collective: int
    waited: int  # how long it waited for others

    @property
    def caused(self) -> int:
        return self.late_sender + self.late_receiver + self.collective


@dataclass(frozen=True)
class Blame:
    # Those that caused or had a wait. The first has the greatest ``caused - waited``: a rank that is late
    # because it waited only passes a delay on.
    ranks: list[RankBlame] = field(default_factory=list)
    is_estimate: bool = False  # it comes from the sample of operations that a job's summaries keep
    clock_error: int = 0  # the mean error of the waits between hosts
    notes: list[str] = field(default_factory=list)  # a sentence on each thing that it lacks


@dataclass(frozen=True)
class Communication:
    matrix: Matrix | None  # None without point-to-point messages
    blame: Blame
