"""``thapi metrics``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, values
from thapi_py.cli.console import log
from thapi_py.cli.thapi import parsing
from thapi_py.cli.thapi.metrics_options import Options
from thapi_py.cli.thapi.options import COUNT, at_most_one, parser

if TYPE_CHECKING:
    from thapi_py.counters.results import Results


def _text(text: str) -> str:
    if not text:
        raise ValueError("it is empty")
    return text


def _names(text: str) -> str:
    """Returns the names in ``text``, separated by spaces."""
    if not (names := text.replace(",", " ").strip()):
        raise ValueError("it names no metric")
    return names


def _profiles() -> list[str]:
    from thapi_py.counters.gpu.catalogue import PROFILES

    return list(PROFILES)


def _metrics() -> list[str]:
    from thapi_py.counters.gpu.catalogue import METRICS

    return list(METRICS)


def _devices() -> list[str]:
    from thapi_py.counters.gpu.devices import DEVICES

    return list(DEVICES)


def _keywords(ctx: typer.Context) -> list[str]:
    """Completes ``list`` and ``info``. For a program it returns nothing, and the shell offers files."""
    match list(ctx.params.get("words") or ()):
        case []:
            return ["list", "info"]
        case ["list"]:
            return ["metrics", "profiles", "devices"]
        case ["info"]:
            return _metrics() + _profiles()
    return []


_TEXT, _POSITIVE = parser(_text), parser(values.positive)
_GPU, _CPU = "GPU counters", "CPU regions"


def metrics(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="-- PROGRAM ARGUMENT",
            help="The program to measure, and its arguments.",
            autocompletion=_keywords,
        ),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(
            "-p",
            "--profile",
            metavar="NAME",
            help="A set of metrics from `list profiles`.",
            show_default="all",
            autocompletion=_profiles,
        ),
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option(
            "-m",
            "--metrics",
            parser=parser(_names),
            metavar="NAME,...",
            help="Only these metrics.",
            autocompletion=_metrics,
        ),
    ] = None,
    time_only: Annotated[
        bool, typer.Option("--time-only", help="Only kernel times, from iprof: works on every backend.")
    ] = False,
    source: Annotated[
        str | None,
        typer.Option("--from", parser=_TEXT, metavar="PATH", help="Decode a recording; run nothing."),
    ] = None,
    kernel: Annotated[
        str | None,
        typer.Option(
            "-k", "--kernel", metavar="REGEX", help="Only kernels or regions with a match in their name."
        ),
    ] = None,
    num_replays: Annotated[
        int | None,
        typer.Option(
            "-n", "--num-replays", parser=COUNT, metavar="N", help="Measure N times.", show_default="1"
        ),
    ] = None,
    aggregate: Annotated[
        bool, typer.Option("--aggregate", help="A row for each name, not for each launch.")
    ] = False,
    top: Annotated[
        int | None, typer.Option(parser=COUNT, metavar="K", help="Only the K rows with the most time.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", parser=_TEXT, metavar="FILE", help="Write to a .json, .csv or .txt file."
        ),
    ] = None,
    no_counters: Annotated[bool, typer.Option("--no-counters", help="Leave the raw counters out.")] = False,
    timeout: Annotated[
        float | None,
        typer.Option(parser=_POSITIVE, metavar="SECONDS", help="A limit for each run of the program."),
    ] = None,
    level: Annotated[
        Literal["debug", "info", "warning", "error"],
        typer.Option("-l", "--log", metavar="LEVEL", help="How much to say: debug, info, warning or error."),
    ] = "warning",
    quiet: Annotated[bool, typer.Option("-q", "--quiet", help="No messages but errors.")] = False,
    arch: Annotated[
        str | None,
        typer.Option(
            parser=_TEXT,
            metavar="NAME",
            help="The GPU's architecture, as in gfx942 or nvidia.",
            rich_help_panel=_GPU,
        ),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option(
            parser=_TEXT,
            metavar="NAME",
            help="The GPU, from `list devices`, for its peaks.",
            autocompletion=_devices,
            rich_help_panel=_GPU,
        ),
    ] = None,
    peak_bandwidth: Annotated[
        float | None,
        typer.Option(
            parser=_POSITIVE, metavar="GB/S", help="In place of that in `list devices`.", rich_help_panel=_GPU
        ),
    ] = None,
    clock_control: Annotated[
        str | None,
        typer.Option(
            parser=_TEXT,
            metavar="none|base|boost",
            help="Have ncu lock the GPU's clocks, for its other users too.",
            show_default="none",
            autocompletion=lambda: ["none", "base", "boost"],
            rich_help_panel=_GPU,
        ),
    ] = None,
    cpu: Annotated[
        bool, typer.Option("--cpu", help="Measure CPU regions through likwid-perfctr.", rich_help_panel=_CPU)
    ] = False,
    group: Annotated[
        str | None,
        typer.Option(
            "-g",
            "--group",
            parser=_TEXT,
            metavar="NAME",
            help="LIKWID's group.",
            show_default="FLOPS_DP",
            rich_help_panel=_CPU,
        ),
    ] = None,
    cpus: Annotated[
        str | None,
        typer.Option(
            "-C",
            "--cpus",
            parser=_TEXT,
            metavar="CPUS",
            help="Pin to these, as in 0-3.",
            rich_help_panel=_CPU,
        ),
    ] = None,
) -> None:
    """Say why a kernel or a CPU region is slow, from hardware counters.

    \b
    thapi metrics [OPTIONS] -- PROGRAM [ARGUMENT]...
    thapi metrics [OPTIONS] --from PATH
    thapi metrics list metrics|profiles|devices
    thapi metrics info NAME
    """
    at_most_one(ctx, {"--profile": profile, "--metrics": names, "--time-only": time_only})
    options = Options(
        profile=profile,
        metrics=" ".join(names).split() if names else None,
        time_only=time_only,
        source=source,
        kernel=kernel,
        num_replays=num_replays,
        aggregate=aggregate,
        top=top,
        output=output,
        no_counters=no_counters,
        timeout=timeout,
        arch=arch,
        device=device,
        peak_bandwidth=peak_bandwidth,
        clock_control=clock_control,
        cpu=cpu,
        group=group,
        cpus=cpus,
    )
    previous = log.level
    log.setLevel("ERROR" if quiet else level.upper())
    try:
        if words and words[0] in ("list", "info"):
            _look_up(words, options)
        else:
            _measure(parsing.program_in(words or []), options)
    finally:
        log.setLevel(previous)


def _look_up(words: list[str], options: Options) -> None:
    from thapi_py.views import metrics_catalogue as catalogue

    if options.output or options.source:
        raise ThapiError(f"-o and --from do not go with `{words[0]}`, which only prints")
    match words:
        case ["list", what] if what in catalogue.LISTS:
            console.write(catalogue.LISTS[what](console.width()))
        case ["info", name] | ["info", "metric" | "profile", name]:
            console.write(catalogue.info(name, console.width()))
        case _:
            raise ThapiError("write `list metrics`, `list profiles`, `list devices` or `info NAME`")


def _measure(command: list[str], options: Options) -> None:
    from thapi_py.cli.thapi import metrics_file
    from thapi_py.counters import filters
    from thapi_py.counters.results import Unfinished

    options.check()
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


def _results(options: Options, command: list[str]) -> Results:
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


def _show(results: Results, options: Options) -> None:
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
        console.write_each(metrics.blocks(results, console.width()))
        return
    try:
        metrics_file.write(Path(options.output), options.source, results)
    except ThapiError:
        console.write_each(metrics.blocks(results, console.width()))  # the runs may have taken hours
        raise
