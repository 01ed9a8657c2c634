"""Finds this process's rank and job from the environment variables that its launcher set.

tracepoints/preload/children/rank.c reads the rank from the same variables, in the same order.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.record import linux

_SLURM_STEP = ("SLURM_CLUSTER_NAME", "SLURM_RESTART_COUNT", "SLURM_JOB_ID", "SLURM_STEP_ID")
# Flux's ids are unique only within one instance, and each Slurm step may start an instance of its own.
_FLUX_JOBS = ((*_SLURM_STEP, "FLUX_JOB_ID_PATH"), (*_SLURM_STEP, "FLUX_JOB_ID"))
_PALS_JOB = ("PALS_APID",)
_SPAWN_VARIABLES = ("OMPI_PARENT_PORT", "PMI_SPAWNED")
_FLUX_EXIT_TIMEOUT = 30.0


@dataclass(frozen=True)
class RankInfo:
    job: str  # the same on every rank; other jobs may have it too
    launch: str  # the launcher's own id, which is ``job`` unless THAPI_JOBID overrides it
    node: str  # the launcher's id of the node, if it has one
    rank: int
    size: int | None
    local_size: int | None
    is_unique: bool = False  # the launcher never uses ``launch`` again
    exit_timeout: float = 0  # if not zero, the launcher kills the job this long after its first rank's exit


@dataclass(frozen=True)
class _Launcher:
    rank: str
    sizes: tuple[str, ...]
    local_sizes: tuple[str, ...]
    ids: tuple[tuple[str, ...], ...]  # variables that identify the job; the first group that is set counts
    node: str = ""
    proofs: tuple[str, ...] = ()  # must be set too, if the rank's variable can be set without this launcher
    is_unique: bool = False
    exit_timeout: float = 0


_PMI = _Launcher(
    "PMI_RANK",
    ("PMI_SIZE",),
    ("MPI_LOCALNRANKS", "PMI_LOCAL_SIZE"),
    (("I_MPI_HYDRA_UUID",), ("--control-port",), ("PMI_JOBID",), *_FLUX_JOBS, _PALS_JOB, _SLURM_STEP),
    "--proxy-id",
)
_SLURM = _Launcher(
    "SLURM_PROCID",
    ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
    ("tasks on this node",),
    (_SLURM_STEP,),
    "SLURM_NODEID",
    proofs=("SLURM_STEP_ID",),  # a batch script has a SLURM_PROCID too
    is_unique=True,
)
# A launcher that can run under another comes first.
_LAUNCHERS = (
    _Launcher(
        "RANK",
        ("WORLD_SIZE",),
        ("LOCAL_WORLD_SIZE",),
        (("TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"),),
        "GROUP_RANK",
        proofs=("TORCHELASTIC_RUN_ID",),
    ),
    _Launcher(
        "OMPI_COMM_WORLD_RANK",
        ("OMPI_COMM_WORLD_SIZE",),
        ("OMPI_COMM_WORLD_LOCAL_SIZE",),
        (("PMIX_NAMESPACE",), ("OMPI_MCA_ess_base_jobid",)),
    ),
    replace(_PMI, proofs=("MPI_LOCALRANKID",)),  # Hydra
    _Launcher(
        "FLUX_TASK_RANK", ("FLUX_JOB_SIZE",), (), _FLUX_JOBS, is_unique=True, exit_timeout=_FLUX_EXIT_TIMEOUT
    ),
    _Launcher(
        "PALS_RANKID",
        ("PMI_SIZE",),
        ("PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"),
        (_PALS_JOB,),
        "PALS_NODEID",
        is_unique=True,
    ),
    # Slurm's own PMI. A step inherits PMI_RANK from the shell of `srun --mpi=pmi2 --pty`.
    replace(_SLURM, proofs=("SLURM_STEP_ID", "PMI_JOBID")),
    _PMI,
    _SLURM,
    _Launcher("PMIX_RANK", (), (), (("PMIX_NAMESPACE",),)),
)


def rank_info(environment: Mapping[str, str]) -> RankInfo | None:
    """Returns this process's position in its job, or None outside a job and in a job of one rank."""
    launcher = next((each for each in _LAUNCHERS if {each.rank, *each.proofs} <= environment.keys()), None)
    if launcher is None or (launcher.rank == _SLURM.rank and _is_in_slurms_shell(environment)):
        return None
    facts = {**environment, "tasks on this node": _slurms_local_size(environment)}
    facts |= _hydra_options() if launcher.rank == _PMI.rank else {}
    rank, size = _number(facts, launcher.rank), _number(facts, *launcher.sizes)
    if rank is None or (size is not None and rank >= size):
        raise ThapiError(f"{launcher.rank}={facts[launcher.rank]!r} is not a rank of this job; unset it")
    if size == 1:
        return None
    ids = next((group for group in launcher.ids if group[-1] in facts), ())
    launch = " ".join([launcher.rank, *(facts.get(name, "") for name in ids)])
    return RankInfo(
        job=environment.get("THAPI_JOBID") or launch,
        launch=launch,
        node=facts.get(launcher.node, ""),
        rank=rank,
        size=size,
        local_size=_number(facts, *launcher.local_sizes),
        is_unique=launcher.is_unique and bool(ids),
        exit_timeout=launcher.exit_timeout,
    )


