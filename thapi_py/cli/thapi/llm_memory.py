"""``thapi llm-memory``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from thapi_py.base.errors import ThapiError
from thapi_py.base.filters import Filters
from thapi_py.cli import console, traces, values
from thapi_py.cli.thapi.options import COUNT, PATH, POSITIVE, parser
from thapi_py.modelling.llm import dtypes

if TYPE_CHECKING:
    from thapi_py.modelling.llm.measured import Measured
    from thapi_py.modelling.llm.telemetry import Telemetry
    from thapi_py.modelling.llm.theory import Theory

_DTYPE = parser(dtypes.named)
_TIME = parser(values.duration)


def llm_memory(
    ctx: typer.Context,
    path: Annotated[
        Path, typer.Argument(parser=PATH, metavar="CONFIG", help="A Hugging Face config.json, or its folder.")
    ],
    dtype: Annotated[
        str | None,
        typer.Option(
            parser=_DTYPE,
            metavar="TYPE",
            help=f"Of the weights: {', '.join(dtypes.BITS)}.",
            show_default="the configuration's",
        ),
    ] = None,
    kv_dtype: Annotated[
        str | None,
        typer.Option(
            parser=_DTYPE,
            metavar="TYPE",
            help="Of the KV cache.",
            show_default="--dtype, but 16 bits or more",
        ),
    ] = None,
    embedding_dtype: Annotated[
        str | None,
        typer.Option(
            parser=_DTYPE,
            metavar="TYPE",
            help="Of the embeddings and the output layer.",
            show_default="--dtype",
        ),
    ] = None,
    batch: Annotated[int, typer.Option(parser=COUNT, metavar="N", help="The sequences at a time.")] = 1,
    context: Annotated[
        int | None,
        typer.Option(
            parser=COUNT,
            metavar="N",
            help="A sequence's tokens, of prompt and output together.",
            show_default="the model's longest",
        ),
    ] = None,
    prompt: Annotated[
        int | None,
        typer.Option(parser=COUNT, metavar="N", help="How many of them are prompt.", show_default="all"),
    ] = None,
    tensor_parallel: Annotated[
        int,
        typer.Option("--tensor-parallel", "--tp", parser=COUNT, metavar="N", help="The number of devices."),
    ] = 1,
    ttft: Annotated[
        float | None, typer.Option(parser=_TIME, metavar="TIME", help="The time to first token, as in 900ms.")
    ] = None,
    itl: Annotated[
        float | None, typer.Option(parser=_TIME, metavar="TIME", help="The time between tokens, as in 25ms.")
    ] = None,
    measured: Annotated[
        Path | None,
        typer.Option(parser=PATH, metavar="PATH", help="A log of `thapi smi`, or a trace of `iprof -s`."),
    ] = None,
    time_range: Annotated[
        values.TimeRange | None,
        typer.Option(
            parser=parser(values.time_range),
            metavar="A:B",
            help="Only its samples between these times after its start, as in 30:90 (seconds).",
        ),
    ] = None,
    peak_bandwidth: Annotated[
        float | None,
        typer.Option(parser=POSITIVE, metavar="RATE", help="One device's limit, in GB/s."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, in bytes and seconds.")] = False,
) -> None:
    """Compute a language model's memory and bandwidth, and compare telemetry with them."""
    from thapi_py.modelling.llm import config, families
    from thapi_py.modelling.llm.theory import Workload, compute
    from thapi_py.views import llm_memory as view

    if time_range and not measured:
        ctx.fail("--time-range needs --measured")
    configuration = config.load(path)
    model = families.model_of(configuration)
    types = dtypes.chosen(configuration, dtype, embedding_dtype, kv_dtype)
    if not (context := context or model.positions):
        raise ThapiError(f"{configuration.where} does not give the longest context; give one with --context")
    workload = Workload(
        batch=batch,
        context=context,
        prompt=prompt or context,
        tensor_parallel=tensor_parallel,
        ttft=ttft,
        itl=itl,
    )
    theory, peak = compute(model, types, workload), peak_bandwidth and peak_bandwidth * 1e9
    for note in model.notes:
        console.log.warning("%s", note)
    if model.positions and context > model.positions:
        console.log.warning("the model was made for a context of at most %d tokens", model.positions)
    if dtypes.BITS[types.weights] < 16 and not embedding_dtype:
        console.log.warning(
            "every weight counts as %s; most quantisers keep the embeddings in 16 bits, which "
            "--embedding-dtype bf16 counts",
            types.weights,
        )
    if dtypes.BITS[types.weights] >= 16 and dtypes.is_quantised(configuration):
        console.log.warning("the model is quantised, but its weights count as %s", types.weights)
    devices = _compared(theory, measured, time_range, peak) if measured else None
    console.write(
        view.as_json(theory, peak, devices)
        if as_json
        else view.render(theory, peak, devices, console.width())
    )


def _compared(
    theory: Theory, path: Path, window: values.TimeRange | None, peak: float | None
) -> list[Measured]:
    import polars as pl

    from thapi_py.modelling.llm.measured import FEWEST_SAMPLES, compare

    telemetry = _telemetry(path, window)
    if window:  # that peak is of all the time before
        telemetry = telemetry._replace(samples=telemetry.samples.filter(pl.col("metric") != "peakmem"))
    devices = compare(theory, telemetry, peak)
    cure = "record with `iprof -s`" if path.is_dir() else "log with `thapi smi -g A`"
    if not devices:
        raise ThapiError(
            f"{path} has no samples of a device's memory or its traffic"
            + (" in that time range" if window else f"; {cure}")
        )
    if not any(each.memory_bytes for each in devices):
        console.log.warning(
            "%s has no samples of the memory in use%s", path, "" if path.is_dir() else f"; {cure}"
        )
    if not any(each.has_traffic_samples for each in devices):
        console.log.warning("%s has no samples of memory traffic; %s, on a device that counts it", path, cure)
    elif not (busy := sum(each.busy_samples > 0 for each in devices)):
        console.log.warning("no device has %d samples with enough traffic for this model", FEWEST_SAMPLES)
    elif busy < (split := theory.workload.tensor_parallel) or (busy > 1 and split == 1):
        console.log.warning(
            "the number of devices with traffic is %d, and --tensor-parallel is %d", busy, split
        )
    return devices


def _telemetry(path: Path, window: values.TimeRange | None) -> Telemetry:
    from thapi_py.cli.progress import progress_bar
    from thapi_py.counters import inputs
    from thapi_py.modelling.llm import smi_log, telemetry
    from thapi_py.store.sources import discover

    if not path.is_dir():
        with inputs.rereadable(path) as source:
            return smi_log.read(source, window or (None, None))
    files = discover([path])
    options = traces.reading(files, Filters(None, window), "a comparison with the theory")
    with progress_bar(files) as advance:
        found, diagnostics = telemetry.of_trace(files, options, advance)
    traces.warn_of_losses(diagnostics)
    return found
