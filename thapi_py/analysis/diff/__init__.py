"""Compares runs before a change, side A, with runs after it, side B."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from thapi_py.analysis.diff import changes, runs
from thapi_py.analysis.diff.changes import Comparison, Elapsed
from thapi_py.analysis.diff.gate import Gate, Growth, growths
from thapi_py.analysis.tally import TallyOptions
from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.base.parallel import Progress
from thapi_py.store.sources import TraceFiles, discover

__all__ = ["Diff", "Gate", "Verdict", "compare"]

Watcher = Callable[[TraceFiles], AbstractContextManager[Progress]]


@dataclass(frozen=True)
class Verdict:
    limit: float
    faults: list[str]  # why a run cannot be judged
    over: list[Growth]
    within_noise: list[Growth]

    @property
    def passed(self) -> bool:
        return not (self.faults or self.over)


@dataclass(frozen=True)
class Diff:
    counts: tuple[int, int]  # of each side's runs
    filters: Filters
    elapsed: Elapsed | None
    sections: list[Comparison]
    warnings: list[str]  # but for those that are in the verdict
    verdict: Verdict | None

    @property
    def is_repeated(self) -> bool:
        return max(self.counts) > 1


def compare(
    before: Sequence[Sequence[Path]],
    after: Sequence[Sequence[Path]],
    options: TallyOptions,
    gate: Gate | None = None,
    watch: Watcher = lambda _: nullcontext(lambda _: None),
) -> Diff:
    """Each run is a list of folders, which are read as one. ``watch`` surrounds the reading of each."""
    a, b = list(_read("A", before, options, watch)), list(_read("B", after, options, watch))
    tallies = [run.tally for run in a], [run.tally for run in b]
    elapsed, sections = changes.elapsed(*tallies, options), changes.sections(*tallies)
    faults, verdict = list(runs.faults(a, b)), None
    warnings = dict.fromkeys([*(each for run in (*a, *b) for each in run.warnings), *faults])
    if gate:
        faults += [] if gate.allow_losses else runs.losses(a, b, gate.limit)
        grown = list(growths(elapsed, sections, gate))
        over, noise = ([each for each in grown if each.is_beyond_noise == it] for it in (True, False))
        verdict = Verdict(float(gate.limit), list(dict.fromkeys(faults)), over, noise)
    rest = [each for each in warnings if not (gate and each in faults)]
    return Diff((len(a), len(b)), options.filters, elapsed, sections, rest, verdict)


def _read(
    side: str, folders: Sequence[Sequence[Path]], options: TallyOptions, watch: Watcher
) -> Iterator[runs.Run]:
    seen: dict[object, Path] = {}
    for paths in folders:
        label = side if len(folders) == 1 else f"{side} ({paths[0]})"
        try:
            files = discover(paths, prefer_summaries=not options.filters)
            # A run that is counted twice would make the noise look smaller than it is.
            identity = frozenset(each.id for each in files.manifests if each.id) or paths[0].resolve()
            if identity in seen:
                raise ThapiError(f"it is the same run as {seen[identity]}; name each run once")
            seen[identity] = paths[0]
            with watch(files) as advance:
                run = runs.read(label, files, options, advance)
        except ThapiError as error:
            raise ThapiError(f"{label}: {error}") from None
        yield run
