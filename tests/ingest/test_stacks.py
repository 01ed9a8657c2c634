"""Sites, stacks and CPU samples, from files written here as docs/internals/trace-format.md has them."""

import json
import shutil
import struct

import polars as pl
import pytest
from support import diagnostics
from support.ctf_writer import TraceWriter

import thapi_py
from thapi_py.base.names import short_sites
from thapi_py.ingest import ReadOptions, cpu_samples, read_tables, save_summary, summarise
from thapi_py.ingest.frames import Frame
from thapi_py.ingest.sites import named, site_of
from thapi_py.store.manifest import Manifest
from thapi_py.store.sources import discover
from thapi_py.tables import slices, spill

STACKS = """\
{"format":1,"host":"node","start_paused":false,"clock_offset":0}
["module",0,"/home/u/app",false]
["module",1,"/usr/lib/libpython3.12.so.1.0",true]
["native",1,0,4096]
["native",2,0,8192]
["native",3,1,100]
["python",4,"callback","/home/u/caf\\u00e9.py",7,true]
["python",5,"step","/home/u/caf\\u00e9.py",3,false]
["python",6,"<module>","/home/u/caf\\u00e9.py",9,true]
["stack",0,[1,2]]
["stack",1,[3,2,3,0,4,5,6]]
["call",41,0]
["call",57,1]
["process",0,1,null]
["symbols",1,[["helper","/home/u/app.h",5],["solve","/home/u/app.c",20]]]
["symbols",3,[["_PyEval_EvalFrameDefault",null,null]]]
["lost",3]
"""
SAMPLE_TIMES = (50, 150, 250, 350, 450, 650, 850)


@pytest.fixture
def folder(tmp_path):
    """The region lasts from 100 to 400, an outer call from 200 to 500, and a pause from 600 to 700."""
    trace = TraceWriter()

    def event(at, name, **fields):
        trace.event(f"lttng_ust_{name}", at=at, **fields)

    event(1, "thapi:name", name_id=1, text="solve")
    event(2, "thapi_regions:path", path_id=5, parent_id=0, name_id=1)
    event(100, "thapi_regions:in_region", path_id=5)
    event(200, "hip:hipMemcpy_entry", thapi_stack=[57])
    event(210, "thapi:transfer", bytes=8, source=1, destination=3)
    event(300, "opencl:clFinish_entry", thapi_stack=[41])
    event(390, "opencl:clFinish_exit")
    event(400, "thapi_regions:in_region", path_id=0)
    event(500, "hip:hipMemcpy_exit")
    event(600, "thapi_regions:switched", on=0)
    event(700, "thapi_regions:switched", on=1)
    event(800, "opencl:clFinish_entry", thapi_stack=[])
    host = tmp_path / "trace" / "node"
    trace.save(host / "ust")
    (host / "thapi_stacks.jsonl").write_text(STACKS)
    samples = [(at, 0, 1, 0, 100) for at in SAMPLE_TIMES] + [(360, 0, 2, 1, 70)]
    (host / "thapi_cpu_samples.bin").write_bytes(b"".join(struct.pack("<5q", *each) for each in samples))
    return host.parent


@pytest.fixture(params=["at once", "in chunks"])
def chunks(request, monkeypatch):
    if request.param == "in chunks":
        monkeypatch.setattr(cpu_samples, "_CHUNK", 3)
        monkeypatch.setattr(slices, "_ROWS", 2)
        monkeypatch.setattr(spill, "_PART_ROWS", 2)


