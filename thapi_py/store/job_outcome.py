"""Works out from its nodes' states how a job ended, and words what went wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from thapi_py.base import interrupts
from thapi_py.store import ranks
from thapi_py.store.endings import of_status
from thapi_py.store.job_state import NodeState
from thapi_py.store.manifest import Manifest
from thapi_py.store.problems import Code, Problem
from thapi_py.store.ranks import Ranks

_MOST_NAMED = 8
_KILLED = "killed together with iprof, as by the launcher"
_RUNNING = "still running when the job failed"


def completed(manifest: Manifest, states: list[NodeState]) -> Manifest:
    """Returns the manifest updated with the nodes' states."""
    states = sorted((each for each in states if each.endings), key=lambda each: min(map(int, each.endings)))
    manifest = replace(
        manifest, ranks=manifest.ranks or next((each.size for each in states if each.size), None)
    )
    endings = {int(rank): ending for state in states for rank, ending in state.endings.items()}
    faults = list(_faults(states, expected(manifest, endings).without(endings)))
    failures = (128 - each if each < 0 else each for _, each in sorted(endings.items()) if each)
    all_done = all(state.stage == "done" for state in states)
    cpu_times = [state.cpu_time for state in states]
    return replace(
        manifest,
        elapsed=max((state.elapsed for state in states if state.elapsed is not None), default=None),
        cpu_time=None if None in cpu_times or not states else sum(filter(None, cpu_times)),
        hosts=[state.host for state in states if state.host],
        exit_status=next(failures, None if faults or None in endings.values() else 0),
        problems=[
            *(Problem(code, f"the trace is partial: {fault}") for code, fault in faults),
            *_causes(states),
            *_fatal_statuses(states),
            *_problems(states),
            *untraced_spawns(sum(state.spawn_balance for state in states) if all_done else 0),
        ],
    )


def expected(manifest: Manifest, seen: Iterable[int]) -> Ranks:
    """Returns the ranks that should be in the trace. If the launcher gave no size, ``seen`` implies one."""
    size = manifest.ranks or max(seen, default=-1) + 1
    traced = ranks.parse(manifest.traced_ranks)
    return Ranks([range(size)]) if traced is None else traced.below(size)


def untraced_spawns(count: int) -> list[Problem]:
    if count <= 0:
        return []
    text = (
        f"{count:,} spawned {'process was' if count == 1 else 'processes were'} not traced; a spawned "
        "program must be linked dynamically, exist on the spawning node, and run on a node with a traced rank"
    )
    return [Problem(Code.OTHER, text)]


def _faults(states: list[NodeState], absent: Ranks) -> Iterator[tuple[Code, str]]:
    by_fate = defaultdict(list)
    for state in states:
        for rank, ending in state.endings.items():
            if ending is None and state.stage != "running" and rank not in state.causes:
                by_fate[_RUNNING if state.was_stopped else _KILLED].append(int(rank))
            elif ending and ending < 0:
                by_fate[f"killed by {interrupts.named(-ending)}"].append(int(rank))
    for fate, those in sorted(by_fate.items()):
        yield Code.PARTIAL, f"{Ranks.of(those).named()} {'was' if len(those) == 1 else 'were'} {fate}"
    unfinished = defaultdict(list)
    for state in states:
        if state.stage != "done":
            unfinished[_why_unfinished(state)].append(state)
    for why, nodes in unfinished.items():
        those = [int(rank) for state in nodes for rank in state.endings]
        yield Code.UNFINISHED, f"{_hosts(nodes)} ({Ranks.of(those).named()}) did not finish recording, {why}"
    if absent:
        yield Code.PARTIAL, f"{absent.named()} never started under iprof"


def _why_unfinished(state: NodeState) -> str:
    if state.is_recovered:
        return "having been killed; the calls up to then were recovered"
    why = "having died, been killed, or not ended yet"
    return f"{why}; the calls up to the job's failure were saved" if state.is_copied else why


def _causes(states: list[NodeState]) -> Iterator[Problem]:
    by_cause = defaultdict(list)
    for state in states:
        for rank, cause in state.causes.items():
            by_cause[cause].append(int(rank))
    for cause, those in by_cause.items():
        yield Problem(Code.PARTIAL, f"the run was cut short: {Ranks.of(those).named()} {cause}")


def _fatal_statuses(states: list[NodeState]) -> Iterator[Problem]:
    """Names the ranks whose status stands for a signal, unless their node has told of the signal itself."""
    by_status = defaultdict(list)
    for state in states:
        if all(problem.code != Code.CUT_SHORT for problem in state.problems):
            for rank, ending in state.endings.items():
                by_status[ending or 0].append(int(rank))
    for status, those in sorted(by_status.items()):
        yield from of_status(Ranks.of(those).named(), status)


def _problems(states: list[NodeState]) -> Iterator[Problem]:
    by_problem = defaultdict(list)
    for state in states:
        for problem in state.problems:
            by_problem[problem].append(state)
    unnamed = [each for each in by_problem if each.code == Code.CONDENSED][
        _MOST_NAMED:
    ]  # each has its own span
    others = [state for each in unnamed for state in by_problem.pop(each)]
    if others:
        by_problem[Problem(Code.CONDENSED, "likewise, only the last calls are kept in detail")] = others
    return (Problem(code, f"on {_hosts(those)}: {text}") for (code, text), those in by_problem.items())


def _hosts(states: list[NodeState]) -> str:
    names = ", ".join(state.host or "a node" for state in states[:_MOST_NAMED])
    return names if len(states) <= _MOST_NAMED else f"{names} and {len(states) - _MOST_NAMED:,} more"
