"""What it costs to record a program that polls."""

import re
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import IPROF, LAUNCHERS, MILLION, WORK, Figure, at_most, printed, run, tally

EXAMPLE = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt")
# Prints the nanoseconds that the job took, which leaves out iprof's own start and end.
TIMED = 'cd "$0"; began=$(date +%s%N); "$@" >&2 && echo $(($(date +%s%N) - began))'


def hpcc() -> Iterator[Figure]:
    """Debian's example input, on a grid of 1 by 2."""
    if not shutil.which("hpcc") or not EXAMPLE.exists():
        sys.exit("bench: HPCC is not installed; run `apt-get install hpcc`")
    folder = WORK / "hpcc"
    folder.mkdir(exist_ok=True)
    job = ["sh", "-c", TIMED, folder, *LAUNCHERS["openmpi"], "hpcc"]
    for order, repeats in ((3000, 3), (1000, 9)):  # the second is the example's
        text = re.sub(r"(?m)^2(\s+Ps)", r"1\1", EXAMPLE.read_text())
        (folder / "hpccinf.txt").write_text(re.sub(r"(?m)^1000(\s+Ns)", rf"{order}\1", text))
        rounds = [
            [printed(each) / 1e9 for each in (job, [IPROF, "--no-analysis", *job])] for _ in range(repeats)
        ]
        untraced, traced = map(statistics.median, zip(*rounds, strict=True))
        yield at_most(f"HPCC on 2 ranks, N = {order:,}, against untraced", traced, untraced, 1.3)

    sizes, polls = [], []
    for mode in ("default", "full"):
        trace = folder / mode
        run([IPROF, "--no-analysis", "-m", mode, "--trace-output", trace, *job])
        sizes.append(sum(each.stat().st_size for each in trace.rglob("*") if each.is_file()) / MILLION)
        polls.append(tally("-r", trace)["host"]["3"]["data"]["MPI_Testany"]["call"] / MILLION)
        shutil.rmtree(trace)
    work = (
        f"Its trace, with {polls[0]:.1f} million `MPI_Testany`, against `-m full` with {polls[1]:.1f} million"
    )
    yield at_most(work, sizes[0], sizes[1], 0.05, "{:.0f} MB")
