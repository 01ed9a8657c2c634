"""How fast the views read a trace."""

from collections.abc import Iterator

from benchmarks.harness import (
    IPROF,
    MILLION,
    WORK,
    Figure,
    at_most,
    built,
    dummy,
    medians,
    mixed,
    opencl,
    recorded,
    run,
    speed_up,
)


def replay() -> Iterator[Figure]:
    trace = mixed(10)
    direct, consumer, ceiling = medians(
        [IPROF, "-r", trace], [IPROF, "--reader", "babeltrace2", "-r", trace], dummy(trace), repeats=9
    )
    yield speed_up("`iprof -r`, 10 million events, 100,000 of them kernels", direct, ceiling, 15)
    yield at_most("The same with `--reader babeltrace2`", consumer.seconds, ceiling.seconds, 1.3)


def listing() -> Iterator[Figure]:
    trace = mixed(10)
    ours, theirs = medians([IPROF, "-t", "-r", trace], ["babeltrace2", trace], repeats=1)
    yield at_most(
        "`iprof -t`, 10 million events, against babeltrace2's text", ours.seconds, theirs.seconds, 1
    )
    yield Figure("Its memory", f"{ours.megabytes:.0f} MB", "under 1,000 MB", ours.megabytes < 1000)


def commands() -> Iterator[Figure]:
    driver = built("ze/driver", "-shared", "-fPIC")
    ze = ["env", f"ZE_ENABLE_ALT_DRIVERS={driver}", built("bench/ze.c", "-lze_loader"), 1_250_000]
    for api, trace in (
        ("OpenCL", recorded("opencl-commands", 2_200_000, *opencl(0, 1_100_000, 1_100_000))),
        ("Level Zero", recorded("ze-commands", 2_500_000, *ze)),
    ):
        ours, ceiling = medians([IPROF, "-r", trace], dummy(trace))
        yield speed_up(f"`iprof -r`, 10 million events of launches and copies, {api}", ours, ceiling, 8)


def timeline() -> Iterator[Figure]:
    trace, output = mixed(10), WORK / "timeline.pftrace"
    ours, ceiling = medians([IPROF, f"--timeline={output}", "-r", trace], dummy(trace))
    yield at_most("`iprof -l`, 10 million events, against `-o dummy`", ours.seconds, ceiling.seconds, 1)
    sizes = f"{ours.megabytes:.0f} MB, for a file of {output.stat().st_size / MILLION:.0f} MB"
    output.unlink()
    yield Figure("Peak memory of `iprof -l`", sizes, "under 1 GB", ours.megabytes < 1000)


def scale() -> Iterator[Figure]:
    small, large = medians([IPROF, "-r", mixed(10)], [IPROF, "-r", mixed(100)], repeats=3)
    yield speed_up("`iprof -r`, 100 million events", large, run(dummy(mixed(100))), 25)
    yield at_most("100 million events, against 10 million", large.seconds, small.seconds, 11)
    sizes = f"{small.megabytes:.0f} MB and {large.megabytes:.0f} MB"
    yield Figure("Peak memory of the two", sizes, "under 500 MB", max(small.megabytes, large.megabytes) < 500)
