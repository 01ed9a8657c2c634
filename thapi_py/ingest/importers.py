"""Chooses the importers of a CTF trace, by the events that it declares."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator

from thapi_py.backends.base import Context, Importer
from thapi_py.backends.commands import Commands
from thapi_py.backends.regions import Regions
from thapi_py.backends.shared import NAMES, SharedRecords
from thapi_py.backends.upstream.condensed import Aggregates, Intervals
from thapi_py.backends.upstream.sampling import CondensedSampling, RawSampling
from thapi_py.reader.metadata import Metadata
from thapi_py.registry import BACKENDS, REGIONS_PROVIDER, SHARED_PROVIDER, Backend

# The importers for upstream's traces, where its events differ from ours. Each is loaded only when needed.
_FOR_UPSTREAM = {
    "cl": "upstream.opencl:UpstreamOpenCL",
    "ze": "upstream.ze:UpstreamLevelZero",
    "cuda": "upstream.cuda:UpstreamCuda",
    "omp": "upstream.omp:UpstreamOpenMP",
    "mpi": "upstream.mpi:UpstreamMpi",
    "itt": "upstream.itt:UpstreamItt",
}


def choose(metadata: Metadata, context: Context) -> Iterator[tuple[Backend | None, Importer]]:
    """Yields the importers in the order in which they must run, each with its backend (None if shared)."""
    is_upstreams = not metadata.event_names.issuperset(NAMES.events)  # upstream writes no such event
    if SHARED_PROVIDER in metadata.providers:
        yield None, SharedRecords(context)
    if REGIONS_PROVIDER in metadata.providers:
        yield None, Regions(context)
    if not metadata.event_names.isdisjoint(Commands.EVENTS):
        yield None, Commands(context)
    for condensed in (Intervals, Aggregates, CondensedSampling):
        if metadata.event_names & condensed.EVENTS:
            yield None, condensed(context)
    if metadata.providers & RawSampling.PROVIDERS:
        yield None, RawSampling(context)
    for backend in BACKENDS:
        if not metadata.providers.isdisjoint(backend.providers):
            name = backend.importer
            if is_upstreams or name is None:
                name = _FOR_UPSTREAM.get(backend.name, name)
            yield backend, pkgutil.resolve_name(f"thapi_py.backends.{name}")(context)
