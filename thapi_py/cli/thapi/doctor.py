"""``thapi doctor``."""

import typer

from thapi_py.cli import console


def doctor() -> None:
    """List each component and runtime as found or missing, with the cure."""
    from thapi_py.record import doctor
    from thapi_py.views.text import tables
    from thapi_py.views.text.screen import wrapped

    components, runtimes = doctor.components(), doctor.runtimes()
    # One table, so that the columns of both lists line up.
    rows = [[each.name, "found" if each.found else "missing", each.detail] for each in components + runtimes]
    width = console.width()
    lines = [
        "\n".join(wrapped(f"  {line}", width, indent=2 + len(line) - len(detail)))
        for line, (*_, detail) in zip(tables.aligned(rows), rows, strict=True)
    ]
    lines = ["Components", *lines[: len(components)], "Runtimes", *lines[len(components) :]]
    console.write("".join(f"{line}\n" for line in lines))
    # A missing runtime is no failure: nobody has them all.
    if not all(each.found or each.is_optional for each in components):
        raise typer.Exit(1)
