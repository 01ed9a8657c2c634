"""The typer application, and how its outcome becomes an exit status."""

import signal
from typing import Annotated

import typer

from thapi_py.base.errors import INTERRUPTED
from thapi_py.cli.guard import analyse, run_programs
from thapi_py.cli.thapi import (
    advise,
    diff,
    doctor,
    export,
    fit_pt_act,
    include_dir,
    llm_memory,
    metrics,
    options,
    parsing,
    peaks,
    python_dir,
    query,
    report,
    roofline,
    smi,
)

app = typer.Typer(
    cls=parsing.Group,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
)

# Help and completion load all of these modules, so each imports what is slow only when its command runs.
app.command(cls=parsing.Command)(export.export)
app.command(cls=parsing.Command)(query.query)
app.command(cls=diff.Command)(diff.diff)
app.command(cls=parsing.Command)(advise.advise)
app.command(cls=parsing.Command)(peaks.peaks)
app.command(cls=roofline.Command)(roofline.roofline)
app.command(cls=parsing.Command)(doctor.doctor)
app.command(cls=parsing.Command)(include_dir.include_dir)
app.command(cls=parsing.Command)(python_dir.python_dir)
app.command(cls=parsing.Command)(report.report)
app.command(cls=smi.Command)(smi.smi)
app.command(cls=parsing.Command)(llm_memory.llm_memory)
app.command(cls=parsing.Command)(fit_pt_act.fit_pt_act)
app.command(cls=parsing.ProgramCommand)(metrics.metrics)

_ANALYSE = ("export", "query", "diff", "advise", "report", "llm-memory", "fit-pt-act")
# These stay on the main thread, to end their programs. The value says whether one may load Polars or NumPy.
_RUN_PROGRAMS = {"metrics": True, "roofline": True, "peaks": False, "doctor": False}


@app.callback()
def _global_options(version: Annotated[bool, options.VERSION] = False) -> None:
    """Tools around iprof, the profiler for GPU programs."""


def _main(arguments: list[str]) -> int:
    """Runs a command in a process that is its own."""
    name = arguments[0] if arguments else ""
    if name in _ANALYSE:
        return analyse(lambda: _thapi(arguments))
    if name in _RUN_PROGRAMS:
        return run_programs(lambda: _thapi(arguments), _RUN_PROGRAMS[name])
    return _thapi(arguments)


def _thapi(arguments: list[str]) -> int:
    try:
        status: int | None = app(arguments, prog_name="thapi", standalone_mode=False)
    except typer.TyperException as error:
        raise parsing.usage_error(error) from None
    # typer turns Ctrl-C into this status, but only dying of the signal stops a shell's loop.
    return INTERRUPTED if status == 128 + signal.SIGINT else status or 0
