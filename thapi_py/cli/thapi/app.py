"""The ``thapi`` command: everything that upstream's iprof does not have."""

from __future__ import annotations

import importlib
from typing import NoReturn

from thapi_py.base.version import __version__
from thapi_py.cli import console

# Each is a module here, with a SUMMARY and an add_to(parser). It imports what is slow only when it runs.
_COMMANDS = (
    "export",
    "query",
    "diff",
    "advise",
    "peaks",
    "roofline",
    "doctor",
    "include-dir",
    "report",
    "smi",
    "metrics",
)


def main() -> NoReturn:
    console.run("thapi", _thapi)


def _thapi(arguments: list[str]) -> int:
    parser = console.Parser(
        prog="thapi", description="Tools around iprof, the profiler for GPU programs.", allow_abbrev=False
    )
    parser.add_argument("-v", "--version", action="version", version=f"thapi (thapi-py) {__version__}")
    subcommands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [each for each in arguments[:1] if each in _COMMANDS] or _COMMANDS:
        module = importlib.import_module(f"{__package__}.{name.replace('-', '_')}")
        summary = module.SUMMARY
        module.add_to(subcommands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    options = parser.parse_args(arguments)
    status: int = options.run(options)
    return status
