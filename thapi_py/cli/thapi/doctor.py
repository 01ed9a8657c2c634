"""``thapi doctor``."""

from __future__ import annotations

import argparse

from thapi_py.base.names import printable
from thapi_py.cli import console
from thapi_py.record import doctor

SUMMARY = "list each component and runtime as found or missing, with the cure"


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_doctor)


def _doctor(options: argparse.Namespace) -> int:
    """Fails only for a component: nobody has every runtime."""
    components, runtimes = doctor.components(), doctor.runtimes()
    width = max(len(each.name) for each in components + runtimes)
    for title, findings in (("Components", components), ("Runtimes", runtimes)):
        console.write(f"{title}\n")
        for each in findings:
            state = "found" if each.found else "missing"
            console.write(printable(f"  {each.name:<{width}}  {state:<7}  {each.detail}") + "\n")
    return 0 if all(each.found for each in components) else 1
