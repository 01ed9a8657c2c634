import io
import random
from collections import Counter

import polars as pl
import pytest
from support import FIXTURES
from support.ctf_writer import Integer, Single, TraceWriter
from support.trace_processor import load

import thapi_py
from thapi_py.base.extensions import Layout
from thapi_py.ingest import ReadOptions, pipeline
from thapi_py.store.sources import discover
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch
from thapi_py.views.timeline import perfetto, tracks
from thapi_py.views.timeline.tracks import Timeline


def spans(slices):
    return Counter((each.name, each.start, each.duration) for each in slices)


def assert_matches_tables(timeline, *folders):
    trace = thapi_py.open(*folders)
    timed = trace.device.drop_nulls("duration")
    on_device = [each for each in timeline.slices if each.track[-1].startswith("Queue")]
    assert spans(on_device) == Counter(timed["name", "start", "duration"].rows())
    assert spans(timeline.slices) - spans(on_device) == Counter(
        trace.calls["name", "start", "duration"].rows()
    )
    issued = timed.join(trace.calls, left_on="call", right_on="id")
    assert Counter((a.name, a.start, b.name, b.start) for a, b in timeline.arrows) == Counter(
        issued["name_right", "start_right", "name", "start"].rows()
    )


def test_a_real_program_in_both_modes(iprof, build, tmp_path):
    saxpy = build("opencl/saxpy.c", "-lOpenCL")
    iprof("--trace-output", "default", "-l", "--stacks", saxpy, cwd=tmp_path)
    iprof("--trace-output", "timing", "-m", "timing", "--no-analysis", saxpy, cwd=tmp_path)
    assert (tmp_path / "out.pftrace").stat().st_size > 100 * 50
    iprof("-r", "-l", "default", "timing", cwd=tmp_path)
    timeline = load(tmp_path / "out.pftrace")

    assert_matches_tables(timeline, tmp_path / "default", tmp_path / "timing")
    assert Counter((call.name, command.name) for call, command in timeline.arrows) == {
        ("clEnqueueNDRangeKernel", "saxpy"): 2 * 100,
        ("clEnqueueWriteBuffer", "clEnqueueWriteBuffer"): 2 * 2,
        ("clEnqueueReadBuffer", "clEnqueueReadBuffer"): 2 * 1,
    }
    launches = {
        (call.arguments.get("site"), command.arguments.get("site"))
        for call, command in timeline.arrows
        if command.name == "saxpy"
    }
    source = FIXTURES / "opencl/saxpy.c"
    [line] = [at for at, text in enumerate(source.read_text().splitlines(), 1) if "NDRange" in text]
    assert launches == {(None, None), (f"{source}:{line}",) * 2}
    sizes = [each.own_arguments.get("size") for each in timeline.slices if each.name == "clCreateBuffer"]
    assert sizes == [4_000_000, 4_000_000, None, None]  # -m timing keeps no arguments
    for call, command in timeline.arrows:
        assert call.arguments.pop("site", None) == command.arguments.pop("site", None)
        if command.name == "saxpy":
            assert call.arguments == {"result": 0}
            assert command.arguments == {"kind": "kernel", "geometry": "{1000000}, {64}"}
        else:
            direction = "pageable to device" if "Write" in call.name else "device to pageable"
            moved = {"bytes": 4_000_000, "direction": direction}
            assert (call.arguments, command.arguments) == (moved | {"result": 0}, moved | {"kind": "copy"})


def test_upstream_traces(replay, upstream, tmp_path):
    names = ("ze_mock", "omp_full", "saved_interval")
    folders = [upstream(name) / "trace" for name in names]
    replay("-l", tmp_path / "all", *folders)
    timeline = load(tmp_path / "all")
    assert timeline.arrows
    assert_matches_tables(timeline, *folders)


