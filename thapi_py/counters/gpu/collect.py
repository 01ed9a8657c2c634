"""Measures a program's GPU kernels, by running every pass of every replay and decoding the results."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from thapi_py.base import cleanup
from thapi_py.base.errors import INTERRUPTED, ThapiError
from thapi_py.counters import filters
from thapi_py.counters.gpu import catalogue, detect, devices, evaluate, passes, recordings, tools
from thapi_py.counters.results import Results, Unfinished
from thapi_py.record.program import locate
from thapi_py.store import folders

_Pass = Callable[[Path], None]  # runs one pass into the given folder
_Decode = Callable[[list[Path]], Results]  # decodes the results, given a folder for each replay
_CLOCK_CONTROLS = ("none", "base", "boost")


def profile(
    command: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    metrics: str | Sequence[str] | None = None,
    profile: str | None = None,
    time_only: bool = False,
    kernel: str | None = None,
    num_replays: int = 1,
    aggregate: bool = True,
    timeout: float | None = None,
    arch: str | None = None,
    device: str | None = None,
    peak_bandwidth: float | None = None,
    clock_control: str | None = None,
) -> Results:
    """Run ``command`` and return its kernels' times and metrics.

    docs/reference/metrics.md describes the keywords.
    Raises ThapiError, which is an Unfinished if some passes had finished.
    """
    filters.pattern(kernel)
    if not isinstance(num_replays, int) or num_replays < 1:
        raise ThapiError(f"num_replays must be a whole number above 0, not {num_replays!r}")
    for name, number in {"timeout": timeout, "peak_bandwidth": peak_bandwidth}.items():
        if number is not None and not 0 < number < math.inf:
            raise ThapiError(f"{name} must be a number above 0, not {number!r}")
    if time_only and (metrics or profile):
        raise ThapiError("time_only collects no metrics; leave one out")
    if clock_control not in (None, *_CLOCK_CONTROLS):
        raise catalogue.unknown("clock control", str(clock_control), _CLOCK_CONTROLS)
    if time_only and clock_control:
        raise ThapiError("clock_control is for ncu, which time_only does not run; leave one out")
    names = catalogue.choose(metrics, profile)
    words = _words(command)
    if time_only:
        from thapi_py.counters.gpu import timing

        def times(replays: list[Path]) -> Results:
            return filters.matching(timing.read([each / "pass_1" for each in replays], aggregate), kernel)

        return _replay([functools.partial(timing.record, words, timeout=timeout)], num_replays, times, False)

    architecture, detected = (arch.lower(), None) if arch else detect.detect()
    if device is None and detected and devices.named(detected):
        device = detected
    # Evaluate with no data, to reject a bad architecture or device before anything runs.
    catalogue.terms_of(architecture)
    evaluate.evaluate([], names, architecture=architecture, device=device)
    groups = [each for name in names if isinstance(each := catalogue.counters_for(name, architecture), list)]
    if architecture.startswith(("nvidia", "sm")):
        tool, planned = "ncu", [list(dict.fromkeys(sum(groups, ["gpu__time_duration.sum"])))]
    elif clock_control not in (None, "none"):
        raise ThapiError(f"only ncu locks clocks, and this GPU is a {architecture}; do without clock control")
    else:
        # With no counter to collect, a pass still gives the kernels and their times.
        tool, planned = "rocprofv3", passes.plan(groups or [["GRBM_COUNT"]], architecture)
    collect = functools.partial(tools.collect, tools.find(tool), words, kernel, timeout, clock_control)

    def decode(replays: list[Path]) -> Results:
        results = evaluate.evaluate(
            [list(map(recordings.read, sorted(each.glob("pass_*/")))) for each in replays],
            names,
            architecture=architecture,
            device=device,
            peak_gbytes_per_s=peak_bandwidth,
            aggregate=aggregate,
        )
        return filters.matching(results, kernel)

    return _replay([functools.partial(collect, each) for each in planned], num_replays, decode, True)


def _words(command: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else command
    except ValueError as error:
        raise ThapiError(f"cannot split the command ({error}); give it as a list") from None
    texts = [os.fspath(each) for each in ([words] if isinstance(words, os.PathLike) else words)]
    if not texts:
        raise ThapiError("the command is empty; name a program")
    path = locate(texts[0])
    return [os.path.abspath(path), *texts[1:]] if texts[0].startswith("-") else texts


def _replay(steps: list[_Pass], count: int, decode: _Decode, is_counting: bool) -> Results:
    with cleanup.temporary_folder("thapi-metrics-") as root:
        replays: list[Path] = []
        for run in range(count * len(steps)):
            replay, step = divmod(run, len(steps))
            folder = root / f"replay_{replay + 1}" / f"pass_{step + 1}"
            folder.parent.mkdir(exist_ok=True)
            try:
                steps[step](folder)
            except (ThapiError, KeyboardInterrupt) as caught:
                if not run:
                    raise
                error = caught if isinstance(caught, ThapiError) else ThapiError("interrupted", INTERRUPTED)
                # Drop the unfinished part: half a replay would give some metrics more samples than others.
                shutil.rmtree(folder.parent if replays else folder, ignore_errors=True)
                message = f"pass {step + 1} of {len(steps)}, replay {replay + 1} of {count}: {error}"
                message += f"; the results are of the finished {'replays' if replays else 'passes'}"
                try:
                    results = decode(replays or [folder.parent])
                except ThapiError:
                    raise error from None
                raise Unfinished(
                    message + (_keep(root) if is_counting else ""), results, error.status
                ) from None
            if step == len(steps) - 1:
                replays.append(folder.parent)
        try:
            return decode(replays)
        except ThapiError as error:
            raise ThapiError(f"{error}{_keep(root) if is_counting else ''}", error.status) from None


def _keep(root: Path) -> str:
    """Copies the finished passes to a lasting folder. Returns the message suffix that names it, or ""."""
    kept = folders.trace_home().with_name("thapi-metrics") / root.name.removeprefix("thapi-metrics-")
    with contextlib.suppress(OSError):
        shutil.copytree(root, kept)
        return f"; the passes are kept for `thapi metrics --from {shlex.quote(str(kept))}`"
    return ""
