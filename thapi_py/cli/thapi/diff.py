"""``thapi diff``."""

from __future__ import annotations

import os
import re
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.cli import console, values
from thapi_py.cli.console import log
from thapi_py.cli.thapi import parsing
from thapi_py.cli.thapi.options import PATH, Csv, Region, TimeRange, at_most_one, parser
from thapi_py.store import folders

if TYPE_CHECKING:
    from thapi_py.analysis.diff import Diff, Verdict

_OVER = 3  # the status for --fail-over; 1 means an error, and by convention 2 does too


class Command(parsing.Command):
    variadic = ("--before", "--after")


def _percent(text: str) -> Fraction:
    if not (number := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})%?", text)):
        raise ValueError(f"{text!r} is not a percentage; write it as in 5 or 0.5")
    return Fraction(number[1])


def diff(
    ctx: typer.Context,
    a: Annotated[
        Path | None,
        typer.Argument(
            parser=PATH, metavar="[A]", help="The trace to compare with.", show_default="the second newest"
        ),
    ] = None,
    b: Annotated[
        Path | None,
        typer.Argument(parser=PATH, metavar="[B]", help="The new trace.", show_default="the newest"),
    ] = None,
    before: Annotated[
        list[Path] | None,
        typer.Option(
            parser=PATH, metavar="PATH...", help="Repeated runs in place of A, to measure the noise."
        ),
    ] = None,
    after: Annotated[
        list[Path] | None, typer.Option(parser=PATH, metavar="PATH...", help="Repeated runs in place of B.")
    ] = None,
    fail_over: Annotated[
        Fraction | None,
        typer.Option(
            parser=parser(_percent),
            metavar="PERCENT",
            help=f"Exit with {_OVER} if the elapsed time, or a row that matters to it, grew by more than "
            "this and than the noise, or if a run crashed, failed or lost data.",
        ),
    ] = None,
    each_row: Annotated[
        bool,
        typer.Option("--each-row", help="--fail-over judges each total, and each row that both sides have."),
    ] = False,
    gate_bytes: Annotated[bool, typer.Option("--gate-bytes", help="--fail-over also judges bytes.")] = False,
    gate_calls: Annotated[
        bool, typer.Option("--gate-calls", help="--fail-over also judges the counts of calls and commands.")
    ] = False,
    allow_losses: Annotated[
        bool, typer.Option("--allow-losses", help="--fail-over judges a run that lost data as it stands.")
    ] = False,
    region: Region = None,
    time_range: TimeRange = None,
    self_time: Annotated[
        bool, typer.Option("--self-time", help="Compare host times less what is nested in them.")
    ] = False,
    backends: Annotated[
        str | None, typer.Option("-b", "--backends", metavar="NAME[:LEVEL],...", help="Compare only these.")
    ] = None,
    kernel_verbose: Annotated[
        bool, typer.Option("-k", "--kernel-verbose", help="One row per kernel and work size.")
    ] = False,
    max_name_size: Annotated[
        int | None,
        typer.Option(
            parser=parser(values.name_size),
            metavar="N",
            help="Shorten longer names in the text; -1 for no limit.",
            show_default="what fits a terminal, else 80",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("-j", "--json", help="Print JSON.")] = False,
    as_csv: Csv = False,
) -> None:
    """Compare runs: the elapsed time, then the tallies row by row."""
    from thapi_py.analysis.diff import Gate, compare
    from thapi_py.analysis.tally import TallyOptions
    from thapi_py.cli.progress import progress_bar
    from thapi_py.registry import Selection
    from thapi_py.views.diff import data, text
    from thapi_py.views.text import csv_text

    at_most_one(ctx, {"--json": as_json, "--csv": as_csv})
    switches = {
        "each-row": each_row,
        "gate-bytes": gate_bytes,
        "gate-calls": gate_calls,
        "allow-losses": allow_losses,
    }
    given = [name for name, is_set in switches.items() if is_set]
    if given and fail_over is None:
        raise ThapiError(f"--{given[0]} is for --fail-over; add that, with a percentage")
    if a and (before or after):
        ctx.fail(f"{a} is on neither side; put it after --before or --after")
    gate = None if fail_over is None else Gate(fail_over, each_row, gate_bytes, gate_calls, allow_losses)
    wanted = TallyOptions(
        Selection.parse(backends),
        details=kernel_verbose,
        self_time=self_time,
        filters=Filters(region, time_range),
    )
    olds, news = _with_defaults([a] if a else before or [], [b] if b else after or [])
    result = compare([[each] for each in olds], [[each] for each in news], wanted, gate, progress_bar)
    for warning in result.warnings:
        log.warning("%s", warning)
    if as_json:
        console.write(data.as_json(result))
    elif as_csv:
        console.write(csv_text.render(data.frame(result), for_terminal=os.isatty(1)))
    else:
        console.write(text.render(result, max_name_size, console.width()))
    if result.verdict:
        _announce(result, result.verdict)


def _with_defaults(before: list[Path], after: list[Path]) -> tuple[list[Path], list[Path]]:
    if before and after:
        return before, after
    if after:
        raise ThapiError("--after needs --before, with the runs to compare with")
    *older, newest = folders.oldest_first()
    if not before:
        if not older:
            raise ThapiError(f"{newest} is the only trace there; record another, or name two")
        before = older[-1:]
        log.warning("A is the second newest trace, %s", before[0])
    if any(each.resolve() == newest.resolve() for each in before):
        raise ThapiError(f"the newest trace, {newest}, is on side A already; name the new run too")
    log.warning("B is the newest trace, %s", newest)
    return before, [newest]


def _announce(result: Diff, verdict: Verdict) -> None:
    from thapi_py.views.diff import text

    for doubt in text.doubts(result, verdict):
        log.warning("%s", doubt)
    for fault in verdict.faults:
        log.warning("fails --fail-over: %s", fault)
    for each in verdict.over:
        log.warning("over --fail-over: %s", text.growth(result, each))
    if verdict.over and not result.is_repeated:
        log.warning("the noise is unknown; to measure it, give several runs to --before and --after")
    if not verdict.passed:
        raise typer.Exit(_OVER)
