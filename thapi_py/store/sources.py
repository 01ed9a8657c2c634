"""Finds the CTF traces and manifests under the folders that the user names."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.reader.direct import stream_files
from thapi_py.reader.metadata import Metadata, is_metadata, written_so_far
from thapi_py.store import copies, folders, job_outcome, job_state, manifest, recovery, staged
from thapi_py.store.condensed import cuts, pieces, so_far
from thapi_py.store.folders import SAMPLES_NAME, SO_FAR_NAME, STACKS_NAME, SUMMARY_NAME
from thapi_py.store.job_state import JobState
from thapi_py.store.manifest import Manifest
from thapi_py.store.problems import NOT_FINISHED, Code, Problem, other

_ROOT_FILES = (manifest.FILE_NAME, folders.MARK_NAME)
_MOST_NOTICES = 8
_ON_ITS_HOST = "(`iprof -r` on that host reads it, if it is still there)"
_PACKET_MAGIC = (bytes.fromhex("c11ffcc1"), bytes.fromhex("c1fc1fc1"))


@dataclass(frozen=True)
class Source:
    """One CTF trace. It has several folders if LTTng rotated it into chunks."""

    folders: list[Path]
    host: object  # equal for the sources of one host
    loaded: Metadata | None = None  # None for the hosts of a job, which may be too many to hold at once
    unfinished: bool = False  # LTTng was killed, or is still writing
    stacks: Path | None = None  # its host's file of them
    has_cpu_samples: bool = False  # it is the one source of its host that is to give those

    @property
    def metadata(self) -> Metadata:
        try:
            return self.loaded or Metadata.load(self.folders[0] / "metadata", self.unfinished)
        except OSError as error:
            raise _unreadable(error) from None


@dataclass(frozen=True)
class TraceFiles:
    """The files of one or more traces, by kind."""

    sources: list[Source] = field(default_factory=list)
    manifests: list[Manifest] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)  # a message for each part that is missing

    summaries: list[Path] = field(default_factory=list)  # of the hosts that are read from a summary
    samples: list[Path] = field(default_factory=list)  # the files of `iprof -s`
    stacks_alone: list[Path] = field(default_factory=list)  # of hosts that have CPU samples and no CTF
    notices: list[Problem] = field(default_factory=list)  # what no manifest tells

    @property
    def problems(self) -> list[Problem]:
        recorded = (problem for each in self.manifests for problem in each.problems)
        return [*recorded, *self.notices, *other(self.missing)]

    @property
    def is_condensed(self) -> bool:
        """Whether some of the raw traces have only the totals of their earlier events."""
        return any(cuts.exists(source.folders[0]) for source in self.sources)

    @property
    def endings(self) -> list[str]:
        """A sentence for each way in which a program or its recording did not end well."""
        return [sentence for each in self.manifests for sentence in each.endings]

    @property
    def rank_count(self) -> int:
        """The number of traced ranks, including those without calls. 0 unless this is one complete job."""
        if len(self.manifests) != 1 or self.missing:
            return 0
        [described] = self.manifests
        is_partial = any(problem.code in (Code.PARTIAL, Code.UNFINISHED) for problem in described.problems)
        return 0 if is_partial else len(job_outcome.expected(described, []))

    def size(self) -> int:
        """Returns the number of bytes to read."""
        streams = (file for source in self.sources for file in stream_files(source.folders))
        return sum(file.stat().st_size for file in (*streams, *self.summaries, *self.samples))

    def require_raw(self, purpose: str) -> None:
        for host in (each.parent for each in self.summaries[:1]):
            cure = "record again without `iprof --keep summary`"
            if host.parent.name == SO_FAR_NAME and (copy := host.parents[1] / host.name).is_dir():
                cure = f"name {copy} for a copy of some earlier calls, or {cure}"
            raise ThapiError(f"{purpose} needs the raw trace, and only a summary of {host} was kept; {cure}")

    def require_stacks(self, purpose: str) -> None:
        was_asked = any(each.stacks or each.cpu_samples for each in self.manifests)
        may_have = self.stacks_alone or (self.summaries and not self.manifests)
        if not (was_asked or may_have or any(each.stacks for each in self.sources)):
            raise ThapiError(
                f"{purpose} needs stacks, and this trace has none; record again with `iprof --stacks`"
            )


def discover(paths: Sequence[Path], prefer_summaries: bool = False) -> TraceFiles:
    """Returns the trace files under ``paths``. What two paths, a link or a copy repeat is listed once."""
    files: dict[Path, None] = {}
    changing: set[Path] = set()
    try:
        for path in paths:
            folders.absolute(path)
            manifest.refuse_part_of_newer(path)
            found = _settled_files(path, prefer_summaries)
            if not found:
                raise ThapiError(f"{path} holds no trace; name a folder that iprof wrote")
            files.update(dict.fromkeys(found))
            changing.update(_changing_hosts(found))
        # Load the manifests first, so that a newer format is refused before any of it is read.
        manifests = {file.parent: _manifest(file) for file in files if file.name == manifest.FILE_NAME}
        published = dict(_published(manifests))
        if stale := {host.resolve() for host in published if host.exists()}:
            files = {file: None for file in files if stale.isdisjoint(file.parents)}
        summaries = [file for file in files if file.name == SUMMARY_NAME]
        traces = [file.parent for file in files if file.name == "metadata"]
        unfinished = _unfinished(traces, manifests, changing)
        traces = [each for each in traces if each not in unfinished or written_so_far(each / "metadata")]
        whole = {*traces, *(file.parent for file in summaries), *published}
        summaries += published.values()
        gaps: dict[Path, str] = {}
        roots = dict.fromkeys(file.parent for file in files if file.name in _ROOT_FILES)
        for root in roots:
            gaps.update(_gaps(root, manifests.get(root), whole))
        jobs = {root for root, each in manifests.items() if len(each.hosts) > 1}
        samples = [file for file in files if file.name == SAMPLES_NAME]
        described = list(manifests.values())
        stacks = [file for file in files if file.name == STACKS_NAME]
        is_one_job = bool(jobs) and len(paths) == len(manifests) == 1  # spare it a visit to every host
        raw, around = [*traces, *samples, *stacks], _around(paths)
        repeated = {} if is_one_job else _copies(raw, summaries, around | manifests, prefer_summaries)
        traces = [folder for folder in traces if folder not in gaps]
        if repeated:
            traces, summaries, samples = (
                [each for each in parts if each not in repeated] for parts in (traces, summaries, samples)
            )
            kept = [*traces, *summaries, *samples, *(each for each in stacks if each not in repeated)]
            described = copies.distinct(manifests, around, kept, repeated)
            gaps = _unfilled(gaps, repeated, roots.keys())
        sources, stacks_alone = _with_stacks(_group(traces, jobs, unfinished), stacks, repeated)
        result = TraceFiles(
            sources,
            described,
            [
                f"trace data is missing: {path} {fault}; restore it, or record again"
                for path, fault in gaps.items()
            ],
            summaries,
            samples,
            stacks_alone,
            [NOT_FINISHED] * bool(changing) + _notices(traces, manifests),
        )
    except OSError as error:
        raise _unreadable(error) from None
    if result.missing and not (result.sources or summaries or result.samples or stacks_alone):
        causes = (each.text for one in result.manifests for each in one.problems if each.code.loses_events)
        raise ThapiError("; when it was recorded, ".join([result.missing[0], *islice(causes, 1)]))
    return result


def _published(manifests: dict[Path, Manifest]) -> Iterator[tuple[Path, Path]]:
    """Yields each host whose staged trace is out of sight, with the summary that it last published."""
    for root, described in manifests.items():
        for host in (root / name for name in described.hosts if described.is_unfinished):
            if file := so_far.summary_for(host):
                yield host, file


def _notices(traces: list[Path], manifests: dict[Path, Manifest]) -> list[Problem]:
    told = {root for root, each in manifests.items() if Code.CONDENSED in dict(each.problems)}
    untold = [each for each in traces if told.isdisjoint(each.parents) and cuts.exists(each)]
    found = pieces.notices(untold[:_MOST_NOTICES])
    if len(traces) > 1:
        hosts = ((written_so_far(each / "metadata"), each) for each in untold)
        names = ((metadata and metadata.hostname) or folder for metadata, folder in hosts)
        found = [
            Problem(code, f"on {name}: {text}") for (code, text), name in zip(found, names, strict=False)
        ]
    if rest := untold[_MOST_NOTICES:]:
        found.append(
            Problem(Code.CONDENSED, f"{len(rest):,} more hosts have only their last calls in detail")
        )
    return found


def _with_stacks(
    sources: list[Source], stacks: list[Path], repeated: dict[Path, Path]
) -> tuple[list[Source], list[Path]]:
    """Gives each source the stacks file of its host's folder. Also returns the files that none has got."""
    by_host = {file.parent: repeated.get(file, file) for file in stacks}
    alone = dict.fromkeys(file for file in stacks if file not in repeated)
    paired = []
    for source in sources:
        hosts = source.folders[0].parents if stacks else ()
        if file := next((by_host[each] for each in hosts if each in by_host), None):
            source = replace(source, stacks=file, has_cpu_samples=file in alone)
            alone.pop(file, None)
        paired.append(source)
    return paired, list(alone)


