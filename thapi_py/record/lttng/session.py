"""Sets up an LTTng session, watches it while the program runs, and drains it at the end.

The rings' positions tell at once when all data has reached the disk, and when a ring is stuck: a process that
dies in the middle of an event leaves a hole that LTTng 2.13 never reads past, and never reports.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.record import linux
from thapi_py.record.lttng.daemon import Daemon
from thapi_py.record.lttng.reserve import Reserve
from thapi_py.record.lttng.rings import SUBBUFFERS, subbuffer_size, writers
from thapi_py.store import polls, recovery, ring_files, staged
from thapi_py.store.condensed import pieces
from thapi_py.store.ring_files import CHANNEL, Positions, RingFiles, Tail

_NAME = "thapi"

# Finite, because with the consumer dead an endless wait would hang the program for good.
_BLOCKING_MICROSECONDS = 2_000_000
# Without regular metadata flushes, a job that is killed outright leaves streams that nothing can decode.
_METADATA_FLUSH_MICROSECONDS = 75_000
# Limits the events that are lost with the rings, as when a node crashes. An empty ring is not flushed, so
# an idle trace does not grow.
_FLUSH_MICROSECONDS = 3_000_000
_STUCK_SECONDS = 5.0
_PAGES = 2 * mmap.PAGESIZE  # a packet is padded to a page


@dataclass(frozen=True)
class EventRule:
    pattern: str
    excluded: list[str]


def _enabling(rules: list[EventRule], channel: tuple[str, ...]) -> Iterator[list[str]]:
    """Yields the commands that choose what a channel records."""
    yield ["add-context", *channel, "--type=vpid", "--type=vtid"]
    if plain := [rule.pattern for rule in rules if not rule.excluded]:
        yield ["enable-event", *channel, ",".join(plain)]
    # An exclusion names its provider, so it does no harm to the other rules.
    if excluded := [pattern for rule in rules for pattern in rule.excluded]:
        patterns = ",".join(rule.pattern for rule in rules if rule.excluded)
        yield ["enable-event", *channel, patterns, f"--exclude={','.join(excluded)}"]


class Session:
    """An LTTng session. ``problems`` has a message per loss; ``removed`` says the output was deleted."""

    def __init__(self, daemon: Daemon, home: Path, output: Path, max_size: int | None = None) -> None:
        self.problems: list[str] = []
        self.removed = False
        self.ended_early: str | None = None  # the message that says why
        self._daemon = daemon
        self._home = home
        self._output = output
        self.rings = RingFiles(home / ring_files.FOLDER_NAME)
        self._cpus = os.sysconf("SC_NPROCESSORS_CONF")
        self._file_limit = linux.file_size_limit()
        room = min(max_size or sys.maxsize, shutil.disk_usage(output.parent).free // 8)
        self._subbuffer = subbuffer_size(home, self._cpus, self._file_limit, room)
        self.least_free = 2 * self._subbuffer * SUBBUFFERS * self._cpus  # on the disk, to go on recording
        self.written = 0  # by the rings' positions, which count a flushed sub-buffer as full
        self._full_since: dict[tuple[Path, int], float] = {}
        self._recording = False
        self._reserve = Reserve(output.parent)

    def start(self, rules: list[EventRule], piece_size: Callable[[int], int]) -> None:
        """``piece_size`` gives that of a stream's files, for a number of CPUs. A piece can be removed."""
        piece = max(min(piece_size(self._cpus), self._file_limit or 2**62), self._subbuffer)
        # Processes claim their pids for the trace here: see tracepoints/runtime/pids.c.
        (self._home / "pids").mkdir()
        with contextlib.suppress(FileNotFoundError):  # a kernel without pid namespaces
            (self._home / "pids" / "namespace").symlink_to(os.readlink("/proc/self/ns/pid"))
        polls.prepare(self._home)
        format_ = ["--trace-format=ctf-1.8"] if self._daemon.version() >= (2, 15) else []
        session = ("--userspace", f"--session={_NAME}")
        create = ["create", _NAME, f"--output={self._output}", f"--shm-path={self.rings.folder}", *format_]
        make_channel = [
            "enable-channel",
            *session,
            f"--blocking-timeout={_BLOCKING_MICROSECONDS}",
            f"--subbuf-size={self._subbuffer}",
            f"--num-subbuf={SUBBUFFERS}",
            f"--switch-timer={_FLUSH_MICROSECONDS}",
            f"--tracefile-size={piece}",
            CHANNEL,
        ]
        tune_metadata = [
            "enable-channel",
            *session,
            f"--subbuf-size={self._subbuffer // 2}",  # so that it fits wherever a ring does
            f"--switch-timer={_METADATA_FLUSH_MICROSECONDS}",
            "metadata",
        ]
        choose, begin = list(_enabling(rules, (*session, f"--channel={CHANNEL}"))), ["start", _NAME]
        self._daemon.await_start()
        try:
            self._daemon.lttng([create], [make_channel], [tune_metadata], choose, [begin])
        except ThapiError as error:
            if "channel name" not in str(error):  # LTTng 2.16 has no way to tune that channel
                raise
            self._daemon.lttng(choose, [begin])
        self._recording = True

    def watch(self, before_stop: Callable[[], object] = lambda: None) -> None:
        """Ends a recording that cannot continue, so that the program does not block on it at every call."""
        if self._recording and (trouble := self._trouble()):
            self.ended_early = f"recording ended before the program did, because {trouble}"
            before_stop()
            self.stop()
        elif self._recording:
            with contextlib.suppress(OSError):  # the runs then stay in their slots
                polls.reap(self._home)

    def _trouble(self) -> str | None:
        try:
            free = shutil.disk_usage(self._output).free
        except FileNotFoundError:
            return f"{self._output} was removed"
        if not (self._home / ".lttng").is_dir():
            return f"LTTng's files in {self._home} were removed; keep whatever cleans up away from them"
        limited = self._file_limit is not None
        cure = f"raise `ulimit -f`, which limits files to {self._file_limit:,} bytes" if limited else None
        if self._daemon.lacks_rings():
            cure = cure or f"check the room in {self._home.parent}, and `ulimit -n` and `ulimit -v`"
            return f"LTTng could not create its buffers; {cure}"
        if not self._daemon.is_alive():
            return "the LTTng daemon died" + (f"; {cure}" if cure else "")
        ring_size = self._subbuffer * SUBBUFFERS
        if free < self.least_free:
            return (
                f"the disk of {self._output.parent.parent} was nearly full; set THAPI_TMPDIR to a larger one"
            )
        now, positions = time.monotonic(), self.rings.positions()
        self.written = sum(each.written for each in positions.values())
        self._full_since = {
            (ring, saved): self._full_since.get((ring, saved), now)
            for ring, (written, saved) in positions.items()
            if written - saved > ring_size - self._subbuffer
        }
        if any(now - since > _STUCK_SECONDS for since in self._full_since.values()):
            return "LTTng stopped saving events: its consumer died, or a process was killed while writing one"
        return None

    def stop(self, expects_writers: bool = False) -> None:
        """Ends the session, kills the daemon, and saves everything that it can in the output folder."""
        if self._recording:
            self._recording = False
            before = self.rings.positions()
            self._make_room(before)
            # A process may end or start while the session stops, so look for writers before and after.
            survivors = writers(self.rings.folder)
            # If the daemon fails us now, what it has not saved is still in the rings.
            with contextlib.suppress(ThapiError):
                # A plain `lttng stop` would wait for good for a ring that is stuck.
                if before:  # or else no process has connected
                    self._daemon.lttng([["stop", "--no-wait", _NAME]])
                survivors |= writers(self.rings.folder)
                self._drain()
            self._daemon.kill()
            self._reserve.release()
            if not self.ended_early and not expects_writers:
                self._note_survivors(len(survivors))
            self.removed = self._output_is_gone()
            if not self.removed:
                unsaved = {ring: tail for ring, tail in self.rings.tails(before).items() if any(tail[1:])}
                # Restore the metadata first, since no event can be read without it.
                with contextlib.suppress(OSError):  # on a full disk, keep the consumer's copy
                    staged.restore_metadata(self._output, self.rings)
                self._recover(unsaved)
                self._remove_if_eventless()
        self._daemon.kill()

    def _make_room(self, positions: dict[Path, Positions]) -> None:
        """Allocates disk for the events in the rings, as the consumer silently drops what it cannot write."""
        sizes = {
            pieces.last_of(self._output / ring): each.written - each.saved for ring, each in positions.items()
        }
        lacking = sum(
            size
            for stream, size in sizes.items()
            if size > 0 and not self._reserve.make_room(stream, size + _PAGES)
        )
        if lacking:
            self.problems.append(f"the disk had no room for the last {lacking:,} bytes of events")

    def _note_survivors(self, count: int) -> None:
        if count:
            self.problems.append(
                f"{count:,} traced {'process was' if count == 1 else 'processes were'} still running when "
                "the program ended; any later call is missing, and one under way counts as never returned; "
                "make the program wait for its children"
            )

    def _output_is_gone(self) -> bool:
        """Returns whether the output folder, or the streams that the consumer wrote in it, were removed."""
        if any(each.saved for each in self.rings.positions().values()):
            return not any(self._output.glob(f"ust/uid/*/*/{CHANNEL}_*"))
        return not self._output.is_dir()

    def _drain(self) -> None:
        previous, since = None, time.monotonic()
        while time.monotonic() - since < 0.02:
            positions = self.rings.positions()
            if all(each.saved >= each.written for each in positions.values()):
                break
            if positions != previous:
                previous, since = positions, time.monotonic()
            time.sleep(0.001)

    def _recover(self, unsaved: dict[Path, Tail]) -> None:
        """Appends to the streams what the consumer left in the rings."""
        for stream, tail in unsaved.items():
            try:
                staged.append(self._output, stream, tail)
            except OSError as error:
                self.problems.append(f"the last events of {stream.name} could not be saved: {error.strerror}")
        try:
            polls.save(polls.held(self._home), self._output)
        except OSError as error:
            self.problems.append(f"the last polls could not be saved: {error.strerror}")
        self.problems += recovery.lost_in_holes(sum(tail.unreadable for tail in unsaved.values()))

    def _remove_if_eventless(self) -> None:
        """Removes a trace that declares no events.

        A lone process that got only halfway through connecting leaves metadata that would look truncated.
        """
        copies = [
            *self._output.glob("ust/uid/*/*/metadata"),
            *self.rings.folder.glob("*/ust/uid/*/*/metadata"),
        ]
        with contextlib.suppress(OSError):
            if len(copies) > 1 and not any(b"event {" in each.read_bytes() for each in copies):
                shutil.rmtree(self._output / "ust")
