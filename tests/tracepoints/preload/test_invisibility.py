"""The program cannot tell that it is traced, on PoCL."""


def test_queues_show_only_the_properties_that_were_asked_for(record_unchanged, workload):
    run = record_unchanged(workload("queue_properties"))
    assert run.output.count("profile -7 untouched") == 6  # CL_PROFILING_INFO_NOT_AVAILABLE
    assert run.trace.device["duration"].is_not_null().to_list() == [True] * 10


def test_reference_counts(record_unchanged, workload):
    run = record_unchanged(workload("reference_counts"))
    assert run.trace.device["duration"].is_not_null().to_list() == [True] * 2


def test_statuses_of_calls_with_null_outputs(record_unchanged, workload):
    run = record_unchanged(workload("null_outputs"))
    assert "clGetPlatformIDs(0, NULL, NULL) = -30\n" in run.output  # CL_INVALID_VALUE
    assert run.calls()["clGetPlatformIDs"] == 4