def _settled_files(path: Path, prefer_summaries: bool) -> list[Path]:
    """Returns the files that mark traces, once nothing more can be done for unfinished ones."""
    if is_one := os.path.isfile(path / manifest.FILE_NAME):
        _complete(path.resolve() / manifest.FILE_NAME)
    elif staged.origin(path) and os.path.isfile(path.parent / manifest.FILE_NAME):
        recovery.recover([path.absolute()])
    found = list(_marker_files(path, set(), prefer_summaries))
    if not is_one and sum(_complete(file) for file in found if file.name == manifest.FILE_NAME):
        return list(_marker_files(path, set(), prefer_summaries))
    return found


def _complete(file: Path) -> bool:
    """Recovers a recording, or waits while it is saved. Returns False if there was no cause to."""
    described = _manifest(file)
    if not described.problems and len(described.hosts) > 1:  # spare a job a visit to every host
        return False
    recovery.recover([file.parent / name for name in described.hosts])
    JobState(file.parent).await_saving()
    return True


def _is_of_unfinished(part: Path, manifests: dict[Path, Manifest]) -> bool:
    """Of two equal parts the first is read, so such a part goes last."""
    return any(manifests[root].is_unfinished for root in part.parents if root in manifests)


def _around(paths: Sequence[Path]) -> dict[Path, Manifest]:
    """Returns the manifests of the traces of which a path names one host."""
    found = {}
    for root in {path.resolve().parent for path in paths}:
        with contextlib.suppress(OSError, ThapiError):
            found[root] = Manifest.load(root / manifest.FILE_NAME)
    return found


