"""Lists the events of several CTF traces, merged by time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.base.extensions import EventClass
from thapi_py.base.filters import Window
from thapi_py.reader import _listing, damage
from thapi_py.reader.bytecode import Compiler, Unsupported
from thapi_py.reader.direct import FIRST_FREE, PID, TID, Description, Extent, stream_files
from thapi_py.reader.formats import Formats
from thapi_py.reader.lines import EventFormat, LineCompiler
from thapi_py.reader.metadata import Metadata, damaged
from thapi_py.reader.plan import Plan
from thapi_py.reader.tsdl import MetadataError, Type

_CHUNK = 1 << 16  # what a pipe holds
_LATEST = 2**63 - 1


class _Lines(Description):
    def __init__(
        self,
        folders: Sequence[Path],
        metadata: Metadata,
        extent: Extent | None,
        formats: Formats,
        format_of: Callable[[str], EventFormat],
    ) -> None:
        self.folders, self.host = folders, metadata.hostname
        self._formats, self._format_of = formats, format_of
        with self._explained():
            if metadata.is_ctf2:
                raise Unsupported("it is CTF 2")
            super().__init__(metadata, extent or stream_files(folders), Plan([], []))

    def _compiler(self) -> Compiler:
        compiler = super()._compiler()
        compiler.widest_unaligned = LineCompiler.widest_unaligned
        return compiler

    def _event_class(self, stream: int, number: int) -> EventClass | None:
        with self._explained():
            return super()._event_class(stream, number)

    def _compiled(self, name: str, scopes: list[Type | None]) -> Compiler:
        compiler = LineCompiler(self._byte_order, FIRST_FREE, self._formats, self._format_of(name))
        compiler.line(self.host, name, scopes[:-1], scopes[-1])
        compiler.load("vpid", PID)
        compiler.load("vtid", TID)
        return compiler

    @contextmanager
    def _explained(self) -> Iterator[None]:
        folder = self.folders[0]
        try:
            yield
        except MetadataError as error:
            raise damaged(folder / "metadata", error) from None
        except Unsupported as error:
            raise ThapiError(f"cannot list {folder}, because {error}; run `babeltrace2` on it") from None
        except OSError as error:
            raise ThapiError(
                f"cannot read {error.filename}: {error.strerror}; check its permissions"
            ) from None


class Listing:
    """Writes a line for each event of ``traces``, which are given as folders, metadata and extent.

    ``format_of`` gives an event's format by its name. ``hidden`` has the numbers of backends to leave out.
    """

    def __init__(
        self,
        traces: Iterator[tuple[Sequence[Path], Metadata, Extent | None]],
        format_of: Callable[[str], EventFormat],
        hidden: Sequence[int] = (),
        region: str | None = None,
        window: Window = (None, None),
    ) -> None:
        formats = Formats()
        self._traces = [_Lines(*trace, formats, format_of) for trace in traces]
        begin, end = window
        self._lister = _listing.Lister(
            traces=tuple(each.native for each in self._traces),
            formats=formats.native,
            region=None if region is None else region.encode(errors="surrogateescape"),
            hidden_backends=sum(1 << number for number in set(hidden)),
            begin=-_LATEST - 1 if begin is None else min(begin, _LATEST),
            end=_LATEST if end is None else min(end, _LATEST),
        )

    def chunks(self) -> Iterator[bytes]:
        """Yields whole lines, in UTF-8."""
        while (chunk := self._lister.read(size=_CHUNK)) is not None:
            if chunk:
                yield chunk

    def losses(self) -> Iterator[tuple[str | None, dict[str, int], list[damage.Damage]]]:
        """Yields each trace's host, its counts of losses so far, and its damaged files."""
        for index, trace in enumerate(self._traces):
            losses = self._lister.losses(trace=index)
            yield trace.host, dict(losses["counters"].items()), damage.found(trace.folders, losses["damage"])