@pytest.mark.quick
def test_the_tables(read, folder, chunks):
    tables = read(folder)
    assert tables.calls["site"].to_list() == ["/home/u/café.py:7", "/home/u/app.h:5", None]
    assert tables.traffic["site"].to_list() == ["/home/u/café.py:7"]
    assert tables.stacks["stack", "function", "line", "offset", "is_inlined", "is_site"].rows() == [
        (0, "helper", 5, 4096, True, True),
        (0, "solve", 20, 4096, False, False),
        (0, "[app]", None, 8192, False, False),
        (1, "callback", 7, None, False, True),
        (1, "[app]", None, 8192, False, False),
        (1, "step", 3, None, False, False),
        (1, "<module> (café.py)", 9, None, False, False),
        (1, "(outer frames not recorded)", None, None, False, False),
    ]
    outer, inner, unfinished = tables.calls["id"]
    assert tables.cpu_samples["time", "tid", "function", "call", "region"].rows() == [
        (50, 1, "solve", None, None),
        (150, 1, "solve", None, "solve"),
        (250, 1, "solve", outer, "solve"),
        (350, 1, "solve", inner, "solve"),
        (360, 2, "callback", None, None),
        (450, 1, "solve", outer, None),
        (850, 1, "solve", unfinished, None),
    ]
    assert ("lost_cpu_samples", None, 3) in diagnostics(tables)


def test_filters(folder, chunks):
    def times(**options):
        return read_tables(discover([folder]), ReadOptions(**options))["cpu_samples"]["time"].to_list()

    assert times(region="solve") == [150, 250, 350]
    assert times(window=(300, 400)) == [350, 360]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"totals_only": True}, {"solve": (6, 600), "callback": (1, 70)}),
        ({"self_time": True}, {"solve": (6, 600), "callback": (1, 70)}),
        ({"totals_only": True, "region": "solve"}, {"solve": (3, 300)}),
    ],
)
def test_totals_of_samples(folder, chunks, options, expected):
    rows = summarise(discover([folder]), ReadOptions(**options)).totals.filter(table="cpu_samples")
    assert {name: (count, total) for name, count, total in rows["name", "count", "total"].rows()} == expected


def test_an_export_and_a_query_of_samples(folder, chunks, in_process, tmp_path):
    in_process("export", folder, "-o", "out")
    rows = pl.read_parquet(tmp_path / "out" / "cpu_samples.parquet").sort("time")
    assert rows["time"].to_list() == [50, 150, 250, 350, 360, 450, 850]
    assert rows["call"].is_not_null().to_list() == [False, False, True, True, False, True, True]
    query = "SELECT region, COUNT(call) AS calls, SUM(duration) AS ns FROM cpu_samples GROUP BY region"
    assert in_process("query", folder, "--csv", query).out == "region,calls,ns\n,2,370\nsolve,2,300\n"


def test_the_tally_is_the_same_from_a_summary_and_beside_a_copy(folder, replay, tmp_path):
    views = [["--by-site"], ["--by-site", "-j"], ["--by-site", "--csv", "--self-time"], ["-e"], ["--by-rank"]]
    raw = [replay(*view, folder).stdout for view in views]
    assert (
        "clFinish at app.h:5 |" in raw[0] and " solve at app.h:5 | 600ns |  89.55% |       6 | \n" in raw[0]
    )
    assert json.loads(raw[1])["traffic"]["1"]["data"]["hipMemcpy at /home/u/café.py:7"]["site"].endswith(
        ".py:7"
    )
    assert replay("--by-site", folder, shutil.copytree(folder, tmp_path / "copy")).stdout == raw[0]

    save_summary(folder / "node")
    shutil.rmtree(folder / "node" / "ust")
    assert [replay(*view, folder).stdout for view in views] == raw


def test_samples_without_a_traced_call(folder, replay):
    shutil.rmtree(folder / "node" / "ust")
    assert thapi_py.open(folder).cpu_samples.height == 8
    late = json.loads(replay("-j", "--time-range", "500ns:", folder).stdout)
    assert late["cpu_samples"]["data"]["solve"]["call"] == 2


