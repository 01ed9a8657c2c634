"""iprof's command line."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.base.suggest import closest
from thapi_py.base.version import __version__
from thapi_py.cli import values
from thapi_py.cli.iprof import timeline_file
from thapi_py.registry import BACKENDS, DEVICE_TIMERS, MODES
from thapi_py.store import ranks

if TYPE_CHECKING:
    from thapi_py.ingest import ReaderName

# Upstream accepts any unambiguous prefix of these. Its options that we lack are listed too, and our
# own are not, so that no later release changes what a prefix means.
_UPSTREAM = (
    *("--analysis", "--analysis-output", "--archive", "--backends", "--debug", "--extended", "--help"),
    *("--json", "--kernel-verbose", "--max-name-size", "--metadata", "--no-analysis", "--no-archive"),
    *("--no-profile", "--profile", "--replay", "--sample", "--timeline", "--trace", "--trace-output"),
    *("--traced-ranks", "--tracing-mode", "--version"),
)


@dataclass(frozen=True, eq=False, repr=False)  # each generated method adds to the start of iprof
class Options:
    """A field for each option. ``--region`` and ``--time-range`` are in ``filters``."""

    replay: bool
    debug: int
    backends: str | None
    tracing_mode: str
    profile: bool
    device_timer: str | None
    sample: bool
    stacks: bool
    cpu_samples: bool
    trace_output: Path | None
    start_paused: bool
    traced_ranks: ranks.Ranks | None
    keep: Literal["all", "summary"]
    max_size: int | None
    analysis: bool
    analysis_output: Path | None
    backend_level: str | None
    filters: Filters
    trace: bool
    timeline: Path | None
    json: bool
    csv: bool
    self_time: bool
    extended: bool
    by_rank: bool
    by_site: bool
    kernel_verbose: bool
    max_name_size: int | None
    copy_names: Literal["short", "long"]
    reader: ReaderName
    scheduler: str | None
    metadata: bool


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ThapiError(f"{message}; see `{self.prog} --help`")


def _type(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Adapts a parser that raises ValueError to argparse, which would drop its message."""

    def value(text: str) -> object:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return value


def _parser() -> _Parser:
    path = _type(values.path)
    parser = _Parser(
        prog="iprof",
        usage="iprof [options] [--] PROGRAM [ARGUMENT...]\n       iprof [options] -r [PATH...]",
        description="Runs a program, records its GPU API calls, and prints where time and bytes went. "
        "iprof's own options end at the program's name.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-v", "--version", action="version", version=f"iprof (thapi-py) {__version__}")
    add("-r", "--replay", action="store_true", help="analyse saved traces as one (default: the newest)")
    add(
        "--debug",
        nargs="?",
        type=int,
        choices=range(4),
        const=1,
        default=3,
        metavar="LEVEL",
        help="say more on stderr: 1 (the default) for the main steps, 0 for everything",
    )

    add = parser.add_argument_group("recording").add_argument
    names = ", ".join(backend.name for backend in BACKENDS if backend.api or backend.always_recorded)
    add(
        "-b",
        "--backends",
        metavar="NAME[:LEVEL],...",
        help=f"record and show only these, highest level first; equal levels share a table ({names})",
    )
    add(
        "-m",
        "--tracing-mode",
        choices=MODES,
        default="default",
        help="full adds the chatty calls; timing is the lightest, and keeps no arguments",
    )
    switch = argparse.BooleanOptionalAction
    add("--profile", action=switch, default=True, help="time device commands (default: on)")
    add(
        "--device-timer",
        choices=DEVICE_TIMERS,
        help="time CUDA and HIP with the activity records of CUPTI and rocprofiler-sdk, or with events "
        "(default: auto, which takes activity records where it can)",
    )
    add("-s", "--sample", action="store_true", help="sample power, utilisation and memory on each node")
    add("--stacks", action="store_true", help="record each call's stack, and so the line that made it")
    add("--cpu-samples", action="store_true", help="sample running threads, to show the hottest functions")
    add("--trace-output", type=path, metavar="DIR", help="a new folder for the trace")
    add("--start-paused", action="store_true", help="record nothing until the program calls start")
    add(
        "--traced-ranks",
        type=_type(ranks.parse),
        metavar="RANKS",
        help="as in 0,4-7; the others run as without iprof",
    )
    add(
        "--keep",
        choices=("all", "summary"),
        default="all",
        help="summary drops the raw trace, and keeps what the tally needs",
    )
    add(
        "--max-size",
        type=_type(values.size),
        metavar="SIZE",
        help="as in 50MB: keep only the last so much of each host's raw trace; the tally is of the whole run",
    )

    group = parser.add_argument_group("report")
    add = group.add_argument
    add("--analysis", action=switch, default=True, help="print the tally after the run (default: on)")
    add("--analysis-output", type=path, metavar="FILE", help="write the report there, not to stdout")
    add(
        "--backend-level",
        metavar="NAME:LEVEL,...",
        help="show only these, lowest level first; all:LEVEL keeps the rest",
    )
    add("--region", metavar="NAME", help="only what is inside regions of this name")
    add(
        "--time-range",
        type=_type(values.time_range),
        metavar="A:B",
        help="only what starts between these times after the first event, as in 1.5:2 or 200ms:",
    )
    add("-t", "--trace", action="store_true", help="list the events, in place of the tally")
    add(
        "-l",
        "--timeline",
        nargs="?",
        type=path,
        const=Path("out.pftrace"),
        metavar="FILE",
        help="write a Perfetto trace (default: out.pftrace), in place of the tally",
    )
    form = group.add_mutually_exclusive_group().add_argument
    form("-j", "--json", action="store_true", help="print JSON")
    form("--csv", action="store_true", help="print the tally as CSV")
    add("--self-time", action="store_true", help="take nested calls and regions out of their callers' times")
    split = group.add_mutually_exclusive_group().add_argument
    split("-e", "--extended", action="store_true", help="one section per thread and device")
    split("--by-rank", action="store_true", help="each row's minimum, mean and maximum over ranks")
    add(
        "--by-site",
        action="store_true",
        help="one row per line of your code; implies --stacks when recording",
    )
    add("-k", "--kernel-verbose", action="store_true", help="one row per kernel and work size")
    add(
        "--max-name-size",
        type=_type(values.name_size),
        metavar="N",
        help="shorten longer names (default: 80, or what fits a terminal; -1 for no limit)",
    )
    add(
        "--copy-names",
        choices=("short", "long"),
        default="short",
        help="zeMemoryCopy(MD), the default, or zeCommandListAppendMemoryCopy(M2D)",
    )
    add(
        "--reader",
        choices=("auto", "direct", "babeltrace2"),
        default="auto",
        help="auto takes the direct decoder wherever it can read the trace",
    )
    add("--scheduler", metavar="ADDRESS", help="with -r, read the hosts on this Dask cluster")
    add("--metadata", action="store_true", help="begin with how the trace was recorded")
    return parser