def test_hosts_ranks_failures_and_filters(replay, tmp_path):
    for rank, host in enumerate("ab"):
        writer = TraceWriter(host)
        writer.event("lttng_ust_thapi:rank", at=0, rank=rank)
        writer.event("lttng_ust_thapi:name", at=1, name_id=1, text="solve")
        for start, event, fields in [
            (5, "opencl:early_entry", {}),
            (6, "opencl:early_exit", {}),
            (90, "thapi_regions:path", {"path_id": 1, "parent_id": 0, "name_id": 1}),
            (100, "thapi_regions:begin", {"id": 1, "backend": 12, "name_id": 1}),
            (100, "thapi_regions:in_region", {"path_id": 1}),
            (110, "opencl:outer_entry", {}),
            (120, "opencl:left_entry", {}),
            (150, "opencl:outer_exit", {"errcode_ret_val": -5}),
            (160, "mpi:hidden_entry", {}),
            (170, "mpi:hidden_exit", {}),
            (200, "thapi_regions:end", {"id": 1}),
            (200, "thapi_regions:in_region", {"path_id": 0}),
            (300, "opencl:stuck_entry", {}),
        ]:
            writer.event(f"lttng_ust_{event}", at=start, **fields)
        writer.save(tmp_path / "trace" / host / "ust")

    def shown(*options):
        done = replay(
            tmp_path / "trace", "--backend-level", "cl,region", *options, "-l", tmp_path / "out.pftrace"
        )
        assert "--backend-level leaves out mpi" in done.stderr
        slices = load(tmp_path / "out.pftrace").slices
        return sorted((each.track, each.name, each.start, each.duration, each.arguments) for each in slices)

    expected = [
        ((f"Host {host}", f"Rank {rank} (1)", track), *rest)
        for rank, host in enumerate("ab")
        for track, *rest in [
            ("Thread 1", "outer", 110, 40, {"result": -5, "error": 1, "region": "solve"}),
            ("Thread 1 regions", "solve", 100, 100, {}),
            ("Thread 1 unfinished", "left", 120, None, {"region": "solve"}),
            ("Thread 1 unfinished", "stuck", 300, None, {}),
        ]
    ]
    assert shown("--time-range", "50ns:") == expected
    assert shown("--region", "solve") == [each for each in expected if each[1] != "stuck"]


def test_scalar_arguments_across_batches(tmp_path):
    scalars = {"count": Integer(-3, 32, signed=True), "region": Integer(200, 8), "scale": Single(0.5)}
    writer = TraceWriter()
    writer.event("lttng_ust_opencl:outer_entry", sizes=[1, 2], text="x", **scalars)
    for n in range(3):
        writer.event("lttng_ust_opencl:inner_entry", n=n)
        writer.event("lttng_ust_opencl:inner_exit")
    writer.event("lttng_ust_opencl:outer_exit")
    files = discover([writer.save(tmp_path / "trace")])
    [batches] = pipeline.fold(files, list, ReadOptions(batch_size=1, arguments=True)).results
    assert [each.own_arguments for each in written(tmp_path, batches).slices] == [
        {"count": -3, "region": 200, "scale": 0.5},
        *({"n": n} for n in range(3)),
    ]


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_each_call_has_its_own_arguments_among_threads_and_whole_calls(tmp_path, batch_size):
    chance, writer, depths, expected = random.Random(3), TraceWriter(), [0] * 3, {}
    for n in range(120):
        writer.tid = thread = chance.randrange(3)
        if n < 10 or chance.random() < 0.2:
            writer.event("lttng_ust_opencl:whole_call", start=writer.now + 5)
            expected[writer.now - 5] = None
        elif depths[thread] and chance.random() < 0.5:
            writer.event("lttng_ust_opencl:paired_exit")
            depths[thread] -= 1
        else:
            writer.event("lttng_ust_opencl:paired_entry", n=n)
            depths[thread] += 1
            expected[writer.now] = n
    files = discover([writer.save(tmp_path / "trace")])
    [batches] = pipeline.fold(files, list, ReadOptions(batch_size=batch_size, arguments=True)).results
    calls = pl.concat(each for batch in batches for each in batch.calls).collect()
    assert sorted(calls["start", "argument0"].rows()) == sorted(expected.items())


def frame(schema, rows):
    return schemas.conform(pl.LazyFrame(rows).with_columns(host=pl.lit("h"), pid=1), schema)


def written(tmp_path, batches):
    with (tmp_path / "own").open("wb") as output:
        timeline = Timeline(perfetto.File(output), [io.BytesIO() for _ in range(3)], ["cl"])
        timeline.gather(iter(batches))
        timeline.write_calls(iter(batches))
        timeline.write_commands()
    return load(tmp_path / "own")


def test_overlaps_and_ties_keep_their_times_and_calls_nest(tmp_path):
    chance = random.Random(7)
    tangle = [
        {"tid": 1, "id": n, "name": f"é{n}" * (n % 50 + 1), "start": chance.randrange(1, 200)}
        | {"duration": chance.randrange(12)}
        for n in range(600)
    ]
    # More children than a lane remembers one by one.
    family = [{"tid": 2, "id": 0, "name": "child", "start": 10 * n, "duration": 10} for n in range(1, 5000)]
    family.append({"tid": 2, "id": 0, "name": "parent", "start": 5, "duration": 49_995})
    parts = (tangle[:300], tangle[300:], family[:100], family[100:])
    batches = [Batch(calls=[frame(schemas.CALLS, each)]) for each in parts]
    batches += [Batch(device=[frame(schemas.SIZED_DEVICE, each)]) for each in parts[:2]]
    slices = written(tmp_path, batches).slices

    for track, rows in (("Thread 1", tangle), ("Queue", tangle), ("Thread 2", family)):
        found = spans(each for each in slices if each.track[-1] == track)
        assert found == Counter((row["name"], row["start"], row["duration"]) for row in rows)
    assert {each.parent and each.parent.name for each in slices if each.name == "child"} == {"parent"}
    assert not any(each.parent for each in slices if each.track[-1] == "Queue" and each.duration)


