from collections import Counter

from support import INCLUDE, messages


def test_requests_made_during_a_pause_keep_their_sizes(record, compiled, launcher):
    program = compiled("mpich", "paused.c", INCLUDE)
    run = record(program, options=["-b", "mpi", "--start-paused"], prefix=launcher("mpich"))
    assert messages(run.errors) == []
    assert Counter(run.trace.calls["name"]) == {"MPI_Startall": 4, "MPI_Waitall": 4, "halo": 2}
    assert Counter(run.trace.traffic.select("rank", "region", "bytes").rows()) == {
        (rank, region, 20): 2 for rank in (0, 1) for region in (None, "halo")
    }
