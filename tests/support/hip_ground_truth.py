"""What a trace must hold, going by the stand-in HIP runtime's ground truth."""

from support import in_order

MEMORY = {"M": "pageable", "H": "host", "D": "device", "S": "shared", "": None}
BLITS = {"__amd_rocclr_copyBuffer": "memcpy", "__amd_rocclr_fillBufferAligned": "memset"}


def raw_name(command):
    ends = "2".join(filter(None, [command["source"], command["destination"]]))
    return f"{command['name']}({ends})" if ends else command["name"]


def assert_times_are_true(run, table=None):
    """By events, which see a graph as one command."""
    table = run.trace.device if table is None else table
    assert in_order(table, "pid", "tid", "kind", "raw_name", "duration") == [
        (each["pid"], each["tid"], each["kind"], raw_name(each), each["duration"]) for each in run.executed
    ]


def assert_traffic_is_true(run):
    assert in_order(run.trace.traffic, "raw_name", "bytes", "source", "destination") == [
        (raw_name(each), each["bytes"], MEMORY[each["source"]], MEMORY[each["destination"]])
        for each in run.work.values()
        if each["kind"] in ("copy", "fill")
    ]


def _row_of(packet, work):
    """A record does not say which of a graph's copies it is for, so it has only what HSA knows."""
    name = raw_name(work)
    if work["record"] == "node" and work["kind"] != "kernel":
        name = f"hipGraphLaunch({packet['direction'] or BLITS[packet['kernel']]})"
    return packet["pid"], packet["tid"], work["kind"], name, packet["duration"]


def assert_a_row_for_each_packet(run):
    assert run.packets
    rows = run.trace.device.sort("tid", "call", "start")
    assert rows["pid", "tid", "kind", "raw_name", "duration"].rows() == [
        _row_of(each, run.work[each["pid"], each["serial"]]) for each in run.packets
    ]
    return rows
