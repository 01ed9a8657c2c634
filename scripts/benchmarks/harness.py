"""Runs and times commands, builds the workloads, and words the figures."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build" / "bench"
IPROF = str(ROOT / ".venv" / "bin" / "iprof")
THAPI = str(ROOT / ".venv" / "bin" / "thapi")
LAUNCHERS = {
    "mpich": ["mpiexec.mpich", "-bind-to", "core", "-n", "2"],
    "openmpi": ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"],
}
MILLION = 1_000_000
RELEASE = "91d1cff"
Command = Sequence[object]


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # peak resident size, mapped pages included


class Figure(NamedTuple):
    work: str
    measured: str
    target: str
    holds: bool


def run(command: Command, output: IO[str] | int = subprocess.DEVNULL) -> Measured:
    shutil.rmtree(WORK / "thapi-traces", ignore_errors=True)
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as errors:
        environment = os.environ | {"THAPI_HOME": str(WORK), "LTTNG_HOME": home}
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        errors.seek(0)
        said = errors.read()
        expected = said.count("iprof: no traced call") if "sleep" in command else 0
        if status or said.count("iprof: ") > expected:  # which is how an analysis reports lost events, too
            sys.exit(f"bench: {' '.join(map(str, command))} went wrong:\n{said}")
        time.sleep(0.6 if "bash" in command else 0)  # for the plain daemon to go
    return Measured(seconds, usage.ru_maxrss * 1024 / MILLION)


def printed(command: Command) -> float:
    with tempfile.TemporaryFile("w+") as output:
        run(command, output)
        output.seek(0)
        return float(output.read())


def medians(*commands: Command, repeats: int = 5) -> list[Measured]:
    run(commands[0])  # so that the program and its input are in the page cache
    rounds = [[run(command) for command in commands] for _ in range(repeats)]
    return [
        Measured(statistics.median(each.seconds for each in runs), max(each.megabytes for each in runs))
        for runs in zip(*rounds, strict=True)
    ]


@cache
def built(source: str, *flags: str) -> Path:
    binary = WORK / Path(source).stem
    sources = sorted((ROOT / "fixtures").glob(source if source.endswith(".c") else f"{source}/*.c"))
    include = f"-I{ROOT / 'fixtures' / 'bench'}"
    subprocess.run(
        ["cc", "-O2", "-D_GNU_SOURCE", "-pthread", include, "-o", binary, *sources, *flags], check=True
    )
    return binary


def opencl(queries: int, kernels: int = 0, copies: int = 0) -> list[object]:
    return [built("bench/opencl.c", "-lOpenCL"), queries, kernels, copies]


def tally(*arguments: object) -> Any:
    command = [IPROF, "-j", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


@cache
def recorded(name: str, commands: int, *program: object) -> Path:
    trace = WORK / name
    if not trace.exists():
        run([IPROF, "--no-analysis", "--trace-output", trace, *program])
    if (found := tally("-r", trace)["device"]["data"]["Total"]["call"]) != commands:
        sys.exit(f"bench: {name} has {found:,} device commands, not {commands:,}")
    os.sync()  # writing it back would slow down whatever is measured next
    return trace


def mixed(millions: int) -> Path:
    """A query is two events, and a kernel four."""
    kernels = millions * 10_000
    return recorded(f"mixed{millions}", kernels, *opencl((millions * MILLION - 4 * kernels) // 2, kernels))


def dummy(trace: Path) -> Command:
    return ["babeltrace2", trace, "-o", "dummy"]


def speed_up(work: str, ours: Measured, theirs: Measured, least: int) -> Figure:
    ratio = theirs.seconds / ours.seconds
    measured = f"{ratio:.1f} times faster ({ours.seconds:.2f} s against {theirs.seconds:.2f} s)"
    return Figure(work, measured, f"at least {least}", ratio >= least)


def at_most(work: str, ours: float, theirs: float, most: float, unit: str = "{:.2f} s") -> Figure:
    measured = f"{ours / theirs:.2f} times ({unit.format(ours)} against {unit.format(theirs)})"
    return Figure(work, measured, f"at most {most}", ours / theirs <= most)


@cache
def released_iprof() -> Path:
    source, venv = WORK / "release", WORK / "release-venv"
    if not (venv / "bin" / "iprof").exists():
        source.mkdir(exist_ok=True)
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        subprocess.run(["tar", "-xC", source], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        pip = [f"{ROOT}/.venv/bin/python", "-m", "pip", "--python", f"{venv}/bin/python"]
        subprocess.run([*pip, "install", "--quiet", source], check=True)
    return venv / "bin" / "iprof"
