"""Opens a CTF trace with either front end, and decodes its batches on another thread. It loads no Polars."""

from __future__ import annotations

import importlib
import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from thapi_py.base import extensions
from thapi_py.base.errors import ThapiError
from thapi_py.reader import _direct, damage
from thapi_py.reader.bytecode import Unsupported
from thapi_py.reader.direct import Description, Extent, stream_files
from thapi_py.reader.metadata import Metadata, damaged
from thapi_py.reader.plan import Plan
from thapi_py.reader.shadow import Shadows
from thapi_py.reader.tsdl import MetadataError

ReaderName = Literal["auto", "direct", "babeltrace2"]


@dataclass(frozen=True)
class StreamOptions:
    reader: ReaderName = "auto"
    batch_size: int = 1 << 17  # rows, roughly
    sums_calls: bool = False  # the calls that succeeded may come as totals, and not as rows
    sums_records: bool = False  # and so may the records that have ``sums``


class Task(NamedTuple):
    """All that decides what a decoder gives."""

    folders: Sequence[Path]
    extent: Extent | None
    options: StreamOptions
    settings: extensions.Settings

    @classmethod
    def of(
        cls,
        folders: Sequence[Path],
        metadata: Metadata,
        plan: Plan,
        options: StreamOptions,
        first_call: int = 0,
        extent: Extent | None = None,
    ) -> Task:
        settings = plan.native(
            first_call=first_call,
            clock_offset=metadata.clock_offset,
            totals_only=options.sums_calls,
            sums_records=options.sums_records,
        )
        return cls(folders, extent, options, settings)


class Decoder:
    def __init__(self, task: Task, metadata: Metadata, plan: Plan) -> None:
        self._task, self._folder = task, task.folders[0]
        self._shadows = Shadows(task.folders, plan.struct_fields())
        self._thread = ThreadPoolExecutor(1)
        self._first: Future[extensions.Tables | None] | None = None
        self.direct: _direct.Reader | None = None  # the reader, if it is that one
        with self.explained():
            self.reader = self._open(metadata, plan)

    def _open(self, metadata: Metadata, plan: Plan) -> _direct.AnyReader:
        folders, extent, options, settings = self._task
        choice = options.reader
        try:
            if metadata.is_ctf2:
                raise Unsupported("it is CTF 2, which needs babeltrace2 2.1")
            files = stream_files(folders)
            if choice != "babeltrace2":
                trace = Description(metadata, extent or files, plan).native
                self.direct = _direct.Reader(trace=trace, settings=settings)
                return self.direct
            if extent and extent.positions:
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

    def begin(self) -> None:
        """Starts on the first batch. Until ``hand_over``, it leaves a core to the caller."""
        self._leave_cores(1)
        self._first = self._thread.submit(self._read)

    @property
    def is_begun(self) -> bool:
        """Whether it has started on a first batch that nobody has taken."""
        return self._first is not None

    def hand_over(self, task: Task) -> bool:
        """Returns whether it has begun just this task."""
        self._leave_cores(0)
        return self.is_begun and task == self._task

    def _leave_cores(self, count: int) -> None:
        if self.direct:
            self.direct.leave_cores(count=count)

    def batches(self, known_texts: int) -> Generator[tuple[extensions.Tables, list[bytes]]]:
        """Yields each batch's tables, with the texts that are new in it. Meanwhile it decodes the next."""
        coming, self._first = self._first or self._thread.submit(self._read), None
        with self._thread:
            while (tables := coming.result()) is not None:
                new_texts = self.reader.texts(first=known_texts)
                known_texts += len(new_texts)
                coming = self._thread.submit(self._read)
                yield tables, new_texts

    def _read(self) -> extensions.Tables | None:
        with self.explained():
            return self.reader.read(rows=self._task.options.batch_size)

    @contextmanager
    def explained(self) -> Iterator[None]:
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
    require_babeltrace()
    # Its Python plugin loader would start a second interpreter inside this one.
    os.environ.setdefault("LIBBABELTRACE2_DISABLE_PYTHON_PLUGINS", "1")
    from thapi_py.reader._babeltrace import Reader

    return Reader(trace=trace, settings=settings)


def require_babeltrace() -> None:
    try:
        importlib.import_module("thapi_py.reader._babeltrace")
    except ImportError as error:
        cure = "install libbabeltrace2-dev, then install thapi-py from source"
        if not isinstance(error, ModuleNotFoundError):
            cure = f"load its module, or {cure}"
        raise ThapiError(f"this needs babeltrace2 ({error}); {cure}") from None
