"""A HIP program on Level Zero, as THAPI's public report of July 2023 tallies it.

The figures are that report's, less its two faults: it counted three barriers that never ran, and
printed a Min of zero as a blank. Each table is a heading and rows of cells, as ``section`` gives them.
"""

from support.upstream_differences import cells, parse

BACKEND_LEVEL = "ze:1,hip:0"
TITLES = ["BACKEND_HIP", "BACKEND_ZE", "Device profiling", "Explicit memory traffic (BACKEND_ZE)"]

HIP_HEADING = "BACKEND_HIP | 1 Hostnames | 1 Processes | 1 Threads | "
ZE_HEADING = "BACKEND_ZE | 1 Hostnames | 1 Processes | 3 Threads | "

DEVICE_HEADING = "Device profiling | 1 Hostnames | 1 Processes | 1 Threads | 1 Devices | 1 Subdevices | "
DEVICE = [
    ["Name", "Time", "Time(%)", "Calls", "Average", "Min", "Max"],
    ["zeCommandListAppendBarrier", "37.02us", "54.19%", "58", "638.34ns", "416ns", "2.39us"],
    ["addOne", "13.00us", "19.03%", "2", "6.50us", "2.81us", "10.19us"],
    ["zeMemoryCopy(MD)", "10.82us", "15.83%", "3", "3.61us", "3.43us", "3.95us"],
    ["zeMemoryCopy(SM)", "3.43us", "5.02%", "1", "3.43us", "3.43us", "3.43us"],
    ["zeMemoryCopy(DM)", "3.02us", "4.41%", "1", "3.02us", "3.02us", "3.02us"],
    ["zeCommandListAppendWriteGlobalTimestamp", "1.04us", "1.52%", "1", "1.04us", "1.04us", "1.04us"],
    ["Total", "68.33us", "100.00%", "66"],
]

TRAFFIC_HEADING = "Explicit memory traffic (BACKEND_ZE) | 1 Hostnames | 1 Processes | 1 Threads | "
TRAFFIC = [
    ["Name", "Byte", "Byte(%)", "Calls", "Average", "Min", "Max"],
    ["zeMemoryCopy(SM)", "8B", "44.44%", "1", "8.00B", "8B", "8B"],
    ["zeMemoryCopy(MD)", "6B", "33.33%", "3", "2.00B", "1B", "4B"],
    ["zeMemoryCopy(DM)", "4B", "22.22%", "1", "4.00B", "4B", "4B"],
    ["Total", "18B", "100.00%", "5"],
]

# Commands that give those tables. Of the barriers, the report fixes only the count, the sum of 712
# ticks, the extremes, and the 10 and 12 ticks of the reused event.
NS_PER_TICK = 52
REUSED_EVENT_TICKS = (10, 12)  # in each of its three lives
OTHER_BARRIER_TICKS = [8, 46] + [12] * 42 + [11] * 8
KERNEL_TICKS = [54, 196]
COPIES = [("MD", 1, 66), ("MD", 1, 66), ("MD", 4, 76), ("SM", 8, 66), ("DM", 4, 58)]  # ends, bytes, ticks
TIMESTAMP_TICKS = 20


def section(report, heading):
    """The cells of the table under that heading, in the text of a tally."""
    return [[cell for cell in cells(line) if cell] for line in dict(parse(report))[heading]]
