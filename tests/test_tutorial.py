"""Runs the commands of docs/tutorial.md, and checks both their output and the output that the page shows.

Expected values follow from fixtures/tutorial/particles.c. No time is checked.
"""

import os
import re
import subprocess
from pathlib import Path

from support import FIXTURES, REPOSITORY, THAPI, TIMEOUT

PAGE = REPOSITORY / "docs" / "tutorial.md"
PARTICLES, STEPS, PARTICLE_BYTES = 1000, 20, 16
WRITE, READ, LAUNCH = "clEnqueueWriteBuffer", "clEnqueueReadBuffer", "clEnqueueNDRangeKernel"
HOST, DEVICE, TRAFFIC = "BACKEND_OPENCL", "Device profiling", "Explicit memory traffic (BACKEND_OPENCL)"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)


def outputs_of_commands(folder):
    """Runs the page's shell blocks in one shell, as from a clone's root. Returns the stdout of each."""
    (folder / "fixtures").symlink_to(FIXTURES)
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", "printf '\\f'\n".join(blocks("sh"))],
        cwd=folder,
        env=os.environ | {"PATH": f"{Path(THAPI).parent}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    assert done.returncode == 0, done.stderr
    assert [line for line in done.stderr.splitlines() if line.startswith(("iprof:", "thapi:"))] == []
    return done.stdout.split("\f")


def column(output, section, heading):
    """Returns one column of a tally's or a diff's section, by row name, without the total."""
    table = re.search(rf"^{re.escape(section)}.*\n\n((?:.+\n)+)", output, re.MULTILINE)[1]
    headings, *rows, _total = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    return {row[0]: row[headings.index(heading)] for row in rows}


def calls(output, section, heading="Calls"):
    return {name: int(count) for name, count in column(output, section, heading).items()}


def kilobytes(rounds):
    return f"{rounds * PARTICLES * PARTICLE_BYTES / 1000:.2f}kB"


def check_tally(tally):
    rounds = STEPS + 1
    copies = {WRITE: rounds * PARTICLES, READ: rounds}
    assert calls(tally, "BACKEND_REGION") == {"steps": 1}
    assert calls(tally, HOST).items() >= (copies | {LAUNCH: rounds}).items()
    assert calls(tally, DEVICE) == copies | {"gravity": rounds}
    assert calls(tally, TRAFFIC) == copies
    assert column(tally, TRAFFIC, "Byte") == dict.fromkeys(copies, kilobytes(rounds))
    assert column(tally, TRAFFIC, "Max")[WRITE] == f"{PARTICLE_BYTES}B"


def check_advice(advice):
    assert re.findall(r"^\d+\. .* \[([\w-]+)\]: .* at stake$", advice, re.MULTILINE) == ["tiny-copies"]
    evidence = f"{STEPS * PARTICLES} copies of {PARTICLE_BYTES}B on average, in {STEPS} run(s)"
    assert evidence in " ".join(advice.split())


def check_diff(diff):
    assert diff.startswith("Elapsed in steps: ")
    for run, writes in (("A", STEPS * PARTICLES), ("B", STEPS)):
        copies = {WRITE: writes, READ: STEPS}
        assert calls(diff, "BACKEND_REGION", f"Calls {run}") == {"steps": 1}
        assert calls(diff, HOST, f"Calls {run}") == copies | {LAUNCH: STEPS}
        assert calls(diff, DEVICE, f"Calls {run}") == copies | {"gravity": STEPS}
        assert column(diff, TRAFFIC, f"Byte {run}") == dict.fromkeys(copies, kilobytes(STEPS))


def check(outputs):
    untraced, tally, advice, cured, diff, last_advice = outputs
    assert re.fullmatch(r"particle 0 ends at x = 0\.\d{3}\n", untraced)
    assert tally.startswith(untraced)
    assert cured == untraced
    check_tally(tally)
    check_advice(advice)
    check_diff(diff)
    assert last_advice.startswith("No rule found anything to fix.\n")


def test_the_commands_give_what_the_page_claims(tmp_path):
    check(outputs_of_commands(tmp_path))


def test_the_page_shows_such_output():
    check(blocks("text"))


def test_the_page_quotes_the_program():
    source = " ".join((FIXTURES / "tutorial" / "particles.c").read_text().split())
    quotations = [" ".join(each.split()) for each in blocks("c")]
    assert quotations
    assert [each for each in quotations if each not in source] == []
