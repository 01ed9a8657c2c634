import re
import shutil
import struct
import subprocess
import sys
from time import tzset

import pytest
from support import FIXTURES, IPROF, TIMEOUT, messages
from support.ctf_writer import Choice, Integer, Layout, TraceWriter

# What upstream prints, and what we print in its place. docs/reference/listing.md has the reasons.
DIFFERENCES = {
    ", -4294967296 ]": " ]",
    "entry: properties: 0,": "entry: properties: 0x0,",
    "entry: properties: 140721018099824,": f"entry: properties: {140721018099824:#x},",
    r'param_value_vals: "\x00\x00\xC0\x00"': "param_value_vals: 3.0.0",
    ", CL_DEVICE_PARTITION_BY_COUNTS_LIST_END": "",
    "CL_DEVICE_QUEUE_ON_HOST_PROPERTIES": "CL_DEVICE_QUEUE_PROPERTIES",
    "CL_DEVICE_IL_VERSION_KHR": "CL_DEVICE_IL_VERSION",
    "param_name: 4777": "param_name: CL_DEVICE_COMMAND_BUFFER_CAPABILITIES_KHR",
    "param_name: 4778": "param_name: CL_DEVICE_COMMAND_BUFFER_REQUIRED_QUEUE_PROPERTIES_KHR",
    r'param_value_vals: "\r' + r"\x00" * 7 + '"': "param_value_vals: 13",
    'param_value_vals: "' + r"\x00" * 8 + '"': "param_value_vals: 0",
    **{
        f"OCLICD_entry: param_name: {number},": f"OCLICD_entry: param_name: CL_ICDL_{name},"
        for number, name in enumerate(("OCL_VERSION", "VERSION", "NAME", "VENDOR"), start=1)
    },
    **{f'{end}\\x00"': f'{end}"' for end in ("ICD Loader", "free software", "2.3.1", "OpenCL 3.0")},
}


@pytest.fixture
def listed(replay, tmp_path, monkeypatch):
    """The lines for a folder or a TraceWriter."""

    def lines(trace, *options, zone="UTC"):
        folder = trace.save(tmp_path / "written") if isinstance(trace, TraceWriter) else trace
        monkeypatch.setenv("TZ", zone)
        return replay("-t", *options, folder).stdout.split("\n")[:-1]

    yield lines
    monkeypatch.undo()
    tzset()


def events(lines):
    return [line.split(" - ", 3)[3].removeprefix("lttng_ust_") for line in lines]


@pytest.mark.parametrize(
    "name", ["cl_basic", "cl_clinfo", "cuda_mock", "hip_nogpu", "mpi_2ranks", "omp_full", "ze_mock"]
)
def test_upstreams_traces_give_upstreams_lines(listed, upstream, name):
    expected = (upstream(name) / "events.txt").read_text()
    for theirs, ours in DIFFERENCES.items():
        expected = expected.replace(theirs, ours)
    assert listed(upstream(name) / "trace") == expected.splitlines()


def test_backends_are_selected_and_a_file_is_written(iprof, upstream, tmp_path):
    folder, output = upstream("mpi_2ranks"), tmp_path / "events"
    done = iprof("-t", "-b", "mpi", "--analysis-output", output, "-r", folder / "trace", env={"TZ": "UTC"})
    expected = [each for each in (folder / "events.txt").read_text().splitlines() if "ust_mpi" in each]
    assert (done.stdout, output.read_text().splitlines()) == ("", expected)


@pytest.mark.quick
def test_hosts_are_merged_in_local_time_and_filtered(listed, tmp_path):
    for host, times in (("a", (100, 400)), ("b", (200, 300, 500))):
        trace = TraceWriter(host)
        for time in times:
            trace.event("app:tick", at=time)
        trace.save(tmp_path / "job" / host)
    assert listed(tmp_path / "job", "--time-range", "100ns:400ns", zone="EAST-2") == [
        f"02:00:00.000000{time} - {host} - vpid: 1, vtid: 1 - app:tick: {{  }}"
        for time, host in ((200, "b"), (300, "b"), (400, "a"))
    ]


@pytest.mark.quick
@pytest.mark.parametrize("layout", [Layout(), Layout("compact", "be", aligned=True)])
def test_every_shape_of_field_and_control_characters(listed, layout):
    trace = TraceWriter("no\x1bde", layout=layout)
    text = 'é\n\x1b[2J\x9b\u202e"\\'
    nested = ({"x": 1}, {"x": 2})
    wide = Integer(2**62 + 5, 63)
    trace.event("app:all", bits=Integer(-3, 5, True), wide=wide, real=0.1, text=text, nested=nested, none=[])
    trace.event("app:choice", either=Choice("word"))
    first, second = listed(trace)
    assert first.split(" - ")[1] == r"no\x1bde"
    assert events([first]) == [
        f"app:all: {{ bits: -3, wide: {2**62 + 5}, real: 0.1, "
        r'text: "é\n\e[2J\xC2\x9B\xE2\x80\xAE\"\\", nested: [ { x: 1 }, { x: 2 } ], none: [] }'
    ]
    assert ': "word"' in second


