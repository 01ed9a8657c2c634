"""What a trace must show, given the ground truth of the stand-in CUDA driver."""

from itertools import groupby
from operator import itemgetter

NEVER_END = ("stuck", "fault")


def ground_truth(run, *keys):
    return [tuple(each[key] for key in keys) for each in run.executed if each["name"] not in NEVER_END]


def by_call(commands):
    return [list(group) for _, group in groupby(commands, itemgetter("call"))]


def has_record(command):
    """The stand-in CUPTI has none for an empty transfer, nor for one that the host makes by itself."""
    return command["kind"] == "kernel" or (command["bytes"] > 0 and not command["name"].endswith("(M2M)"))


def as_one(commands):
    """What a pair of events sees of a call."""
    first = commands[0]
    whole = {"kind": "other", "name": first["function"]} if "Graph" in first["function"] else {}
    return first | whole | {"duration": sum(each["duration"] for each in commands)}


def timed_commands(run, timer):
    commands = [each for each in run.executed if each["name"] not in NEVER_END]
    return list(map(as_one, by_call(commands))) if timer == "events" else list(filter(has_record, commands))


def timed_rows(run):
    """With the ``function`` of each row's call, and when that was ``called``."""
    calls = run.trace.calls.select(call="id", function="name", called="start")
    return run.trace.device.drop_nulls("duration").join(calls, on="call").sort("tid", "call", "start")


def excuse_stalls(run):
    """Takes the few untimed calls out of the ground truth, and counts them.

    With events a thread waits only so long for its turn on a stream, which a busy machine can outlast.
    """
    durations = run.trace.device.sort("tid", "call")["duration"]
    calls = zip(by_call(run.executed), durations, strict=True)
    run.executed = [each for call, duration in calls if duration is not None for each in call]
    assert durations.null_count() <= 8  # a stall costs each thread one command
    return durations.null_count()


def assert_times_are_true(run, timer=None):
    timer = timer or run.timer
    rows, keys = timed_rows(run), ("tid", "function", "kind", "name", "duration")
    expected = list(map(itemgetter(*keys), timed_commands(run, timer)))
    assert rows.with_columns(name="raw_name").select(keys).rows() == expected
    if timer != "events":
        # The wrong clock would be off by far more than this.
        assert (rows["start"] - rows["called"]).is_between(0, 60 * 10**9).all()


def assert_traffic_is_true(run):
    transfers = by_call(each for each in run.executed if each["kind"] in ("copy", "fill"))
    expected = [sorted(map(itemgetter("tid", "name", "bytes"), call)) for call in transfers]
    calls = run.trace.traffic.sort("tid", "call").partition_by("call", maintain_order=True)
    assert [sorted(call["tid", "raw_name", "bytes"].rows()) for call in calls] == expected
