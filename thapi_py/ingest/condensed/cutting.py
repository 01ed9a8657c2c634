"""Makes a cut: adds the oldest events of a CTF trace to its totals, after which they may be removed.

Each cut starts from the last one's file and the streams, and ends by replacing that file. Nothing else is
kept between cuts, so the trace can be read, with the same totals, wherever its recording is killed.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from thapi_py.ingest import totals
from thapi_py.ingest.mpi.channels import Numbering
from thapi_py.ingest.mpi.condensing import Condenser
from thapi_py.ingest.options import ReadOptions
from thapi_py.ingest.self_time import NoSelfTime
from thapi_py.ingest.source_reader import SourceReader
from thapi_py.ingest.summaries import save_summary
from thapi_py.reader import stream_writer
from thapi_py.reader.direct import Extent, stream_files
from thapi_py.store import polls
from thapi_py.store.condensed import cut_tables, cuts, pieces, snapshots, so_far
from thapi_py.store.condensed.cuts import Cut
from thapi_py.store.condensed.snapshots import Snapshot
from thapi_py.store.folders import STACKS_NAME
from thapi_py.store.ring_files import RingFiles
from thapi_py.store.sources import Source, TraceFiles, discover
from thapi_py.tables.schemas import TOTAL_KEYS
from thapi_py.tables.totals import HostSummary, merge

MOST_EVENTS = 2_000_000  # in one cut, which holds 48 bytes for each


def cut_running(folder: Path, rings: RingFiles, until: int | None, cause: str) -> Cut | None:
    """Cuts a CTF folder that is being written. ``until`` is on CLOCK_MONOTONIC, and None for all there is."""
    if not (snapshot := snapshots.running(folder, rings, until)):
        return None
    assert snapshot.extent
    polls.note_written(rings.folder.parent, folder, snapshot.metadata, snapshot.extent)
    host = folder.parents[3]
    stacks = host / STACKS_NAME if (host / STACKS_NAME).exists() else None
    source = Source([folder], host, snapshot.metadata, stacks=stacks, has_cpu_samples=stacks is not None)
    return cut(source, snapshot, cause)


def fit(host: Path, size: int, cause: str) -> None:
    """Cuts a host's trace, once its recording has stopped, until its CTF takes no more than ``size``."""
    sources = discover([host]).sources

    def streams() -> list[pieces.Streams]:
        return [pieces.Streams(each.folders[0], cuts.load(each.folders[0])) for each in sources]

    while sources:
        for each in streams():
            each.trim()
        if (excess := pieces.size_of_ctf(host) - size) <= 0:
            return
        until = pieces.time_after(streams(), excess + size // 32) or 1 + max(
            each.last_time() for each in streams()
        )
        made = [
            cut(each, snapshots.saved(each), cause, until=until + each.metadata.clock_offset)
            for each in sources
        ]
        if not any(made):
            return


def publish(staged: Path, folder: Path) -> None:
    """Writes into a folder the summary of the calls that a running trace has so far."""
    sources = [Source([each], staged, unfinished=True) for each in pieces.ctf_folders(staged)]
    with so_far.publishing(staged, folder):
        save_summary(folder, TraceFiles(sources))


def cut(
    source: Source, snapshot: Snapshot, cause: str, most_events: int = MOST_EVENTS, until: int = Extent.until
) -> Cut | None:
    """Condenses the first events of a snapshot, and saves the new cut. Returns None if it has no event."""
    extent = snapshot.extent or Extent(stream_files(source.folders))
    extent = replace(extent, most_events=most_events, until=min(until, extent.until))
    snapshot = replace(snapshot, extent=extent)
    try:
        made = _next_cut(source, snapshot, cause, self_time=True)
    except NoSelfTime:
        made = _next_cut(source, snapshot, cause, self_time=False)
    if made:
        made.save(source.folders[0])
    return made


def _next_cut(source: Source, snapshot: Snapshot, cause: str, self_time: bool) -> Cut | None:
    options = ReadOptions(self_time=self_time, totals_only=True, sums=True, cpu_samples=False, whole_run=True)
    reader, condenser, earlier = SourceReader(source, 0, options, snapshot), Condenser(), snapshot.cut
    with Numbering([condenser]) as numbering:
        rows = totals.condensed(numbering.passing(reader.batches(lambda _: None)), options)
        rest, context = reader.remainder, reader.context
        if not rest or not rest.native["new_events"]:
            return None
        of_mpi = condenser.progress(numbering.cut(rest.pending))
    summary = HostSummary(
        merge(rows, TOTAL_KEYS),
        context.diagnostics.frame(),
        starts=context.starts,
        timers=context.timers,
        has_self_times=self_time,
    )
    native = rest.native
    positions = {
        each["stream"]: each for each in (*(earlier.positions if earlier else ()), *native["positions"])
    }
    return Cut(
        cause=cause,
        clock_offset=snapshot.metadata.clock_offset,
        began=earlier.began if earlier else native["first"],
        time=max(native["reached"], earlier.time if earlier else 0),
        next_call=native["next_call"],
        positions=list(positions.values()),
        carried=stream_writer.of_carried(native["carried"], snapshot.metadata),
        coverage=native["coverage"],
        self_times=rest.self_times,
        tables=cut_tables.packed(summary, of_mpi),
    )
