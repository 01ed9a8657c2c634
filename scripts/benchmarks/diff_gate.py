"""How often the gate of `thapi diff` is right."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import IPROF, LAUNCHERS, ROOT, THAPI, WORK, Command, Figure, built, run, tally


def gate() -> Iterator[Figure]:
    """Each trial records five runs of three sides in turns: a baseline, the same again, and a slower one."""
    recording = [IPROF, "--no-analysis", "--keep", "summary", "--trace-output", WORK / "run"]
    melt = (ROOT / "fixtures" / "stacks" / "melt.lammps").read_text()

    def lammps(work: int) -> Command:
        (script := WORK / "melt.lammps").write_text(melt.replace("run 400", f"run {work}"))
        return [*LAUNCHERS["openmpi"], *recording, "lmp", "-in", script, "-log", "none"]

    yield from alarms("OpenCL", lambda work: [*recording, built("bench/steps.c", "-lOpenCL"), work])
    yield from alarms("LAMMPS on 2 ranks", lammps)


def alarms(name: str, command: Callable[[int], Command], usual: int = 400) -> Iterator[Figure]:
    def record(work: int) -> Path:
        run(command(work))
        return (WORK / "run").replace(tempfile.mkdtemp(dir=WORK))

    def elapsed(work: int) -> float:
        return float(statistics.median(tally("-r", record(work))["run"]["elapsed"] for _ in range(7)))

    def judged(before: Sequence[Path], after: Sequence[Path]) -> Any:
        words: Command = [THAPI, "diff", "-j", "--fail-over", 10, "--before", *before, "--after", *after]
        return json.loads(subprocess.run(list(map(str, words)), capture_output=True, check=False).stdout)

    once, twice = elapsed(usual), elapsed(2 * usual)
    slower = round(usual * (1 + 0.3 * once / (twice - once)))  # the start-up does not grow with the work
    same, slow = [], []
    for _ in range(20):
        sides = list(zip(*([record(each) for each in (usual, usual, slower)] for _ in range(5)), strict=True))
        same.append(judged(sides[0], sides[1]))
        slow.append(judged(sides[0], sides[2]))
    false, found = (sum(not each["gate"]["passed"] for each in trials) for trials in (same, slow))
    growth = statistics.median(each["elapsed"]["wall"]["percent"] for each in slow)
    yield Figure(f"False alarms, {name}", f"{false} of 20", "at most 1", false <= 1)
    yield Figure(f"Slowdowns found, {name}", f"{found} of 20, of {growth:.0f}%", "at least 19", found >= 19)
