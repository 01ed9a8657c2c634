"""``thapi include-dir``."""

from __future__ import annotations

import argparse

from thapi_py.base.installation import PACKAGE_FOLDER
from thapi_py.cli import console

SUMMARY = "print the folder of thapi.h, for a C compiler's -I"


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_include_dir)


def _include_dir(options: argparse.Namespace) -> int:
    console.write(f"{PACKAGE_FOLDER.resolve() / 'include'}\n")
    return 0
