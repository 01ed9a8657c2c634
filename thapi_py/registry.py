"""Lists the supported APIs (backends), and parses ``--backends`` and ``--backend-level``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from thapi_py.base.errors import ThapiError
from thapi_py.base.suggest import closest


@dataclass(frozen=True)
class Backend:
    name: str  # on the command line, and in the tables' backend column
    title: str  # the title of its tally section, after BACKEND_
    number: int  # its number in upstream's condensed traces and in our tracers' events
    level: int  # backends of one level share a table
    providers: tuple[str, ...] = ()  # the LTTng providers of its entry and exit events
    aliases: tuple[str, ...] = ()
    api: str | None = None  # its folder in tracepoints/ or tracepoints/markers/
    further_apis: tuple[str, ...] = ()  # the folders of its other tracers
    importer: str | None = None  # MODULE:CLASS in backends/, if our tracer writes to its providers
    profiling: tuple[str, ...] = ()  # providers that --no-profile leaves out
    further_providers: tuple[str, ...] = ()  # of events that are no calls, which every mode records
    chatty: tuple[str, ...] = ()  # functions that only `-m full` records
    chatty_providers: tuple[str, ...] = ()  # providers that only `-m full` records
    essential: tuple[str, ...] = ()  # the only functions that `-m minimal` records; empty: same as default
    whole_call_providers: tuple[str, ...] = ()  # providers whose `_call` events every mode records
    always_recorded: bool = False  # the preloaded library itself contains this tracer
    ompt_tool: str | None = None  # the library that an OpenMP runtime is to load
    tool_variable: str | None = None  # names our library to the program, which loads it without a preload


MODES = ("timing", "minimal", "default", "full")
DEVICE_TIMERS = ("auto", "activity", "events")

MESSAGES_PROVIDER = "lttng_ust_mpi_messages"

# OpenMP's constructs on the host run the program's own code, or wait while other threads do.
OWN_CODE = r"^(GOMP_|ompt_callback_(parallel|implicit_task|work|masked|sync_region|mutex)).*"

# Level Zero's extra providers. Only upstream writes the last two.
_ZE_EXTRAS = tuple(f"lttng_ust_{prefix}" for prefix in ("zes", "zet", "zer", "zex", "zel"))

BACKENDS = (
    Backend(
        "cl",
        "OPENCL",
        number=2,
        level=1,
        providers=("lttng_ust_opencl",),
        aliases=("opencl",),
        api="opencl",
        importer="opencl:OpenCL",
        profiling=("lttng_ust_opencl_profiling",),
        chatty=(
            "clSetKernelArg*",
            "clGetKernelArg*",
            "clSetKernelExecInfo*",
            "clGetKernelInfo*",
            "clGetMemAllocInfoINTEL*",
        ),
    ),
    Backend(
        "ze",
        "ZE",
        number=1,
        level=1,
        providers=("lttng_ust_ze", *_ZE_EXTRAS),
        aliases=("level-zero", "l0"),
        api="ze",
        importer="ze:LevelZero",
        chatty_providers=_ZE_EXTRAS,
        chatty=(
            *("*ProcAddrTable*", "*QueryStatus*", "ze*Get*Properties*"),
            *("zeKernelSetArgumentValue*", "zeKernelGetName*", "zeKernelSetGlobalOffsetExp*"),
            "zeKernelSuggestGroupSize*",
        ),
        essential=(
            *("zeCommandListAppend*", "zeCommandListImmediateAppend*", "zeCommandListCreate*"),
            "zexCommandListAppend*",
            *("zeCommandQueueExecuteCommandLists*", "zeMemAlloc*", "zeMemFree*", "zeKernelCreate*"),
            *("zeModuleCreate*", "zeModuleDestroy*", "zeModuleGetGlobalPointer*"),
            *("zeContextMakeMemoryResident*", "zeContextEvictMemory*"),
        ),
    ),
    Backend(
        "cuda", "CUDA", number=3, level=1, providers=("lttng_ust_cuda",), api="cuda", importer="cuda:Cuda"
    ),
    Backend("hip", "HIP", number=6, level=1, providers=("lttng_ust_hip",), api="hip", importer="hip:Hip"),
    Backend(
        "omp",
        "OMP",
        number=5,
        level=2,
        providers=("lttng_ust_ompt", "lttng_ust_gomp", "lttng_ust_gomp_teams"),
        aliases=("openmp",),
        api="omp",
        further_apis=("gomp",),
        importer="omp:OpenMP",
        chatty=tuple(
            f"ompt_callback_{name}*"
            for name in ("parallel", "implicit_task", "work", "masked", "sync_region", "mutex_acquire")
        ),
        whole_call_providers=("lttng_ust_ompt", "lttng_ust_gomp_teams"),
        ompt_tool="libthapi_omp_start.so",
    ),
    Backend("omp_target", "OMP_TARGET_OPERATIONS", number=4, level=2),
    Backend(
        "mpi",
        "MPI",
        number=7,
        level=3,
        providers=("lttng_ust_mpi",),
        api="mpi",
        importer="mpi:Mpi",
        further_providers=(MESSAGES_PROVIDER,),
        chatty=("MPI_Wtime*", "MPI_Wtick*", "MPI_Aint_*"),
    ),
    Backend("cxi", "CXI", number=8, level=4),
    Backend(
        "itt",
        "ITT",
        number=9,
        level=5,
        providers=("lttng_ust_itt",),  # only upstream writes to it
        api="itt",
        tool_variable="INTEL_LIBITTNOTIFY64",
    ),
    Backend("nvtx", "NVTX", number=10, level=5, api="nvtx", tool_variable="NVTX_INJECTION64_PATH"),
    Backend("roctx", "ROCTX", number=11, level=5, api="roctx"),
    Backend("region", "REGION", number=12, level=5, always_recorded=True),
    Backend("unknown", "UNKNOWN", number=0, level=0),
)

BY_NAME = {backend.name: backend for backend in BACKENDS}
NAME_BY_NUMBER = {backend.number: backend.name for backend in BACKENDS}
MARKERS = [each.name for each in BACKENDS if each.level == BY_NAME["region"].level]

# The providers of the events that belong to no single API.
SHARED_PROVIDER = "lttng_ust_thapi"
PROFILING_PROVIDER = "lttng_ust_thapi_profiling"
REGIONS_PROVIDER = "lttng_ust_thapi_regions"
STACK_FIELD = "thapi_stack"  # ends the first event of each call

# Indexed by the numbers in those events (tracepoints/runtime/command.h, runtime.h and activity.h).
COMMAND_KINDS = ("other", "kernel", "copy", "fill", "barrier")
MEMORY_KINDS = (None, "pageable", "host", "device", "shared")
TIMER_NAMES = ("none", "activity", "events")

_SPELLINGS = {spelling: each.name for each in BACKENDS for spelling in (each.name, *each.aliases)}


@dataclass(frozen=True)
class Selection:
    recorded: tuple[Backend, ...]
    levels: Mapping[str, int]  # the level of each backend that is shown
    by_level_option: bool = False  # with --backend-level: lowest level first, and say what was left out
    named: frozenset[str] = frozenset()  # the backends that --backends names explicitly, not through "all"

    @classmethod
    def parse(cls, backends: str | None = None, backend_level: str | None = None) -> Selection:
        levels = {each.name: each.level for each in BACKENDS}
        if backends is not None:
            levels = _apply(backends, levels)
        recorded = tuple(BY_NAME[name] for name in levels)
        named = frozenset(dict(_items(backends)) if backends else ())
        if backend_level is not None:
            levels = _apply(backend_level, levels)
        return cls(recorded, levels, backend_level is not None, named)


def _apply(text: str, defaults: dict[str, int]) -> dict[str, int]:
    items = dict(_items(text))
    levels = {}
    for name, default in defaults.items():
        if name in items or "all" in items:
            level = items[name] if name in items else items["all"]
            levels[name] = default if level is None else level
    return levels


def _items(text: str) -> Iterator[tuple[str, int | None]]:
    for item in text.split(","):
        spelling, colon, level = (part.strip() for part in item.partition(":"))
        name = "all" if spelling.lower() == "all" else _SPELLINGS.get(spelling.lower())
        if name is None:
            close = closest(spelling.lower(), _SPELLINGS, cutoff=0.5)
            cure = f"did you mean {_SPELLINGS[close]}?" if close else f"choose from {', '.join(BY_NAME)}"
            raise ThapiError(f"unknown backend {spelling!r}; {cure}")
        if colon and not (level.isascii() and level.isdigit() and len(level) < 10):
            raise ThapiError(f"bad level {level!r} for {name}; use a whole number, as in {name}:1")
        yield name, int(level) if colon else None
