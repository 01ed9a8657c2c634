"""export, query, diff and --csv. Most run in this process, which spares each the import of Polars."""

import csv
import io
import json
import shutil

import polars as pl
import pyarrow.ipc
import pyarrow.parquet
import pytest
from support.ctf_writer import TraceWriter

from thapi_py.backends.shared import SharedRecords
from thapi_py.base.errors import ThapiError
from thapi_py.cli.iprof.command import _iprof
from thapi_py.cli.thapi.app import _thapi
from thapi_py.ingest import save_summary
from thapi_py.tables.batch import Batch
from thapi_py.views.text import csv_text

pytestmark = pytest.mark.quick

FORMULA = '=HYPERLINK("x")\x1b[2J\x9b'
TABLES = [
    "calls",
    "cpu_samples",
    "device",
    "diagnostics",
    "messages",
    "samples",
    "stacks",
    "traffic",
    "waits",
]


def write(folder, calls, kernels=(), copied=None):
    """Calls begin 1,000 ns apart. ``kernels`` has names and durations too."""
    trace = TraceWriter()
    trace.event("lttng_ust_thapi:name", at=0, name_id=0, text="")
    for number, (name, duration) in enumerate(calls, 1):
        trace.event(f"lttng_ust_opencl:{name}_entry", at=1000 * number)
        if copied and number == 1:
            trace.event("lttng_ust_thapi:transfer", at=trace.now, bytes=copied, source=1, destination=3)
        trace.event(f"lttng_ust_opencl:{name}_exit", at=trace.now + duration, errcode_ret_val=0)
    for number, (name, duration) in enumerate(kernels, 1):
        trace.event("lttng_ust_thapi:name", name_id=number, text=name)
        trace.event("lttng_ust_thapi:command", command_id=number, backend=1, kind=1, name_id=number, bytes=0)
        timing = {"command_id": number, "outcome": 0, "start": trace.now, "duration": duration}
        trace.event("lttng_ust_thapi_profiling:timing", **timing)
    trace.save(folder / "node" / "ust")
    return folder


@pytest.fixture
def a(tmp_path):
    calls = [("clCopy", 100), ("clFinish", 200), ("clFinish", 400), ("clGone", 300)]
    return write(tmp_path / "a", calls, [(FORMULA, 1000)], 4096)


@pytest.fixture
def b(tmp_path):
    calls = [("clCopy", 150), ("clFinish", 500), ("clNew", 450)]
    return write(tmp_path / "b", calls, [(FORMULA, 900)], 4096)


@pytest.fixture
def thapi(capfd):
    def run(*arguments, status=0, command=_thapi):
        assert command(list(map(str, arguments))) == status
        return capfd.readouterr().out

    return run


