"""The ``iprof`` command."""

from __future__ import annotations

import contextlib
import importlib
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from thapi_py.base import interrupts, limits
from thapi_py.base.errors import INTERRUPTED, ThapiError
from thapi_py.cli import console
from thapi_py.cli.console import log
from thapi_py.cli.guard import analyse, guarded
from thapi_py.cli.iprof import timeline_file
from thapi_py.cli.iprof.options import Options, parse
from thapi_py.registry import BACKENDS, Backend, Selection
from thapi_py.store import folders, manifest, ranks
from thapi_py.store.manifest import Manifest

if TYPE_CHECKING:
    from thapi_py.cli.standby import Standby
    from thapi_py.reader.decoder import Decoder
    from thapi_py.record.config import RecordingConfig
    from thapi_py.store.sources import TraceFiles


def _iprof(arguments: list[str]) -> int:
    options, words = parse(arguments)
    console.set_verbosity(options.debug)
    selection = Selection.parse(options.backends, options.backend_level)
    if options.analysis and options.analysis_output:
        _check_writable(options.analysis_output, words)
    if options.analysis and options.timeline:
        timeline_file.check(options.timeline)
    if options.replay:
        return _replay(options, selection, words)
    if not words:
        raise ThapiError("no program given; run `iprof PROGRAM`, or `iprof -r` to replay a trace")
    return _record(options, selection, words)


def _replay(options: Options, selection: Selection, words: list[str]) -> int:
    if options.trace_output:
        raise ThapiError("--trace-output is for recording; to replay that folder, write `iprof -r DIR`")
    if options.traced_ranks is not None or options.keep != "all" or options.start_paused:
        raise ThapiError("--traced-ranks, --keep and --start-paused are for recording, not for -r")
    if options.max_size:
        raise ThapiError("--max-size is for recording; to replay a part of a trace, give --time-range")
    if options.sample:
        raise ThapiError("--sample is for recording; -r shows the samples of a trace that has them")
    if options.stacks or options.cpu_samples:
        raise ThapiError("--stacks and --cpu-samples are for recording; -r shows what the trace has of them")
    if options.device_timer:
        raise ThapiError("--device-timer is for recording; -r shows the times that the trace has")
    if not all(words):
        raise ThapiError("the path of a trace is empty; name a folder that iprof wrote")
    paths = [Path(word) for word in words] or [folders.newest()]

    def replay() -> None:
        files = _discover(paths, options)
        for path in paths:
            _announce(path)
        if options.analysis:
            _show(files, options, selection)

    analyse(replay)
    return 0


def _record(options: Options, selection: Selection, command: list[str]) -> int:
    from thapi_py.cli.standby import Standby

    config = _config(options, selection, command)

    def conclude(root: str, failed: bool) -> None:
        try:
            _conclude(Path(root), options, selection, failed)
        except ImportError as error:
            if limits.shortage_behind(error):
                raise
            cause = f"the analysis does not load ({error}), as when thapi-py is changed during a run"
            raise ThapiError(f"{cause}; run `iprof -r {root}`") from None

    with contextlib.closing(Standby(lambda: _prepare(options, selection), conclude)) as standby:
        return _run(config, _Hooks(options, selection, standby))


def _prepare(options: Options, selection: Selection) -> None:
    """Gets ready what ``_show`` will need."""
    if options.trace:
        importlib.import_module("thapi_py.cli.iprof.listing")
    if options.timeline:
        importlib.import_module("thapi_py.cli.iprof.timeline")
    if not options.trace and not options.timeline:
        from thapi_py.cli.iprof import tally

        tally.prepare(selection)


def _run(config: RecordingConfig, hooks: _Hooks) -> int:
    from thapi_py.record.run import record

    recording, command = record(config, hooks), config.command

    # Otherwise the trace says so itself.
    if recording.signal and (config.rank_info or recording.failure):
        log.warning(
            "%s was killed by %s",
            f"rank {config.rank_info.rank} of {command[0]}" if config.rank_info else command[0],
            interrupts.named(recording.signal),
        )
        if config.rank_info and recording.signal not in (signal.SIGINT, signal.SIGTERM):
            log.warning("if the launcher cuts the report off, run `iprof -r %s`", recording.root)
    problem = recording.failure
    if not config.rank_info and recording.has_trace:
        try:
            hooks.standby.run(str(recording.root), problem is not None)
        except ThapiError as error:
            problem = f"{problem}; {error}" if problem else str(error)
    status = INTERRUPTED if recording.interrupted else recording.status
    if config.rank_info and recording.signal:
        status = -recording.signal  # Hydra ends a job for a signal, and not for a status
    if problem:
        raise ThapiError(problem, status or 1)
    return status


