"""Reads one CTF trace, a batch at a time, through either front end."""

from __future__ import annotations

import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import polars as pl

from thapi_py.base import extensions
from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import read_ahead
from thapi_py.reader import _direct, damage
from thapi_py.reader.bytecode import Unsupported
from thapi_py.reader.direct import Description, Extent, stream_files
from thapi_py.reader.metadata import Metadata, damaged
from thapi_py.reader.plan import Part, Plan, Record
from thapi_py.reader.shadow import Shadows
from thapi_py.reader.tsdl import MetadataError

ReaderName = Literal["auto", "direct", "babeltrace2"]
_NULL = pl.Series([None], dtype=pl.UInt64)


@dataclass(frozen=True)
class StreamOptions:
    reader: ReaderName = "auto"
    batch_size: int = 1 << 17  # rows, roughly
    sums_calls: bool = False  # the calls that succeeded may come as totals, and not as rows


@dataclass(frozen=True)
class RawBatch:
    # id, pid, tid, function, start, duration, depth, api_depth, path, stack and result, in order of exit
    calls: pl.DataFrame
    polls: pl.DataFrame  # folded ones: those columns, and count, min_duration and max_duration
    totals: pl.DataFrame  # pid, tid, function, count, total, min and max of the calls that were summed
    returns: pl.DataFrame  # pid, return_call, return_start and return_absence: see ``Request.attending``
    records: Mapping[Record, pl.DataFrame]
    is_carried: bool = False  # its events are those that a cut carried over, whose rows have been counted


@dataclass(frozen=True)
class _Exported:
    capsules: extensions.ArrowCapsules

    def __arrow_c_array__(self, requested_schema: object = None) -> extensions.ArrowCapsules:
        return self.capsules


