"""How the memory of `thapi advise` and `thapi report` grows with a trace's length."""

from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import (
    MILLION,
    ROOT,
    THAPI,
    WORK,
    Figure,
    at_most,
    built,
    mixed,
    opencl,
    recorded,
    run,
)
from benchmarks.messages import exchanged


def _on_stand_in(source: str, *arguments: object) -> list[object]:
    driver = built("ze/driver", "-shared", "-fPIC")
    program = built(source, "-lze_loader", f"-I{ROOT / 'thapi_py' / 'include'}")
    return ["env", f"ZE_ENABLE_ALT_DRIVERS={driver}", program, *arguments]


def _opencl(millions: int) -> Path:
    count = millions * 110_000
    return recorded(f"opencl-commands{millions}", 2 * count, *opencl(0, count, count))


def _level_zero(millions: int) -> Path:
    count = millions * 125_000
    return recorded(f"ze-commands{millions}", 2 * count, *_on_stand_in("bench/ze.c", count))


def _loop(how: str, events: int) -> Callable[[int], Path]:
    """``events`` are those of one turn."""

    def trace(millions: int) -> Path:
        count = millions * MILLION // events
        return recorded(f"ze-{how}{millions}", count, *_on_stand_in("bench/ze_loop.c", count, how))

    return trace


def _messages(millions: int) -> Path:
    return exchanged(millions * MILLION // 6, "blocking")


# Each makes a trace of about that many million events.
_WORKS: list[tuple[str, Callable[[int], Path], list[str]]] = [
    ("plain calls", mixed, []),
    ("launches and copies, OpenCL", _opencl, []),
    ("launches and copies, Level Zero", _level_zero, []),
    ("a wait after every launch", _loop("waits", 6), []),
    ("a region around every launch, with `--region`", _loop("regions", 8), ["--region", "step"]),
    ("MPI messages", _messages, []),
]


def _growth(view: str, *options: object) -> Iterator[Figure]:
    for work, trace, filters in _WORKS:
        few, many = (
            run([THAPI, view, trace(millions), *options, *filters]).megabytes for millions in (1, 10)
        )
        title = f"Peak memory of `thapi {view}`, 10 million events against 1 million: {work}"
        yield at_most(title, many, few, 1.5, "{:.0f} MB")


def advise_memory() -> Iterator[Figure]:
    return _growth("advise")


def report_memory() -> Iterator[Figure]:
    return _growth("report", "-o", WORK / "report.html")
