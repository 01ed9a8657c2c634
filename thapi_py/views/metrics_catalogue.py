"""What ``thapi metrics list`` and ``thapi metrics info`` print."""

from __future__ import annotations

import textwrap
from collections.abc import Callable

from thapi_py.counters.gpu import catalogue
from thapi_py.counters.gpu.catalogue import METRICS, PROFILES
from thapi_py.counters.gpu.devices import DEVICES
from thapi_py.counters.gpu.expressions import NoValue, resolve
from thapi_py.counters.gpu.formulas import FORMULAS
from thapi_py.views.text import fitting, tables
from thapi_py.views.text.screen import filled


def _metrics(width: int | None, names: list[str] | None = None) -> str:
    rows = [[name, METRICS[name].unit, METRICS[name].explanation] for name in names or METRICS]
    lines = tables.aligned([["Metric", "Unit", "Meaning"], *rows])
    return filled(lines, width, indent=lines[0].index("Meaning"))


def _profiles(_: int | None) -> str:
    return "\n".join(f"{name}\n" + "".join(f"  {each}\n" for each in PROFILES[name]) for name in PROFILES)


def _devices(width: int | None) -> str:
    rows = [["Device", "Architecture", "CUs or SMs", "MHz", "GB/s", "Vector GFLOP/s"]]
    for name, each in DEVICES.items():
        numbers = (each.compute_units, each.mhz, each.peak_gbytes_per_s, each.peak_gflops)
        rows.append([name, each.architecture or "-", *(f"{n:g}" if n else "-" for n in numbers)])
    if width is None:
        return filled(tables.aligned(rows, right=range(2, 6)), None)
    lines, dropped = fitting.fitted(rows, width, None, (3, 2), left=(0, 1), bars=False)
    return filled(lines + fitting.note(dropped, width), None)


LISTS: dict[str, Callable[[int | None], str]] = {
    "metrics": _metrics,
    "profiles": _profiles,
    "devices": _devices,
}


def info(name: str, width: int | None) -> str:
    if name in PROFILES:
        return _metrics(width, PROFILES[name])
    if name not in METRICS:
        raise catalogue.unknown("metric or profile", name, [*METRICS, *PROFILES])
    lines = [f"{name} ({METRICS[name].unit})", METRICS[name].explanation]
    if profiles := [each for each in PROFILES if name in PROFILES[each]]:
        lines.append(f"Profiles: {', '.join(profiles)}")
    alike: dict[tuple[str, ...], list[str]] = {}
    for architecture in FORMULAS:
        if architecture not in ("cdna", "rdna"):
            alike.setdefault(_formulas(name, architecture), []).append(architecture)
    for formulas, architectures in alike.items():
        lines += ["", ", ".join(architectures)]
        for each in formulas:
            lines += textwrap.wrap(
                each, min(width or 110, 110), initial_indent="  ", subsequent_indent=" " * 6
            )
    return filled(lines, width)


def _formulas(name: str, architecture: str) -> tuple[str, ...]:
    collected = {term: each[:1] for term, each in catalogue.terms_of(architecture).items()}
    try:
        chosen, _ = resolve(name, collected, lambda _: True)
    except NoValue as error:
        return (f"No value: {error}",)
    return tuple(f"{term} = {chosen[term]}" for term in sorted(chosen, key=lambda term: term != name))
