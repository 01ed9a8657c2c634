"""The interface between Python and the C extensions: the dicts and enums that they take and return.

Each extension has a stub that gives its functions in these types, and its source in native/ beside the stub.

- reader/_direct.pyi decodes CTF 1.8 to Arrow tables.
- reader/_babeltrace.pyi does the same through libbabeltrace2. It is absent where the build found none.
- reader/_listing.pyi writes events as text, for ``iprof -t``.
- reader/_self_time.pyi subtracts nested calls from their callers.
- record/stacks/_unwind.pyi unwinds a copy of a stack. It is absent where the build found no libunwind.
- views/timeline/_perfetto.pyi encodes rows as Perfetto packets.

C reads every argument and every key by name. A ``bytes`` that is called a program comes from
reader/bytecode.py.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Literal, Protocol, TypedDict

# ---- What a reader is to produce. reader/plan.py builds these, and reader/native/core.h follows them.


class Role(IntEnum):
    """What an event means for the calls of its thread."""

    OTHER = 0
    ENTRY = 1
    EXIT = 2
    CALL = 3  # a whole call, written at its end
    PATH = 4  # sets the region path of the thread's later calls and records
    RANK = 5  # gives the rank of its process
    POLLS = 6  # fruitless polls of one function, folded into one event
    POLLING = 7  # its thread has begun such a run
    BEGAN = 8  # gives the start of its thread's next entry, which was written late


class Part(IntEnum):
    """Which part of a field to take."""

    NUMBER = 0  # an integer, or the bits of a double
    TEXT = 1  # a string, as its index in the reader's texts
    ELEMENT = 2  # element ``offset`` of an array
    BYTES = 3  # ``size`` bytes at ``offset`` of a struct that is stored as bytes
    EACH = 4  # every element of an array, with one row for each


class Selector(TypedDict):
    field: str
    part: Part
    offset: int
    size: int


SOURCE_HEADER = -17
HEADER = ("order", "time", "pid", "tid", "path", "call", "function", "call_start", "stack")  # of each record


class Output(TypedDict):
    """A row that an event adds to a table."""

    table: int  # an index into the tables
    waits_for_call: bool  # outside any open call, it belongs to the whole call that is written next
    # For each column: a selector's index, -1 - n for saved value n of the open call, or SOURCE_HEADER - n
    # for the row's own HEADER[n].
    sources: tuple[int, ...]


class Rule(TypedDict):
    """What to do with each event of one name."""

    event: str
    role: Role
    function: int
    kept: int  # how many of the first selectors the role uses
    stack: int | None  # the index of the selector that has the id of a call's stack
    covers: bool  # the function's time counts in the coverage
    attends: bool  # a call of it ends its process's absence
    selectors: tuple[Selector, ...]
    outputs: tuple[Output, ...]


class Column(TypedDict):
    name: str
    format: Literal["L", "l", "g"]  # Arrow's letters for u64, i64 and double


class Measure(TypedDict):
    column: int  # an index into a row, from the start of its HEADER
    less: int | None  # that of the column to subtract
    total: str  # the names of its figures
    min: str
    max: str


class Sums(TypedDict):
    """reader.plan.Sums explains these."""

    keys: tuple[int, ...]  # the columns in which rows must be equal
    measures: tuple[Measure, ...]
    divider: int | None  # the index of an earlier table


class Table(TypedDict):
    """reader.plan.Record explains the last four."""

    columns: tuple[Column, ...]
    answers: int | None  # the index of an earlier table
    parts: int | None  # likewise
    in_parts: int
    sums: Sums | None


class Settings(TypedDict):
    tables: tuple[Table, ...]
    rules: tuple[Rule, ...]
    first_call: int  # the id to give it
    clock_offset: int  # from a whole call's start to the trace's times, modulo 2**64
    totals_only: bool  # sum the calls that succeeded, and give them no rows


# ---- A trace to read. reader/direct.py builds these, except for the last.


class Take(IntEnum):
    """How a selector gets its value from the registers."""

    NOTHING = 0
    NUMBER = 1
    FLOAT = 2
    TEXT = 3
    ELEMENT = 4
    BYTES = 5
    EACH = 6


class Extraction(TypedDict):
    """Where an event's program leaves the value of one selector."""

    take: Take
    register: int
    shape: int  # of an array's elements


class EventClass(TypedDict):
    name: str
    program: bytes
    extractions: tuple[Extraction, ...]  # one for each selector of the event's rule


class StreamClass(TypedDict):
    id: int
    packet_context: bytes  # a program
    event_header: bytes  # a program
    frequency: int  # of the clock, in Hz
    origin: int  # of the clock, in nanoseconds modulo 2**64


class Position(TypedDict):
    """How far a stream has been read: so many events of the packet with that sequence number."""

    stream: int
    packet: int
    events: int
    bits: int  # of the packet's content, if those events are all that it had; or else 0
    discarded: int  # LTTng's running count of lost events


