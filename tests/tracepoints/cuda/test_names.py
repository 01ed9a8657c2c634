"""Names that are very long, are not UTF-8, or would drive a terminal."""

import os

from support import INCLUDE, counts

LONG = "k" * 10_000
NAMES = [f"{LONG}a".encode(), f"{LONG}b".encode(), b"caf\xe9", b"caf\xe8", b"\x1b[2J\x1b]0;title\x07\xc2\x9b"]


def test_odd_names_stay_apart_and_never_reach_the_terminal(record, iprof, workload, driver, cupti):
    program = workload("names", driver, INCLUDE)
    env = {"LD_LIBRARY_PATH": str(driver.parent), "THAPI_CUPTI": str(cupti(13))}
    run = record(program, *map(os.fsdecode, NAMES), env=env)
    names = [name.decode(errors="backslashreplace") for name in NAMES]
    assert run.commands() == {name: count for count, name in enumerate(names, 1)}
    assert counts(run.tally["host"]["5"]) == dict.fromkeys(names, 1)
    assert run.trace.device.filter(run.trace.device["name"] != run.trace.device["region"]).is_empty()
    for view, escape in ((["--metadata", "-k"], r"\x1b[2J"), (["-t"], r"\e[2J")):
        done = iprof(*view, "-r", run.folder)
        assert escape in done.stdout
        assert (done.stdout + done.stderr).replace("\n", "").isprintable()