class Stream:
    """Reads the trace whose parts are ``folders``. Calls are numbered from ``first_call``."""

    def __init__(
        self,
        folders: Sequence[Path],
        metadata: Metadata,
        plan: Plan,
        options: StreamOptions,
        first_call: int = 0,
        extent: Extent | None = None,
    ) -> None:
        self._folders, self._extent = folders, extent
        self._folder = folders[0]
        self._plan = plan
        self._batch_size = options.batch_size
        self._texts = pl.Series(dtype=pl.String)
        self._shadows = Shadows(folders, plan.struct_fields())
        settings = plan.native(
            first_call=first_call, clock_offset=metadata.clock_offset, totals_only=options.sums_calls
        )
        with self._explained():
            self._reader = self._open(metadata, settings, options.reader)

    def _open(
        self, metadata: Metadata, settings: extensions.Settings, choice: ReaderName
    ) -> _direct.AnyReader:
        try:
            if metadata.is_ctf2:
                raise Unsupported("it is CTF 2, which needs babeltrace2 2.1")
            files = stream_files(self._folders)
            if choice != "babeltrace2":
                trace = Description(metadata, self._extent or files, self._plan).native
                return _direct.Reader(trace=trace, settings=settings)
            if self._extent and self._extent.positions:
                raise RuntimeError("a part of it was condensed")
            _require_whole(metadata, files)
        except Unsupported:
            if choice == "direct":
                raise
        if metadata.is_cut:  # on which babeltrace2 would spin
            raise RuntimeError("its metadata is cut short")
        with self._shadows.opening() as shown:
            whole = extensions.BabeltraceTrace(
                folders=tuple(map(os.fsencode, shown)), is_ctf2=metadata.is_ctf2
            )
            return _open_with_babeltrace(whole, settings)

    def batches(self) -> Generator[RawBatch, None, None]:
        """Yields at least one batch. The next is decoded on another thread while the caller uses this one."""
        if self._extent and self._extent.positions and isinstance(self._reader, _direct.Reader):
            with self._explained():
                tables = self._reader.resume(coverage=self._extent.coverage)
            yield replace(self._batch(tables, self._reader.texts(first=0)), is_carried=True)
        with closing(read_ahead(self._decoded())) as decoded:
            yield from itertools.starmap(self._batch, decoded)

    def cut(self, held: Iterable[int]) -> tuple[extensions.NativeCut, RawBatch]:
        """Follows ``batches``, for an extent with ``most_events``. See ``_direct.Reader.cut``."""
        assert isinstance(self._reader, _direct.Reader)
        with self._explained():
            cut, tables = self._reader.cut(held=tuple(held))
        return cut, self._batch(tables, [])

    def _batch(self, tables: extensions.Tables, new_texts: list[bytes]) -> RawBatch:
        if new_texts:
            self._texts.extend(pl.Series([each.decode(errors="backslashreplace") for each in new_texts]))
        own = (tables["calls"], tables["polls"], tables["totals"], tables["returns"])
        calls, polls, totals, returns, *frames = (
            pl.DataFrame(_Exported(each)) for each in (*own, *tables["records"])
        )
        records = zip(self._plan.records, frames, strict=True)
        completed = {record: self._completed(record, rows) for record, rows in records}
        return RawBatch(calls, polls, totals, returns, completed)

    def _decoded(self) -> Generator[tuple[extensions.Tables, list[bytes]]]:
        """Yields each batch's tables, with the texts that are new in it."""
        known_texts = len(self._texts)
        with self._explained():
            while (tables := self._reader.read(rows=self._batch_size)) is not None:
                new_texts = self._reader.texts(first=known_texts)
                known_texts += len(new_texts)
                yield tables, new_texts

    def counters(self) -> dict[str, int]:
        """Events and bytes read, unmatched exits, and losses, so far."""
        return dict(self._reader.counters().items())

    def coverage(self) -> extensions.Coverage:
        return self._reader.coverage()

    def damage(self) -> list[damage.Damage]:
        is_partial = self._extent and self._extent.most_events  # the indexes are of files that were not read
        return damage.found([] if is_partial else self._folders, self._reader.damage())

    def _completed(self, record: Record, frame: pl.DataFrame) -> pl.DataFrame:
        """Returns the rows with texts in place of their ids, and nulls for details that were not read."""
        columns = self._plan.columns(record)
        for name, column in columns.items():  # with_columns would run a query for each, even if it is empty
            if column.part == Part.TEXT:
                frame.replace_column(
                    frame.get_column_index(name), self._texts.gather(frame[name]).alias(name)
                )
        unread = (name for name in record.details if name not in columns)
        return frame.hstack([_NULL.new_from_index(0, frame.height).alias(name) for name in unread])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MetadataError as error:
            raise damaged(self._folder / "metadata", error) from None
        except Unsupported as error:
            raise ThapiError(
                f"the direct reader cannot read {self._folder}, because {error}; "
                "use `iprof --reader babeltrace2`"
            ) from None
        except NotImplementedError as version:
            raise ThapiError(
                f"{self._folder} is CTF 2, which needs babeltrace2 2.1 and this is {version}; upgrade it, "
                "or record with `lttng create --trace-format=ctf-1.8`"
            ) from None
        except RuntimeError as error:
            reason = self._shadows.with_real_paths(" ".join(str(error).split()))
            raise ThapiError(
                f"babeltrace2 cannot read {self._folder} ({reason}); try `iprof --reader direct`"
            ) from None
        except OSError as error:
            raise ThapiError(
                f"cannot read {error.filename}: {error.strerror}; check its permissions"
            ) from None


def _require_whole(metadata: Metadata, files: Sequence[Path]) -> None:
    """Raises if the trace is damaged, since babeltrace2 could then abort or hang this process."""
    plan = Plan([], [])
    reader = _direct.Reader(trace=Description(metadata, files, plan).native, settings=plan.native())
    while reader.read(rows=1 << 17) is not None:
        pass
    for each in map(damage.described, reader.damage()):
        raise RuntimeError(f"{each.file} is {each.state}")


def _open_with_babeltrace(
    trace: extensions.BabeltraceTrace, settings: extensions.Settings
) -> _direct.AnyReader:
    # Its Python plugin loader would start a second interpreter inside this one.
    os.environ.setdefault("LIBBABELTRACE2_DISABLE_PYTHON_PLUGINS", "1")
    try:
        from thapi_py.reader._babeltrace import Reader
    except ImportError as error:
        cure = "install libbabeltrace2-dev, then reinstall thapi-py"
        if not isinstance(error, ModuleNotFoundError):
            cure = f"load its module, or {cure}"
        raise ThapiError(f"this needs babeltrace2 ({error}); {cure}") from None
    return Reader(trace=trace, settings=settings)
