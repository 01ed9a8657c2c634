"""The report of ``thapi llm-memory``, in GiB as ``thapi smi`` has them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from thapi_py.base import units
from thapi_py.base.names import printable
from thapi_py.modelling.llm.theory import Theory
from thapi_py.views.text.fitting import labelled
from thapi_py.views.text.screen import filled

if TYPE_CHECKING:
    from thapi_py.modelling.llm.measured import Measured

_NEAR = 0.7  # a plain copy reaches only 80 to 90% of a GPU's peak
_ABOVE = 1.05
_SLOWER = 1.25  # caches on the device save a little of the traffic


def as_json(theory: Theory, peak: float | None, measured: Sequence[Measured] | None) -> str:
    fields = asdict(theory)
    head = {key: fields.pop(key) for key in ("architecture", "parameters", "active_parameters")}
    whole = fields.pop("whole")
    least = theory.step.moved_bytes / peak if peak else None
    devices = None if measured is None else [asdict(each) for each in measured]
    rest = {"peak_bandwidth": peak, "least_seconds": least, "measured": devices}
    return json.dumps(head | whole | fields | rest, indent=2) + "\n"


def render(theory: Theory, peak: float | None, measured: Sequence[Measured] | None, width: int | None) -> str:
    parts = [filled(_heading(theory), width), labelled(_footprint(theory), width), _traffic(theory, width)]
    if peak:
        parts.append(filled([_at_peak(theory, peak)], width))
    if measured:
        rows = _compared(theory, measured)
        droppable = [at for at, heading in enumerate(rows[0]) if heading.endswith("rate")][::-1]
        parts += [labelled(rows, width, droppable), filled(_verdicts(theory, measured), width)]
    return "\n".join(filter(None, parts))


def _size(count: float | None) -> str:
    if count is None:
        return "-"
    unit, power = next(
        ((u, p) for u, p in (("GiB", 30), ("MiB", 20), ("KiB", 10)) if count >= 2**p), ("B", 0)
    )
    return f"{count / 2**power:,.{2 if power else 0}f} {unit}"


def _rate(rate: float | None) -> str:
    return "-" if rate is None else f"{_size(rate)}/s"


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else units.time(seconds * 1e9)


def _percent(part: float | None, whole: float | None = 1) -> str:
    return f"{part / whole:.1%}" if part is not None and whole else "-"


def _heading(theory: Theory) -> list[str]:
    work, active = theory.workload, theory.active_parameters
    experts = f", of which a token uses {active:,}" if active != theory.parameters else ""
    prompt = f" ({work.prompt:,} of prompt)" if work.prompt != work.context else ""
    devices = f", split over {work.tensor_parallel} devices" if work.tensor_parallel > 1 else ""
    return [
        f"{theory.architecture}: {theory.parameters:,} parameters{experts}",
        f"Batch {work.batch:,}, context {work.context:,} tokens{prompt}{devices}",
    ]


def _footprint(theory: Theory) -> list[list[str]]:
    types, is_split = theory.dtypes, theory.workload.tensor_parallel > 1
    weights = types.weights if types.embeddings == types.weights else f"{types.weights}, {types.embeddings}"
    names = {
        "weight_bytes": f"Weights ({weights})",
        "kv_cache_bytes": f"KV cache ({types.kv_cache})"
        if theory.whole.kv_cache_bytes
        else "KV cache (none)",
        **({"state_bytes": f"Mamba state ({types.state})"} if theory.whole.state_bytes else {}),
        "total_bytes": "Total",
    }
    shown = [theory.whole, theory.per_device][: 1 + is_split]
    heading = ["Memory", "Whole model", "Per device"][: 2 + is_split]
    return [heading, *([name, *(_size(getattr(each, key)) for each in shown)] for key, name in names.items())]


def _traffic(theory: Theory, width: int | None) -> str:
    phases = (
        {"Prefill": theory.prefill, "Decode step": theory.decode}
        if theory.decode
        else {"Pass": theory.prefill}
    )
    is_timed = theory.workload.ttft or theory.workload.itl
    rows = [["Traffic per device", "Read", "Written", "Time", "Read rate", "Write rate"]]
    for name, each in phases.items():
        sizes, rates = (each.read_bytes, each.write_bytes), (each.read_bandwidth, each.write_bandwidth)
        rows.append([name, *map(_size, sizes), _time(each.seconds), *map(_rate, rates)])
    return labelled(rows, width, (2, 1)) if is_timed else labelled([row[:3] for row in rows], width)


def _step(theory: Theory) -> str:
    return "a decode step" if theory.decode else "a pass"


def _at_peak(theory: Theory, peak: float) -> str:
    phase = theory.step
    least = phase.moved_bytes / peak
    sentence = f"At the peak of {_peak(peak)}, {_step(theory)} takes at least {_time(least)}."
    if phase.seconds:
        sentence += f" One of {_time(phase.seconds)} needs {_percent(least, phase.seconds)} of the peak"
        sentence += (
            ", which cannot be: check the types, the devices and the time." if least > phase.seconds else "."
        )
    return sentence


def _peak(rate: float) -> str:
    return f"{_rate(rate)} ({rate / 1e9:,.5g} GB/s)"


def _name(each: Measured, everyone: Sequence[Measured]) -> str:
    return f"{each.host} {each.device}" if everyone[0].host != everyone[-1].host else each.device


def _compared(theory: Theory, measured: Sequence[Measured]) -> list[list[str]]:
    phase, memory = theory.step, theory.per_device.total_bytes
    expected = phase.moved_bytes / phase.seconds if phase.seconds else None
    rows = [
        ["Measured", "Memory", "Of theory", "Read rate", "Write rate", "Both", "Of theory", "Of peak"],
        [
            "(theory)",
            _size(memory),
            "",
            *map(_rate, (phase.read_bandwidth, phase.write_bandwidth, expected)),
            "",
            "",
        ],
    ]
    for each in measured:
        rates = map(_rate, (each.read_bandwidth, each.write_bandwidth, each.bandwidth))
        used = _size(each.memory_bytes), _percent(each.memory_bytes, memory)
        shares = _percent(each.bandwidth, expected), _percent(each.share_of_peak)
        rows.append([_name(each, measured), *used, *rates, *shares])
    kept = [at for at in range(len(rows[0])) if any(row[at] != "-" for row in rows[2:])]
    return [[row[at] for at in kept] for row in rows]


def _verdicts(theory: Theory, measured: Sequence[Measured]) -> Iterator[str]:
    for each in measured:
        if each.busy_samples:
            yield printable(f"{_name(each, measured)}: {' '.join(_sentences(theory, each))}")
        elif each.has_traffic_samples:
            yield printable(f"{_name(each, measured)}: too little memory traffic to have run this model.")


def _sentences(theory: Theory, each: Measured) -> Iterator[str]:
    work, share = "decoding" if theory.decode else "the model", each.share_of_peak
    basis = f"over {each.busy_samples:,} samples"
    if share is None:
        yield f"{work} moves {_rate(each.bandwidth)} {basis}."
    elif share > _ABOVE:
        yield f"{work} moves {_percent(share)} of the peak {basis}, so that peak is too low."
    elif share >= _NEAR:
        yield f"{work} uses {_percent(share)} of the bandwidth {basis}, so it is near the limit."
    else:
        yield f"{work} uses {_percent(share)} of the bandwidth {basis}, so something else limits it."
    if each.implied_seconds:
        yield f"At this rate, {_step(theory)} takes {_time(each.implied_seconds)}."
    if each.peak_bandwidth and each.peak_source != "given":
        peak = f"{each.peak_source}'s peak of {_peak(each.peak_bandwidth)}"
        yield f"At the {peak}, it would take {_time(each.least_seconds)}."
    elif not each.peak_bandwidth:
        missing = "its share of the limit" if share is None else "the rate in bytes"
        yield f"Give --peak-bandwidth for {missing}."
    yield from _doubts(theory, each)


def _doubts(theory: Theory, each: Measured) -> Iterator[str]:
    ratio, seconds = each.lasting_ratio or 0, theory.step.seconds
    if ratio > 2:
        yield f"For a while it moved {ratio:.1f} times as much; --time-range can choose that part."
    elif ratio < 1 / 2:
        yield "The rate never lasts, so its samples may be partly idle and read low: sample more often."
    if seconds and each.implied_seconds and each.implied_seconds > _SLOWER * seconds:
        yield (
            f"That is too little traffic for {_step(theory)} in {_time(seconds)}: check the time, the types, "
            "--context, --tensor-parallel and --time-range."
        )
    if each.memory_bytes and each.memory_bytes < theory.per_device.weight_bytes:
        yield "It held less than the weights alone: check --dtype and --tensor-parallel."
