"""Holds that no view's CPU time or memory grows faster than the job, in any dimension of a trace.

Each view reads two traces for each dimension, and the larger has ten times the steps and the items. Its cost
on that one has two limits. One comes from the smaller trace, and catches a quadratic step. The other comes
from a plain trace of as many steps, and catches half a millisecond for each item, or a name copied per row.

To see each view's costs, run this in scripts/:

    ../.venv/bin/python -m benchmarks.growth [DIMENSION...] [VIEW...]
"""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import written_trace
from benchmarks.harness import IPROF, MILLION, THAPI, WORK, Figure, at_most, built, printed
from benchmarks.written_trace import Job

_STEPS = 20_000
_FOLDER = WORK / "growth"
_TRACE, _OUTPUT = str(_FOLDER / "trace"), str(_FOLDER / "output" / "made")
_SQL = "SELECT name, region, count(*), sum(duration) FROM device GROUP BY name, region"
_VIEWS = {
    "tally": [IPROF, "-r", _TRACE],
    **{
        each: [IPROF, *each.split(), "-r", _TRACE]
        for each in ("-e", "-e -j", "-e --csv", "--by-rank", "--by-site -k", "--self-time", "-t")
    },
    "-l": [IPROF, f"--timeline={_OUTPUT}", "-r", _TRACE],
    "export": [THAPI, "export", "-o", _OUTPUT, _TRACE],
    "query": [THAPI, "query", _TRACE, _SQL],
    "advise": [THAPI, "advise", _TRACE],
    "report": [THAPI, "report", "-o", f"{_OUTPUT}.html", _TRACE],
    "diff": [THAPI, "diff", _TRACE, _TRACE],
    "diff --region": [THAPI, "diff", "--region", "region0", _TRACE, _TRACE],
}


class Cost(NamedTuple):
    seconds: float  # of CPU time
    megabytes: float


class Dimension(NamedTuple):
    items: int  # in the larger trace
    each: Cost  # what an item may add


_ROWS = Cost(400e-6, 0.02)  # for an item that has rows or tracks of its own in the output
_EVENT = Cost(25e-6, 0.001)
_DIMENSIONS = {
    "processes": Dimension(5_000, _ROWS),
    "devices": Dimension(5_000, _ROWS),
    "threads": Dimension(20_000, _ROWS),
    "graph_threads": Dimension(40_000, _ROWS),
    "queues": Dimension(20_000, _ROWS),
    "names": Dimension(10_000, _ROWS),
    "name_length": Dimension(16_000, Cost(30e-6, 0.001)),
    "ranges": Dimension(100_000, _EVENT),
    "samples": Dimension(500_000, Cost(4e-6, 0.0003)),
    "cpu_samples": Dimension(500_000, Cost(4e-6, 0.0003)),
}
_NOISE = Cost(0.5, 100)
_JITTER = Cost(0.05, 0)  # by which the smaller trace may seem too cheap, beside the start-up cost
_SLACK = 1.5
_MOST = Cost(30, 2000)  # a view that costs more is stopped, and has missed any limit


def _stop_if_too_costly(pid: int) -> bool:
    """Returns once the process has ended, or has been killed."""
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        if seconds > _MOST.seconds or int(fields[21]) * resource.getpagesize() > _MOST.megabytes * MILLION:
            os.kill(pid, signal.SIGKILL)
            return True
        time.sleep(0.02)
    return False


def _cost(view: str) -> Cost:
    shutil.rmtree(_FOLDER / "output", ignore_errors=True)
    (_FOLDER / "output").mkdir()
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(_VIEWS[view], stdout=subprocess.DEVNULL, stderr=errors)
        was_stopped = _stop_if_too_costly(process.pid)
        _, status, usage = os.wait4(process.pid, 0)
        cost = Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MILLION)
        errors.seek(0)
        said = errors.read()
    if not was_stopped and (status or "iprof: " in said):
        sys.exit(f"bench: {' '.join(_VIEWS[view])} went wrong:\n{said}")
    return cost


