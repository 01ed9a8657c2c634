"""``thapi smi``."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import threading
import time

from thapi_py.base.errors import ThapiError
from thapi_py.cli import console
from thapi_py.cli.thapi import smi_options
from thapi_py.telemetry import spyre_file
from thapi_py.telemetry.monitor import Monitor
from thapi_py.telemetry.source import HOST, Device, Settings
from thapi_py.telemetry.spyre import Spyre
from thapi_py.views import smi as view

SUMMARY = "show each device's power, activity and data rates, a line per interval"


def add_to(parser: argparse.ArgumentParser) -> None:
    # A subcommand's parser cannot take options between dmon and the files, so it passes every word on.
    parser.add_argument("words", nargs=argparse.REMAINDER)
    parser.prefix_chars = "\0"
    parser.set_defaults(run=_smi)


def _smi(arguments: argparse.Namespace) -> int:
    options = smi_options.parse(arguments.words, SUMMARY)
    settings = Settings(
        metric_files=tuple(options.files),
        idle_power=options.idle_power,
        llm_type=options.llm_type,
        # As aiu-smi polls, since busy depends on it.
        spyre_poll_period=0.1 if os.environ.get("FLEX_DEVICE") == "VF" else 0.01,
        reads_host_power=False,  # it has no column, and must not pass for a device's
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # These are the ordinary ways to end a monitor, and no failure.
    with (
        contextlib.suppress(KeyboardInterrupt, BrokenPipeError),
        contextlib.closing(Monitor(settings)) as monitor,
    ):
        try:
            _watch(monitor, options, _output(options.filename, monitor.devices))
        except BrokenPipeError:
            raise
        except OSError as error:
            target = "stdout" if options.filename is None else repr(options.filename)
            raise ThapiError(f"cannot write to {target}: {error.strerror}") from None
    return 0


def _watch(monitor: Monitor, options: argparse.Namespace, output: int) -> None:
    shown = _choose(monitor, options.id)
    columns = view.columns(options.metric_groups) if shown else view.HOST_COLUMNS
    layout = view.Csv(columns) if options.csv else view.Text(columns)
    console.write_all(output, layout.heading(shown).encode())
    for count, reading in enumerate(monitor.readings(options.delay, threading.Event()), 1):
        now = time.localtime()
        host = reading.get(HOST, {})
        lines = [layout.line(each.id, now, reading[each.name] | host) for each in shown]
        for note in monitor.new_notes():
            console.log.warning("%s", note)
        console.write_all(output, "".join(lines or [layout.line(None, now, host)]).encode())
        if count == options.count:
            return


def _choose(monitor: Monitor, ids: list[int] | None) -> list[view.Listed]:
    """Leaves the monitor with the host and the chosen devices."""
    devices = [device for device in monitor.devices if device.name != HOST]
    if not devices:
        console.log.warning("no device found; looked for %s", "; ".join(monitor.looked_for))
    for each in ids or ():
        if not 0 <= each < len(devices):
            console.log.warning("skipping id %d: the number of devices is %d", each, len(devices))
    shown = []
    for position, device in enumerate(devices):
        if ids is None or position in ids:
            shown.append(view.Listed(position, device.name, device.description, isinstance(device, Spyre)))
        else:
            monitor.drop(device)
    return shown


def _output(path: str | None, devices: list[Device]) -> int:
    if path is None:
        return 1
    if _is_metric_file(path, [device.path for device in devices if isinstance(device, Spyre)]):
        raise ThapiError(f"{path} is a metric file, and -f would overwrite it; name another")
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)


def _is_metric_file(path: str, watched: list[str]) -> bool:
    if os.path.realpath(path) in map(os.path.realpath, watched):
        return True
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(4)
        return start[1:] == spyre_file.MAGIC[1:] or start == bytes(4)
    return False
