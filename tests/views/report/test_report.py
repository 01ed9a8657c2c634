import html
import json
import os
import re
import shutil
import socket
import subprocess

import polars as pl
import pytest
from support.ctf_writer import TraceWriter

from thapi_py.analysis.advice.findings import Advice, DeviceUse, Finding, Gap
from thapi_py.analysis.call_tree import CallTree
from thapi_py.analysis.mpi.results import Blame, Communication, Matrix, RankBlame
from thapi_py.analysis.report import Report
from thapi_py.analysis.tally.sections import Row, Section
from thapi_py.analysis.timeseries import curves
from thapi_py.ingest import save_summary
from thapi_py.store.manifest import Manifest
from thapi_py.tables import schemas
from thapi_py.tables.batch import Batch
from thapi_py.views.report.page import render

MARKUP = "</script><!--<b>a</b>&lt;<a href='x'>%{y}{{1}}"


@pytest.fixture
def report(in_process):
    return lambda *arguments, status=0: in_process("report", *arguments, status=status).err


@pytest.fixture
def trace(tmp_path):
    writer = TraceWriter()
    for second, (name, duration) in enumerate([("slow", 2 * 10**6), ("brief", 900), ("middle", 30_000)]):
        writer.event(f"lttng_ust_opencl:{name}_entry", at=(second + 5) * 10**9)
        writer.event(f"lttng_ust_opencl:{name}_exit", at=writer.now + duration)
    writer.event("lttng_ust_opencl:stuck_entry")
    writer.save(tmp_path / "trace" / "node" / "ust")
    return tmp_path / "trace"


def plotted(page, selector, *keys):
    return page.eval_on_selector(selector, "(e, keys) => e.data.map(t => keys.map(k => t[k]))", keys)


def test_a_real_run(record, build, report, visit, tmp_path):
    report(record(build("opencl/saxpy.c", "-lOpenCL")).folder)
    page = visit(tmp_path / "report.html")
    assert page.locator("section").first.get_attribute("id") == "findings"
    assert page.locator("#tallies tr", has_text="saxpy").locator("td").nth(3).inner_text() == "100"
    assert "wall time" in page.inner_text("#elapsed")
    assert page.locator("#flame-graph, #sites").count() == 0
    assert "exit status: 0" in page.inner_text("#metadata")
    assert plotted(page, "#rates", "name", "x") == [
        ["pageable to device", [4_000_000]],
        ["device to pageable", [4_000_000]],
    ]
    [device] = re.findall(r"Device #0: (.*)", subprocess.check_output(["clinfo", "-l"], text=True))[:1]
    assert page.inner_text("#devices tbody td") == f"{device} on {socket.gethostname()}"
    assert page.locator("#ending").count() == 0
    assert plotted(page, "#means", "name") == [["Device busy"], ["Host in traced calls"]]
    for name, count in (("saxpy", 100), ("clEnqueueWriteBuffer", 2)):
        page.locator("#durations-device select").first.select_option(label=name)
        assert sum(plotted(page, "#durations-device .js-plotly-plot", "y")[0][0]) == count


def test_clicks_sort_by_value_and_losses_are_shown(trace, report, visit, tmp_path):
    assert "1 call never returned: stuck" in report(trace)
    page = visit(tmp_path / "report.html")
    assert "1 call never returned: stuck" in page.inner_text("#losses")
    names = page.locator("#tallies td:first-child")
    assert names.all_inner_texts() == ["slow", "middle", "brief", "Total"]
    page.locator("#tallies button", has_text="Time").click()
    assert names.all_inner_texts() == ["brief", "middle", "slow", "Total"]  # as text, 900ns would be last
    for head, expected in [
        ("Max", ["slow", "middle", "brief"]),
        ("Name", ["brief", "middle", "slow"]),
        ("Name", ["slow", "middle", "brief"]),
    ]:
        page.locator("#tallies button", has_text=head).dispatch_event("click")  # waits for no frame
        assert names.all_inner_texts() == [*expected, "Total"]


def readings(name, count):
    numbers = dict.fromkeys(["mean", "min", "peak", "energy"], 1e18) | {"samples": 10**18, "hosts": 10**6}
    return pl.DataFrame([{"device": name, "metric": name, **numbers}] * count)


