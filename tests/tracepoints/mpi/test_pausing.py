from collections import Counter

import polars as pl
from support import INCLUDE, messages


def test_requests_made_during_a_pause_keep_their_sizes(record, compiled, launcher):
    program = compiled("mpich", "paused.c", INCLUDE)
    run = record(program, options=["-b", "mpi", "--start-paused"], prefix=launcher("mpich"))
    assert messages(run.errors) == []
    assert Counter(run.trace.calls["name"]) == {"MPI_Startall": 4, "MPI_Waitall": 4, "halo": 2}
    assert Counter(run.trace.traffic.select("rank", "region", "bytes").rows()) == {
        (rank, region, 20): 2 for rank in (0, 1) for region in (None, "halo")
    }


def test_ranks_that_record_different_rounds_still_match_their_messages(record, compiled, launcher):
    program = compiled("openmpi", "paused_in_turn.c", INCLUDE)
    run = record(*launcher("openmpi")[:-1], "2", program, options=["-b", "mpi", "--start-paused"])
    rows = run.trace.messages.with_columns(pl.col("send_call", "receive_call").is_not_null())
    assert sorted(rows["bytes", "send_call", "receive_call"].rows()) == [
        (size, size >= 3003, size in range(3001, 3005) or size >= 3007) for size in range(3001, 3010)
    ]
    assert run.trace.calls.filter(name="MPI_Recv").height == 3 + 3
