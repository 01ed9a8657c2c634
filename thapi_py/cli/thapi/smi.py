"""``thapi smi``."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from thapi_py.base import interrupts
from thapi_py.base.errors import ThapiError
from thapi_py.cli import console, values
from thapi_py.cli.thapi import parsing
from thapi_py.cli.thapi.options import COUNT, PATH, VERSION, WATTS, parser
from thapi_py.telemetry import spyre_activity
from thapi_py.telemetry.source import HOST, Device, Settings
from thapi_py.telemetry.spyre_activity import ActivityModel
from thapi_py.views import smi as view

if TYPE_CHECKING:
    from thapi_py.telemetry.monitor import Monitor


class Command(parsing.Command):
    """Takes aiu-smi's command line: defaults from AIUSMI_OPTS, and an optional ``dmon`` before the files."""

    def split(self, ctx: parsing.Context, args: list[str]) -> tuple[list[str], list[str]]:
        preset, preset_files = self._preset(ctx)
        options, files = super().split(ctx, args)
        return preset + options, _without_dmon(files) or _without_dmon(preset_files)

    def _preset(self, ctx: parsing.Context) -> tuple[list[str], list[str]]:
        """Returns the options and files in AIUSMI_OPTS. It checks them first, so that an error names it."""
        if ctx.resilient_parsing or not (text := os.environ.get("AIUSMI_OPTS")):
            return [], []
        plain = parsing.Command(self.name, params=self.params)
        try:
            words = shlex.split(text)
            plain.make_context(self.name, words, ctx.parent)
        except (ThapiError, ValueError) as error:
            raise ThapiError(f"in AIUSMI_OPTS: {error}") from None
        return plain.split(ctx, words)


def _without_dmon(words: list[str]) -> list[str]:
    return words[1:] if words[:1] == ["dmon"] else words


def _ids(text: str) -> list[int]:
    try:
        return sorted({int(each) for each in text.split(",")})
    except ValueError:
        raise ValueError(f"{text!r} is not a list of numbers, such as 0,2") from None


def _groups(text: str) -> str:
    letters = text.upper().replace(",", "")
    if not set(letters) <= {*view.GROUPS, "A"}:
        raise ValueError(f"{text!r} has a letter that is not {', '.join(view.GROUPS)} or A")
    return letters


def smi(
    ctx: typer.Context,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="FILE", help="Spyre metric files; %BUSID stands for each bus id."),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv/--no-csv", "-s", help="Write CSV.")] = False,
    ids: Annotated[
        Sequence[int] | None,
        typer.Option("-i", "--id", parser=parser(_ids), metavar="N,...", help="Show only these devices."),
    ] = None,
    groups: Annotated[
        str,
        typer.Option(
            "-g",
            "--metric-groups",
            parser=parser(_groups),
            metavar="LETTERS",
            help="D data rates, U memory use, P pt_act, S SM activity and occupancy, B bandwidth use, A all.",
        ),
    ] = "DP",
    delay: Annotated[
        float,
        typer.Option(
            "-d",
            "--delay",
            parser=parser(values.between("0.01", "86400")),
            metavar="SECONDS",
            help="The interval, which may be a fraction.",
        ),
    ] = 1,
    count: Annotated[
        int | None,
        typer.Option("-c", "--count", parser=COUNT, metavar="N", help="End after this many intervals."),
    ] = None,
    filename: Annotated[
        str | None,
        typer.Option("-f", "--filename", metavar="PATH", help="Write to this file, not to stdout."),
    ] = None,
    idle_power: Annotated[
        float | None,
        typer.Option(
            parser=WATTS,
            metavar="WATTS",
            help="An idle Spyre's power, for pt_act.",
            show_default="20, or the model's",
        ),
    ] = None,
    llm_type: Annotated[
        Literal["decoder", "encoder"] | None,
        typer.Option(help="The kind of model, for pt_act.", show_default="decoder"),
    ] = None,
    pt_act_model: Annotated[
        Path | None,
        typer.Option(
            parser=PATH, metavar="FILE", help="Estimate pt_act with this model, from `thapi fit-pt-act`."
        ),
    ] = None,
    version: Annotated[bool, VERSION] = False,
) -> None:
    """Show each device's power, activity and data rates, a line per interval.

    As with aiu-smi, the word dmon may come before the files.

    AIUSMI_OPTS may hold any of these options and files; the command line overrides it.
    """
    from thapi_py.telemetry.monitor import Monitor

    for path in files or ():
        if not path or (os.path.exists(path) and not os.path.isfile(path)):
            ctx.fail(f"{path!r} is not a metric file")
    if pt_act_model and filename and os.path.realpath(filename) == os.path.realpath(pt_act_model):
        raise ThapiError(f"{filename} is the model of pt_act, and -f would overwrite it; name another")
    settings = Settings(
        metric_files=tuple(files or ()),
        pt_act=_activity_model(pt_act_model, llm_type, idle_power),
        # The same period as aiu-smi's, because the busy column depends on it.
        spyre_poll_period=0.1 if os.environ.get("FLEX_DEVICE") == "VF" else 0.01,
        reads_host_power=False,  # it has no column, and must not pass for a device's
    )
    with _ending_quietly(), contextlib.closing(Monitor(settings)) as monitor:
        try:
            output = _output(filename, monitor.devices)
            shown = _select(monitor, ids)
            columns = view.columns(groups) if shown else view.HOST_COLUMNS
            _watch(monitor, shown, view.Csv(columns) if as_csv else view.Text(columns), output, delay, count)
        except BrokenPipeError:
            raise
        except OSError as error:
            target = "stdout" if filename is None else repr(filename)
            raise ThapiError(f"cannot write to {target}: {error.strerror}") from None


