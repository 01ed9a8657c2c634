"""A fit of pt_act as text, and as the record that its model's file keeps."""

from __future__ import annotations

from collections.abc import Iterator

from thapi_py.base.names import printable, shortened
from thapi_py.modelling.pt_act.training import Error, Training
from thapi_py.views.text.fitting import labelled
from thapi_py.views.text.screen import filled

_MOST_JOBS = 10


def record(training: Training) -> dict[str, object]:
    return {
        "samples": len(training.power),
        "jobs": training.job_count,
        "power_range": [float(training.power.min()), float(training.power.max())],
        "gaps": training.gaps,
        "holds_out": "jobs" if training.holds_out_jobs else "parts",
        "held_out": training.held_out and training.held_out._asdict(),
        "fitted": training.fitted._asdict(),
        "shipped": {name: each._asdict() for name, each in training.shipped.items()},
        "by_job": [{"job": name, **each._asdict()} for name, each in training.by_job],
    }


def render(training: Training, width: int | None = None) -> str:
    table = labelled(_errors(training), width, (1, 4))
    parts = filled(_model(training), width), table, filled(_remarks(training), width)
    return "\n".join(filter(None, parts))


def _model(training: Training) -> list[str]:
    idle, curve, power, jobs = *training.model[:2], training.power, training.job_count
    return [
        f"{len(power):,} samples in {jobs:,} job{'s' * (jobs != 1)}, "
        f"from {power.min():.1f} to {power.max():.1f} W",
        f"Idle power: {idle:.2f} W. With x the watts above that, pt_act is",
        f"  below x = {curve.threshold:.2f}: {curve.intercept:.2f} {_term(curve.slope, 4)} x",
        f"  from there: {curve.base:.2f} + {curve.rise:.2f} / "
        f"(1 + exp(-{curve.steepness:.3f} (x {_term(-curve.midpoint, 2)})))",
    ]


def _term(value: float, decimals: int) -> str:
    return f"{'-' if value < 0 else '+'} {abs(value):.{decimals}f}"


def _errors(training: Training) -> list[list[str]]:
    rows: list[tuple[str, Error]] = []
    if training.held_out:
        rows.append((f"Held-out {'jobs' if training.holds_out_jobs else 'parts'}", training.held_out))
    jobs = training.by_job
    if len(jobs) > _MOST_JOBS:
        jobs = sorted(jobs, key=lambda each: -each[1].mean_absolute)[:_MOST_JOBS]
    rows += [(f"  {shortened(printable(name), 40)}", error) for name, error in jobs]
    rows += [("The fitted samples", training.fitted)]
    rows += [(f"Shipped {name} curve", error) for name, error in training.shipped.items()]
    return [
        ["Error, in points", "Samples", "Mean abs.", "RMS", "Bias"],
        *(
            [name, f"{each.samples:,}", f"{each.mean_absolute:.2f}", f"{each.rms:.2f}", f"{each.bias:+.2f}"]
            for name, each in rows
        ),
    ]


def _remarks(training: Training) -> Iterator[str]:
    if len(training.by_job) > _MOST_JOBS:
        yield f"Those are the {_MOST_JOBS} worst of {len(training.by_job):,} jobs; the model's file has all."
    if not training.held_out:
        yield "Nothing could be held out, since the other samples never gave a model. Record more jobs."
    elif not training.holds_out_jobs:
        yield (
            "No job could be held out, so parts of the samples were. Expect a larger error on another job, "
            "and record several."
        )
    elif missing := training.job_count - len(training.by_job):
        yield f"{missing:,} of the jobs could not be held out, since the others alone give no model."
    for low, high in training.gaps:
        yield f"No sample lies between {low:.1f} and {high:.1f} W, so the curve is a guess there."