def test_names_stay_text(visit, tmp_path):
    same = dict.fromkeys(["host", "name", "raw_name", "metric"], MARKUP)
    numbers = {"device": [1, 2], "call": [1, 2], "start": 0, "duration": 50, "bytes": 8, "time": 7}
    rows = pl.DataFrame(same | numbers | {"kind": "copy", "error": False, "value": [3.0, 4.0]}).lazy()
    layouts = (schemas.CALLS, schemas.SIZED_DEVICE, schemas.TRAFFIC, schemas.SAMPLES)
    made = Report(
        MARKUP,
        [Section("device", None, [], {}, None, [Row(MARKUP, 1, 0, 5, 5, 5)])],
        [MARKUP],
        [MARKUP],
        MARKUP,
        Advice(
            [Finding("rule", MARKUP, MARKUP, MARKUP, 1500)],
            [DeviceUse(MARKUP, 1, 1, 1, 1, 0, 0, [Gap(0, 1, MARKUP)], name=MARKUP)],
        ),
        curves.of([Batch(*([schemas.conform(rows, each)] for each in layouts))]),
        endings=[MARKUP],
        telemetry=readings(MARKUP, 1),
    )
    (tmp_path / "page.html").write_text(render(made), encoding="utf-8")
    page = visit(tmp_path / "page.html")
    places = ["h1", "#filters", ".finding h3", ".advice", "#tallies td", "#utilisation td", "option"]
    places += ["#metadata", "#losses", "h3:has(+ #metric-0)", "#lanes .annotation-text", "#rates .legendtext"]
    places += ["#ending", ".evidence", "#gaps td:last-child", "#readings td"]
    assert [each for each in places if MARKUP not in page.text_content(each)] == []
    assert page.locator("#metric-0 .legendtext").all_text_contents() == [f"{MARKUP} 1", f"{MARKUP} 2"]
    middle = [2**20 / 2 / 1e6]  # of the first bin, in ms
    assert plotted(page, "#metric-0", "x", "y") == [[middle, [3]], [middle, [4]]]
    assert page.inner_text(".stake b") == "1.50us"
    for plot in ("lanes", "rates", "metric-0"):
        page.click(f"#{plot} + details summary")
        assert MARKUP in page.text_content(f"#{plot} + details table")

    for plot, points in (
        ("lanes", [{"xval": 10e-6, "yval": 0}]),
        ("rates", [{"curveNumber": 0, "pointNumber": 0}]),
    ):
        page.evaluate("([id, at]) => Plotly.Fx.hover(id, 'xval' in at[0] ? at[0] : at)", [plot, points])
        assert MARKUP in page.text_content(f"#{plot} .hovertext")