def _activity_model(path: Path | None, llm_type: str | None, idle_power: float | None) -> ActivityModel:
    if path and llm_type:  # no error, since one may come from AIUSMI_OPTS
        console.log.warning("--pt-act-model replaces the curve of --llm-type")
    model = spyre_activity.load(path) if path else spyre_activity.SHIPPED[llm_type or "decoder"]
    return model if idle_power is None else model._replace(idle_power=idle_power)


@contextlib.contextmanager
def _ending_quietly() -> Iterator[None]:
    """Ctrl-C, SIGTERM and a closed pipe are the ordinary ways to end a monitor, and no failure."""
    try:
        yield
    except BrokenPipeError:
        pass
    except KeyboardInterrupt:
        if interrupts.last == signal.SIGHUP:
            raise


def _watch(
    monitor: Monitor,
    shown: list[view.Listed],
    layout: view.Csv | view.Text,
    output: int,
    delay: float,
    count: int | None,
) -> None:
    console.write_all(output, layout.heading(shown).encode())
    for number, reading in enumerate(monitor.readings(delay, threading.Event()), 1):
        now = time.localtime()
        host = reading.get(HOST, {})
        lines = [layout.line(each.id, now, reading[each.name] | host) for each in shown]
        for note in monitor.new_notes():
            console.log.warning("%s", note)
        console.write_all(output, "".join(lines or [layout.line(None, now, host)]).encode())
        if number == count:
            return


def _select(monitor: Monitor, ids: Sequence[int] | None) -> list[view.Listed]:
    """Returns the devices to show, and drops the others from the monitor."""
    from thapi_py.telemetry.spyre import Spyre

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
    """Returns the descriptor to write to."""
    from thapi_py.telemetry.spyre import Spyre

    if path is None:
        return 1
    if _is_metric_file(path, [device.path for device in devices if isinstance(device, Spyre)]):
        raise ThapiError(f"{path} is a metric file, and -f would overwrite it; name another")
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)


def _is_metric_file(path: str, watched: list[str]) -> bool:
    from thapi_py.telemetry import spyre_file

    if os.path.realpath(path) in map(os.path.realpath, watched):
        return True
    if not os.path.isfile(path):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(4)
        return start[1:] == spyre_file.MAGIC[1:] or start == bytes(4)
    return False