def test_values_that_the_model_does_not_know_stay_visible(listed):
    trace = TraceWriter()
    for description in (struct.pack("<I4xQII", 0x7654321, 0, 0x40000003, 2), b"\0\1"):
        trace.event("lttng_ust_ze:zeEventPoolCreate_entry", desc_val=description)
    assert [each.partition("desc_val: ")[2] for each in listed(trace)] == [
        f"{{ stype: {0x7654321}, pNext: 0x{0:016x}, "
        "flags: [ ZE_EVENT_POOL_FLAG_HOST_VISIBLE, ZE_EVENT_POOL_FLAG_IPC, 0x40000000 ], count: 2 } }",
        r'"\x00\x01" }',
    ]


def test_a_long_trace_is_whole_and_ends_quietly_under_head(listed, tmp_path):
    trace = TraceWriter(events_per_packet=2000)
    texts = ["x" * (100_000 if number == 1500 else 20) for number in range(4000)]
    for number, text in enumerate(texts):
        trace.cpu = number % 2
        trace.event("app:step", n=number, text=text)
    assert events(listed(trace)) == [
        f'app:step: {{ n: {n}, text: "{text}" }}' for n, text in enumerate(texts)
    ]

    command = ["bash", "-o", "pipefail", "-c", '"$0" -t -r "$1" | head -1', IPROF, tmp_path / "written"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert (done.returncode, done.stdout.count("\n"), done.stderr.count("\n")) == (0, 1, 1)


def test_a_cut_stream_and_a_full_disk_are_reported(replay, tmp_path):
    trace = TraceWriter(events_per_packet=2)
    for number in range(4):
        trace.event("app:step", n=number)
    stream = trace.save(tmp_path / "cut") / "channel_0"
    stream.write_bytes(stream.read_bytes()[:-3])
    done = replay("-t", stream.parent)
    assert events(done.stdout.splitlines()) == ["app:step: { n: 0 }", "app:step: { n: 1 }"]
    assert "channel_0 is cut short" in done.stderr
    done = replay("-t", "--analysis-output", "/dev/full", stream.parent, status=1)
    assert messages(done.stderr) == ["cannot write /dev/full: No space left on device"]


def test_a_region_of_our_own_trace(iprof, replay, listed, tmp_path):
    folder = tmp_path / "trace"
    whole = iprof("-t", "--trace-output", folder, sys.executable, FIXTURES / "regions" / "solver.py").stdout
    assert whole.count("clEnqueueNDRangeKernel_exit: errcode_ret_val: CL_SUCCESS") == 13
    assert 'kernel_name_val: "stencil"' in whole
    names = [each.partition(": ")[0] for each in events(listed(folder, "--region", "step"))]
    assert names.count("opencl:clEnqueueNDRangeKernel_entry") == 9
    assert names.count("opencl_profiling:event_profiling_results") == 9
    assert names.count("thapi_regions:begin") == names.count("thapi_regions:end") == 6
    earlier = tmp_path / "earlier"
    earlier.write_text("kept")
    mistyped = replay("-t", "--region", "stp", "--analysis-output", earlier, folder, status=1)
    assert "no region named 'stp'" in mistyped.stderr
    assert earlier.read_text() == "kept"


@pytest.mark.parametrize(
    ("options", "expected"), [(["--region", "step"], [1, 2]), (["-b", "cl"], [1, 2, 3, 4])]
)
def test_a_timing_goes_with_its_command_even_if_it_comes_first(listed, options, expected):
    trace = TraceWriter()
    trace.event("lttng_ust_thapi:name", name_id=7, text="step")
    trace.event("lttng_ust_thapi_regions:path", path_id=9, parent_id=0, name_id=7)
    command, timing = (f"lttng_ust_opencl_profiling:event_profiling{end}" for end in ("", "_results"))
    for path, event, number in [
        *((9, timing, 1), (9, command, 1)),
        *((9, command, 2), (0, timing, 2)),
        *((0, timing, 3), (0, command, 3)),
        *((0, command, 4), (9, timing, 4)),
    ]:
        trace.event("lttng_ust_thapi_regions:in_region", path_id=path)
        trace.event(event, command_id=number)
    timings = [each for each in listed(trace, *options) if timing in each]
    assert [int(each.rpartition(" ")[2]) for each in timings] == expected


@pytest.mark.parametrize("name", ["multi-domains", "2-streams-lost-in-2"])
def test_other_traces_have_babeltraces_times_and_names(listed, third_party, name):
    if not shutil.which("babeltrace2"):
        pytest.skip("needs the babeltrace2 command")
    folder = third_party / "ctf" / "babeltrace-ctf1" / name
    command = ["babeltrace2", "--clock-gmt", "--no-delta", folder]
    theirs = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    expected = re.findall(r"(?m)^\[(\S+)\] (?:\S+ )??(\S+):(?: |$)", theirs)
    ours = [re.match(r"(\S+) .*?- (\S+): \{", each).groups() for each in listed(folder)]
    assert expected
    assert sorted(ours) == sorted(expected)
    assert [time for time, _ in ours] == [time for time, _ in expected]


def test_each_listing_has_its_own_time_zone(listed):
    trace = TraceWriter()
    trace.event("app:tick")
    assert [listed(trace, zone=zone)[0][:8] for zone in ("UTC", "EAST-2")] == ["00:00:00", "02:00:00"]
