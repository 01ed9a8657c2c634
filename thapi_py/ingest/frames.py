"""Turns a recorded stack into source-level frames, with inlined functions and Python's in their place."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from thapi_py.store.stacks import CUT, Contents, Location, NativeFrame, PythonFrame

CUT_NAME = "(outer frames not recorded)"
_EVALUATOR = "_PyEval_EvalFrameDefault"
_INTERPRETER = re.compile(r"(lib)?python[\d.]*[dm]?(\.so.*)?")
_C_LIBRARY = re.compile(r"(libc|libm|libpthread|ld)[-.].*")


class Frame(NamedTuple):
    function: str | None
    file: str | None = None
    line: int | None = None
    module: str | None = None  # None for Python, and for code that is in no file
    offset: int | None = None
    is_inlined: bool = False
    is_installed: bool = False

    @property
    def is_python(self) -> bool:
        return self.module is None and self.file is not None

    @property
    def module_name(self) -> str:
        return os.path.basename(self.module or "")


class Frames:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._expanded: dict[int, list[Frame]] = {CUT: [Frame(CUT_NAME)]}

    def of(self, stack: int) -> list[Frame]:
        """Returns the frames, the innermost first. The interpreter's own give way to the script's."""
        native, runs = list[Frame](), list[list[Frame]]()
        is_entry = True
        for id_ in self._contents.stacks[stack]:
            if isinstance(stored := self._contents.frames.get(id_), PythonFrame):
                runs += [[]] if is_entry else []
                runs[-1].append(Frame(stored.function, stored.file, stored.line))
                is_entry = stored.is_entry
            else:
                native += self._native(id_, stored)
        # The tracer's frames are no part of the program, but its own CPU time must not be blamed on that.
        own = list(itertools.takewhile(_is_tracers, native))
        native = [each for each in native if not _is_tracers(each)]
        native[:0] = [] if stack in self._contents.of_calls else own
        return list(_spliced(native, runs)) if runs else native

    def _native(self, id_: int, stored: NativeFrame | None) -> list[Frame]:
        if id_ not in self._expanded and stored:
            path, is_installed = (
                (None, False) if stored.module is None else self._contents.modules[stored.module]
            )
            locations = self._contents.symbols.get(id_, [Location(None, None, None)])
            self._expanded[id_] = [
                Frame(*each, path, stored.address, at < len(locations), is_installed)
                for at, each in enumerate(locations, 1)
            ]
        return self._expanded[id_]


def _is_tracers(frame: Frame) -> bool:
    return "libthapi_" in frame.module_name


def _is_interpreter(frame: Frame) -> bool:
    if frame.function == "_start":  # so that all of the main thread's stacks have one root
        return False
    is_embedded = (frame.function or "").startswith(("Py", "_Py"))
    return bool(_INTERPRETER.fullmatch(frame.module_name)) or (is_embedded and frame.module is not None)


def _spliced(native: list[Frame], runs: list[list[Frame]]) -> Iterator[Frame]:
    """Each of ``runs`` has the Python frames of one call of the evaluation loop."""
    # What the interpreter asks of the C library, such as malloc, is part of running the script.
    inner = list(itertools.takewhile(lambda each: _C_LIBRARY.fullmatch(each.module_name), native))
    if len(inner) < len(native) and _is_interpreter(native[len(inner)]):
        native = native[len(inner) :]
    is_cut = bool(native) and native[-1].function == CUT_NAME
    places = [at for at, each in enumerate(native) if each.function == _EVALUATOR and not each.is_inlined]
    if not places or len(places) > len(runs) or (len(places) < len(runs) and not is_cut):
        places = [next((at for at, each in enumerate(native) if _is_interpreter(each)), len(native) - is_cut)]
    by_place = dict(zip(places, runs, strict=False))
    by_place[places[-1]] = [frame for run in runs[len(places) - 1 :] for frame in run]
    for at, frame in enumerate(native):
        yield from by_place.get(at, ())
        if not _is_interpreter(frame):
            yield frame
    yield from by_place.get(len(native), ())


def label(frame: Frame) -> str:
    """Returns the name under which a frame's samples are added up."""
    if frame.function is None:
        return f"[{frame.module_name.strip('[]') or 'unknown'}]"
    if frame.is_python and frame.function.startswith("<"):  # as in <module> and <lambda>
        return f"{frame.function} ({os.path.basename(frame.file or '')})"
    return frame.function