def parsed(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("form", ["parquet", "arrow", "csv"])
def test_export(a, thapi, tmp_path, form):
    out = tmp_path / "new" / "out"
    thapi("export", a, "-o", out, "--format", form)
    assert sorted(each.name for each in out.iterdir()) == [f"{name}.{form}" for name in TABLES]

    def column(table, name):
        path = out / f"{table}.{form}"
        if form == "csv":
            return pl.read_csv(path)[name].to_list()
        rows = (
            pyarrow.parquet.read_table(path) if form == "parquet" else pyarrow.ipc.open_file(path).read_all()
        )
        return rows[name].to_pylist()

    assert column("calls", "duration") == [100, 200, 400, 300]
    assert column("device", "name") == [f"'{FORMULA}" if form == "csv" else FORMULA]
    assert column("traffic", "bytes") == [4096]
    assert column("samples", "metric") == column("diagnostics", "count") == []


def test_export_keeps_the_users_files_and_leaves_none_when_it_fails(a, thapi, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(ThapiError, match="no region named 'typo'"):
        thapi("export", a, "-o", out, "--region", "typo")
    assert not out.exists()
    out.mkdir()
    (out / "traffic.csv").write_text("mine")
    with pytest.raises(ThapiError, match=r"traffic\.csv already exists"):
        thapi("export", a, "-o", out, "--format", "csv")
    with pytest.raises(ThapiError, match="is not a folder"):
        thapi("export", a, "-o", out / "traffic.csv")
    assert [(each.name, each.read_text()) for each in out.iterdir()] == [("traffic.csv", "mine")]
    thapi("export", a, "-o", out, "--time-range", "2us:4us")
    assert pl.read_parquet(out / "calls.parquet")["duration"].to_list() == [200, 400]


def test_samples_reach_an_export_and_a_query(a, thapi, tmp_path, monkeypatch):
    samples = pl.LazyFrame({"metric": "power", "time": [2500, 500], "value": [7.5, 9.0]})
    monkeypatch.setattr(SharedRecords, "finish", lambda _: Batch(samples=[samples]))
    thapi("export", a, "-o", tmp_path / "out", "--time-range", "2us:")
    assert pl.read_parquet(tmp_path / "out" / "samples.parquet").rows() == [
        ("node", None, "power", 2500, 7.5)
    ]
    assert thapi("query", a, "SELECT value FROM samples", "--csv") == "value\n9.0\n7.5\n"


def test_query_forms(a, thapi):
    sql = "SELECT name, SUM(duration) AS ns, ARRAY_AGG(duration) AS each FROM calls GROUP BY name ORDER BY ns"
    assert thapi("query", a, sql).splitlines() == [
        "name     |  ns | each",
        "---------+-----+----------",
        "clCopy   | 100 | [100]",
        "clGone   | 300 | [300]",
        "clFinish | 600 | [200,400]",
    ]
    assert parsed(thapi("query", a, sql, "--csv"))[2] == {
        "name": "clFinish",
        "ns": "600",
        "each": "[200,400]",
    }
    filtered = thapi("query", a, sql, "-j", "--time-range", "3us:4us")
    assert json.loads(filtered) == [{"name": "clFinish", "ns": 400, "each": [400]}]
    assert json.loads(thapi("query", a, "SELECT * FROM samples", "-j")) == []
    assert json.loads(thapi("query", a, "SELECT 1.5::DECIMAL(5,2) AS x", "-j")) == [{"x": 1.5}]


def test_query_shows_everything_and_escapes_controls(thapi, tmp_path):
    trace = write(tmp_path / "long", [("clFlush", 1)] * 200, [(FORMULA + "x" * 500, 1)])
    assert len(thapi("query", trace, "SELECT * FROM calls").splitlines()) == 202
    sql = "SELECT name FROM device"
    assert thapi("query", trace, sql).splitlines()[2] == '=HYPERLINK("x")\\x1b[2J\\x9b' + "x" * 500
    text = thapi("query", trace, sql, "-j")
    assert text.strip().isprintable()
    assert json.loads(text) == [{"name": FORMULA + "x" * 500}]


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT durtion FROM calls", "durtion.*did you mean duration"),
        ("SELECT * FROM kernels", "kernels.*the tables are calls, device"),
        ("SELEC 1", "bad query.*SELEC"),
        ("SELECT CAST(name AS INT) FROM calls", "bad query.*conver"),
        (" ;", "is empty"),
    ],
)
def test_bad_queries(a, thapi, sql, message):
    with pytest.raises(ThapiError, match=message):
        thapi("query", a, sql)


def test_formulas_stay_text():
    names = ["=1", "+1", "-1", "@a", " =1", "\tx", "'=1", "a=1", "'a", "", None]
    rows = list(csv.reader(io.StringIO(csv_text.render(pl.DataFrame({"=n": names, "v": -1})))))
    expected = ["'=n", "'=1", "'+1", "'-1", "'@a", "' =1", "'\tx", "''=1", "a=1", "'a", "", ""]
    assert [row[0] for row in rows] == expected
    assert rows[1][1] == "-1"
    assert csv_text.render(pl.DataFrame({"n": ["a\x1b"]}), for_terminal=True) == "n\na\\x1b\n"


