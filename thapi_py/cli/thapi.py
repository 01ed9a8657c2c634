"""The ``thapi`` command: everything that upstream's iprof does not have."""

from __future__ import annotations

from typing import NoReturn

from thapi_py import __version__
from thapi_py.cli import console, doctor


def main() -> NoReturn:
    console.run("thapi", _thapi)


def _thapi(arguments: list[str]) -> int:
    parser = console.Parser(
        prog="thapi", description="Tools around iprof, the profiler for GPU programs.", allow_abbrev=False
    )
    parser.add_argument("-v", "--version", action="version", version=f"thapi (thapi-py) {__version__}")
    subcommands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    doctor.add_to(subcommands.add_parser("doctor", help=doctor.SUMMARY, description=doctor.SUMMARY))
    options = parser.parse_args(arguments)
    status: int = options.run(options)
    return status
