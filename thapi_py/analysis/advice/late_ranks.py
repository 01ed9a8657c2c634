"""Detects rank imbalance from MPI's waits, which show it even if the late rank changes at each step."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator

import polars as pl

from thapi_py.analysis.advice import imbalance, whereabouts
from thapi_py.analysis.advice.findings import Finding
from thapi_py.analysis.mpi.communication import Examined
from thapi_py.analysis.mpi.results import RankBlame
from thapi_py.base import units
from thapi_py.base.parallel import Progress
from thapi_py.ingest import ReadOptions
from thapi_py.store.sources import TraceFiles

_MOST_NAMED = 3
_LEAST_SHARE = 0.2  # of the waits, for a place to be named


def finding(
    examined: Examined,
    loads: list[imbalance.Load],
    files: TraceFiles,
    options: ReadOptions,
    on_progress: Progress,
) -> Finding | None:
    """With equal work each rank would have the mean of it, and none would wait. That wins the mean wait."""
    ranks, longest = examined.worlds["rank"].n_unique(), examined.totals.longest
    if longest is None or longest.is_empty() or not loads:
        return None
    waited = examined.totals.beyond_latency
    waited += [0] * (ranks - len(waited))
    span = sum(each.working + each.waiting for each in loads) // ranks
    # Threads that wait at once count once.
    at_stake = min(sum(waited), sum(each.waiting for each in loads)) // ranks
    # The median too, so that a manager that only waits for its workers is not an imbalance.
    if min(at_stake, statistics.median(waited)) < imbalance.least(span):
        return None

    blamed = examined.communication.blame.ranks
    total = sum(each.caused for each in blamed)
    # A rank that waited as long as it made others wait only passed the delay on, or took its turn.
    origins = [each for each in blamed if each.caused > 2 * each.waited]
    if 2 * sum(each.caused - each.waited for each in origins) < at_stake:
        origins = []
    late = origins or sorted(blamed, key=lambda each: -each.caused)
    theirs = whereabouts.with_leads(longest, examined.worlds).filter(
        pl.col("culprit").is_in([each.rank for each in late])
    )
    places = whereabouts.of(theirs, files, options, on_progress)
    host = examined.worlds.filter(rank=late[0].rank)["host"][0]
    caused, own = units.time(late[0].caused), units.time(late[0].waited)
    sentences = [
        f"it made others wait for {caused} in all, and itself waited for {own}",
        f"the {ranks} ranks waited for {units.time(at_stake)} on average, which balance would win",
        *_others(late, total, takes_turns=not origins),
        *_places(places),
    ]
    return Finding(
        imbalance.RULE,
        imbalance.TITLE,
        "; ".join(sentences),
        "Spread each step's work more evenly. `iprof --by-rank -r TRACE` shows what each rank cost others.",
        at_stake,
        f"rank {late[0].rank}" + (f" on {host}" if host else ""),
        span,
        sites=[site for site, _ in _commonest(places.sites, places.total)],
    )


def _others(late: list[RankBlame], total: int, takes_turns: bool) -> Iterator[str]:
    shares = [f"rank {each.rank} ({each.caused / total:.0%})" for each in late[:_MOST_NAMED]]
    shares += [f"{len(late) - _MOST_NAMED:,} more"] if len(late) > _MOST_NAMED else []
    if len(late) > 1:
        lead = "the late rank changes: the waits were for" if takes_turns else "the waits were for"
        yield f"{lead} {', '.join(shares)}"


def _places(places: whereabouts.Whereabouts) -> Iterator[str]:
    for lead, counter in (
        ("the late rank spent longer than the others in the region", places.regions),
        ("it spent longer in the function", places.functions),
        ("it came late to", places.calls),
    ):
        if named := [f"{name} ({share:.0%})" for name, share in _commonest(counter, places.total)]:
            yield f"{lead} {', '.join(named)}"


def _commonest(counter: Counter[str], total: float) -> list[tuple[str, float]]:
    found, total = counter.most_common(_MOST_NAMED), max(total, (+counter).total())
    return [(name, time / total) for name, time in found if time >= _LEAST_SHARE * total]