def _is_in_slurms_shell(environment: Mapping[str, str]) -> bool:
    """`srun --pty bash` gives a shell to its first task, and nothing to the others.

    The steps that are started from that shell inherit its variables, but not its terminal.
    """
    is_first = "SLURM_PTY_PORT" in environment and environment["SLURM_PROCID"] == "0"
    is_the_task = environment.get("SLURM_TASK_PID") == str(os.getpid())  # as in `srun --pty iprof`
    return is_first and not is_the_task and linux.Process.read("self").has_terminal


def _slurms_local_size(environment: Mapping[str, str]) -> str:
    """Returns this node's entry of a list such as ``2(x3),1``, or an empty text."""
    node = _number(environment, "SLURM_NODEID")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", "")):
        if node is not None and (node := node - int(nodes or 1)) < 0:
            return str(tasks)
    return ""


def server_of(pid: int) -> tuple[object, ...] | None:
    """Returns what identifies the launcher that serves a process's MPI, or None if that cannot be read."""
    with contextlib.suppress(OSError):
        settings = linux.environment_of(pid)
        path = f"/proc/{pid}/fd/{settings.get('PMI_FD', 'none')}"
        descriptor = os.readlink(path) if os.path.islink(path) else None
        return descriptor, *map(settings.get, ("PMI_PORT", "PMIX_NAMESPACE", "PALS_APID"))
    return None


def kills_for_lost_connection(environment: Mapping[str, str]) -> bool:
    """Returns whether the PMIx server ends the job when a process leaves unfinalized, as Slurm's does."""
    return environment.get("PMIX_NAMESPACE", "").startswith("slurm.pmix.")


def outlives_abort(environment: Mapping[str, str]) -> bool:
    """Returns whether the launcher lets the other ranks go on, as `mpirun --enable-recovery` does."""
    return environment.get("OMPI_MCA_orte_enable_recovery", "").lower() in ("1", "true", "yes")


def started_by_mpi(environment: Mapping[str, str]) -> bool:
    """Returns whether this process has a launcher that may be asked to spawn others."""
    return not environment.keys().isdisjoint(("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK"))


def was_spawned(environment: Mapping[str, str]) -> bool:
    return not environment.keys().isdisjoint(_SPAWN_VARIABLES)


def _number(facts: Mapping[str, str], *names: str) -> int | None:
    text = next((facts[name] for name in names if name in facts), "")
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None


def _hydra_options() -> dict[str, str]:
    """Returns the options of our ancestor Hydra proxy. Hydra sets no job id; mpiexec's port serves as one."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        while pid > 1:
            words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            if words[0].endswith("hydra_pmi_proxy"):
                return {name: value for name, value in itertools.pairwise(words) if name[:2] == "--"}
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return {}


def reaches_other_nodes(command: list[str], environment: Mapping[str, str]) -> bool:
    """Returns whether the command seems to be a launcher that will start processes on other machines."""
    if not re.match(r"mpirun|mpiexec|srun$|aprun$|torchrun$", os.path.basename(command[0])):
        return False
    names_hosts = any(re.match(r"--?(host|machinefile|nnodes|nodes)|-[HfN]$", word) for word in command[1:])
    nodes = _number(environment, "SLURM_JOB_NUM_NODES") or 1
    with contextlib.suppress(KeyError, OSError):
        nodes = len(set(Path(environment["PBS_NODEFILE"]).read_bytes().split()))
    return names_hosts or nodes > 1