def _copies(
    raw: list[Path], summaries: list[Path], manifests: dict[Path, Manifest], prefer_summaries: bool
) -> dict[Path, Path]:
    """A copy may have only the form of a host, raw or summarised, that is not read from the original."""
    raw = sorted(raw, key=lambda part: _is_of_unfinished(part, manifests))
    covered: list[Path] = []
    if raw and summaries and prefer_summaries:
        found = (file for each in summaries for file in _marker_files(each.parent, set(), False))
        covered = [
            file.parent if file.name == "metadata" else file for file in found if file.name != SUMMARY_NAME
        ]
    elif raw and summaries:
        beside = dict.fromkeys(folder / SUMMARY_NAME for each in raw for folder in each.parents)
        covered = [file for file in beside if file.is_file()]
    repeated = copies.among([*raw, *summaries], covered)
    raw, summaries = ([each for each in parts if each not in repeated] for parts in (raw, summaries))
    return repeated | copies.in_other_form(raw, summaries, manifests, prefer_summaries)


def _unfilled(gaps: dict[Path, str], repeated: dict[Path, Path], roots: Set[Path]) -> dict[Path, str]:
    """Leaves out the gaps of a recording that a copy of it fills."""

    def root_of(path: Path) -> Path | None:
        return next((folder for folder in path.parents if folder in roots), None)

    twins = defaultdict(set)
    for one, another in {(root_of(copy), root_of(original)) for copy, original in repeated.items()}:
        if one and another:
            twins[one].add(another)
            twins[another].add(one)

    def is_filled(gap: Path) -> bool:
        root = root_of(gap)
        others = (twin / gap.relative_to(root) for twin in twins[root]) if root else ()
        return any(each.exists() and each not in gaps for each in others)

    return {gap: fault for gap, fault in gaps.items() if gap not in repeated and not is_filled(gap)}


def _manifest(file: Path) -> Manifest:
    """Loads a manifest, and completes it from the job state if that still exists.

    The job may end meanwhile, but its state is removed only after the manifest is complete.
    """
    nodes = JobState(file.parent)
    if nodes.exists():
        completed = job_outcome.completed(Manifest.load(file), nodes.states())
        if nodes.exists():
            return completed
    return Manifest.load(file)


def _unfinished(traces: list[Path], manifests: dict[Path, Manifest], changing: set[Path]) -> set[Path]:
    """Returns the CTF folders of unfinished recordings, following the links to hosts never saved."""
    roots = (root for root, described in manifests.items() if described.is_unfinished)
    entries = (each for root in roots for host in root.iterdir() for each in (host, staged.origin(host)))
    hosts = changing | {each.resolve() for each in entries if each}
    return {folder for folder in traces if not hosts.isdisjoint(folder.parents)} if hosts else set()


def _changing_hosts(found: list[Path]) -> set[Path]:
    """Returns the unsaved hosts among one path's files, unless it has a manifest to tell of them."""
    if any(file.name == manifest.FILE_NAME for file in found):
        return set()
    hosts = {file.parents[4] for file in found if file.name == "metadata" and len(file.parents) > 4}
    return set(filter(_may_change, hosts))


def _may_change(host: Path) -> bool:
    is_staged = host.parent.name.startswith(recovery.PREFIX) and recovery.rings_of(host)
    return bool(is_staged or staged.origin(host))


