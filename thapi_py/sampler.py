"""``Sampler``, the public class that samples telemetry in a background thread."""

from __future__ import annotations

import contextlib
import socket
import sys
import threading
from typing import TYPE_CHECKING, Self

from thapi_py.base.errors import ThapiError
from thapi_py.telemetry.monitor import Monitor
from thapi_py.telemetry.series import Sample, epoch_offset, series
from thapi_py.telemetry.source import Settings

if TYPE_CHECKING:
    import polars as pl

_PATIENCE_SECONDS = 5.0


class Sampler:
    """Samples the host and its devices every ``interval`` seconds during a ``with`` block."""

    def __init__(self, interval: float = 0.2) -> None:
        if (
            isinstance(interval, bool)
            or not isinstance(interval, int | float)
            or not 0.001 <= interval <= 86400
        ):
            raise ThapiError(f"{interval!r} is not an interval; give seconds, from 0.001 to 86400")
        self._interval = float(interval)
        self._taken: list[Sample] = []
        self._offset = 0
        self._opened, self._stop = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="thapi-sampler", daemon=True)

    def __enter__(self) -> Self:
        if self._thread.ident is not None:
            raise ThapiError("a Sampler serves one block; make another")
        self._offset = epoch_offset()
        self._thread.start()
        try:
            if not self._opened.wait(4 * _PATIENCE_SECONDS):
                _say("a device does not answer, so sampling has not begun")
        except BaseException:
            self._stop.set()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(_PATIENCE_SECONDS)
        if self._thread.is_alive():
            _say("a device does not answer, so the last samples are missing")

    @property
    def samples(self) -> pl.DataFrame:
        """A row per value so far, as in a trace's ``samples``."""
        import polars as pl

        from thapi_py.tables.schemas import SAMPLES

        host = socket.gethostname()
        rows = [
            (host, device, metric, sample.time + self._offset, value)
            for sample in list(self._taken)
            for device, values in sample.reading.items()
            for metric, value in values.items()
        ]
        return pl.DataFrame(rows, SAMPLES, orient="row").sort("time", "device", "metric")

    def summary(self) -> pl.DataFrame:
        """A row per device and metric, with its mean and peak so far. The rows of ``pwr`` have the energy."""
        from thapi_py.analysis.telemetry import summary
        from thapi_py.ingest.telemetry import condensed

        return summary(condensed(self.samples), per_host=True).drop("hosts")

    def _run(self) -> None:
        try:
            with contextlib.closing(Monitor(Settings())) as monitor:
                for sample in series(monitor, self._interval, self._stop):
                    if sample.replaces_last:
                        self._taken[-1] = sample
                    else:
                        self._taken.append(sample)
                    for note in monitor.new_notes():
                        _say(note)
                    self._opened.set()
        finally:
            self._opened.set()


def _say(note: str) -> None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # stderr may be closed, or None
        sys.stderr.write(f"thapi_py: {note}\n")
