"""``thapi doctor``."""

import typer

from thapi_py.cli import console


def doctor() -> None:
    """List each component and runtime as found or missing, with the cure."""
    from thapi_py.record import doctor
    from thapi_py.views.text import tables

    components, runtimes = doctor.components(), doctor.runtimes()
    # One table, so that the columns of both lists line up.
    rows = [[each.name, "found" if each.found else "missing", each.detail] for each in components + runtimes]
    lines = [f"  {line}" for line in tables.aligned(rows)]
    lines = ["Components", *lines[: len(components)], "Runtimes", *lines[len(components) :]]
    console.write("".join(f"{line}\n" for line in lines))
    if not all(each.found for each in components):  # a missing runtime is no failure: nobody has them all
        raise typer.Exit(1)