def test_a_call_with_many_commands_that_come_late_and_counters(tmp_path):
    call, sizes = 3 * tracks.CALLS_PER_BUCKET, range(1, 41)
    copy = {"call": call, "name": "copy", "raw_name": "copy"}
    copies = [copy | {"start": 100 * n, "duration": 5, "device": 10, "queue": n % 2} for n in sizes]
    samples = [
        {"device": device, "metric": metric, "time": time, "value": value}
        for time in (20, 10)
        for device, metric, value in (("0", "power", time + 0.5), ("1", "power", 0.0), ("0", "clock", None))
    ]
    timeline = written(
        tmp_path,
        [
            Batch(
                calls=[
                    frame(schemas.CALLS, [{"tid": 1, "id": call, "name": "run", "start": 100, "duration": 9}])
                ]
            ),
            Batch(traffic=[frame(schemas.TRAFFIC, [copy | {"bytes": n} for n in sizes])]),
            Batch(
                device=[frame(schemas.SIZED_DEVICE, copies[:7])],
                samples=[frame(schemas.SAMPLES, samples[:3])],
            ),
            Batch(
                device=[frame(schemas.SIZED_DEVICE, copies[7:])],
                samples=[frame(schemas.SAMPLES, samples[3:])],
            ),
        ],
    )
    assert sorted(
        (a.name, a.arguments["bytes"], b.start, b.arguments, b.track) for a, b in timeline.arrows
    ) == [
        ("run", sum(sizes), 100 * n, {"bytes": n}, ("Host h", "Process 1", "Device 0xa", f"Queue 0x{n % 2}"))
        for n in sizes
    ]
    assert timeline.counters == {
        ("Host h", "Samples", "Device 0", "power"): [(10, 10.5), (20, 20.5)],
        ("Host h", "Samples", "Device 1", "power"): [(10, 0), (20, 0)],
    }


def test_many_slices_at_once_keep_their_times_and_reuse_lanes(tmp_path):
    rows = [{"tid": 1, "id": n, "name": f"r{n}", "start": 10 * n, "duration": 995} for n in range(1, 1000)]
    rows = [row | {"duration": 995 - 10 * (n % 7)} for n, row in enumerate(rows)]
    with (tmp_path / "own").open("wb") as output:
        file = perfetto.File(output)
        opened = []
        tracked = pl.DataFrame(rows).with_columns(
            pl.lit(0, pl.UInt64).alias(each) for each in ("track", "flow", "flows")
        )
        perfetto.Sequence(file).write(tracked, Layout.FLAT, lambda row: opened.append(row) or ("Queue",))
    found = spans(load(tmp_path / "own").slices)
    assert found == Counter((row["name"], row["start"], row["duration"]) for row in rows)
    assert len(opened) == max(
        sum(row["start"] <= at["start"] < row["start"] + row["duration"] for row in rows) for at in rows
    )


def test_long_names_that_alternate_or_share_their_start(tmp_path):
    names = pl.Series(["k" * 9000, "k" * 8999 + "2"]).gather([0, 1, 0, 0, 1, 1])
    rows = pl.DataFrame({"name": names, "length": [9000, 9000, 100, 9000, 9000, 100]}).select(
        pl.col("name").str.head("length"), tid=1, id=1, start=10 * pl.int_range(1, 7), duration=5
    )
    slices = written(tmp_path, [Batch(calls=[frame(schemas.CALLS, rows)])]).slices
    assert spans(slices) == Counter(rows["name", "start", "duration"].rows())


def test_a_run_of_polls_is_one_slice_with_its_count_and_extremes(replay, tmp_path):
    writer = TraceWriter()
    writer.event("lttng_ust_opencl:clFlush_entry", at=10)
    writer.event("lttng_ust_opencl:clFlush_exit", at=20, errcode_ret_val=0)
    polls = {"start": 100, "end": 900, "count": 40, "total": 500, "min": 3, "max": 70, "gap": 0, "gap_end": 0}
    writer.event("lttng_ust_opencl:clGetEventInfo_polls", at=900, **polls, errcode_ret_val=0)
    writer.event("lttng_ust_opencl:clFinish_entry", at=910)
    writer.event("lttng_ust_opencl:clFinish_exit", at=950, errcode_ret_val=0)
    replay(f"--timeline={tmp_path / 'out.pftrace'}", writer.save(tmp_path / "trace"))
    slices = load(tmp_path / "out.pftrace").slices
    assert {each.name: (each.start, each.duration, each.arguments) for each in slices} == {
        "clFlush": (10, 10, {"result": 0}),
        "clGetEventInfo": (100, 500, {"result": 0, "count": 40, "min_duration": 3, "max_duration": 70}),
        "clFinish": (910, 40, {"result": 0}),
    }
