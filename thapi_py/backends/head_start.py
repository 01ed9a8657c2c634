"""Begins to decode a trace for the tally while Polars loads, which takes as long as millions of events."""

from __future__ import annotations

import contextlib

from thapi_py.backends import needs
from thapi_py.base import limits
from thapi_py.base.errors import ThapiError
from thapi_py.reader.decoder import Decoder, StreamOptions, Task
from thapi_py.reader.plan import Plan
from thapi_py.registry import BACKENDS
from thapi_py.store.sources import TraceFiles

LEAST_BYTES = 16 << 20  # with fewer, it saves less than the second plan costs


def begin(files: TraceFiles, details: bool) -> Decoder | None:
    """Returns the decoder for ``ReadOptions.begun``, if this is one large, whole CTF trace of our own."""
    if len(files.sources) != 1 or limits.are_tight() or limits.cores() < 2:
        return None
    [source] = files.sources
    with contextlib.suppress(ThapiError, OSError):  # the tally will say what is wrong
        if source.unfinished or source.has_cpu_samples or files.is_condensed or files.size() < LEAST_BYTES:
            return None
        if needs.is_upstreams(metadata := source.metadata):
            return None
        requests = [each.request(None) for each in needs.of_no_api(metadata)]
        requests += [
            needs.OF_BACKEND.get(backend.name, needs.Needs).request(backend)
            for backend in BACKENDS
            if not metadata.providers.isdisjoint(backend.providers)
        ]
        plan = Plan(requests, metadata.event_names, details)
        options = StreamOptions(sums_calls=True, sums_records=True)
        decoder = Decoder(Task.of(source.folders, metadata, plan, options), metadata, plan)
        decoder.begin()
        return decoder
    return None