def _config(options: Options, selection: Selection, command: list[str]) -> RecordingConfig:
    """Returns what to record. On a rank that is not to be traced, it execs the program and never returns."""
    from thapi_py.record import environment, launchers, program
    from thapi_py.record.config import RecordingConfig

    if options.scheduler:
        raise ThapiError("--scheduler is for replay; record first, then run `iprof -r --scheduler ADDRESS`")
    if options.reader == "babeltrace2" and options.analysis:
        from thapi_py.reader import decoder

        decoder.require_babeltrace()
    if options.keep == "summary" and (options.filters or options.trace or options.timeline):
        raise ThapiError("-t, -l, --region and --time-range need the raw trace; leave out `--keep summary`")
    if options.keep == "summary" and options.max_size:
        raise ThapiError("`--keep summary` keeps no raw trace for --max-size to bound; leave out one of them")
    if not options.profile and options.device_timer not in (None, "auto"):
        raise ThapiError("--no-profile times no command; leave out that or --device-timer")
    rank_info, traced = launchers.rank_info(os.environ), options.traced_ranks
    rank, size = (rank_info.rank, rank_info.size) if rank_info else (0, 1)
    if traced is not None:
        if not rank_info and traced.last > 0:
            raise ThapiError(
                "--traced-ranks needs a job of several ranks, each under iprof: mpirun iprof -- PROGRAM"
            )
        if size and traced.first >= size:
            raise ThapiError(
                f"--traced-ranks names no rank of this job, which has {ranks.Ranks([range(size)]).named()}"
            )
        if rank not in traced:
            program.run_untraced(command, environment.inherited())
    if not rank_info and launchers.reaches_other_nodes(command, os.environ):
        log.warning("only this machine's ranks are traced; for all, write: %s ... iprof PROGRAM", command[0])
    return RecordingConfig(
        command,
        _recordable(selection),
        options.tracing_mode,
        options.profile,
        options.trace_output and folders.absolute(options.trace_output),
        rank_info,
        traced,
        start_paused=options.start_paused,
        device_timer=options.device_timer or "auto",
        samples=options.sample,
        stacks=options.stacks or options.by_site,
        cpu_samples=options.cpu_samples,
        keeps_raw=options.keep == "all",
        max_size=options.max_size,
        summarises=options.keep == "summary" or bool(rank_info and options.analysis),
    )


@dataclass(frozen=True)
class _Hooks:
    """``record.config.Hooks``, for these options."""

    options: Options
    selection: Selection
    standby: Standby

    def prepare(self) -> None:
        # Under tight limits the program has first call on memory and threads.
        if self.options.analysis and not limits.are_tight():
            self.standby.start()

    def announce(self, root: Path) -> None:
        _announce(root)

    def fit(self, host: Path, size: int, cause: str) -> None:
        def cut() -> None:
            from thapi_py.ingest.condensed import cutting

            cutting.fit(host, size, cause)

        guarded(cut)

    def summarise(self, host: Path) -> None:
        def save() -> None:
            from thapi_py.ingest import save_summary

            save_summary(host)

        guarded(save)

    def report(self, root: Path) -> None:
        _conclude(root, self.options, self.selection)


def _conclude(root: Path, options: Options, selection: Selection, failed: bool = False) -> None:
    if options.analysis:
        analyse(lambda: _show(_discover([root], options), options, selection, failed))
    else:
        for problem in Manifest.load(root / manifest.FILE_NAME).problems:
            log.warning("%s", problem.text)


def _discover(paths: list[Path], options: Options) -> TraceFiles:
    from thapi_py.store.sources import discover

    # Whoever names a reader means the raw trace.
    needs_raw = options.trace or options.timeline or options.filters or options.reader != "auto"
    return discover(paths, prefer_summaries=not needs_raw)


def _show(files: TraceFiles, options: Options, selection: Selection, failed: bool = False) -> None:
    """Shows the requested views, after a recording or in a replay. It imports only those views."""
    if options.trace:
        from thapi_py.cli.iprof import listing

        listing.show(files, options, selection)
    if options.timeline:
        from thapi_py.cli.iprof import timeline

        timeline.show(files, options, selection, options.timeline)
    if not options.trace and not options.timeline:
        begun = _head_start(files, options)
        from thapi_py.cli.iprof import tally

        tally.show(files, options, selection, failed, begun)


def _head_start(files: TraceFiles, options: Options) -> Decoder | None:
    from thapi_py.backends import head_start

    needs_each_call = options.filters or options.self_time or options.by_site
    is_pointless = options.scheduler or options.reader != "auto" or "polars" in sys.modules
    return None if needs_each_call or is_pointless else head_start.begin(files, options.kernel_verbose)


def _recordable(selection: Selection) -> list[Backend]:
    can_record = [backend.name for backend in BACKENDS if backend.api or backend.always_recorded]
    names = [backend.name for backend in selection.recorded]
    if lacking := ", ".join(name for name in names if name in selection.named and name not in can_record):
        problem = f"{lacking} can only be replayed, from upstream's traces"
        if set(names).isdisjoint(can_record):
            raise ThapiError(f"{problem}; to record, choose from {', '.join(can_record)}")
        log.warning("%s; the other backends are recorded", problem)
    return [backend for backend in selection.recorded if backend.api]


def _check_writable(report: Path, words: list[str]) -> None:
    """Raises ThapiError unless the report can be written. An earlier report is left as it is."""
    folders.absolute(report)
    if report.is_dir():
        raise ThapiError(f"--analysis-output: {report} is a folder; name a file")
    if not report.exists():
        if not (report.parent.is_dir() and os.access(report.parent, os.W_OK)):
            raise ThapiError(f"--analysis-output: cannot create {report}; name a file in a writable folder")
    elif not os.access(report, os.W_OK):
        raise ThapiError(f"--analysis-output: cannot write {report}; name another file")
    elif words and os.path.isfile(words[0]) and report.samefile(words[0]):
        raise ThapiError(f"--analysis-output: {report} is the program itself; name another file")


def _announce(root: Path) -> None:
    """Prints the trace's location in upstream's words, which scripts look for."""
    console.say(f"THAPI: Trace location: {folders.absolute(root)}")
