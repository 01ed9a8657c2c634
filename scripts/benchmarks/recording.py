"""What recording costs a program."""

import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import (
    IPROF,
    MILLION,
    RELEASE,
    ROOT,
    WORK,
    Command,
    Figure,
    at_most,
    built,
    medians,
    opencl,
    printed,
    recorded,
    released_iprof,
    run,
    tally,
)

# As root, LTTng would use the machine's daemon.
PLAIN_LTTNG = """
set -e
lttng-sessiond --no-kernel --daemonize
trap 'kill "$(cat "$LTTNG_HOME/.lttng/lttng-sessiond.pid")"' EXIT
lttng create plain --output "$LTTNG_HOME/trace"
lttng enable-event --userspace --all
lttng start
clinfo
lttng destroy
"""
NOT_ROOT = ["unshare", "--user", "--map-user=65533", "--map-group=65533"] if os.getuid() == 0 else []


def start() -> Iterator[Figure]:
    ours, plain = medians([IPROF, "--", "clinfo"], [*NOT_ROOT, "bash", "-c", PLAIN_LTTNG], repeats=9)
    work = "`iprof -- clinfo`, against plain `lttng` around `clinfo`"
    yield at_most(work, ours.seconds, plain.seconds, 0.7)

    quiet, calling = ["sleep", "1"], ["sh", "-c", "clinfo && exec sleep 1"]
    polars = [Path(IPROF).with_name("python"), "-c", "import polars"]
    runs = (polars, quiet, [IPROF, "--", *quiet], calling, [IPROF, "--", *calling])
    importing, *times = (each.seconds for each in medians(*runs, repeats=9))
    work = "Time added to a run of one second, against importing Polars"
    yield at_most(work, times[1] - times[0], importing, 1, "{:.3f} s")
    work = "The same if the run begins with `clinfo`, which loads a tracer and gives a tally"
    figure = at_most(work, times[3] - times[2], importing, 1, "{:.3f} s")
    yield figure._replace(target="none", holds=True)


def overhead() -> Iterator[Figure]:
    count = 5 * MILLION
    bare = built("bench/bare_pair.c", "-llttng-ust")
    modes = ("default", "timing")
    for mode in modes:
        report = tally("-m", mode, "--trace-output", WORK / f"check-{mode}", *opencl(count))
        shutil.rmtree(WORK / f"check-{mode}")
        if (found := report["host"]["1"]["data"]["clGetDeviceInfo"]["call"]) != count:
            sys.exit(f"bench: -m {mode} recorded {found:,} calls of {count:,}")

    record = [IPROF, "--no-analysis"]
    kinds: list[Callable[[int], Command]] = [
        opencl,
        lambda n: [*record, bare, n],
        lambda n: [*record, "-m", "default", *opencl(n)],
        lambda n: [*record, "-m", "timing", *opencl(n)],
    ]
    times = medians(*(kind(n) for kind in kinds for n in (count, 0)))
    untraced, pair, *traced = (
        (full.seconds - empty.seconds) / count * 1e9
        for full, empty in zip(times[::2], times[1::2], strict=True)
    )
    for mode, each, most in zip(modes, traced, (1.4, 0.85), strict=True):
        work = f"Time added to `clGetDeviceInfo` with `-m {mode}`, against a bare pair of tracepoints"
        yield at_most(work, each - untraced, pair, most, "{:.0f} ns")


