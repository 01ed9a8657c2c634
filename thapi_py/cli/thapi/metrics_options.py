"""The options of ``thapi metrics`` once parsed, and which of them go together."""

from __future__ import annotations

from dataclasses import dataclass

from thapi_py.base.errors import ThapiError

_FLAGS = {
    "profile": "-p",
    "metrics": "-m",
    "time_only": "--time-only",
    "num_replays": "-n",
    "timeout": "--timeout",
    "arch": "--arch",
    "device": "--device",
    "peak_bandwidth": "--peak-bandwidth",
    "clock_control": "--clock-control",
    "cpu": "--cpu",
}
_FOR_GPU_COUNTERS = ("arch", "device", "peak_bandwidth", "clock_control")
_REFUSED = {
    "--from": ("num_replays", "timeout", "cpu", "clock_control"),
    "--cpu": ("profile", "metrics", "time_only", "num_replays", *_FOR_GPU_COUNTERS),
    "--time-only": _FOR_GPU_COUNTERS,
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """A field for each option that affects a measurement. ``source`` is ``--from``."""

    profile: str | None
    metrics: list[str] | None
    time_only: bool
    source: str | None
    kernel: str | None
    num_replays: int | None
    aggregate: bool
    top: int | None
    output: str | None
    no_counters: bool
    timeout: float | None
    arch: str | None
    device: str | None
    peak_bandwidth: float | None
    clock_control: str | None
    cpu: bool
    group: str | None
    cpus: str | None

    def check(self) -> None:
        """Raises ThapiError for options that do not go together."""
        modes = {"--from": self.source, "--cpu": self.cpu, "--time-only": self.time_only}
        for mode in filter(modes.get, modes):
            for name in _REFUSED[mode]:
                if getattr(self, name):
                    raise ThapiError(f"{_FLAGS[name]} does not go with {mode}; leave one out")
        if (self.group or self.cpus) and not self.cpu:
            raise ThapiError("-g and -C are for CPU regions; add --cpu")
