"""Writes Level Zero calls with the events and fields that upstream's iprof gives them."""

import itertools
import struct
from contextlib import contextmanager

from support.ctf_writer import TraceWriter

NOT_READY = 1
DEVICE_LOST = 0x70000001
DEVICE = 0xD0


def packed(size, *members):
    """A struct of that size. Each member is an offset, a format and values."""
    data = bytearray(size)
    for offset, layout, *values in members:
        struct.pack_into(f"<{layout}", data, offset, *values)
    return bytes(data)


class ZeWriter(TraceWriter):
    def __init__(self):
        super().__init__()
        self.handles = itertools.count(0x5000, 0x10)

    @contextmanager
    def inside(self, function, outputs=None, status=0, **arguments):
        self.event(f"lttng_ust_ze:{function}_entry", **arguments)
        tid = self.tid
        yield
        self.tid = tid
        self.event(f"lttng_ust_ze:{function}_exit", zeResult=status, **outputs or {})

    def call(self, function, outputs=None, status=0, **arguments):
        with self.inside(function, outputs, status, **arguments):
            pass

    def create(self, function, output, **arguments):
        handle = next(self.handles)
        self.call(function, {output: handle}, **arguments)
        return handle

    def device(self, handle=DEVICE, ns_per_tick=1, bits=32, uuid=(66, 0), parent=None):
        properties = packed(368, (0, "I", 3), (80, "QII", ns_per_tick, 36, bits), (96, "QQ", *uuid))
        event, handles = ("subdevice", {"hDevice": parent, "hSubDevice": handle})
        if parent is None:
            event, handles = ("device", {"hDevice": handle})
        self.event(f"lttng_ust_ze_properties:{event}", **handles, pDeviceProperties_val=properties)

    def timer(self, ticks, at=None):
        self.event("lttng_ust_ze_properties:device_timer", at, hDevice=DEVICE, deviceTimestamp=ticks)

    def queue(self, ordinal=0, index=0):
        description = packed(40, (16, "II", ordinal, index))
        return self.create("zeCommandQueueCreate", "phCommandQueue_val", hDevice=DEVICE, desc_val=description)

    def regular_list(self, device=DEVICE):
        description = packed(24, (16, "I", 7))
        return self.create("zeCommandListCreate", "phCommandList_val", hDevice=device, desc_val=description)

    def immediate_list(self, device=DEVICE, ordinal=0, index=0):
        description = packed(40, (16, "II", ordinal, index))
        return self.create(
            "zeCommandListCreateImmediate", "phCommandList_val", hDevice=device, altdesc_val=description
        )

    def kernel(self, name, handle=None, simd=32):
        handle = handle or next(self.handles)
        with self.inside("zeKernelCreate", {"phKernel_val": handle}, desc__pKernelName_val=name):
            properties = packed(96, (40, "I", simd))
            self.event("lttng_ust_ze_properties:kernel", hKernel=handle, pKernelProperties_val=properties)
        return handle

    def allocate(self, kind, address, size, status=0):
        self.call(f"zeMemAlloc{kind}", {"pptr_val": address}, status, size=size)

    def append(self, command, command_list, event, **arguments):
        with self.inside(f"zeCommandListAppend{command}", hCommandList=command_list, **arguments):
            self.event("lttng_ust_ze_profiling:event_profiling", hEvent=event)

    def launch(self, command_list, event, kernel, groups=(1, 1, 1)):
        groups = struct.pack("<3I", *groups)
        self.append("LaunchKernel", command_list, event, hKernel=kernel, pLaunchFuncArgs_val=groups)

    def copy(self, command_list, event, source, destination, size=1):
        self.append("MemoryCopy", command_list, event, dstptr=destination, srcptr=source, size=size)

    def executing(self, queue, *lists, status=0):
        return self.inside(
            "zeCommandQueueExecuteCommandLists",
            None,
            status,
            hCommandQueue=queue,
            phCommandLists_vals=[*lists],
        )

    def execute(self, queue, *lists, status=0):
        with self.executing(queue, *lists, status=status):
            pass

    def result(self, event, ticks, start=1000, status=0, timestamp_status=0, at=None):
        self.event(
            "lttng_ust_ze_profiling:event_profiling_results",
            at,
            hEvent=event,
            status=status,
            timestampStatus=timestamp_status,
            globalStart=start,
            globalEnd=start + ticks,
        )

    def reset(self, event, ticks, **result):
        with self.inside("zeEventHostReset", hEvent=event):
            self.result(event, ticks, **result)

    def signal(self, event):
        self.call("zeEventHostSignal", hEvent=event)
