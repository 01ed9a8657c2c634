"""Reads the runs to compare, and says which of them cannot be trusted."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import polars as pl

from thapi_py.analysis import tally, warnings
from thapi_py.analysis.diff import region_time
from thapi_py.analysis.diff.measure import Measure
from thapi_py.base.errors import ThapiError
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions, with_filters
from thapi_py.store.problems import Code
from thapi_py.store.sources import TraceFiles
from thapi_py.tables.diagnostics import Diagnostic

# The recording dropped these. Other gaps may come from a habit of the program, such as exit() in a region.
_DROPPED = (
    *(Diagnostic.LOST_EVENTS, Diagnostic.LOST_PACKETS, Diagnostic.UNMEASURED_LOSSES),
    *(Diagnostic.DAMAGED_BYTES, Diagnostic.DROPPED_RECORDS),
)
_NOT_COMPARED = (Diagnostic.LOST_CPU_SAMPLES, Diagnostic.LOST_STACKS)


@dataclass(frozen=True)
class Run:
    label: str  # its side, "A" or "B", and its folder if the side has several
    folder: Path
    files: TraceFiles
    tally: tally.Tally
    in_region: int | None  # the elapsed time of the region that was selected
    endings: list[str]  # why it is not a whole run that ended well

    @property
    def identity(self) -> object:
        """The same only for copies of a recording. Format 1 has no id."""
        return frozenset(each.id for each in self.files.manifests if each.id) or self.folder.resolve()

    @property
    def warnings(self) -> list[str]:
        count = len(self.files.manifests)
        added = [f"its {count} recordings are added up as one run; name each to have them as repeats"]
        sentences = [*self.tally.losses, *self.endings, *(added if count > 1 else [])]
        return [f"{self.label}: {each}" for each in dict.fromkeys(sentences)]


def read(
    label: str, folder: Path, files: TraceFiles, options: tally.TallyOptions, on_progress: Progress
) -> Run:
    if options.filters and files.is_condensed:
        raise ThapiError(
            f"{folder} has only its last calls in detail, so a filter would compare parts of the runs; "
            "leave the filter out, or record again without `iprof --max-size` on a disk with room"
        )
    reading = with_filters(files, options.filters, ReadOptions(options.reader))
    totals = tally.compute(files, options, on_progress, reading)
    in_region, endings = None, files.endings
    if (region := options.filters.region) is not None:
        if totals.diagnostics.filter(name=Diagnostic.UNFINISHED_REGIONS, detail=region).is_empty():
            in_region = region_time.of(files, reading, lambda _: on_progress(0))
        else:
            endings.append(f"the time in the region {region!r} is unknown, because it did not always end")
    return Run(label, folder, files, totals, in_region, endings)


def require_rows(run: Run) -> None:
    """A run that has no rows must not pass for a faster one."""
    if not run.tally.sections:
        emptiness, left_out = run.tally.emptiness, run.tally.left_out
        why = emptiness.message if emptiness else warnings.left_out(left_out, "the choice of backends")
        said = ["it has no rows", *run.endings] if run.endings else [why]
        raise ThapiError("; ".join(dict.fromkeys([*said, *run.tally.losses])))


def faults(before: Sequence[Run], after: Sequence[Run]) -> Iterator[str]:
    """Yields a sentence for each run that ended badly, and for each way in which the runs are not alike."""
    runs = [*before, *after]
    yield from (f"{run.label}: {each}" for run in runs for each in run.endings)
    if len(counts := {max(1, len(run.files.manifests)) for run in runs}) > 1:
        yield f"one run adds up {max(counts)} recordings, and another {min(counts)}"
    timed = [run.tally.timers.filter("used").select("backend", "timer").unique() for run in runs]
    for (backend,), _ in pl.concat(timed).sort("backend").group_by("backend", maintain_order=True):
        timers = {" and ".join(each.filter(backend=backend)["timer"].sort()) for each in timed} - {""}
        if len(timers) > 1:
            yield f"the runs differ in the device timer of {backend}: {' against '.join(sorted(timers))}"


def losses(before: Sequence[Run], after: Sequence[Run], limit: Fraction) -> Iterator[str]:
    """Yields a sentence for each loss, but for a gap that all runs have, unless it grew over ``limit``."""
    runs = [*before, *after]
    gaps = [list(_gaps(run)) for run in runs]
    counts = [sum((Counter({kind: count}) for kind, count, _ in each), Counter[str]()) for each in gaps]
    for run, own in zip(runs, gaps, strict=True):
        yield from (f"{run.label}: {each}" for each in run.files.missing)
        for kind, _, sentence in own:
            sizes = [each[kind] for each in counts]
            size = Measure(sizes[: len(before)], sizes[len(before) :])
            grew = size.exceeds(limit) and size.is_beyond_noise()
            if kind in _DROPPED or not all(sizes) or (grew and any(run is each for each in after)):
                yield f"{run.label}: {sentence}"


def _gaps(run: Run) -> Iterator[tuple[str, int, str]]:
    """Yields the kind, the size and the sentence of each gap in a run's calls and commands."""
    for manifest in run.files.manifests:
        for code, text in manifest.problems:
            if code == Code.OTHER:  # its numbers and hosts differ from run to run
                yield re.sub(r"^on [^:]*: |[\d,]+", "", text), 1, text
    counted = run.tally.diagnostics.filter(~pl.col("name").is_in(_NOT_COMPARED))
    for (name,), rows in counted.group_by("name", maintain_order=True):
        yield name, int(rows["count"].sum()), "; ".join(warnings.losses(rows))
