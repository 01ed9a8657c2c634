"""Numbers a node's stacks and their frames, writes each once, and resolves symbols when asked."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from thapi_py.record.stacks import python_frames
from thapi_py.record.stacks.modules import Code, Module
from thapi_py.store.stacks import CUT, NativeFrame, PythonFrame, Writer

if TYPE_CHECKING:
    from thapi_py.record.stacks.symbols import Symboliser


class Catalogue:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._modules: dict[Module, int] = {}
        self._frames: dict[NativeFrame | PythonFrame, int] = {}
        self._stacks: dict[tuple[int, ...], int] = {}
        self._unresolved: dict[Module, dict[int, int]] = defaultdict(dict)  # frames' ids, by address
        self._symbolisers: dict[Module, Symboliser] = {}
        self._python_frame = functools.cache(lambda data: self._id(python_frames.decoded(data)))
        self._python_stack = functools.lru_cache(1024)(
            lambda data: tuple(map(self._python_frame, python_frames.split(data)))
        )

    def stack(self, native: Iterable[int], python: bytes) -> int:
        """Returns a stack's id, given those of its native frames."""
        frames = (*native, *self._python_stack(python))
        if frames not in self._stacks:
            self._stacks[frames] = len(self._stacks)
            self._writer.stack(self._stacks[frames], frames)
        return self._stacks[frames]

    def frame(self, code: Code | None, address: int) -> int:
        """Returns the id of a native frame, given its mapping and its address in the process."""
        if code is None:
            return self._id(NativeFrame(None, None))
        if code.module not in self._modules:
            self._modules[code.module] = len(self._modules)
            self._writer.module(self._modules[code.module], code.module.path, code.module.is_installed)
        frame = NativeFrame(self._modules[code.module], address - code.bias)
        if frame not in self._frames:
            self._unresolved[code.module][address - code.bias] = self._id(frame)
        return self._frames[frame]

    def _id(self, frame: NativeFrame | PythonFrame) -> int:
        if frame not in self._frames:
            self._frames[frame] = CUT + 1 + len(self._frames)
            self._writer.frame(self._frames[frame], frame)
        return self._frames[frame]

    def resolve(self, is_final: bool) -> Iterator[None]:
        """Writes the symbols of the frames that have none yet. It yields after each module."""
        from thapi_py.record.stacks.symbols import Symboliser  # drgn is not needed while the program runs

        for module in list(self._unresolved):
            frames = self._unresolved.pop(module)
            if module.descriptor is None or not module.is_intact() or not module.segments:
                continue
            symboliser = self._symbolisers.pop(module, None) or Symboliser(module, module.descriptor)
            for address, locations in symboliser.locations(frames).items():
                self._writer.symbols(frames[address], locations)
            if not is_final:
                self._symbolisers[module] = symboliser
            yield
