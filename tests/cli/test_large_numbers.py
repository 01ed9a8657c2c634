"""Sums and products past 64 bits, against Python's integers."""

import csv
import io
import json
import shutil

import polars as pl
import pytest
from support.ctf_writer import TraceWriter

from thapi_py.analysis import sql
from thapi_py.analysis.timeseries.copy_rates import CopyRates
from thapi_py.base.errors import ThapiError
from thapi_py.cli.iprof.command import _iprof
from thapi_py.cli.thapi.app import _thapi
from thapi_py.ingest import save_summary
from thapi_py.tables.batch import Batch
from thapi_py.tables.schemas import CALLS, SIZED_DEVICE, conform

pytestmark = pytest.mark.quick

STARTS = [1_800_000_000_123_456_789 + 1001 * number for number in range(60)]
PID, SIZE = 4_000_000, 2**62 + 1


def write(folder, host):
    trace = TraceWriter(host)
    for start in STARTS:
        trace.event("lttng_ust_opencl:clCopy_entry", at=start)
        trace.event("lttng_ust_thapi:transfer", bytes=SIZE, source=1, destination=3)
        trace.event("lttng_ust_opencl:clCopy_exit", errcode_ret_val=0)
    trace.save(folder / host / "ust")
    return folder


@pytest.fixture
def output(capfd):
    def run(command, *arguments):
        assert command(list(map(str, arguments))) == 0
        return capfd.readouterr().out

    return run


def column(query):
    rows = pl.LazyFrame({"start": STARTS, "id": range(60)}).with_columns(
        pid=PID, name=pl.lit("a*b"), error=False
    )
    sql.check(query)
    return sql.run(sql.exact(query), {"calls": conform(rows, CALLS).collect()})[:, 0].to_list()


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("SUM(start)", sum(STARTS)),
        ("sum /* of ( */ (DISTINCT start)", sum(STARTS)),
        ("SUM(start) FILTER (WHERE id > 0)", sum(STARTS[1:])),
        ("SUM(start) OVER (PARTITION BY name)", sum(STARTS)),
        ("SUM(start) OVER (ORDER BY id)", sum(STARTS)),
        ("SUM(start) OVER (ORDER BY id ROWS 9 PRECEDING)", sum(STARTS[-10:])),
        ("SUM(start) // COUNT(*)", sum(STARTS) // 60),
        ("ARRAY_SUM(ARRAY_AGG(start))", sum(STARTS)),
        ("SUM(CAST(start AS BIGINT))", sum(STARTS)),
        ("SUM(CASE WHEN name IN ('a*b', ')') THEN 2000000000 ELSE 0 END)", 120 * 10**9),
        ("SUM(error) - SUM(NOT error)", -60),
        ("AVG(start + start + start + start + start + start)", pytest.approx(sum(STARTS) / 10)),
        ('"SUM"(start)', sum(STARTS)),
        ("SUM(id) / COUNT(*) * MAX(start) * MAX(start) * 9", pytest.approx(29.5 * STARTS[-1] ** 2 * 9)),
        ("SUM(start::DOUBLE * start * start) OVER (ORDER BY id)", pytest.approx(sum(s**3 for s in STARTS))),
        ("id / 1000000000.0", pytest.approx(59e-9)),
        ("COUNT(*) - 2 * COUNT(*) - COUNT(id)", -120),
        ("COUNT(DISTINCT name) - COUNT(*)", -59),
        ("ROW_NUMBER() OVER (ORDER BY id) - LENGTH(name) - 100", -43),
        ("CASE WHEN id > 1 THEN -id END * start % 1000 * -2", 59 * STARTS[-1] % 1000 * 2),
        ("id - 100", -41),
        ("-id", -59),
        ("pid*pid", PID**2),
        ("start * 1000", STARTS[-1] * 1000),
        ("start::BIGINT * start::BIGINT", STARTS[-1] ** 2),
        ("COUNT(*) * 3000000000 * 3000000000", 540 * 10**18),
        ("SUM(POW(start, 2))", pytest.approx(sum(each**2 for each in STARTS))),
        ("SUM(start::DOUBLE * start)", pytest.approx(sum(each**2 for each in STARTS))),
    ],
)
def test_arithmetic_in_a_query(expression, expected):
    assert column(f"SELECT {expression} FROM calls")[-1] == expected


@pytest.mark.parametrize("name", ["end", "offset", "values", "exclude", "in", "ilike", "between", "when"])
def test_a_column_that_has_a_keywords_name(name):
    value = STARTS[-1] + 7
    expected = {
        "X // 1000000 * 1000000": value // 1000000 * 1000000,
        "X % 1000 * 8 + 1": value % 1000 * 8 + 1,
        "id + 2 * X - start * 2": 59 + 14,
        "X - start - 2 * 3": 1,
        "X * 8": value * 8,
        "CASE WHEN X > 0 THEN X // 10 * 2 ELSE X END": value // 10 * 2,
    }
    table = f'WITH t AS (SELECT *, start + 7 AS "{name}" FROM calls)'
    found = {each: column(f"{table} SELECT {each.replace('X', name)} FROM t")[-1] for each in expected}
    assert found == expected


