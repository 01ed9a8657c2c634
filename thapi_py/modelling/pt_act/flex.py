"""Reads a FLEX job trace as IBM's aiu-trace-analyzer writes it, which aiu-smi's own fitting also takes.

It is in the Trace Event Format. ``Power`` and ``PT Active`` are counters, a ``pid`` is a device, and a
kernel's ``jobname`` is the raw file that it came from.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from typing import Any

import numpy as np

from thapi_py.base.errors import ThapiError
from thapi_py.modelling.pt_act.samples import RANGES, Samples, Steps, resampled, usable

_COUNTERS = {"Power": ("Watts", "power"), "PT Active": ("Percent", "activity")}
_LATEST = 10**19


def read(source: str, text: str) -> list[Samples]:
    """Returns each device's samples."""
    events = _events(source, text)
    counters: dict[str, dict[str, list[tuple[float, float]]]] = {
        name: defaultdict(list) for name in _COUNTERS
    }
    kernels: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for number, event in enumerate(events, 1):
        if not (isinstance(event, dict) and isinstance(arguments := event.get("args"), dict)):
            continue
        name, device, where = str(event.get("name")), str(event.get("pid")), f"{source}, event {number}"
        if name in _COUNTERS and (unit := _COUNTERS[name][0]) in arguments:
            value = _number(arguments[unit], where, *RANGES[_COUNTERS[name][1]])
            counters[name][device].append((_time(event, where), value))
        elif event.get("cat") == "kernel" and isinstance(arguments.get("jobname"), str):
            kernels[device].append((_time(event, where), _job(arguments["jobname"])))
    power, activity = counters.values()
    if not (devices := [each for each in power if each in activity]):
        missing = " and no ".join(name for name, each in counters.items() if not each) or "device with both"
        raise ThapiError(
            f"{source} has no {missing} counter; IBM's aiu-trace-analyzer adds Power and PT Active to "
            "raw FLEX traces, given the compiler's log"
        )
    return [_samples(source, _steps(power[each]), _steps(activity[each]), kernels[each]) for each in devices]


def _events(source: str, text: str) -> list[Any]:
    try:
        trace = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ThapiError(f"{source} is not valid JSON ({error})") from None
    events = trace.get("traceEvents") if isinstance(trace, dict) else trace
    if not isinstance(events, list):
        raise ThapiError(f"{source} is not a FLEX trace: it has no list of traceEvents")
    return events


def _number(value: Any, where: str, least: float, most: float, meaning: str) -> float:
    if type(value) not in (int, float) or not least <= value <= most:
        raise ThapiError(f"{where}: {json.dumps(value)[:40]} is not {meaning}")
    return float(value)


def _time(event: dict[str, Any], where: str) -> float:
    return _number(event.get("ts"), where, 0, _LATEST, "a time")


def _job(name: str) -> str:
    """The files of one job's ranks end in the same number. The analyzer adds a hash in brackets."""
    found = re.search(r"job[-_](\d+)\.json", name)
    return f"job {found[1]}" if found else re.sub(r"\(\d+\)$", "", name)


def _steps(events: list[tuple[float, float]]) -> Steps:
    """Where a kernel begins as another ends, its value comes after the other's return to 0."""
    return Steps(*np.array(sorted(events)).T)


def _samples(source: str, power: Steps, activity: Steps, kernels: list[tuple[float, str]]) -> Samples:
    middles, watts, percent = resampled(power, activity)
    if not kernels:
        return usable(source, watts, percent)
    kernels.sort()
    indices = {name: index for index, name in enumerate(dict.fromkeys(name for _, name in kernels))}
    # A pause goes with the job before it.
    latest = np.maximum(np.searchsorted([time for time, _ in kernels], middles, "right") - 1, 0)
    return usable(
        source, watts, percent, tuple(indices), np.array([indices[name] for _, name in kernels])[latest]
    )
