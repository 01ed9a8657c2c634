"""Says which events and fields the importers of our own tracers read.

It loads no Polars, so that the decoding can begin while that loads (head_start.py).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from thapi_py.base.extensions import Role
from thapi_py.reader.metadata import Metadata
from thapi_py.reader.plan import TIME, Field, Record, Request, Sums, elements, signed, text
from thapi_py.registry import (
    MESSAGES_PROVIDER,
    OWN_CODE,
    PROFILING_PROVIDER,
    REGIONS_PROVIDER,
    SHARED_PROVIDER,
    STACK_FIELD,
    Backend,
)


class Needs:
    """What an importer asks of the reader. ``reader.plan.Request`` explains the rest."""

    result_field: str | None = None
    records: Sequence[Record] = ()
    lasting: Sequence[Record] = ()  # those that later events refer to, and that a cut therefore carries over
    roles: Mapping[str, tuple[Role, str]] = {}
    attending = ""

    @classmethod
    def request(cls, backend: Backend | None, with_stacks: bool = False) -> Request:
        providers, stack = backend.providers if backend else (), STACK_FIELD if with_stacks else None
        return Request(providers, cls.result_field, cls.records, cls.roles, stack, OWN_CODE, cls.attending)


# ---- The records of no single API

NAMES = Record([f"{SHARED_PROVIDER}:name"], {"id": Field("name_id"), "text": text("text")})
TRANSFERS = Record(
    [f"{SHARED_PROVIDER}:transfer"],
    {name: Field(name) for name in ("bytes", "source", "destination")},
    needs_call=True,
    sums=Sums({"bytes": ("bytes", None)}),
)
DEVICES = Record([f"{SHARED_PROVIDER}:device"], {"device": Field("device"), "text": text("text")})
RANKS = Record([f"{SHARED_PROVIDER}:rank"], {"rank": Field("rank")})
LABELS = Record([f"{SHARED_PROVIDER}:metadata"], {"value": text("value")})  # from upstream's 2023 traces


class SharedNeeds(Needs):
    records = (NAMES, DEVICES, RANKS, TRANSFERS, LABELS)
    lasting = (NAMES, DEVICES, RANKS)
    roles = MappingProxyType(
        {
            f"{SHARED_PROVIDER}:rank": (Role.RANK, "rank"),
            f"{SHARED_PROVIDER}:polling": (Role.POLLING, "(none)"),
            f"{SHARED_PROVIDER}:began": (Role.BEGAN, "start"),
        }
    )


def _record(event: str, *columns: str) -> Record:
    return Record([f"{REGIONS_PROVIDER}:{event}"], {name: Field(name) for name in columns})


class RegionNeeds(Needs):
    ENDS = Record([f"{REGIONS_PROVIDER}:end"], {"id": Field("id"), "end": TIME})
    BEGINNINGS = Record(
        [f"{REGIONS_PROVIDER}:begin"],
        {name: Field(name) for name in ("id", "backend", "name_id", "nests")},
        answers=ENDS,
    )
    PATHS = _record("path", "path_id", "parent_id", "name_id", "ended_id")
    SWITCHES = _record("switched", "on")
    records = (BEGINNINGS, ENDS, PATHS, SWITCHES)
    lasting = (PATHS,)
    roles = MappingProxyType({f"{REGIONS_PROVIDER}:in_region": (Role.PATH, "path_id")})


IN_PARTS = 3  # an outcome
HANDLES = ("device", "subdevice", "queue")
_TIMING = {"outcome": signed("outcome"), "began": signed("start"), "lasted": signed("duration")}
_WORK = {name: Field(name) for name in ("backend", "kind", "name_id", *HANDLES)} | {
    "bytes": signed("bytes")  # signed, so that an unknown size is -1
}
_DETAILS = (
    {name: Field(name) for name in ("source", "destination", "simd")}
    | elements("grid", "grid", 3)
    | elements("block", "block", 3)
    | elements("engine", "engine", 2)
)
_SUMS = Sums({"duration": ("lasted", None), "bytes": ("bytes", None)}, ("command_id", "queue", "began"))


class CommandNeeds(Needs):
    CHOICES = Record(
        [f"{PROFILING_PROVIDER}:timer"], {name: Field(name) for name in ("backend", "timer", "name_id")}
    )
    TIMINGS = Record([f"{PROFILING_PROVIDER}:timing"], {"command_id": Field("command_id"), **_TIMING})
    ACTIVITIES = Record(
        [f"{PROFILING_PROVIDER}:activity"],
        {"command_id": Field("parent_id"), **_WORK, **_TIMING, "is_traffic": Field("is_traffic")},
        details=_DETAILS,
        sums=_SUMS,
    )
    COMMANDS = Record(
        [f"{SHARED_PROVIDER}:command"],
        {"command_id": Field("command_id"), **_WORK},
        needs_call=True,
        details=_DETAILS,
        answers=TIMINGS,
        parts=ACTIVITIES,
        in_parts=IN_PARTS,
        sums=replace(_SUMS, divider=CHOICES),  # a choice counts as used if a command follows it
    )
    DROPPED = Record([f"{PROFILING_PROVIDER}:dropped"], {name: Field(name) for name in ("backend", "count")})
    records = (COMMANDS, TIMINGS, ACTIVITIES, DROPPED, CHOICES)
    lasting = (CHOICES,)
    EVENTS = frozenset(event for record in records for event in record.events)


# ---- GPU APIs

OPENCL_COMMAND = "lttng_ust_opencl_profiling:event_profiling"
OPENCL_TIMING = {
    "outcome": signed("event_command_exec_status"),
    "start_status": signed("start_status"),
    "end_status": signed("end_status"),
    "queued": signed("queued"),
    "began": signed("start"),
    "ended": signed("end"),
}


class OpenCLNeeds(Needs):
    result_field = "errcode_ret_val"
    RESULTS = Record([f"{OPENCL_COMMAND}_results"], {"command_id": Field("command_id"), **OPENCL_TIMING})
    COMMANDS = Record(
        [OPENCL_COMMAND],
        {name: Field(name) for name in ("command_id", "name_id", "device", "subdevice", "queue")},
        needs_call=True,
        details=elements("global", "global_size", 3) | elements("local", "local_size", 3),
        answers=RESULTS,
        sums=Sums({"duration": ("ended", "began")}, ("command_id", "queue", "queued")),
    )
    records = (COMMANDS, RESULTS)


class LevelZeroNeeds(Needs):
    result_field = "zeResult"


class CudaNeeds(Needs):
    result_field = "cuResult"


class HipNeeds(Needs):
    result_field = "hipResult"


# ---- OpenMP

OMPT_PROVIDER, _TEAMS_PROVIDER = "lttng_ust_ompt", "lttng_ust_gomp_teams"


class OpenMPNeeds(Needs):
    TRANSFERS = Record(
        [f"{OMPT_PROVIDER}:transfer"],
        {"began": signed("start"), "kind": signed("optype")}
        | {name: Field(name) for name in ("bytes", "is_emi", "source", "destination")},
        needs_call=True,
    )
    REACHED = Record([f"{_TEAMS_PROVIDER}:barrier_reached"], {"team": Field("team_id")})
    PASSED = Record([f"{_TEAMS_PROVIDER}:barrier_passed"], {"team": Field("team_id")}, needs_call=True)
    records = (TRANSFERS, REACHED, PASSED)


# ---- MPI


def _events(*names: str) -> list[str]:
    return [f"{MESSAGES_PROVIDER}:{name}" for name in names]


_CHANNEL = {"communicator": Field("communicator"), **{name: signed(name) for name in ("kind", "peer", "tag")}}
_OPERATION = _CHANNEL | {name: signed(name) for name in ("bytes", "number", "position")}

WORLDS = Record(_events("world"), {"rank": signed("rank"), "size": signed("size"), "launch": Field("launch")})
BLOCKING = Record(
    _events("message", "collective"),
    {"id": Field("id"), **_OPERATION, "together": Field("together")},
    needs_call=True,
)
COMPLETED = Record(
    _events("completed"),
    {
        "id": Field("request"),
        "outcome": Field("outcome"),
        **{f"end_{name}": signed(name) for name in ("peer", "tag", "bytes")},
        "together": Field("together"),
        "end": TIME,
        "end_call": Field("call", of_header=True),
        "end_start": Field("call_start", format="l", of_header=True),
        "end_path": Field("path", of_header=True),
    },
    needs_call=True,
)
POSTED = Record(
    _events("message_posted", "collective_posted"),
    {"id": Field("request"), **_OPERATION},
    needs_call=True,
    answers=COMPLETED,
)
SKIPPED = Record(_events("skipped"), {"id": Field("id"), **_CHANNEL, "skipped": signed("count")})


class MpiNeeds(Needs):
    result_field = "mpiResult"
    records: Sequence[Record] = (WORLDS, BLOCKING, COMPLETED, POSTED, SKIPPED)
    lasting: Sequence[Record] = (WORLDS,)
    # The functions in which a library moves pending requests on: those that may block for others, and polls.
    attending = (
        r"(?i)P?MPI_((Wait|Test)(all|any|some)?|I?m?probe|Request_get_status\w*|Parrived"
        r"|[BRS]?send|M?recv|Sendrecv(_replace)?|Barrier|Bcast|(Ex)?scan|(All)?reduce(_scatter(_block)?)?"
        r"|(Neighbor_)?(All)?(gather|scatter|toall)[vw]?|Finalize"
        r"|Comm_(dup|split|create)(_with_info|_type|_group)?"
        r"|(Cart|Graph|Dist_graph|Intercomm)_(create\w*|sub|merge)"
        r"|Win_(fence|flush\w*|unlock\w*|complete|wait|test|create|allocate\w*|free)"
        r"|File_(open|close|(read|write)\w*_all))(_c)?"
    )


OF_BACKEND: dict[str, type[Needs]] = {
    "cl": OpenCLNeeds,
    "ze": LevelZeroNeeds,
    "cuda": CudaNeeds,
    "hip": HipNeeds,
    "omp": OpenMPNeeds,
    "mpi": MpiNeeds,
}


def is_upstreams(metadata: Metadata) -> bool:
    return not metadata.event_names.issuperset(NAMES.events)  # upstream writes no such event


def of_no_api(metadata: Metadata) -> list[type[Needs]]:
    """Returns those that the trace has events for, in the order in which their importers must run."""
    is_there = {
        SharedNeeds: SHARED_PROVIDER in metadata.providers,
        RegionNeeds: REGIONS_PROVIDER in metadata.providers,
        CommandNeeds: not metadata.event_names.isdisjoint(CommandNeeds.EVENTS),
    }
    return [needs for needs in is_there if is_there[needs]]
