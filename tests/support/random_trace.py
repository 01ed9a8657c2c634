"""Seeded traces with every field type and layout, and what a reader must find in them."""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from support.ctf_writer import Choice, Integer, Layout, Single, TraceWriter
from thapi_py.reader.plan import Field, Part, Record, signed, text

PROVIDER = "lttng_ust_opencl"
FIELDS = Record(
    ["other:fields*"],
    {
        "narrow": signed("narrow"),
        "wide": Field("wide"),
        "real": Field("real", format="g"),
        "single": Field("single", format="g"),
        "name": text("name"),
        "chars": text("chars"),
        "second": Field("items", Part.ELEMENT, 1),
        "third": Field("fixed", Part.ELEMENT, 2, format="l"),
        "member": Field("raw", Part.BYTES, 1, 2),
        "each": Field("items", Part.EACH),
        "last": signed("last"),
    },
)


@dataclass
class Expected:
    calls: list = field(default_factory=list)  # pid, tid, name, start, duration, depth, result
    fields: list = field(default_factory=list)  # time, then the columns of FIELDS
    losses: Counter = field(default_factory=Counter)


def random_trace(seed, steps=400, host="node"):
    """Twelve seeds in a row have every combination of header, byte order and alignment."""
    rng = random.Random(seed)
    header = ("plain", "compact", "large")[seed % 3]
    layout = Layout(header, ("le", "be")[seed % 2], seed % 4 > 1, rng.choice([0, 40]), rng.random() < 0.5)
    trace, expected = TraceWriter(host, rng.choice([3, 20, 100]), layout), Expected()
    stacks, places, used = defaultdict(list), {}, set()
    for _ in range(steps):
        thread = trace.pid, trace.tid = rng.randint(1, 2), rng.randint(1, 3)
        now = trace.now + rng.choices([0, 1, 1000, 2**26, 2**31, 2**33], [12, 6, 6, 2, 1, 1])[0]
        # Streams have no order among equal times, so a thread moves only once time has passed.
        last_time, last_cpu = places.get(thread, (None, None))
        trace.cpu = last_cpu if last_time == now else rng.choice([0, 1, 2, 10])
        places[thread] = now, trace.cpu
        if trace.cpu in used and rng.random() < 0.03:
            events, packets = rng.choice([(7, 0), (0, 2), (1, 1)])
            trace.lose(events, packets)
            expected.losses += Counter(lost_events=events, lost_packets=packets)
        used.add(trace.cpu)

        stack, action = stacks[thread], rng.random()
        if action < 0.3:
            _fields(rng, trace, now, expected.fields)
        elif action < 0.6 or not stack:
            stack.append((rng.choice(["clFinish", "clFlush", "clBuildProgram"]), now))
            trace.event(f"{PROVIDER}:{stack[-1][0]}_entry", at=now)
        else:
            (name, start), result = stack.pop(), rng.choice([0, 0, -5])
            trace.event(f"{PROVIDER}:{name}_exit", at=now, errcode_ret_val=Integer(result, 32, True))
            expected.calls.append((*thread, name, start, now - start, len(stack), result))
    for thread, stack in stacks.items():
        expected.calls += [(*thread, *call, None, depth, None) for depth, call in enumerate(stack)]
        expected.losses += Counter(unfinished_calls=len(stack))
    return trace, expected


def _fields(rng, trace, now, rows):
    size = rng.randint(1, 40)  # one event class each: more than a compact header can number
    narrow, wide = rng.getrandbits(size) - 2 ** (size - 1), rng.getrandbits(64)
    real, single = rng.random(), rng.randint(-99, 99) / 8
    name, chars = rng.choice(["", "é", "kernel" * 20]), rng.choice(["", "abc"])
    items = [rng.getrandbits(64) for _ in range(rng.randint(0, 3))]
    third, raw, last = rng.randint(-16, 15), rng.randbytes(rng.randint(0, 5)), rng.randint(-999, 999)
    trace.event(
        f"other:fields{size}",
        at=now,
        flags=Integer(5, 3),
        narrow=Integer(narrow, size, True),
        wide=Integer(wide, 64),
        name=name,
        real=real,
        chars=chars.encode() + b"\0" * rng.randint(0, 2),
        single=Single(single),
        items=items,
        fixed=tuple(Integer(each, (5, 16)[size % 2], True) for each in (-1, 0, third)),
        raw=raw,
        pairs=tuple({"key": name, "value": Integer(1, 32)} for _ in range(2)),
        choice=Choice(rng.choice([7, "seven"])),
        last=Integer(last, 16, True),
    )
    second = items[1] if len(items) > 1 else None
    member = int.from_bytes(raw[1:3], "little") if len(raw) > 2 else None
    for each in items or [None]:
        rows.append((now, narrow, wide, real, single, name, chars, second, third, member, each, last))
