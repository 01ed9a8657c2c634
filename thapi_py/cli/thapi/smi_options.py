"""The options of ``thapi smi``, from AIUSMI_OPTS and then the command line."""

from __future__ import annotations

import argparse
import os
import shlex

from thapi_py.base.errors import ThapiError
from thapi_py.base.version import __version__
from thapi_py.cli import console, numbers
from thapi_py.telemetry.source import Settings
from thapi_py.views.smi import GROUPS


def parse(words: list[str], summary: str) -> argparse.Namespace:
    parser = _parser(summary)
    try:
        preset = _parsed(parser, shlex.split(os.environ.get("AIUSMI_OPTS", "")))
    except (ThapiError, ValueError) as error:
        raise ThapiError(f"in AIUSMI_OPTS: {error}") from None
    preset_files = vars(preset).pop("files")
    parser.set_defaults(**vars(preset))
    options = _parsed(parser, words)
    options.files = options.files or preset_files
    for path in options.files:
        if not path or (os.path.exists(path) and not os.path.isfile(path)):
            parser.error(f"{path!r} is not a metric file")
    return options


def _parsed(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    options = parser.parse_intermixed_args(words)
    if options.files[:1] == ["dmon"]:
        del options.files[0]
    return options


def _parser(summary: str) -> argparse.ArgumentParser:
    parser = console.Parser(
        prog="thapi smi",
        usage="%(prog)s [dmon] [options] [FILE ...]",
        description=summary,
        epilog="AIUSMI_OPTS may hold any of these; the command line overrides it.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="a Spyre metric file; %%BUSID stands for each bus id")
    add("-s", "--csv", action=argparse.BooleanOptionalAction, default=False, help="write CSV")
    add("-i", "--id", type=_ids, metavar="N,...", help="show only these devices")
    add(
        "-g",
        "--metric-groups",
        type=_groups,
        default="DP",
        metavar="LETTERS",
        help="D data rates, U memory use, P pt_act, S SM activity and occupancy, A all (default: DP)",
    )
    add(
        "-d",
        "--delay",
        type=numbers.between("0.01", "86400"),
        default=1.0,
        metavar="SECONDS",
        help="the interval, which may be a fraction (default: 1)",
    )
    add("-c", "--count", type=numbers.count, metavar="N", help="end after this many intervals")
    add("-f", "--filename", metavar="PATH", help="write to this file, not to stdout")
    add(
        "--idle-power",
        type=numbers.between("0", "10000"),
        default=Settings.idle_power,
        metavar="WATTS",
        help="an idle Spyre's power, for pt_act (default: 20)",
    )
    add(
        "--llm-type",
        choices=("decoder", "encoder"),
        default=Settings.llm_type,
        help="the kind of model, for pt_act (default: decoder)",
    )
    add("-v", "--version", action="version", version=f"thapi smi (thapi-py) {__version__}")
    return parser


def _ids(text: str) -> list[int]:
    try:
        return sorted({int(each) for each in text.split(",")})
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of numbers, such as 0,2") from None


def _groups(text: str) -> str:
    letters = text.upper().replace(",", "")
    if not set(letters) <= {*GROUPS, "A"}:
        raise argparse.ArgumentTypeError(f"{text!r} has a letter that is not {', '.join(GROUPS)} or A")
    return letters
