"""Runs a program once, and measures its regions."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from thapi_py.base import cleanup, interrupts
from thapi_py.base.errors import INTERRUPTED, ThapiError
from thapi_py.counters import program
from thapi_py.counters.cpu import likwid, perfctr
from thapi_py.counters.cpu.likwid_tables import Block
from thapi_py.counters.results import BYTES, FLOPS, Kernel, Results, Unfinished, Value
from thapi_py.regions import region_totals
from thapi_py.regions.likwid_markers import CLAIM, tag_of

_WORK = {FLOPS["cpu"]: "flops", BYTES["cpu"]: "bytes"}
_TIMED_OUT = 124

_CPUS = "-C (in Python, cpus=)"


def measure(
    command: Sequence[str | os.PathLike[str]],
    *,
    group: str | None = "FLOPS_DP",
    cpus: str | Sequence[int] | None = None,
    timeout: float | None = None,
) -> Results:
    """Runs ``command`` and returns its regions' metrics. Raises Unfinished if the program fails.

    ``group`` is a LIKWID performance group, or None for no counters.
    """
    if isinstance(command, str) or not command:
        raise ThapiError('give the program as a list of arguments, as in ["python", "script.py"]')
    arguments = [os.fspath(argument) for argument in command]
    if not shutil.which(arguments[0]):
        raise ThapiError(f"cannot run {arguments[0]}: it is not found, or not executable", 127)
    if timeout is not None and not timeout > 0:
        raise ThapiError(f"the time-out must be above 0 seconds, not {timeout}")
    usable = sorted(os.sched_getaffinity(0)) if cpus is None else perfctr.choose_cpus(cpus)
    # A marker counts one CPU, so pin to one by default: only then does it see the work of a library's
    # threads.
    pinned = usable[:1] if cpus is None else usable
    closed = "none were asked for" if group is None else perfctr.why_closed(group, pinned)
    results = Results("cpu")

    # likwid-perfctr splits paths at spaces, and expands % in them.
    parent = None if re.fullmatch(r"[\w/.-]+", tempfile.gettempdir()) else "/tmp"
    with cleanup.temporary_folder("thapi-", parent) as path:
        folder = str(path)
        blocks: list[Block] = []
        lost = ""
        if group is not None and not closed:
            launch = perfctr.Launch(arguments, group, pinned, path)
            status = _run(launch.command, pinned, folder, timeout)
            if isinstance(status, int) and launch.withdraw():
                closed = f"likwid-perfctr exited with {status} before it started the program"
            else:
                own = launch.status()
                status = status if own is None else own
                if len(pinned) < len(usable):
                    results.notes.append(
                        f"the program was pinned to CPU {pinned[0]}; give others with {_CPUS}"
                    )
                usable = pinned
                lost = _load(launch.tables, results, blocks)
        if closed:
            status = _run(arguments, usable, folder, timeout)
            if group is not None:
                results.notes.append(f"no hardware counters: {closed}")
        regions = region_totals.read(folder)

    results.threads = len(usable)
    _add_regions(results, regions, blocks, "no hardware counters" if closed else lost)
    if status == 0:
        return results
    if status is None:
        what, status = f"did not finish in {timeout:g} s, and was ended", _TIMED_OUT
    elif isinstance(status, program.Stopped):  # it may have caught the signal
        what, status = f"was ended, because of {interrupts.named(status.number)}", status.status
    elif status < 0:
        what = f"died of {interrupts.named(-status)}"
        status = status if status == INTERRUPTED else 128 - status
    else:
        what = f"exited with status {status}"
    kept = "; the calls that had finished are kept" if results.kernels else ""
    raise Unfinished(f"{arguments[0]} {what}{kept}", results, status)


def _run(
    command: list[str], cpus: list[int], folder: str, timeout: float | None
) -> int | program.Stopped | None:
    """Runs the command. Returns its status, the signal that stopped us, or None after a time-out."""
    try:
        # A new session lets a time-out find orphans, but cuts the program off from the terminal. So use one
        # only with a time-out.
        settings = {region_totals.VARIABLE: folder}
        return program.run(command, timeout, is_apart=timeout is not None, settings=settings, cpus=cpus)
    except OSError as error:
        raise ThapiError(f"cannot run {command[0]}: {error.strerror}", 126) from None
    except subprocess.TimeoutExpired:
        return None
    except KeyboardInterrupt:
        return program.Stopped(interrupts.last)
    except program.Stopped as stop:
        return stop


def _load(tables: Path, results: Results, blocks: list[Block]) -> str:
    """Adds LIKWID's counts to ``blocks``, and returns the explanation for a region that has none."""
    claim = tables.with_name(CLAIM)
    if claim.exists() and (why := claim.read_text()):
        return f"LIKWID's library did not load ({why}); put its folder in LD_LIBRARY_PATH"
    try:
        results.device, found = likwid.blocks_of(tables)
    except ThapiError as error:
        return f"LIKWID's counts are lost: {error}"
    blocks += found
    return "LIKWID has no counts: it keeps those of one process, and only if that exits normally"


