"""``thapi include-dir``."""

from __future__ import annotations

import argparse
from pathlib import Path

from thapi_py.cli import console

SUMMARY = "print the folder of thapi.h, for a C compiler's -I"


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_include_dir)


def _include_dir(options: argparse.Namespace) -> int:
    console.write(f"{Path(__file__).resolve().parent.parent / 'include'}\n")
    return 0
