"""Holds more rows than fit in memory, in a temporary file, and gives them back in groups."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
import threading
from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Sequence
from typing import IO

import polars as pl

from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import read_ahead

FAN_OUT = 64
_PART_ROWS = 150_000
_LARGEST_PART = 4  # times that. A bucket with more is divided again


class Buckets:
    """Rows in a file, by the value of ``bucket``. Each bucket keeps their order. Any thread may add some."""

    def __init__(self, scratch: IO[bytes], schema: pl.Schema, bucket: pl.Expr) -> None:
        self._scratch, self._schema, self._bucket = scratch, schema, bucket
        self._lock = threading.Lock()
        self._places: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.heights: Counter[int] = Counter()

    def add(self, rows: pl.DataFrame) -> None:
        """Leaves out the rows whose bucket is null."""
        rows = rows.select(*self._schema, bucket=self._bucket).drop_nulls("bucket")
        for (bucket,), part in rows.partition_by("bucket", as_dict=True, include_key=False).items():
            data = part.write_ipc(None, compression="lz4").getbuffer()
            with self._lock:
                self._places[bucket].append((self._scratch.seek(0, io.SEEK_END), len(data)))
                self._scratch.write(data)
                self._scratch.flush()  # so that a full disk shows here
                self.heights[bucket] += part.height

    def buckets(self) -> list[int]:
        return sorted(self._places)

    def pieces(self, bucket: int, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
        columns = columns or list(self._schema)
        for offset, size in self._places.get(bucket, ()):
            with self._lock:
                self._scratch.seek(offset)
                data = self._scratch.read(size)
            yield pl.read_ipc(data, columns=columns).select(columns)

    def read(self, bucket: int, columns: list[str] | None = None) -> pl.DataFrame:
        empty = self._schema.to_frame().select(columns or list(self._schema))
        return pl.concat([empty, *self.pieces(bucket, columns)])


class Partitions(contextlib.ExitStack):
    """Gives rows back in parts of a bounded size, in the order of ``keys``. Few rows need no file.

    Rows that agree in all the keys are in one part. A key is used only where those before it leave too many.
    """

    def __init__(self, keys: Sequence[pl.Expr]) -> None:
        super().__init__()
        self._keys = keys
        self._lock = threading.Lock()
        self._held: list[pl.DataFrame] = []
        self._held_rows = 0
        self._buckets: Buckets | None = None

    def add(self, rows: pl.DataFrame) -> None:
        with self._lock:
            self._held += [rows] if rows.height else []
            self._held_rows += rows.height
            if self._held_rows > _PART_ROWS:
                self._flush()

    def _flush(self) -> None:
        rows, self._held, self._held_rows = pl.concat(self._held, rechunk=True), [], 0
        with writing():
            if not self._buckets:
                self._buckets = Buckets(scratch_file(self), rows.schema, self._keys[0])
            self._buckets.add(rows)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Each part is read from the file, without the GIL, while the caller works on the one before."""
        return read_ahead(self._parts()) if self._buckets else self._parts()

    def _parts(self) -> Generator[pl.DataFrame]:
        with self._lock:
            if self._buckets and self._held:
                self._flush()
        if not self._buckets:
            yield from [pl.concat(self._held, rechunk=True)] if self._held else []
            return
        gathered: list[pl.DataFrame] = []
        for bucket in self._buckets.buckets():
            height = self._buckets.heights[bucket]
            if gathered and sum(each.height for each in gathered) + height > _PART_ROWS:
                yield _taken(gathered)
            if height <= _LARGEST_PART * _PART_ROWS or len(self._keys) == 1:
                gathered += self._buckets.pieces(bucket)
                continue
            with Partitions(self._keys[1:]) as finer:
                for piece in self._buckets.pieces(bucket):
                    finer.add(piece)
                yield from finer._parts()
        if gathered:
            yield _taken(gathered)


@contextlib.contextmanager
def writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ThapiError(
            f"cannot write a temporary file ({error.strerror}); set THAPI_TMPDIR to a folder with room"
        ) from None


def scratch_file(owner: contextlib.ExitStack) -> IO[bytes]:
    scratch = tempfile.TemporaryFile(dir=os.environ.get("THAPI_TMPDIR") or None)  # noqa: SIM115
    owner.callback(_discard, scratch)
    return scratch


def _discard(scratch: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # closing tries a failed write again
        scratch.close()


def _taken(frames: list[pl.DataFrame]) -> pl.DataFrame:
    whole = pl.concat(frames, rechunk=True)
    frames.clear()
    return whole


def digits_of(number: pl.Expr, most: int) -> list[pl.Expr]:
    """Returns keys that order rows by a number from 0 to ``most``."""
    widths = [most // FAN_OUT**level + 1 for level in range(1, 7)]
    return [number // width for width in dict.fromkeys(widths)]


def hashed(*columns: str | pl.Expr) -> pl.Expr:
    """Faster than the hash of a struct. It holds only within one process."""
    hashes = [(pl.col(each) if isinstance(each, str) else each).hash() for each in columns]
    mixed = hashes[0]
    for each in hashes[1:]:
        mixed = (mixed * pl.lit(0x9E3779B97F4A7C15, pl.UInt64)).xor(each)
    return mixed


def spread_by(*columns: str | pl.Expr) -> list[pl.Expr]:
    """Returns keys that keep together the rows that agree in these."""
    return digits_of(hashed(*columns).hash(), 2**64 - 1)
