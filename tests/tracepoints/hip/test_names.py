from support import odd_names


def test_odd_names(record, iprof, workload):
    odd_names.assert_apart_and_harmless(record(workload("names"), *odd_names.ARGUMENTS), iprof)