def _gaps(root: Path, described: Manifest | None, traces: set[Path]) -> Iterator[tuple[Path, str]]:
    """Yields the missing parts of a recording. An empty host folder is fine: its program made no call."""
    # A failed recording may never have had streams, and its manifest already reports the failure.
    had_streams = described is not None and not any(each.code.loses_events for each in described.problems)
    has_stacks = described and (described.stacks or described.cpu_samples) and not described.problems
    for host in (root / name for name in (described.hosts if described else sorted(os.listdir(root)))):
        if host in traces:
            continue
        if host.is_dir():
            if not host.name.endswith(".saving"):
                yield from _gaps_of_host(folder := _as_read(host, traces), traces, had_streams)
                if has_stacks and not (folder / STACKS_NAME).exists():
                    yield folder / STACKS_NAME, "is not there"
                if had_streams and (origin := staged.origin(folder)):  # the manifest says nothing of it
                    yield host, f"is an unfinished copy of {origin} {_ON_ITS_HOST}"
        elif host.is_symlink() and not host.exists():
            where = f"{os.readlink(host)}, which does not exist on this machine"
            yield host, f"is a link to {where} {_ON_ITS_HOST}"
        elif described:
            yield host, "is not there"


def _as_read(host: Path, traces: set[Path]) -> Path:
    """Returns a host's folder, or its staged trace if that is read in place of a copy."""
    origin = None if host.is_symlink() else staged.origin(host)
    with contextlib.suppress(OSError):
        if origin and not traces.isdisjoint([origin.resolve(), *origin.resolve().glob("ust/uid/*/*")]):
            return origin.resolve()
    return host.resolve()


def _gaps_of_host(host: Path, traces: set[Path], had_streams: bool) -> Iterator[tuple[Path, str]]:
    for name, _, names in os.walk(host):
        folder = Path(name)
        if folder not in traces:
            if any(_is_stream(folder / each) for each in names):
                yield folder, "has no usable metadata" if "metadata" in names else "has no metadata file"
        elif had_streams and names == ["metadata"]:
            yield folder, "has no stream files"


def _is_stream(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4) in _PACKET_MAGIC


def _unreadable(error: OSError) -> ThapiError:
    cure = (
        "ask its owner for access" if isinstance(error, PermissionError) else "name a folder that iprof wrote"
    )
    return ThapiError(f"cannot read {error.filename}: {error.strerror}; {cure}")


def _has_raw_trace(host: Path, names: list[str]) -> bool:
    """Whether a summarised host also has all of its raw trace. That is only samples if it made no call."""
    if "ust" in names or {SAMPLES_NAME, STACKS_NAME}.isdisjoint(names):
        return "ust" in names
    from thapi_py.store import summary  # loads Polars

    return summary.read([host / SUMMARY_NAME])[0].totals["backend"].drop_nulls().is_empty()


def _marker_files(folder: Path, seen: set[Path], prefer_summaries: bool) -> Iterator[Path]:
    names = sorted(os.listdir(folder))
    folder = folder.resolve()
    if folder in seen:
        return
    seen.add(folder)
    if staged.ORIGIN_NAME in names and (fuller := staged.fullest(folder)) != folder:
        yield from _marker_files(fuller, seen, prefer_summaries)
        return
    if SUMMARY_NAME in names and (prefer_summaries or not _has_raw_trace(folder, names)):
        yield folder / SUMMARY_NAME
        return
    for path in (folder / name for name in names):
        if path.is_dir():
            # Skip a copy in progress: the host's link still leads to the complete trace.
            if not path.name.endswith(".saving") and path.name not in (job_state.FOLDER_NAME, SO_FAR_NAME):
                yield from _marker_files(path, seen, prefer_summaries)
        elif path.name in (*_ROOT_FILES, SAMPLES_NAME, STACKS_NAME) or (
            path.name == "metadata" and path.is_file() and is_metadata(path)
        ):
            yield path


def _group(traces: list[Path], jobs: set[Path], unfinished: set[Path]) -> list[Source]:
    groups: dict[object, list[tuple[Path, Metadata]]] = {}
    sources = []
    for folder in traces:
        if host := next((each for each in folder.parents if each.parent in jobs), None):
            sources.append(Source([folder], host, unfinished=folder in unfinished))
        else:
            metadata = Metadata.load(folder / "metadata", folder in unfinished)
            groups.setdefault((metadata.uuid or folder, metadata.hostname), []).append((folder, metadata))
    for parts in groups.values():
        # Metadata only grows, so the longest covers all chunks.
        longest = max((each for _, each in parts), key=lambda each: len(each.text))
        sources.append(
            Source([folder for folder, _ in parts], longest.hostname, longest, parts[0][0] in unfinished)
        )
    return sources
