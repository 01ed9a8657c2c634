"""Chooses the importers of a CTF trace, by the events that it declares."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator

from thapi_py.backends import needs
from thapi_py.backends.base import Context, Importer
from thapi_py.backends.commands import Commands
from thapi_py.backends.regions import Regions
from thapi_py.backends.shared import SharedRecords
from thapi_py.backends.upstream.condensed import Aggregates, Intervals
from thapi_py.backends.upstream.sampling import CondensedSampling, RawSampling
from thapi_py.reader.metadata import Metadata
from thapi_py.registry import BACKENDS, Backend

_OF_NO_API: dict[type[needs.Needs], type[Importer]] = {
    needs.SharedNeeds: SharedRecords,
    needs.RegionNeeds: Regions,
    needs.CommandNeeds: Commands,
}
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
    for each in needs.of_no_api(metadata):
        yield None, _OF_NO_API[each](context)
    for condensed in (Intervals, Aggregates, CondensedSampling):
        if metadata.event_names & condensed.EVENTS:
            yield None, condensed(context)
    if metadata.providers & RawSampling.PROVIDERS:
        yield None, RawSampling(context)
    for backend in BACKENDS:
        if not metadata.providers.isdisjoint(backend.providers):
            name = backend.importer
            if needs.is_upstreams(metadata) or name is None:
                name = _FOR_UPSTREAM.get(backend.name, name)
            yield backend, pkgutil.resolve_name(f"thapi_py.backends.{name}")(context)
