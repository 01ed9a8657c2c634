import struct

import pytest
from support.ctf_writer import TraceWriter


def begin(trace, at, domain, name):
    names = {"domain__nameA_val": f"d{domain}", "name__strA_val": name}
    trace.event("lttng_ust_itt:__itt_task_begin", at, domain=domain, **names)


def end(trace, at, domain):
    trace.event("lttng_ust_itt:__itt_task_end", at, domain=domain)


def note(trace, domain, key, letter, *values):
    data = struct.pack(f"<{len(values)}{letter}", *values)
    kind = "QqIiHhfd".index(letter) + 1
    trace.event("lttng_ust_itt_metadata:metadata", type=kind, count=len(values), data_val=data)
    trace.event("lttng_ust_itt:__itt_metadata_add", domain=domain, key__strA_val=key)


def durations(tables):
    return tables.calls.sort("start").select("name", "duration").rows()


@pytest.mark.quick
def test_tasks_stack_by_thread_and_domain(read):
    trace = TraceWriter()
    end(trace, 50, 1)
    begin(trace, 100, 1, "outer")
    note(trace, 1, "a", "i", -1)
    begin(trace, 200, 2, "other")
    begin(trace, 300, 1, "inner")
    note(trace, 2, "b", "Q", 7)
    trace.tid = 2
    note(trace, 1, "stray", "Q", 0)
    begin(trace, 400, 1, "open")
    trace.tid = 1
    end(trace, 500, 1)
    note(trace, 1, "c", "H", 0, 2)
    end(trace, 600, 1)
    end(trace, 900, 2)
    tables = read(trace)
    expected = [("d1:outer {a=-1, c=0, 2}", 500), ("d2:other {b=7}", 700), ("d1:inner", 200)]
    assert durations(tables) == [*expected, ("d1:open", None)]
    assert sorted(row[1] for row in tables.diagnostics.rows()) == ["unfinished_regions", "unmatched_exits"]


@pytest.mark.parametrize(
    ("letter", "values", "shown"),
    [
        ("Q", [2**64 - 1], "18446744073709551615"),
        ("q", [-5, 6], "-5, 6"),
        ("h", [-1, 2, 3, 4, 5], "-1, 2, 3, 4, ..."),
        ("f", [0.1, -2, 0], "0.1, -2, 0"),
        ("d", [1.5, float("inf")], "1.5, inf"),
    ],
)
def test_metadata_values(read, letter, values, shown):
    trace = TraceWriter()
    begin(trace, 100, 1, "t")
    note(trace, 1, "k", letter, *values)
    end(trace, 200, 1)
    assert durations(read(trace)) == [(f"d1:t {{k={shown}}}", 100)]


def test_events_stack_by_thread_and_id(read):
    trace = TraceWriter()
    for number, name in enumerate("ab"):
        trace.event("lttng_ust_itt:__itt_event_create", ittResult=number, name_val=name)
    steps = [(90, "end", 0), (100, "start", 0), (200, "start", 1), (300, "start", 0), (350, "end", 0)]
    for at, step, number in [*steps, (500, "end", 0)]:
        trace.event(f"lttng_ust_itt:__itt_event_{step}", at, event=number)
    tables = read(trace)
    assert durations(tables) == [("a", 400), ("b", 1), ("a", 50)]
    assert tables.diagnostics.is_empty()