@pytest.mark.parametrize(
    "expression",
    [
        "SUM(start * start)",
        "start * start * start > 0",
        "start * start * start / 1e30",
        "start * start * 50 + start * start * 50",
        "SUM(start * start) OVER (ORDER BY id ROWS 56 PRECEDING)",
        "100 * start / id AS ratio, start * start * start",
        "2 * start // id AS ratio, LEFT(name, 2 * 2), id * 2 & 3, start * start * start",
        "start::TIMESTAMP + INTERVAL '1 h' AS later, start * start * start",
    ],
)
def test_what_passes_128_bits_is_an_error(expression):
    with pytest.raises(ThapiError, match="overflows 128 bits"):
        column(f"SELECT {expression} FROM calls")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM calls WHERE name ~* 'A' AND name = $$a*b$$ AND id IN (2*2, 3*3) LIMIT 2*3",
        "SELECT DISTINCT ON (name) * EXCLUDE (start) FROM calls ORDER BY name, id",
        "SELECT c.*, 7 / 2 * id AS x, 7 % 4 * 1. * id AS y, id * INTERVAL '1 s' AS z FROM calls c -- 'a * b",
        'SELECT id % 2 * 5 AS "SUM(a*b)", SUM(id), SUM(1.5) FROM calls GROUP BY id % 2 * 5 ORDER BY 1',
        "SELECT SUM(INTERVAL '1 s'), SUM(NULLIF(error, FALSE)), POW(ARRAY_SUM([1, 2]), 2) AS p FROM calls",
        "SELECT (start // 1000)::TIMESTAMP + INTERVAL '1 h', LEFT(name, 1 * 2), id * 2 & 6 FROM calls",
        "SELECT SUM(id) OVER (ORDER BY start RANGE 2000 PRECEDING) FROM calls",
        "SELECT QUANTILE_CONT(id, 0.25 * 2), COUNT(*) FROM calls",
    ],
)
def test_a_query_that_does_not_wrap_gives_what_polars_does(query):
    rows = pl.LazyFrame({"start": STARTS, "id": range(60)}).with_columns(name=pl.lit("a*b"), error=False)
    tables = {"calls": conform(rows, CALLS).collect()}
    found = sql.run(sql.exact(query), tables)
    assert found.to_dicts() == pl.SQLContext(tables).execute(query).collect().to_dicts()


def test_a_sum_widens_no_other_column():
    tables = {"calls": conform(pl.LazyFrame({"start": STARTS}), CALLS).collect()}
    query = sql.exact("SELECT *, start + duration AS until FROM calls")
    assert sql.run(query, tables).drop("until").schema == CALLS


def test_each_format_of_a_query_has_all_digits(output, tmp_path):
    trace, total = write(tmp_path, "node"), sum(STARTS)
    query = "SELECT SUM(start) AS a, SUM(start::DECIMAL(38, 0)) AS b FROM calls GROUP BY name"
    assert output(_thapi, "query", trace, query).splitlines()[-1] == f"{total} | {total}"
    assert output(_thapi, "query", trace, query, "--csv") == f"a,b\n{total},{total}\n"
    assert json.loads(output(_thapi, "query", trace, query, "--json")) == [{"a": total, "b": total}]


def test_totals_of_a_raw_host_and_of_a_summary(output, tmp_path):
    small, large = write(tmp_path / "small", "a"), write(write(tmp_path / "large", "a"), "b")
    save_summary(large / "b")
    shutil.rmtree(large / "b" / "ust")
    [traffic] = json.loads(output(_iprof, "-j", "-r", large))["traffic"].values()
    assert traffic["data"]["clCopy"] == {"call": 120, "time": 120 * SIZE, "min": SIZE, "max": SIZE}
    *_, row = csv.DictReader(io.StringIO(output(_iprof, "--csv", "--by-rank", "-r", large)))
    assert [int(row[key]) for key in ("total", "rank_min", "rank_max")] == [120 * SIZE, 60 * SIZE, 60 * SIZE]
    *_, row = csv.DictReader(io.StringIO(output(_thapi, "diff", small, large, "--csv")))
    assert (int(row["total_b"]), int(row["change"])) == (120 * SIZE, 60 * SIZE)


def test_bytes_of_the_reports_bandwidth_plot():
    copies = pl.LazyFrame({"duration": [1000] * 4, "bytes": SIZE, "knows_size": True, "kind": "copy"})
    rates = CopyRates(lambda _: None)
    rates.feed(Batch(device=[conform(copies, SIZED_DEVICE)]))
    assert rates.finish().select("copies", "bytes").rows() == [(4, 4 * SIZE)]
