"""``thapi roofline``."""

from __future__ import annotations

import argparse
import importlib
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from thapi_py.base.errors import INTERRUPTED, ThapiError
from thapi_py.cli import console, numbers, traces
from thapi_py.cli.thapi import peaks

if TYPE_CHECKING:
    from thapi_py.counters.results import Results
    from thapi_py.modelling.roofline import Roof

SUMMARY = "plot kernels or regions against the peaks, and say whether memory or compute bounds each"

_GROUPS = {"double": ("MEM_DP", "FLOPS_DP"), "single": ("MEM_SP", "FLOPS_SP")}  # the better first


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (--from PATH ... | -- PROGRAM [ARGUMENT ...])"
    add, positive = parser.add_argument, numbers.between("1e-6", "1e9")
    add(
        "--from",
        dest="paths",
        type=traces.path,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="recordings of one device, as `thapi metrics --from` takes them",
    )
    add(
        "-o",
        "--output",
        type=traces.path,
        default=Path("roofline.svg"),
        metavar="FILE",
        help="a .svg, .png or .html file (default: roofline.svg); only an earlier roofline is replaced",
    )
    add("--no-plot", action="store_true", help="only print the verdicts, which needs no matplotlib")
    add("--peak-gflops", type=positive, metavar="RATE", help="the compute peak for all work, in GFLOP/s")
    add("--peak-bandwidth", type=positive, metavar="RATE", help="the memory peak, in GB/s")
    add("--this-machine", action="store_true", help="use this machine's peaks for recorded CPU regions")
    add("--precision", choices=_GROUPS, help="of a CPU's FLOP peak and counters (default: double)")
    peaks.add_cpus(parser)
    add("--no-counters", action="store_true", help="use only the FLOPs and bytes that regions declare")
    add("--timeout", type=positive, metavar="SECONDS", help="end the program after this long")
    add("command", nargs=argparse.REMAINDER, metavar="PROGRAM", help="a program with regions")
    parser.set_defaults(run=_roofline)


def _roofline(options: argparse.Namespace) -> int:
    from thapi_py.counters.results import Unfinished
    from thapi_py.views.roofline import file as roofline_file

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if bool(command) == bool(options.paths):
        raise ThapiError("give either --from PATH or -- PROGRAM; see `thapi roofline --help`")
    if not options.no_plot:
        roofline_file.check(options.output)
        _need_matplotlib()
    try:
        results = _measured(command, options) if command else _recorded(options.paths)
    except Unfinished as unfinished:
        if unfinished.results.kernels and unfinished.status != INTERRUPTED:
            try:
                _show(unfinished.results, options)
            except ThapiError as error:  # the program's status matters more
                console.log.warning("%s", error)
        raise
    _show(results, options)
    return 0


def _measured(command: list[str], options: argparse.Namespace) -> Results:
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


def _show(results: Results, options: argparse.Namespace) -> None:
    from thapi_py.modelling import roofline
    from thapi_py.views.roofline import file as roofline_file
    from thapi_py.views.roofline import text as roofline_text

    for note in results.notes:
        console.log.warning("%s", note)
    work, left_out = roofline.work_of(results, bool(options.peak_gflops))
    if not work:
        console.write(roofline_text.omissions(left_out))
        raise ThapiError(_nothing_to_place(results))
    roof = _roof(results, options)
    if not options.peak_gflops:
        peaks_used = {kind: results.peak_matrix_gflops[kind] for each in work for kind in each.matrix}
        roof = roof._replace(matrix=peaks_used)
    points = [roofline.place(each, roof) for each in work]
    verdicts = roofline_text.render(roof, points, left_out)
    console.write(verdicts)
    if not options.no_plot:
        from thapi_py.views.roofline.plot import render

        roofline_file.save(options.output, render(roof, points, verdicts, options.output.suffix.lower()))
        console.say(f"thapi: wrote {options.output}")


def _need_matplotlib() -> None:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # or it talks of its font cache
    try:
        importlib.import_module("matplotlib")
    except ImportError:
        raise ThapiError("the plot needs matplotlib; `pip install matplotlib`, or use --no-plot") from None


def _nothing_to_place(results: Results) -> str:
    if any(kernel.matrix_operations for kernel in results.kernels):
        return "no kernel has FLOPs, bytes and a peak that fits them; the reasons are above"
    if results.kind == "gpu":
        return (
            "no kernel has both FLOPs and bytes; record compute.total_flops and memory.bytes_transferred_hbm"
        )
    return "no region has both FLOPs and bytes; declare them with thapi_py.region(name, flops=, bytes=)"


def _recorded(paths: list[Path]) -> Results:
    from dataclasses import replace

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


def _roof(results: Results, options: argparse.Namespace) -> Roof:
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


def _cpus_of(results: Results, options: argparse.Namespace) -> list[int]:
    allowed = options.cpus or sorted(os.sched_getaffinity(0))
    count = results.threads or len(allowed)
    if count > len(allowed) or (options.cpus and count != len(allowed)):
        raise ThapiError(
            f"the regions ran on {count} CPUs, and the peaks would be those of {len(allowed)}; "
            "choose as many with --cpus, or give --peak-gflops and --peak-bandwidth"
        )
    return allowed[:count]
