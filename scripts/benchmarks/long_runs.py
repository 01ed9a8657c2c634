"""The disk that a long run takes, and what condensing it costs the program."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import IPROF, MILLION, WORK, Figure, opencl

_KERNELS = 1000


class Watched(NamedTuple):
    peak: float  # megabytes in the temporary folder
    saved: float
    elapsed: float  # seconds for which the program ran
    after: float  # and from its end to iprof's


def _megabytes(folder: Path) -> float:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                size += os.stat(os.path.join(parent, name)).st_size
            except FileNotFoundError:
                continue
    return size / MILLION


def _watched(calls: int, *options: str) -> Watched:
    stage, trace, report, ended = (WORK / f"long-{each}" for each in ("stage", "trace", "report", "ended"))
    program = ["sh", "-c", '"$@" && : >"$0"', ended, *opencl(calls, _KERNELS)]
    command = [IPROF, "-j", "--analysis-output", report, "--trace-output", trace, *options, *program]
    environment, peak = os.environ | {"THAPI_TMPDIR": str(stage)}, 0.0
    with subprocess.Popen(list(map(str, command)), env=environment, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, _megabytes(stage))
            time.sleep(0.03)
    after, found = time.time() - ended.stat().st_mtime, json.loads(report.read_text())
    counts = found["host"]["1"]["data"]["clGetDeviceInfo"]["call"], found["device"]["data"]["Total"]["call"]
    if process.returncode or counts != (calls, _KERNELS):
        sys.exit(f"bench: {' '.join(options)} counted {counts}, not {(calls, _KERNELS)}")
    saved = _megabytes(trace)
    shutil.rmtree(trace)
    return Watched(peak, saved, found["run"]["elapsed"] / 1e9, after)


def long_runs() -> Iterator[Figure]:
    calls = 40 * MILLION
    whole, short, long = (
        _watched(calls),
        *(_watched(each, "--keep", "summary") for each in (calls // 10, calls)),
    )
    measured = f"{long.peak:.0f} MB ({short.peak:.0f} MB at a tenth; {whole.peak:,.0f} MB without the option)"
    yield Figure("Peak disk of `--keep summary`, 40 million calls", measured, "under 600 MB", long.peak < 600)
    yield Figure("From the program's end to the report", f"{long.after:.1f} s", "under 3 s", long.after < 3)
    bounded = _watched(calls, "--max-size", "50MB")
    yield Figure(
        "Saved trace of `--max-size 50MB`", f"{bounded.saved:.1f} MB", "at most 50 MB", bounded.saved <= 50
    )
    yield Figure("Its peak disk", f"{bounded.peak:.0f} MB", "under 100 MB", bounded.peak < 100)
    for option, each in (("--keep summary", long), ("--max-size 50MB", bounded)):
        measured = (
            f"{each.elapsed / whole.elapsed:.2f} times ({each.elapsed:.1f} s against {whole.elapsed:.1f} s)"
        )
        yield Figure(f"The program's time under `{option}`, against a whole trace", measured, "none", True)
