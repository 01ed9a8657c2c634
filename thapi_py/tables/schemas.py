"""The tables of a trace. docs/reference/tables.md says what each column means.

Times are nanoseconds. Zero is a value, and null is "no data".
"""

from __future__ import annotations

import polars as pl

_ORIGIN = {"host": pl.String, "rank": pl.Int32, "pid": pl.Int32, "tid": pl.Int32, "backend": pl.String}
_SITE = {"site": pl.String, "stack": pl.UInt64}

CALLS = pl.Schema(
    {
        **_ORIGIN,
        "id": pl.UInt64,
        "name": pl.String,
        "start": pl.Int64,
        "duration": pl.Int64,
        "depth": pl.UInt32,
        "result": pl.Int64,
        "error": pl.Boolean,
        "region": pl.String,
        **_SITE,
        "count": pl.Int64,
        "min_duration": pl.Int64,
        "max_duration": pl.Int64,
    }
)

DEVICE = pl.Schema(
    {
        **_ORIGIN,
        "call": pl.UInt64,
        "name": pl.String,
        "raw_name": pl.String,
        "kind": pl.String,
        "device": pl.UInt64,
        "subdevice": pl.UInt64,
        "queue": pl.UInt64,
        "start": pl.Int64,
        "duration": pl.Int64,
        "error": pl.Boolean,
        "geometry": pl.String,
        "region": pl.String,
        "command": pl.UInt64,
        **_SITE,
    }
)

TRAFFIC = pl.Schema(
    {
        **_ORIGIN,
        "call": pl.UInt64,
        "name": pl.String,
        "raw_name": pl.String,
        "start": pl.Int64,
        "bytes": pl.Int64,
        "source": pl.String,
        "destination": pl.String,
        "detail": pl.String,
        "region": pl.String,
        "command": pl.UInt64,
        **_SITE,
        "direction": pl.String,
    }
)

MESSAGES = pl.Schema(
    {
        "source": pl.Int32,
        "destination": pl.Int32,
        "tag": pl.Int32,
        "bytes": pl.Int64,
        "communicator": pl.UInt64,
        "start": pl.Int64,
        "send_call": pl.UInt64,
        "receive_call": pl.UInt64,
        "completion_call": pl.UInt64,
    }
)

WAITS = pl.Schema(
    {
        "host": pl.String,
        "rank": pl.Int32,
        "call": pl.UInt64,
        "kind": pl.String,
        "start": pl.Int64,
        "duration": pl.Int64,
        "culprit": pl.Int32,
        "culprit_call": pl.UInt64,
        "clock_error": pl.Int64,
    }
)

SAMPLES = pl.Schema(
    {"host": pl.String, "device": pl.String, "metric": pl.String, "time": pl.Int64, "value": pl.Float64}
)

CPU_SAMPLES = pl.Schema(
    {
        **{name: dtype for name, dtype in _ORIGIN.items() if name != "backend"},
        "time": pl.Int64,
        "duration": pl.Int64,
        "function": pl.String,
        "call": pl.UInt64,
        "region": pl.String,
        **_SITE,
    }
)

STACKS = pl.Schema(
    {
        "stack": pl.UInt64,
        "depth": pl.UInt32,
        "function": pl.String,
        "file": pl.String,
        "line": pl.Int32,
        "module": pl.String,
        "offset": pl.Int64,
        "is_inlined": pl.Boolean,
        "is_site": pl.Boolean,
    }
)

DIAGNOSTICS = pl.Schema({"host": pl.String, "name": pl.String, "detail": pl.String, "count": pl.Int64})

SCHEMAS = {
    "calls": CALLS,
    "device": DEVICE,
    "traffic": TRAFFIC,
    "samples": SAMPLES,
    "cpu_samples": CPU_SAMPLES,
    "stacks": STACKS,
    "messages": MESSAGES,
    "waits": WAITS,
    "diagnostics": DIAGNOSTICS,
}
FILTERED = ("calls", "device", "traffic", "samples", "cpu_samples")  # by --region and --time-range
BATCHED = (*FILTERED, "stacks")  # the tables that a Batch carries
MATCHED = ("messages", "waits")  # these need the MPI operations of all hosts

# Which device timer each process chose. It has few rows, so it is not exported or offered to SQL queries.
TIMERS = pl.Schema(
    {name: dtype for name, dtype in _ORIGIN.items() if name != "tid"}
    | {"time": pl.Int64, "timer": pl.String, "detail": pl.String, "used": pl.Boolean}
)

# Not public: the device rows of a Batch. If ``knows_size`` is true, the row itself says what the command
# moved, if anything. Any other copy can be matched to its ``traffic`` row only by its call and its name.
SIZED_DEVICE = pl.Schema(
    DEVICE
    | {"knows_size": pl.Boolean(), "bytes": pl.Int64(), "source": pl.String(), "destination": pl.String()}
)

# Not public: the calls of a Batch. ``api_depth`` leaves out enclosing rows that match ``registry.OWN_CODE``.
BATCHED_CALLS = pl.Schema(CALLS | {"api_depth": pl.UInt32()})

# Not public: the calls table when self times are asked for.
SELF_TIMED_CALLS = pl.Schema(BATCHED_CALLS | {"self_time": pl.Int64()})

# Not public: the scalar arguments of calls. Each value column holds the raw bits of one argument. The
# signature has a word for each, followed by a space: a type letter, then the argument's name. The letters are
# p for a pointer or handle, i and u for signed and unsigned, and g for floating point.
ARGUMENT_VALUES = tuple(f"argument{i}" for i in range(12))
ARGUMENTS = pl.Schema({"signature": pl.String()} | dict.fromkeys(ARGUMENT_VALUES, pl.UInt64()))

# Not public: the totals that a tally is made from. Upstream's aggregated traces hold nothing else. ``table``
# is a ``totals.TotalKind``. ``count`` includes ``errors``; ``total``, ``min`` and ``max`` do not.
TOTAL_KEYS = pl.Schema(
    {
        "table": pl.String,
        **_ORIGIN,
        "device": pl.UInt64,
        "subdevice": pl.UInt64,
        "name": pl.String,
        "detail": pl.String,
        "site": pl.String,
    }
)
# A million threads pass 64 bits of nanoseconds in under three hours.
TOTALS = pl.Schema(
    TOTAL_KEYS
    | {"count": pl.Int64(), "errors": pl.Int64(), "total": pl.Int128(), "min": pl.Int64(), "max": pl.Int64()}
)

# Not public: one recording's samples of one metric, condensed to a row. The mean is ``weighted / weight``.
TELEMETRY = pl.Schema(
    dict.fromkeys(["host", "device", "metric"], pl.String())
    | dict.fromkeys(["samples", "first", "last"], pl.Int64())
    | dict.fromkeys(["weight", "weighted", "min", "peak", "energy"], pl.Float64())
)


def conform(frame: pl.LazyFrame, schema: pl.Schema) -> pl.LazyFrame:
    """Returns ``frame`` with exactly the schema's columns. Missing columns and oversized values are null."""
    present = frame.collect_schema()
    return frame.select(
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype, strict=False).alias(name)
        for name, dtype in schema.items()
    )
