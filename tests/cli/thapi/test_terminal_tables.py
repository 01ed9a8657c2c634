"""The other commands' tables on a terminal, and their ends in a pipe that closes."""

import os
import subprocess
from types import SimpleNamespace
from unittest import mock

import polars as pl
import pytest
from support import THAPI, TIMEOUT
from support.terminal import fitting

from thapi_py.counters import files
from thapi_py.counters.results import BYTES, FLOPS, Kernel, Results, Value
from thapi_py.record import doctor
from thapi_py.views import metrics
from thapi_py.views.text import cells, rows

NAME = "void at::native::vectorized_elementwise_kernel<4, at::native::{}<float>, std::array<char*, 2ul>>"


@pytest.fixture
def measured(monkeypatch):
    counts = {FLOPS["gpu"]: Value.of([1e10, 3e10]), BYTES["gpu"]: Value.of([4e9])}
    kernels = [Kernel(NAME.format(each), 7, Value.of([1000]), counts) for each in ("Gelu", "Sigmoid")]
    results = Results("gpu", kernels, peak_gflops=1e6, peak_gbytes_per_s=1e6)
    monkeypatch.setattr(files, "load", lambda *_, **__: results)


@pytest.mark.parametrize("columns", [60, 80])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("metrics --from x", ["Gelu", "Sigmoid", "20000000000", "4000000000"]),
        ("roofline --from x --no-plot", ["Gelu", "Sigmoid", "20,000"]),
        ("metrics list metrics", ["memory.global_store_efficiency"]),
        ("metrics list devices", ["A100-SXM4-80GB", "2039"]),
        ("metrics info compute.total_flops", ["SQ_INSTS_VALU_FMA_F64"]),
    ],
)
def test_tables_fit(measured, in_process, line, words, columns):
    shown = "\n".join(fitting(columns, lambda: in_process(*line.split())))
    assert [each for each in words if each not in shown] == []


def test_doctor_fits(in_process, monkeypatch):
    detail = (
        "/opt/a-vendor/a-release-of-its-toolkit/targets/x86_64-linux/lib/libsome.so.12.345; load its module"
    )
    monkeypatch.setattr(doctor, "components", lambda: [doctor.Finding("a component", True, detail)])
    monkeypatch.setattr(doctor, "runtimes", list)
    lines = fitting(60, lambda: in_process("doctor"))
    assert detail.replace(" ", "") in "".join(lines).replace(" ", "")
    assert "libsome.so.12.345;" in "\n".join(lines)


def test_peaks_fit(in_process, monkeypatch):
    peak = SimpleNamespace(rate=4321.0, benchmark="peakflops_sp_avx512_fma", size=32_000)
    about = {"processor": "Intel(R) Xeon(R) Platinum 8480C CPU @ 2.00GHz", "cpus": 112, "date": "2026-01-02"}
    found = SimpleNamespace(**about, double=peak, single=peak, memory=peak)
    monkeypatch.setattr("thapi_py.cli.thapi.peaks.obtain", lambda *_: found)
    assert "".join(fitting(60, lambda: in_process("peaks"))).count("4321.0") == 3


@pytest.fixture
def unread(in_process):
    """Runs ``thapi`` with a pipe on stdout that nobody reads any more, and expects status 0."""

    def run(*arguments):
        (reader, writer), before = os.pipe(), os.dup(1)
        os.dup2(writer, 1)
        os.close(reader)
        os.close(writer)
        try:
            in_process(*arguments)
        finally:
            os.dup2(before, 1)
            os.close(before)

    return run


@pytest.mark.parametrize("form", [[], ["--csv"], ["--json"]], ids=["text", "csv", "json"])
def test_a_query_formats_no_more_than_its_first_chunk(three_calls, unread, in_process, monkeypatch, form):
    monkeypatch.setattr(rows, "_ROWS_AT_ONCE", 1)
    for run, is_expected in ((in_process, lambda count: count == 3), (unread, lambda count: count <= 1)):
        with mock.patch.object(cells, "flat", wraps=cells.flat) as flat:
            run("query", three_calls, "SELECT name FROM calls", *form)
        assert is_expected(sum(len(call.args[0]) for call in flat.call_args_list))


def test_a_later_chunk_widens_its_column_and_is_whole(monkeypatch):
    monkeypatch.setattr(rows, "_ROWS_AT_ONCE", 2)
    frame = pl.DataFrame({"n": [1, 22, 4444, 5, 6], "s": list("abcde")})
    assert "".join(rows.as_text(frame)) == " n | s\n---+--\n 1 | a\n22 | b\n4444 | c\n   5 | d\n   6 | e\n"
    assert "".join(rows.as_text(frame.clear())) == "n | s\n--+--\n"


def test_metrics_formats_no_more_than_its_first_kernel(measured, unread):
    with mock.patch.object(metrics, "_block", wraps=metrics._block) as block:
        unread("metrics", "--from", "x")
    assert block.call_count == 1


def test_smi_ends_under_head():
    command = ["bash", "-o", "pipefail", "-c", '"$0" smi -d 0.01 | head -3', THAPI]
    assert len(subprocess.check_output(command, timeout=TIMEOUT).splitlines()) == 3
