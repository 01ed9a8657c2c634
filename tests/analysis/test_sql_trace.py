"""Queries on a trace that is read in many batches, against SQLite on the rows that the trace was made of."""

import itertools
import random
import sqlite3
import threading

import polars as pl
import pytest
from support import wait_until
from support.ctf_writer import TraceWriter

from thapi_py.analysis import sql_plans, sql_trace
from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.ingest import ReadOptions
from thapi_py.store.sources import discover
from thapi_py.tables import slices

pytestmark = pytest.mark.quick


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Two hosts take turns. Each has a call around all its others, which so comes last, and starts first."""
    folder, chance = tmp_path_factory.mktemp("trace"), random.Random(1)
    rows = {"calls": [], "device": [], "traffic": [], "samples": []}
    for turn, host in enumerate(["b", "a"]):
        trace = TraceWriter(host)
        trace.event("lttng_ust_thapi:name", at=0, name_id=0, text="")
        trace.event("lttng_ust_opencl:clOuter_entry", at=1 + turn)
        for number in range(1, 41):
            name, start, duration = chance.choice("XYZW"), 1000 * number + 500 * turn, chance.choice([10, 20])
            trace.event(f"lttng_ust_opencl:cl{name}_entry", at=start)
            for size in (number + 1, number):
                trace.event("lttng_ust_thapi:transfer", at=start, bytes=size, source=1, destination=3)
                rows["traffic"].append((host, start, size))
            trace.event("lttng_ust_thapi:name", at=start, name_id=number, text=name)
            command = {"command_id": number, "backend": 1, "kind": 1, "name_id": number, "bytes": 0}
            trace.event("lttng_ust_thapi:command", at=start, **command)
            trace.event(f"lttng_ust_opencl:cl{name}_exit", at=start + duration, errcode_ret_val=0)
            timing = {"command_id": number, "outcome": 0, "start": 50_000 - start, "duration": duration}
            trace.event("lttng_ust_thapi_profiling:timing", **timing)
            rows["calls"].append((host, f"cl{name}", start, duration))
            rows["device"].append((host, name, 50_000 - start, duration))
        trace.event("lttng_ust_opencl:clOuter_exit", at=60_001 + turn, errcode_ret_val=0)
        rows["calls"].append((host, "clOuter", 1 + turn, 60_000))
        trace.lose(events=3)
        trace.event("lttng_ust_thapi:name", name_id=99, text="")
        trace.save(folder / host / "ust")
        samples = [(host, each, time, time % 3) for time in range(9) for each in ("pwr", "busy")]
        lines = "".join(f"{time}\tg\t{metric}\t{value}\n" for _, metric, time, value in samples)
        header = f'{{"format":1,"host":"{host}","clock_offset":0}}\n'
        (folder / host / "thapi_samples.tsv").write_text(header + lines)
        rows["samples"] += samples

    database = sqlite3.connect(":memory:")
    for table, columns, order in [
        ("calls", "host, name, start, duration", lambda row: row[2]),
        ("device", "host, name, start, duration", lambda row: row[2]),
        ("traffic", "host, start, bytes", lambda row: row[1]),
        ("samples", "host, metric, time, value", lambda row: (row[2], row)),
    ]:  # so rowid is the documented order
        database.execute(f"CREATE TABLE {table} ({columns})")
        marks = ", ".join("?" * len(rows[table][0]))
        database.executemany(f"INSERT INTO {table} VALUES ({marks})", sorted(rows[table], key=order))
    yield folder, lambda query: database.execute(query).fetchall()
    database.close()


def answer(folder, query, on_progress=lambda _: None):
    return sql_trace.answer(query, discover([folder]), Filters(), ReadOptions(batch_size=50), on_progress)


def check(made, query):
    """What is in braces is for SQLite alone, which promises no order of ties."""
    folder, expected = made
    pieces = query.replace("}", "{").split("{")
    rows, diagnostics = answer(folder, "".join(pieces[::2]))
    assert rows.rows() == expected("".join(pieces))
    assert diagnostics["name", "count"].rows() == [("lost_events", 3)] * 2


@pytest.mark.parametrize(
    "query",
    [
        "SELECT COUNT(*) FROM calls",
        "SELECT SUM(duration) * 2, SUM(duration) AS ns FROM calls",
        "SELECT SUM(start * 2), MIN(start), MAX(name), AVG(duration) FROM device WHERE duration > 10;",
        "SELECT COUNT(DISTINCT name) FROM calls ORDER BY 1 LIMIT 1",
        "SELECT name, MAX(start) AS start FROM calls GROUP BY name {ORDER BY MIN(rowid)} -- no order",
        "select host, name, count(*) n from device d group by 1, 2 having count(*) > 7"
        " order by n desc {, min(rowid)} limit 5",
        "SELECT host, metric, SUM(value) FROM samples GROUP BY host, metric {ORDER BY MIN(rowid)}",
        "SELECT name, -start AS start FROM calls ORDER BY duration DESC {, rowid} LIMIT 7 OFFSET 1",
        "SELECT host, start FROM device WHERE name <> 'X' ORDER BY duration {, rowid} LIMIT 9",
        "SELECT host, bytes FROM traffic {ORDER BY rowid} LIMIT 9",
        "SELECT host, metric, time FROM samples ORDER BY value DESC {, rowid} LIMIT 9",
        "SELECT SUM(duration) FROM calls HAVING COUNT(*) > 5",
        "SELECT COUNT(*) FROM calls WHERE 1 = 0",
        "SELECT DISTINCT name FROM calls {GROUP BY name ORDER BY MIN(rowid)} LIMIT 3",
        "SELECT COUNT(*) FROM calls WHERE duration > (SELECT MIN(duration) FROM calls WHERE host = 'a')",
        "SELECT DISTINCT host, duration * 2 + 1 AS d FROM calls WHERE start > 5 ORDER BY d DESC, host",
        "SELECT SUM(duration) FROM (SELECT DISTINCT duration FROM calls) t",
        "SELECT name, SUM(duration) * 100.0 / SUM(SUM(duration)) OVER () AS share FROM device GROUP BY name"
        " HAVING COUNT(*) > 18 ORDER BY share DESC {, MIN(rowid)} LIMIT 2",
        "SELECT name, 100.0 * SUM(duration) / (SELECT SUM(duration) FROM device) AS share FROM calls"
        " GROUP BY name ORDER BY name",
        "SELECT SUM(duration) * 1.0 / (SELECT SUM(duration) FROM device) FROM calls",
        "SELECT COUNT(*) FROM device WHERE duration > (SELECT AVG(duration) FROM device)",
        "SELECT COUNT(*) FROM calls WHERE start > (SELECT MAX(start) FROM device WHERE name = 'none')",
        "SELECT MAX(start) - (SELECT MIN(start) FROM device) + (SELECT COUNT(*) FROM traffic) FROM calls",
        "WITH t AS (SELECT host, COUNT(*) AS n FROM traffic GROUP BY host) SELECT MAX(n) * 2 FROM t",
    ],
)
def test_a_query_that_holds_no_table(made, query, monkeypatch):
    monkeypatch.delattr(sql_trace, "scan_tables")
    check(made, query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT name, start FROM calls WHERE duration <> 20 {ORDER BY rowid}",
        "SELECT name FROM calls LIMIT 0",
        "WITH calls AS (SELECT name FROM device) SELECT * FROM (SELECT MAX(name) FROM calls) t",
        "WITH calls AS (SELECT 'x' AS name) SELECT * FROM (SELECT MAX(name) FROM calls) t",
        "SELECT start FROM device ORDER BY name {, rowid}",
        "SELECT duration / (SELECT MAX(duration) FROM device) FROM calls {ORDER BY rowid} LIMIT 1",
        "SELECT DISTINCT MAX(duration) FROM calls",
        "SELECT DISTINCT -duration AS duration, duration AS d FROM calls ORDER BY duration LIMIT 3",
        "SELECT DISTINCT COUNT(*) FROM traffic GROUP BY host",
        "SELECT SUM(duration) OVER () FROM calls LIMIT 2",
        "SELECT ROW_NUMBER() OVER (ORDER BY start DESC) FROM calls {ORDER BY rowid} LIMIT 3",
        "SELECT COUNT(*) FROM calls WHERE start IN (SELECT MAX(start) FROM traffic)",
        "SELECT c.name, SUM(bytes) FROM traffic t JOIN calls c ON t.start = c.start GROUP BY 1 ORDER BY 1",
        "SELECT COUNT(*) FROM (SELECT * FROM (SELECT * FROM calls) a WHERE name = 'clX') b",
    ],
)
def test_a_query_that_holds_its_tables(made, query):
    check(made, query)


def test_functions_of_the_order_of_rows(made):
    folder, expected = made
    names = [name for (name,) in expected("SELECT name FROM calls WHERE host = 'b' ORDER BY rowid")]
    for function, value in [
        ("FIRST(name)", "clOuter"),
        ("LAST(name)", names[-1]),
        ("ARRAY_AGG(name)", names),
        ("ARRAY_AGG(name ORDER BY host)", names),
        ("STRING_AGG(name, '')", "".join(names)),
    ]:
        rows, _ = answer(folder, f"SELECT host, {function} AS x FROM calls GROUP BY host ORDER BY host")
        assert rows.row(1) == ("b", value)


def test_a_wildcard_gives_the_tables_columns_alone(made):
    rows, _ = answer(made[0], "SELECT * FROM samples ORDER BY time DESC LIMIT 1")
    assert rows.rows() == [("a", "g", "busy", 8, 2)]


def test_only_what_a_query_uses_is_held():
    [(table, part)] = sql_plans.parts("SELECT name AS device FROM calls WHERE duration > 5").items()
    assert (table, sorted(part.columns)) == ("calls", ["duration", "name"])
    assert pl.DataFrame({"duration": [5, 6]}).filter(part.predicate).rows() == [(6,)]


def test_folded_polls_count_as_their_calls(tmp_path):
    trace = TraceWriter()
    trace.event("lttng_ust_mpi:MPI_Test_entry", at=10)
    trace.event("lttng_ust_mpi:MPI_Test_exit", at=20)
    polls = {"start": 30, "end": 900, "count": 70, "total": 350, "min": 2, "max": 9, "gap": 0, "gap_end": 0}
    trace.event("lttng_ust_mpi:MPI_Test_polls", at=900, **polls)
    trace.save(tmp_path / "node" / "ust")
    rows, _ = answer(tmp_path, "SELECT name, SUM(count), COUNT(*), SUM(duration) FROM calls GROUP BY name")
    assert rows.rows() == [("MPI_Test", 71, 2, 360)]


@pytest.mark.parametrize("shape", ["SUM(start) FROM calls WHERE {} > 0", "start FROM calls WHERE {} > 0"])
def test_an_error_on_either_side_ends_both(made, shape):
    before = threading.active_count()
    with pytest.raises(ThapiError, match="overflows 128 bits"):
        answer(made[0], f"SELECT {shape.format(' * '.join(['start'] * 12))}")
    reports = itertools.count()

    def fail(_):
        if next(reports) == 4:
            raise ThapiError("cannot read")

    with pytest.raises(ThapiError, match=r"^cannot read$"):
        answer(made[0], f"SELECT {shape.format('start')}", fail)
    wait_until(
        lambda: sum(not each.name.startswith("Dummy") for each in threading.enumerate()) <= before,
        "no reader",
    )


def test_a_filter_that_selects_nothing_is_an_error(made):
    def count(table, window):
        only, options = Filters(time_range=window), ReadOptions(window=window)
        query = f"SELECT COUNT(*) FROM {table}"
        return sql_trace.answer(query, discover([made[0]]), only, options, lambda _: None)[0].item()

    assert count("calls", (5, 6)) == 0  # only samples are there
    with pytest.raises(ThapiError, match="nothing starts within"):
        count("calls", (100, 200))


def test_rows_with_a_long_name_come_a_few_at_once():
    rows = pl.DataFrame({"name": pl.Series(["k" * 16384, None]).gather([0, 1] * 2500), "n": range(5000)})
    parts = list(slices.bounded(rows))
    assert max(each.height for each in parts) * 16384 <= 16 << 20
    assert pl.concat(parts).equals(rows)
