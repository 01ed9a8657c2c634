"""The core's matching of a command with its timing."""

import random

import polars as pl
import pytest
from support.ctf_writer import TraceWriter

from thapi_py.reader.decoder import StreamOptions
from thapi_py.reader.plan import Field, Plan, Record, Request
from thapi_py.reader.stream import Stream
from thapi_py.store.sources import discover

pytestmark = pytest.mark.quick

ANSWERS = Record(["p:answer"], {"id": Field("id"), "said": Field("value")})
QUESTIONS = Record(
    ["p:question"],
    {"id": Field("id"), "asked": Field("value")},
    details={"more": Field("id")},
    answers=ANSWERS,
)


def matched(folder, details=True):
    [source] = discover([folder]).sources
    plan = Plan([Request(records=[QUESTIONS, ANSWERS])], source.metadata.event_names, details)
    batches = list(Stream(source.folders, source.metadata, plan, StreamOptions(batch_size=7)).batches())
    return [pl.concat(batch.records[record] for batch in batches) for record in (QUESTIONS, ANSWERS)]


@pytest.mark.parametrize("seed", range(3))
def test_each_row_gets_the_answer_of_its_own_process(tmp_path, seed):
    chance = random.Random(seed)
    events, expected, unasked = [], [], []
    for pid in (1, 2, 3):
        # The second kind of id has the same hash key in every process.
        for id_ in [*range(1, 300), *((pid << 40) ^ low for low in range(1000, 1100))]:
            asked, said = chance.choice([(1, 1), (1, 1), (1, 0), (0, 1)])
            values = [chance.randrange(10**9) if present else None for present in (asked, said)]
            events += [(pid, "question", id_, values[0])] * asked + [(pid, "answer", id_, values[1])] * said
            (expected if asked else unasked).append((pid, id_, *values[1 - asked :]))
    chance.shuffle(events)
    trace = TraceWriter()
    for trace.pid, event, id_, value in events:
        trace.event(f"p:{event}", id=id_, value=value)

    questions, answers = matched(trace.save(tmp_path))
    assert sorted(questions.select("pid", "id", "asked", "said").rows()) == sorted(expected)
    assert sorted(answers.select("pid", "id", "said").rows()) == sorted(unasked)


def test_zero_is_no_id_and_a_repeated_id_starts_over(tmp_path):
    trace = TraceWriter()
    for event, id_, value in [
        *(("question", 0, 1), ("answer", 0, 2)),
        *(("question", 5, 3), ("question", 5, 4), ("answer", 5, 5)),
    ]:
        trace.event(f"p:{event}", id=id_, value=value)
    questions, answers = matched(trace.save(tmp_path))
    assert questions.select("asked", "said", "more").rows() == [(1, None, 0), (3, None, 5), (4, 5, 5)]
    assert answers["said"].to_list() == [2]
    assert matched(tmp_path, details=False)[0]["more"].to_list() == [None] * 3