def _costs(job: Job, views: Collection[str]) -> dict[str, Cost]:
    shutil.rmtree(_FOLDER, ignore_errors=True)
    written_trace.write(job, _FOLDER / "trace")
    try:
        return {view: _cost(view) for view in views}
    finally:
        shutil.rmtree(_FOLDER)


class Outcome(NamedTuple):
    view: str
    small: Cost
    large: Cost
    limit: Cost

    @property
    def share(self) -> float:
        return max(cost / limit for cost, limit in zip(self.large, self.limit, strict=True))

    def figure(self, dimension: str) -> Figure:
        items = _DIMENSIONS[dimension].items
        small, large, limit = (f"{each.seconds:.1f} s and {each.megabytes:.0f} MB" for each in self[1:])
        label = dimension.replace("_", " ").capitalize().replace("Cpu", "CPU")
        work = f"{label} from {items // 10:,} to {items:,}: `{self.view}`"
        return Figure(work, f"from {small} to {large}", f"at most {limit}", self.share <= 1)


def _references(views: Collection[str]) -> tuple[dict[str, Cost], dict[str, Cost]]:
    """Returns the costs of starting, and those of a plain trace."""
    return _costs(Job(2), views), _costs(Job(_STEPS), views)


def _measured(
    name: str, views: Collection[str], start: dict[str, Cost], plain: dict[str, Cost]
) -> dict[str, Outcome]:
    items, each = _DIMENSIONS[name]
    small, large = (_costs(Job(_STEPS // part)._replace(**{name: items // part}), views) for part in (10, 1))
    outcomes = {}
    for view in views:
        limits = (
            min(
                start[view][at] + _SLACK * 10 * (max(0, small[view][at] - start[view][at]) + _JITTER[at]),
                _SLACK * plain[view][at] + items * each[at],
            )
            + _NOISE[at]
            for at in range(len(Cost._fields))
        )
        outcomes[view] = Outcome(view, small[view], large[view], Cost(*limits))
    return outcomes


def _outcomes(dimensions: Collection[str], views: Collection[str]) -> Iterator[tuple[str, list[Outcome]]]:
    """A view that misses is measured twice more, with its references, and the median of the three stands.

    The first limit multiplies the noise in the cost of starting by 15.
    """
    references = _references(views)
    for name in dimensions:
        outcomes = _measured(name, views, *references)
        if missed := [view for view in views if outcomes[view].share > 1]:
            rounds = [outcomes, *(_measured(name, missed, *_references(missed)) for _ in range(2))]
            for view in missed:
                outcomes[view] = sorted((each[view] for each in rounds), key=lambda each: each.share)[1]
        yield name, list(outcomes.values())


def growth() -> Iterator[Figure]:
    """A row for each dimension, with the view that is nearest to its limit, or furthest past it."""
    for name, outcomes in _outcomes(_DIMENSIONS, _VIEWS):
        yield max(outcomes, key=lambda each: each.share).figure(name)


def idle_queues() -> Iterator[Figure]:
    """The least of three runs, since a wait takes only microseconds."""
    program = built("bench/idle_queues.c", "-lOpenCL")
    for state in ("released", "idle"):
        few, many = (
            min(printed([IPROF, "--no-analysis", program, count, state]) for _ in range(3))
            for count in (2_000, 20_000)
        )
        yield at_most(
            f"A traced OpenCL wait beside 20,000 {state} queues, against 2,000", many, few, 2, "{:.1f} µs"
        )


def _main(words: list[str]) -> None:
    if unknown := set(words) - {*_DIMENSIONS, *_VIEWS}:
        sys.exit(f"no {', '.join(unknown)}; choose among {', '.join([*_DIMENSIONS, *_VIEWS])}")
    dimensions, views = (
        [each for each in known if each in words] or known for known in (_DIMENSIONS, _VIEWS)
    )
    for name, outcomes in _outcomes(dimensions, views):
        for each in outcomes:
            *texts, holds = each.figure(name)
            print(*texts, "" if holds else "MISSED", sep=" | ", flush=True)


if __name__ == "__main__":
    _main(sys.argv[1:])
