"""What it costs to follow and to match MPI's messages."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchmarks.harness import (
    IPROF,
    LAUNCHERS,
    MILLION,
    RELEASE,
    ROOT,
    THAPI,
    WORK,
    Figure,
    at_most,
    dummy,
    medians,
    printed,
    released_iprof,
    run,
)


@cache
def ping_pong_program(library: str) -> Path:
    binary = WORK / f"ping-pong-{library}"
    source = ROOT / "fixtures/bench/ping_pong.c"
    subprocess.run([f"mpicc.{library}", "-O2", "-Wno-stringop-overflow", "-o", binary, source], check=True)
    return binary


def ping_pong() -> Iterator[Figure]:
    for library, launcher in LAUNCHERS.items():
        for how, calls in (("blocking", "`MPI_Send` and `MPI_Recv`"), ("requests", "requests")):
            program = [*launcher, ping_pong_program(library), 2 * MILLION, how]
            runs = [program, *([each, "--no-analysis", *program] for each in (released_iprof(), IPROF))]
            rounds = [[printed(each) for each in runs] for _ in range(7)]
            untraced, released, ours = map(statistics.median, zip(*rounds, strict=True))
            times = f"{ours:.0f} ns against {released:.0f} ns; untraced {untraced:.0f} ns"
            work = f"Time that a ping-pong's message gains over {RELEASE}, with {calls}, {library}"
            yield Figure(
                work, f"{ours - released:.0f} ns ({times})", "at most 500 ns", ours - released <= 500
            )


@cache
def exchanged(messages: int, how: str) -> Path:
    trace = WORK / f"messages-{how}-{messages}"
    if not trace.exists():
        program = [*LAUNCHERS["mpich"], ping_pong_program("mpich"), messages, how]
        run([IPROF, "--no-analysis", "--trace-output", trace, *program])
    count = "SELECT COUNT(*) AS n FROM messages WHERE send_call IS NOT NULL AND receive_call IS NOT NULL"
    [found] = json.loads(subprocess.check_output([THAPI, "query", "-j", trace, count]))
    if found["n"] != messages:
        sys.exit(f"bench: {found['n']:,} of {messages:,} messages were matched")
    os.sync()
    return trace


def matching() -> Iterator[Figure]:
    matrix = "SELECT source, destination, SUM(bytes), COUNT(receive_call) FROM messages GROUP BY 1, 2"
    for how in ("blocking", "requests"):
        small, large = (exchanged(millions * MILLION, how) for millions in (1, 10))
        ceiling, *times = medians(
            dummy(large),
            *([THAPI, "query", each, matrix] for each in (small, large)),
            *([IPROF, "--by-rank", "-r", each] for each in (small, large)),
            repeats=3,
        )
        for view, (few, many) in (
            ("`thapi query` of `messages`", times[:2]),
            ("`iprof --by-rank`", times[2:]),
        ):
            yield at_most(f"{view}, 10 million messages, {how}", many.seconds, ceiling.seconds, 2)
            yield at_most("The same, against 1 million", many.seconds, few.seconds, 11)
            yield Figure("Its peak memory", f"{many.megabytes:.0f} MB", "under 1 GB", many.megabytes < 1000)
