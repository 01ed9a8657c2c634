"""``region``, ``start`` and ``stop``. They reach the tracer through tracepoints/preload/user.c.

This module also runs in the program's own Python, which may be as old as 3.6.
"""

import functools
import os
import sys
from typing import TYPE_CHECKING, Any, Callable, Optional, TypeVar, cast

if TYPE_CHECKING:
    from thapi_py.regions.meter import Meter

Function = TypeVar("Function", bound=Callable[..., Any])
_NEEDED_TO_MEASURE = (3, 8)


@functools.lru_cache(maxsize=None)
def _tracer() -> Any:
    """Returns the preloaded tracer library, or None when the program is not traced."""
    try:
        import ctypes

        # CDLL would give up the GIL, and a region would include the wait to get it back.
        library = ctypes.PyDLL(None)
        library.thapi_user_push.argtypes = [ctypes.c_size_t, ctypes.c_char_p]
        library.thapi_user_pop.argtypes = [ctypes.c_size_t]
    except (ImportError, AttributeError, OSError, TypeError):
        return None
    return library


@functools.lru_cache(maxsize=None)
def _meter() -> Optional["Meter"]:
    """Returns the region meter, or None unless ``thapi metrics --cpu`` runs the program."""
    if "THAPI_REGION_TOTALS" not in os.environ:
        return None
    if sys.version_info < _NEEDED_TO_MEASURE:
        print("thapi: regions are not measured, because that needs Python 3.8 or later", file=sys.stderr)
        return None
    from thapi_py.regions.meter import METER

    return METER


def _amount(what: str, value: Optional[float]) -> Optional[float]:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise TypeError(f"a region's {what} must be a number, not {value!r}")
    if not 0 <= float(value) < float("inf"):
        raise ValueError(f"a region's {what} must be finite and not negative, not {value!r}")
    return float(value)


def start() -> None:
    """Resume the recording of this process, as after ``iprof --start-paused``."""
    tracer = _tracer()
    if tracer:
        tracer.thapi_user_switch(1)


def stop() -> None:
    """Pause the recording of this process."""
    tracer = _tracer()
    if tracer:
        tracer.thapi_user_switch(0)


class region:
    """A named part of the program, as a context manager or a decorator. Untraced, it does nothing.

    ``flops`` and ``bytes`` declare the work of one call, for a roofline where there are no counters.
    """

    def __init__(self, name: str, *, flops: Optional[float] = None, bytes: Optional[float] = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f'a region needs a name, as in region("solve"), not {name!r}')
        self._name = name
        self._flops, self._bytes = _amount("flops", flops), _amount("bytes", bytes)
        self._encoded = name.replace("\0", "\\0").encode(errors="backslashreplace")

    def __enter__(self) -> None:
        tracer, meter = _tracer(), _meter()
        if tracer:
            tracer.thapi_user_push(id(self), self._encoded)
        if meter:
            meter.enter(id(self), self._name)

    def __exit__(self, *exception: object) -> None:
        tracer, meter = _tracer(), _meter()
        if meter:
            meter.leave(id(self), self._flops, self._bytes)
        if tracer:
            tracer.thapi_user_pop(id(self))

    def __call__(self, function: Function) -> Function:
        """Decorates a function. A coroutine's or generator's region lasts from its first step to its last."""
        import inspect

        # Each call gets its own region object, because calls that interleave on a thread end in any order.
        def called(*arguments: Any, **keywords: Any) -> Any:
            with self._again():
                return function(*arguments, **keywords)

        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            with self._again():
                return await function(*arguments, **keywords)

        def iterated(*arguments: Any, **keywords: Any) -> Any:
            with self._again():
                return (yield from function(*arguments, **keywords))

        if inspect.isasyncgenfunction(function):
            raise TypeError("an asynchronous generator cannot be decorated; write `with region(...)` in it")
        is_coroutine, is_generator = (
            inspect.iscoroutinefunction(function),
            inspect.isgeneratorfunction(function),
        )
        wrapper = awaited if is_coroutine else iterated if is_generator else called
        return cast(Function, functools.wraps(function)(wrapper))

    def _again(self) -> "region":
        return region(self._name, flops=self._flops, bytes=self._bytes)
