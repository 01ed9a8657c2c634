"""Where our report differs from upstream's on purpose. docs/reference/upstream.md gives the reasons.

A report is a list of (heading, lines) sections. Each function turns upstream's into what we must print.
"""

import re


def parse(text):
    blocks = text.split("\n\n")[:-1]
    return [(heading, table.split("\n")) for heading, table in zip(blocks[::2], blocks[1::2], strict=True)]


def cells(line):
    return [cell.strip() for cell in line.split("|")]


def one_device_is_counted_once(report):
    return [
        (re.sub(r"\d+ Devices \| \d+ Subdevices", "1 Devices | 1 Subdevices", heading), lines)
        for heading, lines in report
    ]


def ties_are_ordered_by_name(report):
    """Only among rows whose totals print alike and are exact: counts of bytes, and zeros."""

    def ordered(heading, rows):
        totals = [cells(row)[1] for row in rows]
        exact = heading.startswith("Explicit")
        ranks = [totals.index(t) if exact or t in ("", "0ns") else i for i, t in enumerate(totals)]
        return [
            row
            for _, _, row in sorted((rank, cells(row)[0], row) for rank, row in zip(ranks, rows, strict=True))
        ]

    return [(heading, [lines[0], *ordered(heading, lines[1:-1]), lines[-1]]) for heading, lines in report]


def a_share_of_nothing_is_blank(report):
    return [(heading, [line.replace("nan%", "    ") for line in lines]) for heading, lines in report]


def threads_are_in_order(report):
    titles = [heading.split(" | ")[0] for heading, _ in report]

    def position(section):
        heading = section[0]
        numbers = [int(each) for each in re.findall(r": (\d+) ", heading)]
        return titles.index(heading.split(" | ")[0]), [*numbers, 2**64]

    return sorted(report, key=position)


def check(ours, theirs, differences):
    """Every named difference must be needed, so that the list cannot go stale."""
    expected = parse(theirs)
    for difference in differences:
        changed = difference(expected)
        assert changed != expected, f"{difference.__name__} changes nothing"
        expected = changed
    assert parse(ours) == expected
