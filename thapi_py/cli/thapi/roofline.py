"""``thapi roofline``."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console
from thapi_py.cli.thapi import parsing, peaks
from thapi_py.cli.thapi.options import PATH, POSITIVE, Cpus, output_file
from thapi_py.views.figure_file import FigureFile

if TYPE_CHECKING:
    from thapi_py.counters.results import Results
    from thapi_py.modelling.roofline import Roof

_GROUPS = {"double": ("MEM_DP", "FLOPS_DP"), "single": ("MEM_SP", "FLOPS_SP")}  # the better first


class Command(parsing.ProgramCommand):
    variadic = ("--from",)


@dataclass(frozen=True, kw_only=True)
class Options:
    """A field for each option. ``paths`` is ``--from``."""

    paths: list[Path]
    output: Path
    no_plot: bool
    peak_gflops: float | None
    peak_bandwidth: float | None
    this_machine: bool
    precision: str | None
    cpus: Sequence[int] | None
    no_counters: bool
    timeout: float | None

    @property
    def picture(self) -> FigureFile:
        return FigureFile(self.output, "roofline", "roofline")


def roofline(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- PROGRAM ARGUMENT", help="A program with regions, and its arguments."),
    ] = None,
    paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--from",
            parser=PATH,
            metavar="PATH...",
            help="Recordings of one device, as `thapi metrics --from` takes them.",
        ),
    ] = None,
    output: Annotated[
        Path, output_file("A .svg, .png or .html file. Only an earlier roofline is replaced.")
    ] = Path("roofline.svg"),
    no_plot: Annotated[
        bool, typer.Option("--no-plot", help="Only print the verdicts, which needs no matplotlib.")
    ] = False,
    peak_gflops: Annotated[
        float | None,
        typer.Option(parser=POSITIVE, metavar="RATE", help="The compute peak for all work, in GFLOP/s."),
    ] = None,
    peak_bandwidth: Annotated[
        float | None, typer.Option(parser=POSITIVE, metavar="RATE", help="The memory peak, in GB/s.")
    ] = None,
    this_machine: Annotated[
        bool, typer.Option("--this-machine", help="Use this machine's peaks for recorded CPU regions.")
    ] = False,
    precision: Annotated[
        Literal["double", "single"] | None,
        typer.Option(help="Of a CPU's FLOP peak and counters.", show_default="double"),
    ] = None,
    cpus: Cpus = None,
    no_counters: Annotated[
        bool, typer.Option("--no-counters", help="Use only the FLOPs and bytes that regions declare.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(parser=POSITIVE, metavar="SECONDS", help="End the program after this long."),
    ] = None,
) -> None:
    """Plot kernels or regions against the peaks, and say whether memory or compute bounds each.

    Give either a program to run, or recordings with --from.
    """
    options = Options(
        paths=paths or [],
        output=output,
        no_plot=no_plot,
        peak_gflops=peak_gflops,
        peak_bandwidth=peak_bandwidth,
        this_machine=this_machine,
        precision=precision,
        cpus=cpus,
        no_counters=no_counters,
        timeout=timeout,
    )
    _run(parsing.program_in(words or []), options)


def _run(command: list[str], options: Options) -> None:
    from thapi_py.counters.results import Unfinished

    if bool(command) == bool(options.paths):
        raise ThapiError("give either --from PATH or -- PROGRAM; see `thapi roofline --help`")
    if not options.no_plot:
        options.picture.check()
    try:
        results = _measured(command, options) if command else _recorded(options.paths)
    except Unfinished as unfinished:
        # After a signal there is no time to measure the peaks.
        if unfinished.results.kernels and unfinished.status > 0:
            try:
                _show(unfinished.results, options)
            except ThapiError as error:  # the program's status matters more
                console.log.warning("%s", error)
        raise
    _show(results, options)


def _measured(command: list[str], options: Options) -> Results:
    from thapi_py.counters import cpu
    from thapi_py.counters.cpu import perfctr

    groups = () if options.no_counters else _GROUPS[options.precision or "double"]
    for group, work in zip(groups, ("bytes", "FLOPs"), strict=False):
        try:
            return cpu.measure(command, group=group, cpus=options.cpus, timeout=options.timeout)
        except perfctr.NoSuchGroup:  # raised before the program runs
            console.log.warning(
                "LIKWID has no group %s for this CPU, so the declared %s are used", group, work
            )
    return cpu.measure(command, group=None, cpus=options.cpus, timeout=options.timeout)


def _show(results: Results, options: Options) -> None:
    from thapi_py.modelling import roofline
    from thapi_py.views.roofline import text as roofline_text

    for note in results.notes:
        console.log.warning("%s", note)
    work, left_out = roofline.work_of(results, bool(options.peak_gflops))
    if not work:
        console.write(roofline_text.omissions(left_out, console.width()))
        raise ThapiError(_nothing_to_place(results))
    roof = _roof(results, options)
    if not options.peak_gflops:
        peaks_used = {kind: results.peak_matrix_gflops[kind] for each in work for kind in each.matrix}
        roof = roof._replace(matrix=peaks_used)
    points = [roofline.place(each, roof) for each in work]
    console.write(roofline_text.render(roof, points, left_out, console.width()))
    if not options.no_plot:
        from thapi_py.views import figures
        from thapi_py.views.roofline.plot import figure

        verdicts = roofline_text.render(roof, points, left_out)
        figures.save(options.picture, lambda: figure(roof, points), "Roofline", verdicts)
        console.say(f"thapi: wrote {options.output}")


def _nothing_to_place(results: Results) -> str:
    if any(kernel.matrix_operations for kernel in results.kernels):
        return "no kernel has FLOPs, bytes and a peak that fits them; the reasons are above"
    if results.kind == "gpu":
        return (
            "no kernel has both FLOPs and bytes; record compute.total_flops and memory.bytes_transferred_hbm"
        )
    return "no region has both FLOPs and bytes; declare them with thapi_py.region(name, flops=, bytes=)"


def _recorded(paths: list[Path]) -> Results:
    from thapi_py.counters import files

    loaded = [files.load(each) for each in paths]
    if len(paths) == 1:
        return loaded[0]
    kernels, notes = [], []
    for path, each in zip(paths, loaded, strict=True):
        if _hardware(each) != _hardware(loaded[0]):
            raise ThapiError(f"{paths[0]} and {path} come from different hardware; plot each by itself")
        kernels += [replace(kernel, name=f"{kernel.name} ({path})") for kernel in each.kernels]
        notes += [f"{path}: {note}" for note in each.notes]
    return replace(loaded[0], kernels=kernels, notes=notes)


def _hardware(each: Results) -> tuple[object, ...]:
    return each.kind, each.device, each.architecture, each.threads, each.peak_gflops, each.peak_gbytes_per_s


def _roof(results: Results, options: Options) -> Roof:
    from thapi_py.modelling.roofline import Roof

    if results.kind == "gpu" and (options.this_machine or options.precision or options.cpus):
        raise ThapiError(
            "--this-machine, --precision and --cpus are for CPU regions, and these are GPU kernels"
        )
    title = results.device or results.architecture or results.kind.upper()
    gflops, bandwidth, source = results.peak_gflops, results.peak_gbytes_per_s, "tabled"
    if not (options.peak_gflops and options.peak_bandwidth) and (options.this_machine or not options.paths):
        found = peaks.obtain(_cpus_of(results, options))
        precision = options.precision or "double"
        title, source = f"{peaks.describe(found)}, {precision} precision", "measured"
        gflops, bandwidth = (found.single if precision == "single" else found.double).rate, found.memory.rate
    gflops, bandwidth = options.peak_gflops or gflops, options.peak_bandwidth or bandwidth
    if not (gflops and bandwidth and gflops > 0 and bandwidth > 0):
        flags = [
            flag
            for flag, rate in (("--peak-gflops", gflops), ("--peak-bandwidth", bandwidth))
            if (rate or 0) <= 0
        ]
        other = ", or --this-machine if it was recorded here" if results.kind == "cpu" else ""
        raise ThapiError(
            f"the peaks of this {results.kind.upper()} are unknown; give {' and '.join(flags)}{other}"
        )
    compute, memory = ("given" if each else source for each in (options.peak_gflops, options.peak_bandwidth))
    origin = f"{compute} peaks" if compute == memory else f"{compute} compute peak, {memory} memory peak"
    return Roof(gflops, bandwidth, f"{title} ({origin})")


def _cpus_of(results: Results, options: Options) -> list[int]:
    allowed = sorted(options.cpus or os.sched_getaffinity(0))
    count = results.threads or len(allowed)
    if count > len(allowed) or (options.cpus and count != len(allowed)):
        raise ThapiError(
            f"the regions ran on {count} CPUs, and the peaks would be those of {len(allowed)}; "
            "choose as many with --cpus, or give --peak-gflops and --peak-bandwidth"
        )
    return allowed[:count]
