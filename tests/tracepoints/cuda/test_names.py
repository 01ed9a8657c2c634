"""Names that are very long, are not UTF-8, or would drive a terminal."""

from support import INCLUDE, counts, odd_names


def test_odd_names_stay_apart_and_never_reach_the_terminal(record, iprof, workload, driver, cupti):
    program = workload("names", driver, INCLUDE)
    env = {"LD_LIBRARY_PATH": str(driver.parent), "THAPI_CUPTI": str(cupti(13))}
    run = record(program, *odd_names.ARGUMENTS, env=env)
    odd_names.assert_apart_and_harmless(run, iprof)
    assert counts(run.tally["host"]["5"]) == dict.fromkeys(odd_names.LAUNCHES, 1)
    assert run.trace.device.filter(run.trace.device["name"] != run.trace.device["region"]).is_empty()
    done = iprof("--metadata", "-k", "-r", run.folder)
    odd_names.assert_harmless(done.stdout + done.stderr)
