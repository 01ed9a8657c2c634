"""The analysis behind ``thapi advise``.

``hosts`` reads each host into ``inputs``. ``links`` finds each command's call and ``steps`` the outermost
calls, which the ``rules`` query through ``processes``. ``late_ranks`` and ``imbalance`` compare the ranks,
``device_use`` finds the devices' gaps and ``gaps`` explains them. ``findings`` defines the results.

Whatever grows with a run's length is in ``long_rows.Rows``, and is worked on a part at a time.
"""

from __future__ import annotations

from thapi_py.analysis import warnings
from thapi_py.analysis.advice import hosts
from thapi_py.analysis.advice.findings import Advice
from thapi_py.analysis.emptiness import why_empty
from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, in_detail, pipeline, with_filters
from thapi_py.store.sources import TraceFiles


def compute(
    files: TraceFiles, filters: Filters, on_progress: Progress = lambda _: None
) -> tuple[Advice, list[str]]:
    """Returns the advice, and the warnings that go with it. Raises if the filters select nothing."""
    pipeline.require_rows(files, "advice")
    reading = in_detail(files, with_filters(files, filters, ReadOptions()))
    advice, diagnostics, starts = hosts.advise(files, reading, on_progress)
    said = list(warnings.losses(diagnostics.frame()))
    if emptiness := why_empty(files, filters, not advice.is_empty, starts, diagnostics.frame()):
        if filters and advice.is_empty:
            raise ThapiError("; ".join([emptiness.message, *said]))
        said.append(emptiness.message)
    return advice, said
