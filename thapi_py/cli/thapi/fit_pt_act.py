"""``thapi fit-pt-act``."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from typing import Annotated

import typer

from thapi_py.base import atomic_write
from thapi_py.base.errors import ThapiError
from thapi_py.cli import console
from thapi_py.cli.thapi.options import PATH, WATTS, at_most_one, output_file
from thapi_py.telemetry import spyre_activity


def fit_pt_act(
    ctx: typer.Context,
    paths: Annotated[
        list[Path],
        typer.Argument(
            parser=PATH,
            metavar="FILE...",
            help="Samples of power and measured activity: CSV, or FLEX traces.",
        ),
    ],
    output: Annotated[Path, output_file("The model. Only an earlier model is replaced.")] = Path(
        "pt_act.json"
    ),
    plot: Annotated[
        Path | None,
        typer.Option(
            parser=PATH,
            metavar="FILE",
            help="A .svg, .png or .html file.",
            show_default="the model's name, as .svg",
        ),
    ] = None,
    no_plot: Annotated[
        bool, typer.Option("--no-plot", help="Draw nothing, which needs no matplotlib.")
    ] = False,
    idle_power: Annotated[
        float | None,
        typer.Option(
            parser=WATTS, metavar="WATTS", help="The idle power.", show_default="found in the samples"
        ),
    ] = None,
    power_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The CSV's column of watts.")
    ] = None,
    activity_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its column of activity, in percent.")
    ] = None,
    job_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its column that names jobs.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the model's file, and not the report.")
    ] = False,
) -> None:
    """Fit a Spyre's pt_act to its power for your workload, for `thapi smi --pt-act-model`."""
    from thapi_py.views.figure_file import FigureFile

    at_most_one(ctx, {"--plot": plot, "--no-plot": no_plot})
    if not importlib.util.find_spec("scipy"):
        raise ThapiError("the fit needs SciPy, and its plot matplotlib; `pip install scipy matplotlib`")
    _save(output, "")
    picture = FigureFile(plot or output.with_suffix(".svg"), "fit-pt-act", "plot of a fit", "--plot")
    if not no_plot:
        if os.path.realpath(picture.path) == os.path.realpath(output):
            ctx.fail(f"the model and the plot cannot both be {output}")
        picture.check()

    from thapi_py.modelling.pt_act import files
    from thapi_py.modelling.pt_act.training import train
    from thapi_py.views.pt_act import text

    columns = files.Columns(power_column, activity_column, job_column)
    # A file that is named twice would be tested on itself.
    distinct = {os.path.realpath(path): path for path in paths}.values()
    recordings = [
        each
        for path in distinct
        for each in files.read(path, columns, lambda note: console.log.warning("%s", note))
    ]
    if left_out := sum(each.left_out for each in recordings):
        console.log.warning("samples left out for an empty value or a power of 0: %d", left_out)
    training = train(recordings, idle_power)
    saved = spyre_activity.as_json(training.model, text.record(training))
    _save(output, saved)
    if not no_plot:
        from thapi_py.views import figures
        from thapi_py.views.pt_act.plot import figure

        figures.save(picture, lambda: figure(training), "pt_act", text.render(training))
    console.write(saved if as_json else text.render(training, console.width()))
    console.say(f"thapi: wrote {output}" + ("" if no_plot else f" and {picture.path}"))


def _save(path: Path, text: str) -> None:
    """With no text, this only checks that the file can be written."""
    with atomic_write.signed(path, spyre_activity.SIGNATURE, "model of pt_act") as file:
        file.write(text.encode())