def test_tally_csv(a, thapi):
    lines = thapi("--csv", "-r", a, command=_iprof).splitlines()
    assert lines[:2] == [
        "section,level,backends,name,unit,total,calls,errors,average,min,max",
        "host,1,cl,clFinish,ns,600,2,0,300.0,200,400",
    ]
    assert lines[-1] == "traffic,1,cl,clCopy,bytes,4096,1,0,4096.0,4096,4096"
    assert parsed(thapi("--csv", "-e", "-r", a, command=_iprof))[0]["host"] == "node"
    assert parsed(thapi("--csv", "--by-rank", "-r", a, command=_iprof))[0]["slowest"] == "node:1"
    with pytest.raises(ThapiError, match="not allowed with"):
        thapi("--csv", "-j", "-r", a, command=_iprof)


def test_diff(a, b, thapi):
    save_summary(b / "node")
    shutil.rmtree(b / "node" / "ust")
    rows = parsed(thapi("diff", a, b, "--csv"))
    assert [(row["section"], row["name"], row["state"], row["change"]) for row in rows] == [
        ("host", "clNew", "new", "450"),
        ("host", "clGone", "vanished", "-300"),
        ("host", "clFinish", "changed", "-100"),
        ("host", "clCopy", "changed", "50"),
        ("device", f"'{FORMULA}", "changed", "-100"),
        ("traffic", "clCopy", "same", "0"),
    ]
    total = json.loads(thapi("diff", a, b, "-j"))["sections"][0]["total"]
    assert [total[key] for key in ("total_a", "total_b", "percent", "calls_b")] == [1000, 1100, 10, 3]
    text = thapi("diff", a, b)
    assert "\x1b" not in text
    cells = [[cell.strip() for cell in line.split("|")[:-1]] for line in text.splitlines()[3:]]
    assert cells[4] == ["clGone", "300ns", "", "-300ns", "vanished", "1", ""]
    assert cells[7] == ["Total", "1.00us", "1.10us", "+100ns", "+10.00%", "4", "3"]


@pytest.mark.parametrize(("limit", "status"), [("50%", 0), ("49.99", 3)])
def test_each_row_that_both_runs_have(a, b, thapi, limit, status):
    assert "clNew" in thapi("diff", a, b, "--fail-over", limit, "--each-row", status=status)


def test_a_row_named_total_is_not_taken_for_the_total(thapi, tmp_path, caplog):
    a = write(tmp_path / "a", [], [("Total", 100), ("other", 900)])
    b = write(tmp_path / "b", [], [("Total", 200), ("other", 800)])
    thapi("diff", a, b, "--fail-over", "5", "--each-row", status=3)
    assert "the row named Total of Device profiling grew from 100ns to 200ns" in caplog.text


def test_a_new_section_is_over_any_limit_and_an_empty_run_is_an_error(a, thapi, tmp_path):
    thapi(
        "diff", write(tmp_path / "c", [("clFinish", 999)]), a, "--fail-over", "1000", "--each-row", status=3
    )
    with pytest.raises(ThapiError, match="B: no traced call"):
        thapi("diff", a, write(tmp_path / "empty", []), "--fail-over", "5")
    with pytest.raises(ThapiError, match="not a percentage"):
        thapi("diff", a, a, "--fail-over", "nan")


def test_diff_filters_both(a, b, thapi):
    rows = parsed(thapi("diff", a, b, "--csv", "--time-range", "2us:3us"))
    assert [(row["name"], row["total_a"], row["total_b"]) for row in rows] == [("clFinish", "200", "500")]


def test_upstream_totals_can_be_compared_and_not_queried(upstream, thapi):
    folder = upstream("saved_aggreg")
    assert {row["state"] for row in parsed(thapi("diff", folder, folder, "--csv"))} == {"same"}
    with pytest.raises(ThapiError, match="needs more than the totals"):
        thapi("query", folder, "SELECT * FROM calls")
