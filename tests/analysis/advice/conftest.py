import itertools

import pytest

from thapi_py.analysis import long_rows
from thapi_py.analysis.advice.hosts import advise
from thapi_py.ingest import ReadOptions
from thapi_py.store.sources import discover


@pytest.fixture(params=[long_rows.PART_ROWS, pytest.param(16, marks=pytest.mark.heavy)])
def advised(tmp_path, request, monkeypatch):
    monkeypatch.setattr(long_rows, "PART_ROWS", request.param)
    numbers = itertools.count()

    def run(*programs, batch_sizes=(), **options):
        folder = tmp_path / f"trace{next(numbers)}"
        for each in programs:
            each.save(folder)
        first, *others = (
            advise(discover([folder]), ReadOptions(batch_size=size, **options), lambda _: None)[0]
            for size in (ReadOptions.batch_size, *batch_sizes)
        )
        assert others == [first] * len(others)
        return first

    return run
