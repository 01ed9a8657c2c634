"""Works on more rows than fit in memory, a part at a time.

A stream of parts always has at least one, so that its columns are known. Any part may be empty.
"""

from __future__ import annotations

import contextlib
import io
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import IO, NamedTuple

import polars as pl

from thapi_py.base.parallel import Progress
from thapi_py.tables import spill

PART_ROWS = 1 << 16
_BLOCKS_IN_PART = 8
_MOST_OPEN = 16  # blocks whose keys overlap, and which are therefore in memory at once

Parts = Iterable[pl.DataFrame]


class _Block(NamedTuple):
    offset: int
    size: int
    first: int  # key
    last: int


class Rows:
    """Keeps rows, in a temporary file if they are many, and gives them back in parts as often as asked.

    They come in the order of the integer column ``key`` and then of ``ties``, or else as they were added.
    Rows with the same key are in one part. Any thread may add some. ``on_progress`` is told 0 for each part,
    so that it can raise.
    """

    def __init__(
        self, on_progress: Progress, parts: Parts = (), key: str | None = None, ties: Sequence[pl.Expr] = ()
    ) -> None:
        self._on_progress, self._key, self._ties = on_progress, key, ties
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._runs: list[list[_Block]] = []  # each is in order
        # The file has only the numbers of categories. This frame's types keep their texts alive.
        self._held = pl.DataFrame()
        self.height = 0
        for part in parts:
            self.add(part)

    def add(self, rows: pl.DataFrame) -> None:
        with self._lock:
            self.height += rows.height
            if not self._held.width:
                self._held = rows.clear()
            if rows.height:
                # This copies: a column that shares the reader's buffer would keep its whole batch.
                self._held = pl.concat([self._held, rows], rechunk=True)
            if self._held.height >= PART_ROWS:
                self._flush()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._key is None:
            return self.select(*self._held.columns)
        return (part for (part,), _ in aligned(self))

    def select(self, *columns: str) -> Iterator[pl.DataFrame]:
        """Reads only these columns, of rows that have no key."""
        for run in self._runs:
            yield from (self._named(self._read(block, list(columns))).select(columns) for block in run)
        yield self._held.select(columns)

    def backwards(self) -> Iterator[pl.DataFrame]:
        """Of rows that have no key."""
        yield self._held.reverse()
        for run in reversed(self._runs):
            yield from (self._named(self._read(block)).reverse() for block in reversed(run))

    def _flush(self) -> None:
        rows, self._held = self._held, self._held.clear()
        self._runs.append(self._write(self._sorted(rows)))

    def _sorted(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self._key is None or (rows[self._key][1:] > rows[self._key][:-1]).all():
            return rows
        return rows.sort(self._key, *self._ties)

    def _write(self, rows: pl.DataFrame) -> list[_Block]:
        blocks, numbers = [], _numbers(rows)
        with spill.writing():
            if not self._file:
                self._file = spill.scratch_file(owner := contextlib.ExitStack())
                weakref.finalize(self, owner.close)
            for block in numbers.iter_slices(-(-PART_ROWS // (_BLOCKS_IN_PART if self._key else 1))):
                data = block.write_ipc_stream(None, compression="lz4").getbuffer()
                first, last = (block[self._key][at] if self._key else 0 for at in (0, -1))
                blocks.append(_Block(self._file.seek(0, io.SEEK_END), len(data), first, last))
                self._file.write(data)
            self._file.flush()  # so that a full disk shows here
        return blocks

    def _read(self, block: _Block, columns: list[str] | None = None) -> pl.DataFrame:
        assert self._file
        self._on_progress(0)
        self._file.seek(block.offset)
        return pl.read_ipc_stream(self._file.read(block.size), columns=columns)

    def _named(self, numbers: pl.DataFrame) -> pl.DataFrame:
        types = self._held.select(numbers.columns).schema.items()
        return numbers.with_columns(
            pl.col(name).cat.to(dtype) for name, dtype in types if isinstance(dtype, pl.Categorical | pl.Enum)
        )

    def _blocks(self) -> list[_Block]:
        """Returns all blocks, after merging runs until few overlap. Rows that came in order need none."""
        if self._runs and self._held.height:
            self._flush()
        while _most_open(blocks := [block for run in self._runs for block in run]) > _MOST_OPEN:
            groups = [self._runs[at : at + _MOST_OPEN] for at in range(0, len(self._runs), _MOST_OPEN)]
            self._runs = [self._merged([block for run in runs for block in run]) for runs in groups]
        return blocks

    def _merged(self, blocks: list[_Block]) -> list[_Block]:
        return [block for (part,), _ in _in_order([self], [blocks]) for block in self._write(part)]


def _numbers(rows: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([each.to_physical() for each in rows])


def _most_open(blocks: list[_Block]) -> int:
    edges = sorted(edge for each in blocks for edge in ((each.first, 1), (each.last, -1)))
    return max(accumulate(change for _, change in edges), default=0)


def aligned(*tables: Rows) -> Iterator[tuple[list[pl.DataFrame], int | None]]:
    """Yields a part of each table, all for one range of keys, and the key at which the next range begins."""
    return _in_order(tables, [each._blocks() for each in tables])


def _in_order(
    tables: Sequence[Rows], blocks: list[list[_Block]]
) -> Iterator[tuple[list[pl.DataFrame], int | None]]:
    empties = [_numbers(each._held.clear()) for each in tables]
    opened = [[_numbers(each._sorted(each._held))] for each in tables]

    def taken(bound: int | None) -> Iterator[pl.DataFrame]:
        for table, empty, frames in zip(tables, empties, opened, strict=True):
            key = str(table._key)
            cuts = [
                each.height
                if bound is None or each.is_empty() or each[key][-1] < bound
                else each[key].search_sorted(bound, "left")
                for each in frames
            ]
            before = [each[:cut] for each, cut in zip(frames, cuts, strict=True)]
            frames[:] = [each[cut:] for each, cut in zip(frames, cuts, strict=True) if cut < each.height]
            yield table._named(table._sorted(pl.concat([empty, *before], rechunk=True)))

    fresh = 0
    for first, number, block in sorted(
        (each.first, at, each) for at, own in enumerate(blocks) for each in own
    ):
        if fresh >= PART_ROWS:
            yield list(taken(first)), first
            fresh = 0
        opened[number].append(tables[number]._read(block))
        fresh += opened[number][-1].height
    yield list(taken(None)), None


def continued(parts: Parts, **columns: pl.Expr) -> Iterator[pl.DataFrame]:
    """Computes the columns with the last row of the parts before in front.

    So ``shift()`` sees that row, and a column that is replaced by its ``cum_sum()``, ``cum_max()`` or
    ``forward_fill()`` runs on through all parts.
    """
    last: list[pl.DataFrame] = []
    for part in parts:
        rows = pl.concat([*last, part], rechunk=True).with_columns(**columns)
        last = [rows.tail(1).select(part.columns)]
        yield rows[rows.height - part.height :]


def reduced(parts: Parts, by: Sequence[str], *merges: pl.Expr) -> pl.DataFrame:
    """Groups all parts. Each merge is a sum, a minimum or a maximum that keeps its column's name."""
    held: list[pl.DataFrame] = []
    for part in parts:
        held.append(part.group_by(by).agg(merges))
        # Each group is merged a bounded number of times on average, however many there are.
        if len(held) > 8 and sum(each.height for each in held[1:]) >= held[0].height:
            held = [pl.concat(held).group_by(by).agg(merges)]
    return pl.concat(held).group_by(by).agg(merges) if len(held) > 1 else held[0]
