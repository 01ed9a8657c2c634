"""Words the messages that go with a tally: losses, omissions, and how the trace was recorded."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from thapi_py.base import units
from thapi_py.base.names import shortened
from thapi_py.registry import BY_NAME
from thapi_py.store.manifest import Manifest
from thapi_py.tables.diagnostics import Diagnostic

_MOST_DETAILS = 8

_FATES = {"events": "timed with events", "none": "not timed"}
_BY_REQUEST = "--device-timer is events"  # the reason as the tracers write it


def fallbacks(timers: pl.DataFrame) -> Iterator[str]:
    """Yields a warning for each reason that commands had no activity records, unless the user chose that."""
    if timers.is_empty():
        return
    from thapi_py.record.profiling_libraries import CURES

    # OpenMP reports its timer only after launching a kernel, and has no commands without a timer, so ``used``
    # is not checked.
    for reason in timers.filter(backend="omp", timer="none")["detail"].drop_nulls().unique().sort():
        advice = f"; {CURES['hip']}" if "not found" in reason else ""
        if reason == _BY_REQUEST:
            reason, advice = (
                "of `iprof --device-timer events`",
                "; it has no events, so leave that option out",
            )
        yield f"OpenMP's work on AMD GPUs was not timed, because {reason}{advice}"
    used = timers.filter("used").select("backend", "timer", "detail").unique()
    for backend, timer, reason in used.sort(pl.all()).iter_rows():
        if timer not in _FATES or reason == _BY_REQUEST or backend not in CURES:
            continue
        some = "some " if used.filter(backend=backend)["timer"].n_unique() > 1 else ""
        cure = CURES[backend] if reason and "not found" in reason else None
        cure = cure or (
            "to use events, record without `iprof --device-timer activity`" if timer == "none" else None
        )
        sentence = f"{some}{BY_NAME[backend].title} commands were {_FATES[timer]}"
        yield sentence + (f", because {reason}" if reason else "") + (f"; {cure}" if cure else "")


def losses(diagnostics: pl.DataFrame) -> Iterator[str]:
    """Yields a sentence for each kind of loss."""
    counts = diagnostics.group_by("name", "detail").agg(pl.col("count").sum())
    counts = counts.sort("name", "count", "detail", descending=[False, True, False])
    for (name,), rows in counts.group_by("name", maintain_order=True):
        diagnostic = Diagnostic(name)
        if diagnostic == Diagnostic.RECORDING_PROBLEMS:
            yield from rows["detail"]
            continue
        if diagnostic == Diagnostic.DAMAGED_BYTES:
            for what, count in rows.select("detail", "count").iter_rows():
                amount = "1 byte of it is" if count == 1 else f"{count:,} bytes of it are"
                yield f"{what}: at least {amount} {diagnostic.message}"
            continue
        total = int(rows["count"].sum())
        details = [
            shortened(detail, 80) + (f" ({count:,})" if rows.height > 1 else "")
            for detail, count in rows.drop_nulls("detail").select("detail", "count").iter_rows()
        ]
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS:] = [f"and {len(details) - _MOST_DETAILS} more"]
        sentence = f"{total:,} {diagnostic.unit}{'' if total == 1 else 's'} {diagnostic.message}"
        yield f"{sentence}: {', '.join(details)}" if details else sentence


def left_out(backends: Mapping[str, int], option: str) -> str:
    names = [
        f"{name} (with {units.time(time)} of device time)" if time else name
        for name, time in backends.items()
    ]
    return f"{option} leaves out {', '.join(names)}; add all:LEVEL to keep the rest"


def metadata(manifests: Sequence[Manifest]) -> Iterator[str]:
    for manifest in manifests:
        yield f"command: {shlex.join(manifest.command)}"
        yield f"started: {manifest.started}"
        yield f"hosts: {', '.join(manifest.hosts)}"
        if manifest.ranks:
            traced = "" if manifest.traced_ranks == "-1" else f", of which {manifest.traced_ranks} traced"
            yield f"ranks: {manifest.ranks}{traced}"
        yield f"backends: {', '.join(manifest.backends)}"
        yield f"tracing mode: {manifest.mode}"
        if manifest.exit_status is not None:
            yield f"exit status: {manifest.exit_status}"
        yield from (f"incomplete: {each.text}" for each in manifest.problems if each.code.is_incomplete)
        yield f"recorded by: thapi-py {manifest.version}"
        yield from manifest.labels
