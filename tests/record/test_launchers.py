import pytest
from support.memory import with_peak

from thapi_py.base.errors import ThapiError
from thapi_py.record.launchers import rank_info, reaches_other_nodes
from thapi_py.store import job_outcome, ranks
from thapi_py.store.manifest import Manifest

pytestmark = pytest.mark.quick

STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
STALE_PMI = {"PMI_RANK": "0", "PMI_SIZE": "2", "PMI_JOBID": "7.9"}
FLUX = {"FLUX_TASK_RANK": "5", "FLUX_JOB_SIZE": "8", "FLUX_JOB_ID": "f2"}
# Rank 5 of 8, and the variable that differs between two jobs.
LAUNCHERS = {
    "torchrun": (
        {"RANK": "5", "WORLD_SIZE": "8", "TORCHELASTIC_RUN_ID": "none", "MASTER_PORT": "1", **STEP},
        "MASTER_PORT",
    ),
    "open mpi": (
        {
            "OMPI_COMM_WORLD_RANK": "5",
            "OMPI_COMM_WORLD_SIZE": "8",
            "PMIX_NAMESPACE": "a",
            "PMIX_RANK": "5",
            **STEP,
        },
        "PMIX_NAMESPACE",
    ),
    "pals": ({"PALS_RANKID": "5", "PMI_SIZE": "8", "PALS_APID": "a"}, "PALS_APID"),
    "intel mpi": ({"PMI_RANK": "5", "PMI_SIZE": "8", "I_MPI_HYDRA_UUID": "a", **STEP}, "I_MPI_HYDRA_UUID"),
    "slurm": (STEP | {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}, "SLURM_STEP_ID"),
    "slurm, from a shell with a PMI of its own": (
        STEP | {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "1"} | STALE_PMI,
        "SLURM_STEP_ID",
    ),
    "slurm, requeued": (STEP | {"SLURM_PROCID": "5", "SLURM_STEP_NUM_TASKS": "8"}, "SLURM_RESTART_COUNT"),
    "flux": (FLUX | {"PMI_RANK": "5", "PMI_SIZE": "8", **STEP}, "FLUX_JOB_ID"),
    "flux with its PALS plugin": (FLUX | {"PALS_RANKID": "5", "PALS_APID": "a"}, "FLUX_JOB_ID"),
    "flux, in another instance": (FLUX | {"FLUX_JOB_ID_PATH": "/f1/f2"}, "FLUX_JOB_ID_PATH"),
    "flux, in another Slurm job": (FLUX | STEP, "SLURM_JOB_ID"),
    "hydra under flux": (
        {"FLUX_TASK_RANK": "0", "FLUX_JOB_SIZE": "1", "FLUX_JOB_ID": "f2", "MPI_LOCALRANKID": "1"}
        | {"PMI_RANK": "5", "PMI_SIZE": "8"},
        "FLUX_JOB_ID",
    ),
    "pmix": ({"PMIX_RANK": "5", "PMIX_NAMESPACE": "a"}, "PMIX_NAMESPACE"),
}


@pytest.mark.parametrize("name", LAUNCHERS)
def test_each_launcher(name, record, queries):
    variables, job_id = LAUNCHERS[name]
    found = rank_info(variables)
    assert (found.rank, found.size) == (5, None if name == "pmix" else 8)
    assert rank_info(variables | {job_id: "2"}).job != found.job
    assert rank_info(variables | {"THAPI_JOBID": "mine"}).job == "mine"
    # The tracer reads the rank for itself, as it must under `iprof mpirun`.
    run = record("env", *(f"{key}={value}" for key, value in variables.items()), queries, input="")
    assert run.trace.calls["rank"].to_list() == [5]


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"RANK": "1", "WORLD_SIZE": "2"},
        {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"},  # a batch script
        {"PMI_RANK": "0", "PMI_SIZE": "1"},
    ],
)
def test_what_is_no_job(variables):
    assert rank_info(variables) is None


@pytest.mark.parametrize(
    ("counts", "node", "expected"),
    [("2,1", 0, 2), ("2,1", 1, 1), ("4(x3),2", 2, 4), ("4(x3),2", 3, 2), ("4(x3)", 3, None), ("", 0, None)],
)
def test_the_tasks_of_a_slurm_node(counts, node, expected):
    variables = STEP | {"SLURM_STEP_TASKS_PER_NODE": counts, "SLURM_NODEID": str(node)}
    assert rank_info(variables).local_size == expected


def test_the_local_size_of_pals_may_come_from_pmi():
    assert rank_info({"PALS_RANKID": "1", "PMI_LOCAL_SIZE": "3"}).local_size == 3


@pytest.mark.parametrize("rank", ["x", "", "-1", "2"])
def test_a_bad_rank(rank):
    with pytest.raises(ThapiError, match=r"PMI_RANK=.* is not a rank"):
        rank_info({"PMI_RANK": rank, "PMI_SIZE": "2"})


def test_a_launcher_that_leaves_this_machine():
    assert reaches_other_nodes(["/bin/mpirun", "--host", "a,b", "app"], {})
    assert reaches_other_nodes(["srun", "app"], {"SLURM_JOB_NUM_NODES": "2"})
    assert not reaches_other_nodes(["mpirun", "-n", "4", "app"], {})
    assert not reaches_other_nodes(["app", "--host", "a"], {"SLURM_JOB_NUM_NODES": "2"})


def test_sets_of_ranks():
    parsed = ranks.parse("7, 0-2,1,3")
    assert [rank for rank in range(-1, 10) if rank in parsed] == [0, 1, 2, 3, 7]
    assert (str(parsed), len(parsed), parsed.first, parsed.last) == ("0-3,7", 5, 0, 7)
    assert (str(parsed.below(3)), str(parsed.without([9, 7, 1, 5]))) == ("0-2", "0,2-3")
    assert ranks.parse("-1") is None
    assert ranks.Ranks.of({7, 0, 2, 1}).named() == "ranks 0-2,7"
    for text in ("", "1,", "3-1", "-2", "a", "0-99999999999"):
        with pytest.raises(ValueError, match="not a rank"):
            ranks.parse(text)


def test_a_range_of_ranks_takes_no_memory():
    absent, peak = with_peak(
        lambda: job_outcome.expected(Manifest(ranks=400_000, traced_ranks="1-499999"), []).without([0, 1, 3])
    )
    assert absent.named() == "ranks 2,4-399999"
    assert peak < 100_000
