"""The ``thapi`` command: everything that upstream's iprof does not have."""

from __future__ import annotations

from pathlib import Path
from typing import NoReturn

from thapi_py import __version__
from thapi_py.cli import console, doctor


def main() -> NoReturn:
    console.run("thapi", _thapi)


def _include_dir(_: object) -> int:
    console.write(f"{Path(__file__).resolve().parent.parent / 'include'}\n")
    return 0


def _thapi(arguments: list[str]) -> int:
    parser = console.Parser(
        prog="thapi", description="Tools around iprof, the profiler for GPU programs.", allow_abbrev=False
    )
    parser.add_argument("-v", "--version", action="version", version=f"thapi (thapi-py) {__version__}")
    subcommands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    doctor.add_to(subcommands.add_parser("doctor", help=doctor.SUMMARY, description=doctor.SUMMARY))
    summary = "print the folder of thapi.h, for a C compiler's -I"
    subcommands.add_parser("include-dir", help=summary, description=summary).set_defaults(run=_include_dir)
    options = parser.parse_args(arguments)
    status: int = options.run(options)
    return status