def test_damage_costs_only_what_it_touches(folder, chunks):
    stacks, samples = (folder / "node" / name for name in ("thapi_stacks.jsonl", "thapi_cpu_samples.bin"))
    stacks.write_bytes(stacks.read_bytes().replace(b'"step"', b'["st\xff\0') + b'["stack",2,[')
    samples.write_bytes(samples.read_bytes()[7 * 40 :] + samples.read_bytes()[:47])
    trace = thapi_py.open(folder)
    assert trace.calls["site"].to_list() == [None, "/home/u/app.h:5", None]
    assert trace.cpu_samples["time"].to_list() == [50]
    assert ("damaged_bytes", f"{samples} is corrupt or cut short", 47) in diagnostics(trace)
    assert ("lost_stacks", None, 1) in diagnostics(trace)


def test_a_missing_file_is_named(folder, replay):
    Manifest(hosts=["node"], stacks=True, exit_status=0).save(folder)
    (folder / "node" / "thapi_stacks.jsonl").unlink()
    assert "thapi_stacks.jsonl is not there" in replay(folder).stderr


def test_a_newer_format_is_refused(folder):
    (folder / "node" / "thapi_stacks.jsonl").write_text(STACKS.replace('"format":1', '"format":2'))
    with pytest.raises(thapi_py.ThapiError, match="upgrade thapi-py"):
        thapi_py.open(folder).calls  # noqa: B018


def native(function, module="/home/u/app", file=None):
    return Frame(function, file, file and 1, module, 0x10)


def script(file):
    return Frame("f", file, 1)


PACKAGES = "/home/u/venv/lib/python3.12/site-packages"
MAIN, LIBC = native("main", file="/home/u/main.cu"), native("start_thread", "/usr/lib/libc.so.6")


@pytest.mark.parametrize(
    ("frames", "site"),
    [
        ([native("gemm", "/usr/lib/libclblast.so.1"), MAIN], "/home/u/main.cu:1"),
        ([native("VecNorm", "/sw/lib/libpetsc.so")._replace(is_installed=True), MAIN], "/home/u/main.cu:1"),
        ([native("Comm::borders", "/usr/lib/liblammps.so.0"), native(None, "/usr/bin/lmp")], "Comm::borders"),
        ([native(None, "/usr/lib/libmpi_mpifh.so.40"), native(None, "/usr/bin/app"), LIBC], "app+0x10"),
        ([native("solve", "/home/u/libmine.so"), MAIN], "solve"),
        ([native("sycl::queue::wait", "/home/u/oneapi/libsycl.so.8"), MAIN], "/home/u/main.cu:1"),
        (
            [
                *map(native, ("libcudart_static_5382", "cudaLaunchKernel", "__device_stub__Z5saxpyPf")),
                native("saxpy", file="/home/u/kernels.cu"),
                MAIN,
            ],
            "/home/u/main.cu:1",
        ),
        ([native("__device_stub__Z5saxpyPf"), native("run")], "run"),
        (
            [
                native("at::add", f"{PACKAGES}/torch/lib/libtorch_cuda.so"),
                script(f"{PACKAGES}/torch/nn.py"),
                script(f"{PACKAGES}/transformers/gpt2.py"),
                script("<string>"),
                script("/opt/app/train.py"),
            ],
            "/opt/app/train.py:1",
        ),
        ([script(f"{PACKAGES}/pyopencl/array.py"), script("<string>")], "<string>:1"),
        (
            [
                script(f"{PACKAGES}/cupy/core.py"),
                script(f"{PACKAGES}/tool/a.py"),
                script("/home/u/venv/bin/tool"),
            ],
            f"{PACKAGES}/tool/a.py:1",
        ),
        ([native(None, f"{PACKAGES}/pyopencl/_cl.so"), LIBC], None),
    ],
)
def test_which_frame_is_the_site(frames, site):
    assert (None if (at := site_of(frames)) is None else named(frames[at])) == site


def test_short_sites_keep_files_apart():
    sites = ["/a/x/io.c:1", "/a/y/io.c:1", "/a/y/io.c:2", "/a/main.c:3", "main.c:3", "operator/", "app+0x10"]
    assert list(short_sites(sites).values()) == ["x/io.c:1", "y/io.c:1", "y/io.c:2", "a/main.c:3", *sites[4:]]
