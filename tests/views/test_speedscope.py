import json
import os

import pytest
from support.ctf_writer import TraceWriter

from thapi_py.tables import slices, spill

MARKUP = 'f</script><img src=x onerror="alert(1)">\\\n\u2028é'
FILE = "out/cpu_samples.speedscope.json"


@pytest.fixture
def export(in_process, tmp_path):
    def run(*arguments, status=0):
        ended = in_process("export", "trace", "-o", "out", "--format=speedscope", *arguments, status=status)
        return ended.err if status else json.loads((tmp_path / FILE).read_bytes())

    return run


@pytest.fixture
def two_hosts(write_samples, tmp_path):
    main, other_main = ("main", "/app/main.py", 9), ("main", "/app/other.py", 2)
    samples = [
        (30, 7, [main, ("solve", "/app/main.py", 4)], 300),
        (10, 7, [("main", "/app/main.py", 8), ("solve", "/app/main.py", 5)], 100),
        (20, 7, [main], 200),
        (15, 8, [], 50),
    ]
    write_samples(tmp_path / "trace" / "a", samples, rank=0)
    write_samples(
        tmp_path / "trace" / "b", [(12, 7, [main, other_main, (MARKUP, MARKUP, None)], 900)], rank=1
    )


def profiles(file):
    """Returns each profile's samples, by the end of its name."""
    names = [each["name"] for each in file["shared"]["frames"]]
    return {
        each["name"].partition(", ")[2]: [
            ([names[frame] for frame in stack], weight)
            for stack, weight in zip(each["samples"], each["weights"], strict=True)
        ]
        for each in file["profiles"]
    }


@pytest.mark.quick
@pytest.mark.parametrize("at_once", [1, 100])
def test_each_thread_is_a_profile_and_each_function_a_frame(two_hosts, export, monkeypatch, at_once):
    monkeypatch.setattr(slices, "_ROWS", at_once)
    monkeypatch.setattr(spill, "_PART_ROWS", at_once)
    file = export()
    assert file["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    assert profiles(file) == {
        "rank 0, process 100, thread 7": [
            (["main", "solve"], 100),
            (["main"], 200),
            (["main", "solve"], 300),
        ],
        "rank 0, process 100, thread 8": [(["[unknown]"], 50)],
        "rank 1, process 100, thread 7": [(["main", "main", MARKUP], 900)],
    }
    assert {
        (each["type"], each["unit"], each["startValue"], each["endValue"]) for each in file["profiles"]
    } == {("sampled", "nanoseconds", 0, end) for end in (600, 50, 900)}
    assert file["profiles"][file["activeProfileIndex"]]["endValue"] == 900
    assert sorted(file["shared"]["frames"], key=lambda each: (each["name"], each.get("file"))) == [
        {"name": "[unknown]"},
        {"name": MARKUP, "file": MARKUP},
        {"name": "main", "file": "/app/main.py", "line": 8},
        {"name": "main", "file": "/app/other.py", "line": 2},
        {"name": "solve", "file": "/app/main.py", "line": 4},
    ]


def test_filters_apply_and_no_file_is_replaced(two_hosts, export, tmp_path):
    assert "select no CPU sample" in export("--region", "solve", status=1)
    assert not (tmp_path / "out").exists()
    file = export("--time-range", "0.008:0.015")
    assert profiles(file) == {"rank 0, process 100, thread 7": [(["main"], 200)]}
    assert "already exists" in export(status=1)
    assert json.loads((tmp_path / FILE).read_bytes()) == file
    assert os.listdir(tmp_path / "out") == ["cpu_samples.speedscope.json"]


def test_a_trace_without_samples_is_refused(export, tmp_path):
    writer = TraceWriter()
    writer.event("lttng_ust_opencl:clFinish_entry")
    writer.event("lttng_ust_opencl:clFinish_exit")
    writer.save(tmp_path / "trace" / "node" / "ust")
    assert "record again with `iprof --cpu-samples`" in export(status=1)
    assert not (tmp_path / "out").exists()
