"""The decoding that begins before Polars is loaded."""

import subprocess
import sys

import pytest
from polars.testing import assert_frame_equal
from support import FIXTURES, extract

from thapi_py.backends import head_start
from thapi_py.base import limits
from thapi_py.ingest import ReadOptions, summarise
from thapi_py.store.sources import discover


@pytest.mark.parametrize("archive", ["traces", "ze", "hip", "omp", "mpi", "markers"])
def test_the_tally_goes_on_with_that_decoder(tmp_path, monkeypatch, archive):
    monkeypatch.setattr(head_start, "LEAST_BYTES", 0)
    monkeypatch.setattr(limits, "cores", lambda: 2)
    extract(FIXTURES / "format1" / f"{archive}.tar.xz", tmp_path)
    files = discover([min(tmp_path.rglob("metadata")).parent])
    begun = head_start.begin(files, details=True)
    found = summarise(files, ReadOptions(totals_only=True, begun=begun)).totals
    assert found.height
    assert_frame_equal(found, summarise(files, ReadOptions(totals_only=True)).totals, check_row_order=False)
    assert not begun.is_begun  # the tally took its batch


def test_a_decoder_with_another_task_is_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(head_start, "LEAST_BYTES", 0)
    monkeypatch.setattr(limits, "cores", lambda: 2)
    extract(FIXTURES / "format1" / "traces.tar.xz", tmp_path)
    files = discover([tmp_path / "default"])
    begun = head_start.begin(files, details=False)
    assert begun
    assert summarise(files, ReadOptions(totals_only=True, begun=begun)).totals["detail"].is_not_null().any()


@pytest.mark.quick
def test_it_loads_no_polars():
    code = (
        "import sys, thapi_py.cli.iprof.command, thapi_py.backends.head_start; print('polars' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