class Resumption(TypedDict):
    """``reader.direct.Extent`` explains these."""

    positions: tuple[Position, ...]
    carried: bytes
    unsaved: tuple[bytes, ...]
    until: int
    most_events: int


class DirectTrace(TypedDict):
    files: tuple[bytes, ...]
    resumption: Resumption | None
    packet_header: bytes  # a program
    magic: bytes  # the four bytes that start each packet, or none
    stream_classes: tuple[StreamClass, ...]
    # Called once for each stream class id and event id that occur. None means that it is not declared.
    event_class: Callable[[int, int], EventClass | None]


class BabeltraceTrace(TypedDict):
    folders: tuple[bytes, ...]
    is_ctf2: bool


# ---- What a reader returns.

ArrowCapsules = tuple[object, object]  # a schema and an array, typed as Arrow's PyCapsule interface has them


class Tables(TypedDict):
    calls: ArrowCapsules
    polls: ArrowCapsules
    totals: ArrowCapsules
    returns: ArrowCapsules
    records: list[list[ArrowCapsules]]  # for each table of the settings, its columns, and any sums


# All but the first two are names of tables.diagnostics.Diagnostic.
Counter = Literal["events", "bytes", "unmatched_exits", "lost_events", "lost_packets", "unmeasured_losses"]


class Coverage(TypedDict):
    """The time in which some thread of a rank was inside a call. Without ranks, all processes are one."""

    time: int  # added up over the ranks
    ranks: int  # that had any


class CarriedEvent(TypedDict):
    id: int
    time: int
    phase: int  # the offset of the body in its packet, modulo 8
    body: bytes  # its context and its fields


class NativeCut(TypedDict):
    new_events: int  # that were read, besides those that the last cut carried
    first: int  # the times of the first and the last event
    last: int
    reached: int  # every event before this time has been read
    next_call: int
    positions: list[Position]
    carried: list[CarriedEvent]
    coverage: bytes  # spans, as in reader/native/spans.h


class FileState(IntEnum):
    WHOLE = 0
    CUT = 1
    CORRUPT = 2
    UNDECLARED = 3  # it has an event that the metadata does not declare
    UNREADABLE = 4


class DamagedFile(TypedDict):
    path: bytes
    state: int  # a FileState
    lost_bytes: int


class Losses(TypedDict):
    counters: dict[Counter, int]  # the last three
    damage: list[DamagedFile]


# ---- How the listing writes values. reader/formats.py builds these.


class Kind(IntEnum):
    DECIMAL = 0
    POINTER = 1  # 16 hexadecimal digits
    HEX = 2
    REAL = 3
    VERSION = 4  # for each item, its text and the ``last`` bits from bit ``first``
    ENUM = 5  # the text of the first item whose range holds the value, or else the number
    NAME = 6  # a name's id, as a pointer; then ``open`` and its text, if the trace has given that
    FLAGS = 7  # the text of the item for the whole value, or else those of its bits
    LITERAL = 8  # ``open``
    CLOSE = 9  # ``open``, in place of a comma that was just written
    TEXT = 10  # up to the first NUL
    BARE_TEXT = 11  # likewise, without quotes
    BYTES = 12  # also stands in for any format that the data's size does not fit
    UUID = 13  # last byte first
    STRUCT = 14  # an item's ``first`` is its offset, and ``last`` its size; nothing for no bytes
    LIST = 15  # of ``inner``
    PROPERTIES = 16  # a list in which the items name every other element
    CHOICE = 17  # the format of the item that another field selects, or else ``inner``
    ANY_INTEGER = 18  # unsigned, of 4 or 8 bytes


class FormatItem(TypedDict):
    first: int
    last: int
    text: bytes
    format: int | None  # the index of an earlier format


class ValueFormat(TypedDict):
    kind: Kind
    size: int  # in bytes; zero if any will do
    signed: bool
    open: bytes
    close: bytes
    inner: int | None  # the index of an earlier format
    items: tuple[FormatItem, ...]


# ---- Self times and the timeline.


class ArrowStream(Protocol):
    """Rows that Arrow's PyCapsule interface can export, such as a Polars DataFrame."""

    def __arrow_c_stream__(self) -> object: ...


class Layout(IntEnum):
    """How rows become events on a Perfetto track."""

    NESTED = 0  # a slice may enclose earlier ones; best in order of their ends
    FLAT = 1  # best in order of their starts
    COUNTER = 2


class Encoded(TypedDict):
    packets: bytes
    new_lanes: bytes  # for each, two native u64: the row that opened it, and its uuid


# ---- Unwinding CPU samples.


class MappedCode(TypedDict):
    start: int
    end: int
    bias: int  # from the addresses in the ELF file to those in the process
    descriptor: int  # of the file. It must stay open for good