def parse(arguments: Sequence[str]) -> tuple[Options, list[str]]:
    """Returns the options, and the other words: the command to run or, with ``-r``, the traces."""
    parser = _parser()
    actions = {spelling: action for action in parser._actions for spelling in action.option_strings}
    pending, options, words = list(arguments), list[str](), list[str]()
    while pending:
        word = pending.pop(0)
        if word == "--":
            break
        if word.startswith("-") and word != "-":
            options += _take_option(word, pending, actions, "--replay" in options)
        else:
            words.append(word)
            if "--replay" not in options:
                break
    fields = vars(parser.parse_args(options))
    only = Filters(fields.pop("region"), fields.pop("time_range"))
    parsed = Options(filters=only, **fields)
    if (parsed.csv or parsed.self_time) and (parsed.trace or parsed.timeline):
        raise ThapiError("--csv and --self-time are for the tally; leave out -t and -l")
    if parsed.by_site and (parsed.trace or parsed.timeline):
        raise ThapiError("--by-site is for the tally; the timeline shows sites without it, and -t has none")
    if parsed.csv and parsed.metadata:
        raise ThapiError("CSV has no place for --metadata; leave it out, or use --json")
    return parsed, words + pending


def _take_option(
    word: str, pending: list[str], actions: dict[str, argparse.Action], replays: bool
) -> list[str]:
    """Returns one option in its full spelling, joined to its value, which it may take from ``pending``."""
    is_long = word.startswith("--")
    name, attached, value = word.partition("=") if is_long else (word[:2], word[2:], word[2:])
    name = _resolve(name, actions)
    action = actions[name]
    if not is_long:
        name = action.option_strings[-1]
        if action.nargs == 0 and value:  # as in -jek
            pending.insert(0, f"-{value}")
            return [name]
    if name == "--replay" and attached:
        pending.insert(0, value)
        return [name]
    if attached:
        return [f"{name}={value}"]
    if name == "--timeline":
        return [f"{name}={pending.pop(0)}" if timeline_file.is_named_by(pending, replays) else name]
    if (
        pending
        and pending[0] != "--"
        and (action.nargs is None or (action.nargs == "?" and pending[0].isdigit()))
    ):
        return [f"{name}={pending.pop(0)}"]
    return [name]


def _resolve(name: str, actions: dict[str, argparse.Action]) -> str:
    if name in actions:
        return name
    matches = [name] if name in _UPSTREAM else [each for each in _UPSTREAM if each.startswith(name)]
    if len(matches) > 1:
        raise ThapiError(f"{name} is ambiguous; write {' or '.join(matches)}")
    if not matches:
        close = closest(name, actions, cutoff=0.7)
        raise ThapiError(
            f"unknown option {name}; " + (f"did you mean {close}?" if close else "see `iprof --help`")
        )
    if matches[0] not in actions:
        raise ThapiError(f"this release does not have upstream iprof's {matches[0]}; leave it out")
    return matches[0]
