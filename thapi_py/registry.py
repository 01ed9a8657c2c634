"""The APIs. Recording reads this too, so it imports no analysis."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Backend:
    name: str  # on the command line, and in the tables' backend column
    title: str  # of its tally section, after BACKEND_
    number: int  # in upstream's condensed traces
    level: int  # backends of one level share a table
    providers: tuple[str, ...] = ()  # of its entry and exit events
    aliases: tuple[str, ...] = ()
    api: str | None = None  # its folder in tracepoints/ and, if it has providers, its module here
    profiling: tuple[str, ...] = ()  # providers that --no-profile leaves out
    chatty: tuple[str, ...] = ()  # functions that only `-m full` records
    chatty_providers: tuple[str, ...] = ()  # likewise
    essential: tuple[str, ...] = ()  # all that `-m minimal` records; if empty, that mode is the default
    always_whole_calls: bool = False  # in every mode, a call that cannot nest is one `_call` event
    always_recorded: bool = False  # the preloaded library itself has it
    ompt_tool: str | None = None  # the library that an OpenMP runtime is to load
    tool_variable: str | None = None  # by which the program itself loads our library, in place of a preload


MODES = ("timing", "minimal", "default", "full")
DEVICE_TIMERS = ("auto", "activity", "events")

# Only upstream writes the last two.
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
    Backend("cuda", "CUDA", number=3, level=1, providers=("lttng_ust_cuda",), api="cuda"),
    Backend("hip", "HIP", number=6, level=1, providers=("lttng_ust_hip",), api="hip"),
    Backend(
        "omp",
        "OMP",
        number=5,
        level=2,
        providers=("lttng_ust_ompt",),
        aliases=("openmp",),
        api="omp",
        chatty=tuple(
            f"ompt_callback_{name}*"
            for name in ("parallel", "implicit_task", "work", "masked", "sync_region", "mutex_acquire")
        ),
        always_whole_calls=True,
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
        chatty=("MPI_Wtime*", "MPI_Wtick*", "MPI_Aint_*"),
    ),
    Backend("cxi", "CXI", number=8, level=4),
    Backend(
        "itt",
        "ITT",
        number=9,
        level=5,
        providers=("lttng_ust_itt",),  # upstream's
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

# Of the events that belong to no one API.
SHARED_PROVIDER = "lttng_ust_thapi"
PROFILING_PROVIDER = "lttng_ust_thapi_profiling"
REGIONS_PROVIDER = "lttng_ust_thapi_regions"

# By their numbers in those events: tracepoints/runtime/command.h, runtime.h and activity.h.
COMMAND_KINDS = ("other", "kernel", "copy", "fill", "barrier")
MEMORY_KINDS = (None, "pageable", "host", "device", "shared")
TIMER_NAMES = ("none", "activity", "events")