def stacks() -> Iterator[Figure]:
    count, record = 3 * MILLION, [IPROF, "--no-analysis"]
    program = [built("bench/deep.c", "-lOpenCL", "-g", "-fomit-frame-pointer"), count]
    rounds = [[printed([*record, *flags, *program]) for flags in ([], ["--stacks"])] for _ in range(7)]
    without, with_ = map(statistics.median, zip(*rounds, strict=True))
    measured = f"{with_ - without:.0f} ns ({with_:.0f} ns against {without:.0f} ns)"
    work = "Time that `--stacks` adds to a call 20 frames deep"
    yield Figure(work, measured, "at most 1,000 ns", with_ - without <= 1000)

    sizes = []
    for flags in ([], ["--stacks"]):
        run([*record, "--trace-output", trace := WORK / "deep-trace", *flags, *program])
        sizes.append(sum(each.stat().st_size for each in trace.rglob("*") if each.is_file()) / count)
        rows = tally("--by-site", "-r", trace)["host"]["1"]["data"].values() if flags else ()
        if flags and [each["call"] for each in rows if each.get("name") == "clFlush"] != [count // 2] * 2:
            sys.exit("bench: --stacks did not give each of two sites half of the calls")
        shutil.rmtree(trace)
    measured = f"{sizes[1] - sizes[0]:.1f} bytes ({sizes[1]:.1f} against {sizes[0]:.1f})"
    yield Figure("Trace that it adds for a call", measured, "at most 8 bytes", sizes[1] - sizes[0] <= 8)


def cpu_samples() -> Iterator[Figure]:
    """Each program prints the share of the time in which it did not run, which no change of speed affects."""
    native, cores = built("bench/busy.c"), len(os.sched_getaffinity(0))
    forbidden = [built("stacks/without_perf.c")]
    script = [sys.executable, ROOT / "fixtures/bench/busy.py"]
    for work, prefix, program in (
        (f"a C program on all {cores} cores, with perf events", [], [native, cores]),
        ("the same with timers", forbidden, [native, cores]),
        (f"Python on all {cores} cores, 20 frames deep", [], [*script, cores]),
    ):
        runs = [[*prefix, IPROF, "--no-analysis", *flags, *program] for flags in ([], ["--cpu-samples"])]
        rounds = [[printed(each) for each in runs] for _ in range(7)]
        without, with_ = map(statistics.median, zip(*rounds, strict=True))
        slower = 100 * ((1 - without) / (1 - with_) - 1)
        yield Figure(f"Time that `--cpu-samples` takes from {work}", f"{slower:.2f}%", "under 2%", slower < 2)


def appends() -> Iterator[Figure]:
    """The stand-in never stalls here, since the release's tracer would wait for every command."""
    count = 100_000
    driver = built("ze/driver", "-shared", "-fPIC")
    stand_in = ["env", f"ZE_ENABLE_ALT_DRIVERS={driver}", "ZE_STAND_IN_RELEASE=25.05"]
    program = built("bench/ze_appends.c", "-lze_loader")
    for order, events, work in [
        ("in_order", "none", "in order"),
        ("in_order", "pooled", "in order, with a signal event"),
        ("in_order", "early", "in order, with an event that is older than the list"),
        ("in_order", "counter", "in order, with a counter-based event"),
        ("out_of_order", "pooled", "out of order, with a signal event"),
        ("copy_only", "pooled", "on a copy engine, with a signal event"),
        ("out_of_order", "ipc", "out of order, with a barrier ahead of the signal"),
    ]:
        command = [program, order, events, count]
        # The release does not time a command that signals a counter-based or an IPC event.
        former = [program, order, "pooled", count] if events in ("counter", "ipc") else command
        recorded(f"appends-{order}-{events}", count, *stand_in, *command)
        runs = [
            [IPROF, "--no-analysis", *command],
            command,
            [released_iprof(), "--no-analysis", *former],
            former,
        ]
        rounds = [[printed([*stand_in, *each]) for each in runs] for _ in range(15)]
        ours, untraced, released, former_untraced = map(statistics.median, zip(*rounds, strict=True))
        title = f"Time added to a Level Zero append, against {RELEASE}: {work}"
        figure = at_most(title, ours - untraced, released - former_untraced, 1.5, "{:.0f} ns")
        yield figure._replace(target="none", holds=True) if events == "ipc" else figure


def sampling() -> Iterator[Figure]:
    yield _sampling("Sampling at 10 Hz, as `iprof -s` does", {})
    live = WORK / "spyre-metrics"
    command = [sys.executable, str(ROOT / "fixtures" / "spyre" / "writer.py"), str(live)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            if not (writer.stdout and writer.stdout.readline()):
                sys.exit("bench: the Spyre writer failed")
            yield _sampling("The same with a live Spyre metric file", {"AIUSMI_METRIC_FILE": str(live)})
        finally:
            writer.kill()


def _sampling(work: str, env: dict[str, str]) -> Figure:
    """The sampling process's CPU time, from its first sample on."""
    module = [str(ROOT / ".venv" / "bin" / "python"), "-m", "thapi_py.record.supervisor.sampling_process"]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = subprocess.Popen(
                [*module, "samples", "notes", "0.1"], stdin=theirs.fileno(), cwd=WORK, env=os.environ | env
            )
        ours.send(b".")
        if not ours.recv(1):
            sys.exit("bench: the sampling process failed")
        clock = (~process.pid << 3) | 2  # what clock_getcpuclockid gives
        began, used = time.monotonic(), time.clock_gettime(clock)
        time.sleep(10)
        share = 100 * (time.clock_gettime(clock) - used) / (time.monotonic() - began)
    process.wait()
    return Figure(work, f"{share:.2f}% of a core", "under 2%", share < 2)
