"""The options of ``thapi metrics``, and which of them go together."""

from __future__ import annotations

import argparse

from thapi_py.base.errors import ThapiError
from thapi_py.cli import numbers

_USAGE = """%(prog)s [options] -- PROGRAM [ARGUMENT ...]
       %(prog)s [options] --from PATH
       %(prog)s list metrics|profiles|devices
       %(prog)s info NAME"""
_FLAGS = {
    "profile": "-p",
    "metrics": "-m",
    "time_only": "--time-only",
    "num_replays": "-n",
    "timeout": "--timeout",
    "arch": "--arch",
    "device": "--device",
    "peak_bandwidth": "--peak-bandwidth",
    "clock_control": "--clock-control",
    "cpu": "--cpu",
}
_FOR_GPU_COUNTERS = ("arch", "device", "peak_bandwidth", "clock_control")
_REFUSED = {
    "--from": ("num_replays", "timeout", "cpu", "clock_control"),
    "--cpu": ("profile", "metrics", "time_only", "num_replays", *_FOR_GPU_COUNTERS),
    "--time-only": _FOR_GPU_COUNTERS,
}


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.usage = _USAGE
    add = parser.add_argument
    add("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    what = parser.add_mutually_exclusive_group().add_argument
    what("-p", "--profile", metavar="NAME", help="a set of metrics from `list profiles` (default: all)")
    what("-m", "--metrics", action="extend", type=_names, metavar="NAME,...", help="only these metrics")
    what("--time-only", action="store_true", help="only kernel times, from iprof: works on every backend")
    add("--from", dest="source", type=_text, metavar="PATH", help="decode a recording; run nothing")
    add("-k", "--kernel", metavar="REGEX", help="only kernels or regions with a match in their name")
    add("-n", "--num-replays", type=numbers.count, metavar="N", help="measure N times (default: 1)")
    add("--aggregate", action="store_true", help="a row for each name, not for each launch")
    add("--top", type=numbers.count, metavar="K", help="only the K rows with the most time")
    add("-o", "--output", type=_text, metavar="FILE", help="write to a .json, .csv or .txt file")
    add("--no-counters", action="store_true", help="leave the raw counters out")
    add(
        "--timeout",
        type=numbers.positive,
        metavar="SECONDS",
        help="for each run of the program (default: none)",
    )
    add("--arch", type=_text, metavar="NAME", help="the GPU's architecture, as in gfx942 or nvidia")
    add("--device", type=_text, metavar="NAME", help="the GPU, from `list devices`, for its peaks")
    add("--peak-bandwidth", type=numbers.positive, metavar="GB/S", help="in place of that in `list devices`")
    add(
        "--clock-control",
        type=_text,
        metavar="none|base|boost",
        help="have ncu lock the GPU's clocks, for its other users too (default: none)",
    )
    add("-l", "--log", choices=["debug", "info", "warning", "error"], help="(default: warning)")
    add("-q", "--quiet", action="store_true", help="no messages but errors")
    add("--cpu", action="store_true", help="measure CPU regions through likwid-perfctr")
    add("-g", "--group", type=_text, metavar="NAME", help="with --cpu: LIKWID's group (default: FLOPS_DP)")
    add("-C", "--cpus", type=_text, metavar="CPUS", help="with --cpu: pin to these, as in 0-3")


def check(options: argparse.Namespace) -> None:
    modes = {"--from": options.source, "--cpu": options.cpu, "--time-only": options.time_only}
    for mode in filter(modes.get, modes):
        for name in _REFUSED[mode]:
            if getattr(options, name):
                raise ThapiError(f"{_FLAGS[name]} does not go with {mode}; leave one out")
    if (options.group or options.cpus) and not options.cpu:
        raise ThapiError("-g and -C are for CPU regions; add --cpu")


def _text(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return text


def _names(text: str) -> list[str]:
    if not (names := text.replace(",", " ").split()):
        raise argparse.ArgumentTypeError("it names no metric")
    return names
