"""``thapi metrics``."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console
from thapi_py.cli.console import log
from thapi_py.cli.thapi import metrics_options

if TYPE_CHECKING:
    from thapi_py.counters.results import Results

SUMMARY = "say why a kernel or a CPU region is slow, from hardware counters"


def add_to(parser: argparse.ArgumentParser) -> None:
    metrics_options.add_to(parser)
    parser.set_defaults(run=_metrics)


def _metrics(options: argparse.Namespace) -> int:
    level = log.level
    log.setLevel("ERROR" if options.quiet else (options.log or "warning").upper())
    try:
        if options.words[:1] in (["list"], ["info"]):
            _look_up(options)
        else:
            _measure(options)
    finally:
        log.setLevel(level)
    return 0


def _look_up(options: argparse.Namespace) -> None:
    from thapi_py.views import metrics_catalogue as catalogue

    if options.output or options.source:
        raise ThapiError(f"-o and --from do not go with `{options.words[0]}`, which only prints")
    match options.words:
        case ["list", what] if what in catalogue.LISTS:
            console.write(catalogue.LISTS[what]())
        case ["info", name] | ["info", "metric" | "profile", name]:
            console.write(catalogue.info(name))
        case _:
            raise ThapiError("write `list metrics`, `list profiles`, `list devices` or `info NAME`")


def _measure(options: argparse.Namespace) -> None:
    from thapi_py.cli.thapi import metrics_file
    from thapi_py.counters import filters
    from thapi_py.counters.results import Unfinished

    metrics_options.check(options)
    command = options.words[options.words[:1] == ["--"] :]
    if bool(command) == bool(options.source):
        raise ThapiError("name either a program or a recording: `-- PROGRAM` or `--from PATH`")
    filters.pattern(options.kernel)
    if options.output:
        metrics_file.check(Path(options.output), options.source)
    try:
        results = _results(options, command)
    except Unfinished as error:
        try:
            _show(error.results, options)
        except ThapiError as second:
            log.error("%s", second)
        raise
    _show(results, options)


def _results(options: argparse.Namespace, command: list[str]) -> Results:
    from thapi_py.counters import filters
    from thapi_py.counters.gpu import catalogue

    if options.cpu:
        from thapi_py.counters import cpu

        group = options.group or "FLOPS_DP"
        results = cpu.measure(command, group=group, cpus=options.cpus, timeout=options.timeout)
    elif options.source:
        from thapi_py.counters import files

        names = catalogue.choose(None, options.profile) if options.profile else options.metrics
        results = files.load(
            Path(options.source),
            [] if options.time_only else names,
            aggregate=options.aggregate,
            arch=options.arch,
            device=options.device,
            peak_bandwidth=options.peak_bandwidth,
        )
    else:
        from thapi_py.counters import profile

        return profile(
            command,
            metrics=options.metrics,
            profile=options.profile,
            time_only=options.time_only,
            kernel=options.kernel,
            num_replays=options.num_replays or 1,
            aggregate=options.aggregate,
            timeout=options.timeout,
            arch=options.arch,
            device=options.device,
            peak_bandwidth=options.peak_bandwidth,
            clock_control=options.clock_control,
        )
    return filters.matching(results, options.kernel)


def _show(results: Results, options: argparse.Namespace) -> None:
    from thapi_py.cli.thapi import metrics_file
    from thapi_py.counters import filters
    from thapi_py.views import metrics

    if options.top:
        results = filters.top(results, options.top)
    if options.no_counters:
        for kernel in results.kernels:
            kernel.counters = {}
            kernel.metrics = {
                name: each for name, each in kernel.metrics.items() if not name.startswith("event.")
            }
    for note in results.notes:
        log.warning("%s", note)
    if not results.kernels and not results.notes:
        log.warning("no %s was recorded", "kernel" if results.kind == "gpu" else "region")
    if not options.output:
        console.write(metrics.as_text(results))
        return
    try:
        metrics_file.write(Path(options.output), options.source, results)
    except ThapiError:
        console.write(metrics.as_text(results))  # the runs may have taken hours
        raise
