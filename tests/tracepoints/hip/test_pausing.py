import pytest


@pytest.mark.parametrize(("options", "kernels"), [(["--start-paused"], 2), ([], 7)])
def test_the_profiler_calls_count_only_under_start_paused(traced, workload, options, kernels):
    run = traced(workload("profiler"), options=options)
    assert run.commands() == {"early": kernels}
    assert run.calls()["hipLaunchKernel"] == kernels
    assert run.trace.diagnostics.is_empty()