def test_the_largest_page_is_under_11_mb_and_says_what_it_left_out():
    def long(column):  # of the character that escaping widens the most
        return pl.format("{}" + "'" * 300, column)

    n, each = pl.int_range(10_000), pl.int_range(13 * 13 * 256)
    rows = pl.select(
        name=long(n),
        host=long(n % 100),
        device=n % 200,
        call=n,
        raw_name=pl.lit("copy"),
        kind=pl.lit("copy"),
        start=n * 10**6,
        duration=n + 1,
        bytes=n + 1,
        error=False,
    ).lazy()
    samples = pl.select(
        metric=long(each % 13), host=long(each // 13 % 13), time=each // 169, value=-1.23456e-100 * (each + 1)
    ).lazy()
    layouts = (schemas.CALLS, schemas.SIZED_DEVICE, schemas.TRAFFIC)
    frames = [[schemas.conform(rows, schema)] for schema in layouts]
    text, huge = "'" * 2000, 10**18
    tally = [Row(text, huge, 1, huge, huge, huge)] * 100_000
    by_site = [Row(f"{n}{text} at {text}", huge, 1, huge, huge, huge, site=text) for n in range(500)]
    tree = CallTree()
    for n in range(1100):
        tree.add([f"{n}{text}"], huge)
    cell = pl.int_range(128 * 128)
    cells = pl.select(source=cell // 128 * 128, destination=cell % 128 * 128, messages=huge, bytes=huge)
    sizes = pl.select(size_class=pl.int_range(64), messages=huge, bytes=huge)
    blame = Blame([RankBlame(n, *[huge] * 4) for n in range(10_000)], True, huge, [text] * 1000)
    made = Report(
        text,
        [Section("device", None, [], {}, None, tally), Section("host", 1, [], {}, None, by_site)],
        [text] * 1000,
        [text] * 1000,
        text,
        Advice(
            [Finding("rule", text, text, text, 1, text, sites=[text] * 3)] * 1000,
            [DeviceUse(text, 1, *[huge] * 5, [Gap(0, 1, text, site=text)], huge, text)] * 2000,
        ),
        curves.of([Batch(*frames, [schemas.conform(samples, schemas.SAMPLES)])]),
        endings=[text] * 1000,
        telemetry=readings(text, 1000),
        call_tree=tree,
        communication=Communication(Matrix(128 * 128, 128, cells, sizes), blame),
    )
    page = render(made)
    assert "largest boxes are drawn" in page
    assert len(page.encode()) < 11_000_000
    assert {*re.findall(r"Left out: [\d,]+ of ([\d,]+ \w+)", page)} == {
        *(
            "100,000 names",
            "10,000 names",
            "10,000 directions",
            "100 hosts",
            "200 devices",
            "2,000 devices",
            "13 devices",
            "13 metrics",
        ),
        *("1,000 findings", "1,000 lines", "1,000 losses", "500 names", "500 sites"),
        *("16,384 cells", "10,000 ranks", "1,000 notes", "1,000 reasons", "1,000 rows", "2,000 gaps"),
    }


@pytest.mark.quick
def test_time_range_filters_the_tallies_and_the_plots(trace, report, tmp_path):
    report(trace, "--time-range", "0.5:1.5")
    page = (tmp_path / "report.html").read_text()
    plots = json.loads(re.search(r'id="plots">(.*?)</script>', page)[1])
    assert re.findall(r"<tr><td>(\w+)", page) == ["brief", "Total"]
    assert [each["name"] for each in plots["durations"]["groups"][1]["names"]] == ["brief"]
    assert plots["utilisation"]["first"] == pytest.approx(10**9, abs=4)
    assert "only what starts from 500.00ms to 1.50s" in page
    assert "no region named 'solve'" in report(trace, "--region", "solve", status=1)


def test_totals_alone_give_the_tallies_and_replace_an_earlier_report(trace, report, upstream, tmp_path):
    report(upstream("saved_aggreg"))
    assert "Device commands" in (tmp_path / "report.html").read_text()
    save_summary(trace / "node")
    shutil.rmtree(trace / "node" / "ust")
    assert "need the raw trace" in report(trace)
    page = (tmp_path / "report.html").read_text()
    assert re.findall(r"<tr><td>(\w+)", page) == ["slow", "middle", "brief", "Total"]
    assert "need the raw trace" in page


def rows_of(page, section):
    """Returns the text of the cells in one section of a page's source."""
    source = re.search(f'<section id="{section}">.*?</section>', page, re.DOTALL)[0]
    cells = (re.findall(r"<(?:td|button)[^>]*>([^<]*)", row) for row in source.split("<tr>")[1:])
    return [[html.unescape(cell) for cell in row] for row in cells]


def paths_of(page):
    """Returns the time of each box of the flame graph, by the names that lead to it."""
    paths = []
    for box in (boxes := json.loads(re.search(r'id="plots">(.*?)</script>', page)[1])["flame-graph"]):
        paths.append(() if box["caller"] is None else (*paths[box["caller"]], box["name"]))
    return {path: box["time"] for path, box in zip(paths, boxes, strict=True)}


def test_the_flame_graph_zooms_and_keeps_names_as_text(write_samples, report, visit, tmp_path):
    name = f"f<img src=x onerror=alert(1)>{MARKUP}"
    samples = [(0, 1, ["main", name, "inner"], 3000), (1, 2, ["main", "other"], 1000)]
    write_samples(tmp_path / "trace" / "node", [*samples, (2, 1, ["ping", "pong"] * 2000, 4000)])
    report("trace")
    page = visit(tmp_path / "report.html")
    assert page.eval_on_selector_all("section", "all => all.map(each => each.id)") == [
        *("findings", "tallies", "flame-graph", "run")
    ]
    assert "without its middle" in page.inner_text("#flame-graph")

    def box(label):
        return page.locator("#flame .slice", has_text=label).locator("path")

    def width(label):
        return box(label).bounding_box()["width"] / box("All samples").bounding_box()["width"]

    assert (width("main"), width("inner")) == pytest.approx((4 / 8, 3 / 8), abs=0.01)
    box("<img").hover()
    assert page.text_content("#flame .hovertext") == f"{name}3us, 37.50%"
    box("<img").click()
    assert page.locator("#flame .slice text").all_text_contents() == ["All samples", "main", name, "inner"]
    assert width("inner") == pytest.approx(1, abs=0.01)
    box("main").click()
    assert width("other") == pytest.approx(1 / 4, abs=0.01)


def test_samples_merge_over_hosts_and_follow_the_time_range(write_samples, report, tmp_path):
    here = [(0, 1, ["main", "set_up"], 5), (10, 1, ["main", "fib"], 20), (11, 2, ["main", "fib", "fib"], 30)]
    write_samples(tmp_path / "trace" / "a", here)
    write_samples(
        tmp_path / "trace" / "b", [(12, 1, ["main"], 10), (13, 1, [("main", "/b.py", 7), "fib"], 40)]
    )
    report("trace", "--time-range", "0.005:")
    page = (tmp_path / "report.html").read_text()
    assert paths_of(page) == {(): 100, ("main",): 100, ("main", "fib"): 90}
    assert rows_of(page, "tallies") == [
        ["Function", "CPU time", "Share", "Samples"],
        ["fib", "90ns", "90.00%", "3"],
        ["main", "10ns", "10.00%", "1"],
        ["Total", "100ns", "100.00%", "4"],
    ]


def test_the_smallest_boxes_merge_and_a_long_path_keeps_its_ends():
    tree, deep = CallTree(), [f"f{n}" for n in range(5000)]
    tree.add(deep, 10**6)
    for n in range(1, 1001):
        tree.add([f"g{n}"], n)
    paths = paths_of(render(Report("title", call_tree=tree)))
    assert paths[(*deep[:39], "(frames left out)", *deep[-40:])] == 10**6
    # Of the 1,000 boxes, the root and that path take 81.
    assert (paths[("g82",)], paths[("(81 more)",)], len(paths)) == (82, 81 * 82 // 2, 1001)


def test_sites_have_their_own_table_in_a_raw_trace_and_in_a_summary(write_samples, report, tmp_path):
    node, writer = tmp_path / "trace" / "node", TraceWriter()
    for stack, duration in [([1], 100), ([2], 700), ([1], 200), ([], 50)]:
        writer.event("lttng_ust_opencl:clFinish_entry", thapi_stack=stack)
        writer.event("lttng_ust_opencl:clFinish_exit", at=writer.now + duration)
    writer.save(node / "ust")
    calls = {1: [("f", "/app/a/x.py", 3)], 2: [("g", "/app/<b>/x.py", 5)]}
    write_samples(node, [(0, 1, ["main"], 5)], calls)
    Manifest(hosts=["node"], elapsed=4200, cpu_time=900).save(node.parent)
    for is_raw in (True, False):
        if not is_raw:
            save_summary(node)
            shutil.rmtree(node / "ust")
        report("trace")
        page = (tmp_path / "report.html").read_text()
        assert rows_of(page, "tallies")[1] == [
            "clFinish",
            "1.05us",
            "100.00%",
            "4",
            "262.50ns",
            "50ns",
            "700ns",
        ]
        assert [row[:4] for row in rows_of(page, "sites")[1:]] == [
            ["clFinish at <b>/x.py:5", "700ns", "70.00%", "1"],
            ["clFinish at a/x.py:3", "300ns", "30.00%", "2"],
            ["Total", "1.00us", "100.00%", "3"],
        ]
        assert "4.20us wall time, 900ns CPU time; 1.05us (25.0%) inside" in page
        assert ('id="flame"' in page, "the flame graph," in page) == (is_raw, not is_raw)


@pytest.mark.parametrize(
    ("output", "message"),
    [("mine.html", "not an earlier report"), ("trace", "not an earlier report"), ("no/page", "cannot write")],
)
def test_no_other_file_is_overwritten(trace, report, tmp_path, output, message):
    (tmp_path / "mine.html").write_text("<!DOCTYPE html>\n")
    assert message in report(trace, "-o", output, status=1)
    assert (tmp_path / "mine.html").read_text() == "<!DOCTYPE html>\n"
    assert sorted(os.listdir(tmp_path)) == ["mine.html", "trace"]
