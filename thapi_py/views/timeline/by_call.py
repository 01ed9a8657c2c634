"""Stores rows in a temporary file, grouped so that they can be read back by their call's id."""

from __future__ import annotations

import io
import threading
from collections import defaultdict
from typing import IO

import polars as pl

CALLS_PER_BUCKET = 1 << 17


class ByCall:
    """All the rows of one call are in one bucket, in the order in which they were added."""

    def __init__(self, scratch: IO[bytes], schema: pl.Schema) -> None:
        self._scratch, self._schema = scratch, schema
        self._lock = threading.Lock()
        self._places: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def add(self, rows: pl.DataFrame) -> None:
        rows = rows.select(*self._schema, bucket=pl.col("call") // CALLS_PER_BUCKET).drop_nulls("call")
        for (bucket,), part in rows.partition_by("bucket", as_dict=True, include_key=False).items():
            data = part.write_ipc(None, compression="lz4").getbuffer()
            with self._lock:
                self._places[bucket].append((self._scratch.seek(0, io.SEEK_END), len(data)))
                self._scratch.write(data)

    def buckets(self) -> list[int]:
        return sorted(self._places)

    def read(self, bucket: int, columns: list[str] | None = None) -> pl.DataFrame:
        columns = columns or list(self._schema)
        parts = [self._schema.to_frame().select(columns)]
        for offset, size in self._places.get(bucket, ()):
            with self._lock:
                self._scratch.seek(offset)
                data = self._scratch.read(size)
            parts.append(pl.read_ipc(data, columns=columns).select(columns))
        return pl.concat(parts)
