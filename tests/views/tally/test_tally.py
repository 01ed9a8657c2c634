import json

import polars as pl
import pytest

from thapi_py.analysis.tally import TallyOptions
from thapi_py.analysis.tally.sections import arrange, partial
from thapi_py.base import units
from thapi_py.base.names import shortened
from thapi_py.registry import Selection
from thapi_py.tables.schemas import TOTALS
from thapi_py.views.tally import json as tally_json
from thapi_py.views.tally import text as tally_text

pytestmark = pytest.mark.quick


def sections(*rows, **options):
    defaults = {"table": "host", "host": "h", "pid": 1, "tid": 1, "backend": "hip", "count": 1, "errors": 0}
    filled = [defaults | {"min": row["total"], "max": row["total"]} | row for row in rows]
    tally_options = TallyOptions(Selection.parse(**options), details=True)
    return arrange([partial(pl.DataFrame(filled, TOTALS), tally_options)], tally_options)[0]


def text(*rows, **options):
    return "".join(f"{line}\n" for line in tally_text.render(sections(*rows, **options), [], 80).lines)


FAILED = {"name": "hipFree", "total": 0, "errors": 1, "min": None, "max": None}


def test_layout_with_errors():
    report = text(
        FAILED,
        {"name": "hipGetDevice", "total": 460},
        {"name": "hipStreamQuery", "total": 2090, "count": 2, "errors": 1},
    )
    assert report.split("\n") == [
        "BACKEND_HIP | 1 Hostnames | 1 Processes | 1 Threads | ",
        "",
        "          Name |   Time | Time(%) | Calls |  Average |    Min |    Max | Error | ",
        "hipStreamQuery | 2.09us |  81.96% |     2 |   2.09us | 2.09us | 2.09us |     1 | ",
        "  hipGetDevice |  460ns |  18.04% |     1 | 460.00ns |  460ns |  460ns |     0 | ",
        "       hipFree |        |         |     1 |          |        |        |     1 | ",
        "         Total | 2.55us | 100.00% |     4 |                                  2 | ",
        "",
        "",
    ]


def test_zero_is_a_value():
    row = text({"name": "f", "total": 0}).splitlines()[3]
    assert [cell.strip() for cell in row.split("|")[:7]] == ["f", "0ns", "", "1", "0.00ns", "0ns", "0ns"]


def test_json_of_a_row_that_always_failed_and_of_one_called_total():
    data = json.loads(tally_json.render(sections(FAILED, {"name": "Total", "total": 5}), None))["host"]["1"][
        "data"
    ]
    assert data["hipFree"] == {"call": 1, "error": 1, "max": 0, "min": 18446744073709551615, "time": 0}
    assert (data["Total()"]["call"], data["Total"]["call"]) == (1, 2)


@pytest.mark.parametrize(
    ("options", "titles"),
    [
        ({}, ["BACKEND_MPI", "BACKEND_OPENCL,BACKEND_ZE"]),
        ({"backends": "ze:0,cl:4"}, ["BACKEND_OPENCL", "BACKEND_ZE"]),
        ({"backend_level": "ze:0,cl:4"}, ["BACKEND_ZE", "BACKEND_OPENCL"]),
        ({"backend_level": "cl:0,all:1"}, ["BACKEND_OPENCL", "BACKEND_MPI,BACKEND_ZE"]),
        ({"backends": "cl,mpi", "backend_level": "all:1"}, ["BACKEND_MPI,BACKEND_OPENCL"]),
    ],
)
def test_order_of_sections(options, titles):
    report = text(*({"backend": name, "name": name, "total": 1} for name in ("cl", "ze", "mpi")), **options)
    assert [line.split(" | ")[0] for line in report.splitlines() if "Hostnames" in line] == titles


def test_names_cannot_drive_the_terminal():
    assert "a\\x1b[2J\\nb\\u202e |" in text({"name": "a\x1b[2J\nb\u202e", "total": 1})


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (999, "999ns"),
        (999.0, "999.00ns"),
        (999_999, "1000.00us"),
        (90 * 10**9, "1.50min"),
        (36 * 10**13, "100.00h"),
    ],
)
def test_times(value, expected):
    assert units.time(value) == expected


def test_sizes_are_powers_of_1000():
    assert [units.size(each) for each in (4, 4.0, 1024, 10**15)] == ["4B", "4.00B", "1.02kB", "1.00PB"]


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(-1, "abcdefghijk"), (11, "abcdefghijk"), (10, "ab[...]ijk"), (6, "[...]k"), (3, "[..")],
)
def test_shortening(limit, expected):
    assert shortened("abcdefghijk", limit) == expected


def test_shortening_splits_no_character():
    assert shortened("é" * 10, 11) == "é[...]é"


def test_no_two_rows_share_a_key():
    names = ["Total", "Total()", "Total()()", "Total(int)", "copy(H2D)", "copy(HD)"]
    rows = ({"name": name, "total": 2**number} for number, name in enumerate(names))
    data = json.loads(tally_json.render(sections(*rows), None))["host"]["1"]["data"]
    assert {key: row["time"] for key, row in data.items()} == {
        "Total()": 1,
        "Total()()": 2,
        "Total()()()": 4,
        "Total(int)": 8,
        "copy(H2D)": 16,
        "copy(HD)": 32,
        "Total": 63,
    }