def _add_regions(
    results: Results, regions: dict[str, region_totals.Totals], blocks: list[Block], lost: str
) -> None:
    for name, totals in sorted(regions.items()):
        if unended := totals.begun - totals.calls():
            results.notes.append(f"{unended} of the calls of region {name!r} never ended, and are left out")
        if totals.calls():
            ours = [block for block in blocks if block.region == tag_of(name)]
            results.kernels.append(_region(name, totals, ours, lost, results))
    tags = {tag_of(name) for name in regions}
    likwid.add(results, [block for block in blocks if block.region not in tags])
    if not regions and not results.kernels:
        results.notes.append('the program entered no region; mark one with `with thapi_py.region("name"):`')


def _per_call(totals: region_totals.Totals, quantity: str) -> Value:
    return Value(*totals.per_call(quantity))


def _distrust(totals: region_totals.Totals, blocks: list[Block], threads: int | None) -> str:
    """Returns why LIKWID's counts do not match the calls that were timed, or "" if they do."""
    counted = sum(likwid.calls_by_thread(blocks[0]) or [])
    if len(blocks) > 1 or counted != totals.calls():
        return (
            f"LIKWID counted {counted:.0f} of its {totals.calls()} calls; it misses those in other "
            "processes, on threads that are not pinned, and inside a region of the same name"
        )
    if totals.shared:
        return f"another thread's region ran on the same CPU; give each thread a CPU with {_CPUS}"
    if len(blocks[0].columns) != threads and totals.calls("cpu.thread_time"):
        own, everyone = (
            _per_call(totals, "cpu.thread_time").avg,
            _per_call(totals, "cpu.time").avg,
        )
        # The margin allows for the time taken to read the clocks.
        if everyone > 1.1 * own * len(blocks[0].columns) + 100:
            return (
                "other threads worked meanwhile, and LIKWID counts only the caller's CPU; "
                f"give one CPU with {_CPUS}"
            )
    return ""


def _region(
    name: str, totals: region_totals.Totals, blocks: list[Block], lost: str, results: Results
) -> Kernel:
    why = _distrust(totals, blocks, results.threads) if blocks else lost
    kernel = Kernel(name) if why else likwid.region(blocks[0], results.units, team=False)
    kernel.name, kernel.calls, kernel.duration_us = name, totals.calls(), _per_call(totals, "duration")
    if why and why != "no hardware counters":
        results.notes.append(f"region {name!r} has no counters: {why}")
    for metric, word in _WORK.items():
        if metric in kernel.metrics and totals.calls(metric) == kernel.calls:
            counted, declared = kernel.metrics[metric].avg, _per_call(totals, metric).avg
            if not declared / 2 <= counted <= declared * 2:
                results.notes.append(
                    f"region {name!r} declares {declared:.4g} {word} a call, but the counters' "
                    f"{counted:.4g} are used"
                )
    for metric, unit in region_totals.UNITS.items():
        if metric == "duration" or metric in kernel.metrics:
            continue
        results.units[metric] = unit
        uncounted, having = kernel.missing.pop(metric, why), totals.calls(metric)
        if having == kernel.calls:
            kernel.metrics[metric] = _per_call(totals, metric)
        elif metric not in _WORK:
            kernel.missing[metric] = "a call ended on another thread, or the system does not count this"
        elif having:
            kernel.missing[metric] = f"{uncounted}; only {having} of {kernel.calls} calls declare it"
        else:
            kernel.missing[metric] = f"{uncounted}; declare it with region(name, {_WORK[metric]}=...)"
    return kernel
