"""Classifies functions by role (wait, allocate, issue and so on), so that one rule serves every API."""

from __future__ import annotations

import functools
import re

import polars as pl

_DATA_OP = r"ompt_callback_target_data_op(_emi)?:"

# A function's role is the first pattern that matches the start of its name. Allocations from a stream's pool
# are cheap, and have no role.
_PATTERNS = {
    "wait": r"clFinish|clWaitForEvents|ze\w+Synchronize|(cu|hip)(Ctx|Device|Stream|Event)Synchronize",
    "allocate": r"clCreate(Buffer|Image)|clSVMAlloc|cl\w+MemAllocINTEL|zeMemAlloc|zeImageCreate|MPI_Alloc_mem"
    r"|(cu|hip)(MemAlloc|Malloc|ExtMalloc|MemHostAlloc|HostM?[aA]lloc|(Mem)?HostRegister|Array(3D)?Create)"
    rf"(?!\w*Async)|{_DATA_OP}alloc",
    "free": r"clReleaseMemObject|clSVMFree|clMem(Blocking)?FreeINTEL|zeMemFree|zeImageDestroy|MPI_Free_mem"
    rf"|(cu|hip)(MemFree|Free|HostFree|(Mem)?HostUnregister|ArrayDestroy)(?!\w*Async)|{_DATA_OP}delete",
    "compile": r"cl(Build|Compile|Link)Program|zeModuleCreate|(cu|hip)(ModuleLoad|LibraryLoad|LinkComplete)",
    "issue": r"clEnqueue|zeCommandList(Immediate)?Append|zeCommandQueueExecute|ompt_callback_target_submit"
    rf"|(cu|hip)(\w*Launch(?!HostFunc|ByPtr)|(Drv)?Mem(cpy|set|Prefetch))|hipLaunchByPtr|{_DATA_OP}transfer",
    "mpi_start": r"MPI_Init(_thread)?$",
    "mpi_end": r"MPI_Finalize$",
    "mpi_wait": r"MPI_(Wait|Test(all|any|some)?$|(M|I|Im)?[pP]robe|M?[rR]ecv(_c)?$|S?[sS]end(_c)?$|Sendrecv"
    r"|Barrier|Bcast|Reduce(?!_local)|All(reduce|gather|toall)|Gather|Scatter|Scan|Exscan|Neighbor_"
    r"|Win_(fence|wait))",
    "mpi_post": r"MPI_(I[bsr]?send|Im?recv|Iall|Ibcast|Ireduce|Igather|Iscatter|Ineighbor|Start|[BR]send"
    r"|Put|Get(_c)?$|Accumulate)",
}

ROLE = pl.Enum(list(_PATTERNS))

# Functions that programs call to find out what is available. An error from one is an answer, not a failure.
_QUESTION = re.compile(
    r"Get(?!_c$|$|_accumulate)|_get_|Query|Enum|Peek|CanAccess|PeerAccess|Is[A-Z]|Attribute|Supported|Info"
    r"|^(cu|hip|zes?)Init|^(cu|hip)Profiler|FromType"
)


@functools.cache
def role_of(function: str) -> str | None:
    return next((role for role, pattern in _PATTERNS.items() if re.match(pattern, function)), None)


def is_question(function: str) -> bool:
    return bool(_QUESTION.search(function))
