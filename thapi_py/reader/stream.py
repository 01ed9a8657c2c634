"""Reads one CTF trace, a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from thapi_py.errors import ThapiError
from thapi_py.reader.plan import Part, Plan, Record
from thapi_py.reader.shadow import Shadows

if TYPE_CHECKING:
    from thapi_py.reader._babeltrace import Reader

BATCH_SIZE = 1 << 19


@dataclass(frozen=True)
class RawBatch:
    """``calls`` has id, pid, tid, function, start, duration, depth and result, in order of exit."""

    calls: pl.DataFrame
    records: Mapping[Record, pl.DataFrame]


@dataclass(frozen=True)
class _Exported:
    capsules: tuple[object, object]

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self.capsules


class Stream:
    """``folders`` are the parts of one trace. Calls are numbered from ``first_call``."""

    def __init__(self, folders: Sequence[Path], plan: Plan, first_call: int = 0) -> None:
        self._folder = folders[0]
        self._plan = plan
        self._texts = pl.Series(dtype=pl.String)
        self._shadows = Shadows(folders, plan.struct_fields())
        try:
            with self._shadows.opening() as shown:
                paths = tuple(map(os.fsencode, shown))
                self._reader = reader_type()(paths, plan.native_tables(), plan.native_rules(), first_call)
        except RuntimeError as error:
            raise self._unreadable(error) from None

    def batches(self, size: int = BATCH_SIZE) -> Iterator[RawBatch]:
        """Each batch covers ``size`` events. There is always at least one."""
        while True:
            try:
                tables = self._reader.read(size)
            except RuntimeError as error:
                raise self._unreadable(error) from None
            if tables is None:
                return
            calls, *frames = (pl.DataFrame(_Exported(each)) for each in tables)
            if new := self._reader.texts(len(self._texts)):
                self._texts.extend(pl.Series([each.decode(errors="backslashreplace") for each in new]))
            records = zip(self._plan.records, frames, strict=True)
            yield RawBatch(calls, {record: self._with_texts(record, frame) for record, frame in records})

    def counters(self) -> dict[str, int]:
        """Events, unmatched exits, lost events and lost packets, so far."""
        return self._reader.counters()

    def _with_texts(self, record: Record, frame: pl.DataFrame) -> pl.DataFrame:
        names = [name for name, column in record.columns.items() if column.part == Part.TEXT]
        return frame.with_columns(self._texts.gather(frame[name]).alias(name) for name in names)

    def _unreadable(self, error: RuntimeError) -> ThapiError:
        reason = self._shadows.with_real_paths(" ".join(str(error).split()))
        return ThapiError(f"cannot read {self._folder}: {reason}")


def reader_type() -> type[Reader]:
    # Its Python plugin loader would start a second interpreter inside this one.
    os.environ.setdefault("LIBBABELTRACE2_DISABLE_PYTHON_PLUGINS", "1")
    try:
        from thapi_py.reader._babeltrace import Reader
    except ImportError as error:
        raise ThapiError(
            f"cannot read traces ({error}); install libbabeltrace2-dev, then reinstall thapi-py"
        ) from None
    return Reader
