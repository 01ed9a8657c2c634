"""The arguments and options that several subcommands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from thapi_py.base import cpu_lists
from thapi_py.base.version import __version__
from thapi_py.cli import console, values

T = TypeVar("T")


def parser(parse: Callable[[str], T]) -> Callable[[object], T]:
    """Adapts a parser that raises ValueError to typer, which also passes an option's default through it."""

    def value(given: object) -> T:
        try:
            return parse(str(given))
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return value


def at_most_one(ctx: typer.Context, given: dict[str, object]) -> None:
    """Fails if more than one of these options is set."""
    names = [name for name, value in given.items() if value not in (None, False)]
    if len(names) > 1:
        ctx.fail(f"{names[1]} is not allowed with {names[0]}")


def _show_version(ctx: typer.Context, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        console.write(f"{ctx.command_path} (thapi-py) {__version__}\n")
        raise typer.Exit


PATH = parser(values.path)
COUNT = parser(values.count)
POSITIVE = parser(values.between("1e-6", "1e9"))
WATTS = parser(values.between("0", "10000"))
VERSION = typer.Option("-v", "--version", callback=_show_version, is_eager=True, help="Show the version.")


def output_file(help_text: str) -> Any:
    return typer.Option("-o", "--output", parser=PATH, metavar="FILE", help=help_text)


Trace = Annotated[
    Path | None,
    typer.Argument(parser=PATH, metavar="TRACE", help="A folder that iprof wrote (default: the newest)."),
]
Region = Annotated[str | None, typer.Option(metavar="NAME", help="Only what is inside regions of this name.")]
TimeRange = Annotated[
    values.TimeRange | None,
    typer.Option(
        parser=parser(values.time_range),
        metavar="A:B",
        help="Only what starts between these times after the first event, as in 1.5:2 (seconds) or 200ms:",
    ),
]
Csv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]
Cpus = Annotated[
    Sequence[int] | None,
    typer.Option(
        "-C",
        "--cpus",
        parser=parser(cpu_lists.parse),
        metavar="CPUS",
        help="The CPUs to use, as in 0-3,8.",
        show_default="all that this process may use",
    ),
]
