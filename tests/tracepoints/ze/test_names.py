from support import odd_names


def test_odd_names(record, iprof, workload, ze_driver):
    run = record(workload("names"), *odd_names.ARGUMENTS, env={"ZE_ENABLE_ALT_DRIVERS": ze_driver})
    odd_names.assert_apart_and_harmless(run, iprof)
