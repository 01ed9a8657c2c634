"""What a trace must show, given the stand-in Level Zero driver's ground truth (fixtures/ze/stand_in.h)."""

import json
from collections import Counter, defaultdict
from fractions import Fraction
from math import floor
from operator import itemgetter

IDENTITY = ("pid", "name", "kind", "device", "subdevice", "error")
MEMORY = {"M": "pageable", "H": "host", "D": "device", "S": "shared", "": None}

# By the ground truth's kind: the table's kind, and the name.
COMMANDS = {
    "kernel": ("kernel", "{name}"),
    "copy": ("copy", "zeMemoryCopy({source}{destination})"),
    "region": ("copy", "zeMemoryCopyRegion({source}{destination})"),
    "fill": ("fill", "zeMemoryFill({destination})"),
    "barrier": ("barrier", "zeCommandListAppendBarrier"),
    "ranges_barrier": ("barrier", "zeCommandListAppendMemoryRangesBarrier"),
    "timestamp": ("other", "zeCommandListAppendWriteGlobalTimestamp"),
    "graph": ("other", "zeCommandListAppendGraphExp"),
    "query": ("other", "zeCommandListAppendQueryKernelTimestamps"),
}


def name_of(command):
    return COMMANDS[command["kind"]][1].format(**command)


def in_order_of(key, items):
    groups = defaultdict(list)
    for item in items:
        groups[item["pid"], item[key]].append(item)
    return [groups[each] for each in sorted(groups)]


def is_the_tracers(command):
    """Workloads query timestamps into shared memory, and each of their barriers is given an event."""
    if command["kind"] == "query":
        return command["destination"] != "S"
    return command["kind"] == "barrier" and not command["signals"]


class GroundTruth:
    """``commands`` are the executions of the program's own commands."""

    def __init__(self, path, traced=True):
        records = defaultdict(list)
        for line in path.read_text().splitlines():
            record = json.loads(line)
            records[record["record"]].append(record)
        self.devices = {each["device"]: each for each in records["device"]}
        self.most_live_events = max((each["live"] for each in records["events"]), default=0)
        self.most_device_memory = max((each["bytes"] for each in records["memory"]), default=0)
        self.stalls = [each["function"] for each in records["stall"]]
        self.captured = [(each["kind"], each["signals"]) for each in records["captured"]]
        self.commands = [each for each in records["command"] if not (traced and is_the_tracers(each))]
        self.added_barriers = sum(
            each["kind"] == "barrier" for each in records["command"] if is_the_tracers(each)
        )

    def device_id(self, name):
        uuid = bytes.fromhex(self.devices[name]["uuid"])
        return (int.from_bytes(uuid[:8], "little") + int.from_bytes(uuid[8:], "little")) % 2**64

    def identity(self, command):
        """As the columns of IDENTITY."""
        root, _, sub = command["device"].partition(".")
        subdevice = self.device_id(command["device"]) if sub else None
        kind = COMMANDS[command["kind"]][0]
        return command["pid"], name_of(command), kind, self.device_id(root), subdevice, False

    def duration(self, command):
        exact = Fraction(command["ticks"] * 10**9, self.devices[command["device"]]["hz"])
        return floor(exact + Fraction(1, 2))

    def assert_traffic(self, trace):
        expected = Counter(
            (each["pid"], name_of(each), each["bytes"], MEMORY[each["source"]], MEMORY[each["destination"]])
            for each in self.commands
            if each["kind"] in ("copy", "region", "fill")
        )
        transfers = trace.traffic.drop_nulls("destination")  # a prefetch has no ends, and is no command
        assert Counter(transfers.select("pid", "name", "bytes", "source", "destination").rows()) == expected

    def assert_timings(self, trace, may_lose=()):
        """Each call that submitted work has a row per command, with the ground truth's duration.

        ``may_lose`` has the commands whose durations may be null, numbered from 0 in the order of appending.
        """
        serials = sorted({each["serial"] for each in self.commands})
        optional = {serials[number] for number in may_lose}
        submissions = in_order_of("submission", self.commands)
        calls = in_order_of("call", trace.device.iter_rows(named=True))
        for number, (commands, rows) in enumerate(zip(submissions, calls, strict=True)):
            found = Counter((itemgetter(*IDENTITY)(row), row["duration"]) for row in rows)
            for command in sorted(commands, key=lambda each: each["serial"] in optional):
                row = self.identity(command), self.duration(command)
                if not found[row] and command["serial"] in optional:
                    row = self.identity(command), None
                assert found[row], (
                    f"command {serials.index(command['serial'])} has no row {row} among {[*found.elements()]}"
                )
                found[row] -= 1
            assert len(rows) == len(commands), f"submission {number}: too many rows"

    def assert_agrees(self, trace, may_lose=()):
        self.assert_timings(trace, may_lose)
        self.assert_traffic(trace)
        assert_losses_counted(trace)

    def assert_agrees_in_any_order(self, trace):
        """For programs with threads, whose calls and appends can be in different orders."""
        assert Counter(trace.device.select("name", "duration").rows()) == Counter(
            (name_of(each), self.duration(each)) for each in self.commands
        )
        assert trace.diagnostics.rows() == []


def assert_losses_counted(trace):
    assert set(trace.diagnostics["name"]) <= {"commands_without_timing"}, trace.diagnostics.rows()
    assert trace.diagnostics["count"].sum() == trace.device["duration"].null_count()
