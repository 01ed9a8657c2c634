"""Jobs on a real Slurm with two nodes. Like a login node, the tests see neither node's own folders.

Rank N of fixtures/mpi/failing.c calls MPI_Comm_size 100 + N times. To keep CI short, further timings, and
the second MPI where iprof does the same for both, are marked heavy.
"""

import json
import re
import shlex
from types import SimpleNamespace

import pytest
from support import IPROF, counts, heavy, messages, slurm, wait_until
from support.slurm import finished

import thapi_py

ALL_CALLS = {0: 100, 1: 101, 2: 102, 3: 103}
SINGLETON = "OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_plm=isolated"
TRACED = [IPROF, "-j", "-b", "mpi", "--"]

only_openmpi = pytest.mark.parametrize("mpi", ["openmpi"], indirect=True)
openmpi_first = pytest.mark.parametrize("mpi", ["openmpi", heavy("mpich")], indirect=True)
mpich_first = pytest.mark.parametrize("mpi", ["mpich", heavy("openmpi")], indirect=True)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with slurm.running(tmp_path_factory.mktemp("slurm")) as started:
        yield started


@pytest.fixture(autouse=True)
def no_job_is_left(cluster):
    yield
    cluster.signal_steps("KILL")
    cluster.run("scancel", "--user=root")


@pytest.fixture(params=["openmpi", "mpich"])
def mpi(request, build):
    name = request.param
    compiler = [f"mpicc.{name}", "-Wall", "-Wextra", "-Werror"]
    return SimpleNamespace(
        name=name,
        program=build("mpi/failing.c", compiler=compiler),
        srun=["srun", "--mpi=pmix" if name == "openmpi" else "--mpi=pmi2"],
    )


@pytest.fixture
def saved(tmp_path):
    """Gives the calls by rank of the one trace."""

    def calls_by_rank():
        [trace] = (tmp_path / "thapi-traces").glob("thapi*")
        calls = thapi_py.open(trace).calls.filter(name="MPI_Comm_size")
        return dict(calls["rank"].value_counts().iter_rows())

    return calls_by_rank


@pytest.fixture
def check(saved, tmp_path):
    """Asserts one trace with those calls, one mention of where it is, and one report."""

    def check(done, calls=ALL_CALLS):
        said = done.stdout + done.stderr
        [trace] = (tmp_path / "thapi-traces").iterdir()
        assert re.findall(r"THAPI: Trace location: (\S+)", said) == [str(trace)], said
        reports = [json.loads(each)["host"] for each in re.findall(r'^\{".*\}', done.stdout, re.MULTILINE)]
        tallied = [counts(section)["MPI_Comm_size"] for each in reports for section in each.values()]
        assert tallied == [sum(calls.values())], said
        assert saved() == calls

    return check


def until_stuck(process):
    assert process.stdout.readline() == "stuck\n", finished(process)
    return process


@pytest.mark.parametrize(
    "before", [["-N1"], ["-N2"], heavy(["-N2", "--distribution=cyclic"]), "salloc"], ids=str
)
@openmpi_first
def test_a_job_that_ends_well(before, cluster, mpi, check):
    srun = ["salloc", "-N2", "-n4", *mpi.srun] if before == "salloc" else [*mpi.srun, *before]
    done = cluster.run(*srun, "-n4", *TRACED, mpi.program, "late0")
    check(done)
    assert (done.returncode, messages(done.stderr)) == (0, [])


@pytest.mark.parametrize("late", ["late0", heavy("late1")])
@mpich_first
def test_either_node_ends_10_s_after_the_other(late, cluster, mpi, check):
    done = cluster.run(*mpi.srun, "-N2", "-n4", *TRACED, mpi.program, late, 10)
    check(done)
    assert (done.returncode, messages(done.stderr)) == (0, [])


@openmpi_first
def test_scancel(cluster, mpi, check):
    job = until_stuck(cluster.start(*mpi.srun, "-N2", "-n4", *TRACED, mpi.program, "hang"))
    cluster.run("scancel", "--user=root")
    done = finished(job)
    check(done)
    assert "ranks 0-3 were killed by signal 15" in done.stderr


@mpich_first
def test_a_rank_exits_with_1_under_kill_on_bad_exit(cluster, mpi, check):
    done = cluster.run(*mpi.srun, "-K", "-N2", "-n4", *TRACED, mpi.program, "exit")
    check(done)
    assert done.returncode != 0


SHELLS = {
    "salloc": ["env", "SHELL=/bin/sh", "salloc", "-N2", "-n4"],
    "srun": ["srun", "-N2", "-n4", "--pty", "sh"],
    "srun with pmi2": ["srun", "-N2", "-n4", "--mpi=pmi2", "--pty", "sh"],
}


@pytest.mark.parametrize("shell", ["salloc", "srun", heavy("srun with pmi2")])
def test_a_job_from_an_interactive_shell(shell, cluster, mpi, check):
    line = shlex.join([*mpi.srun, "--overlap", "-N2", "-n4", *TRACED, mpi.program, "late0"])
    check(cluster.type_into(f"echo; {line}", *SHELLS[shell]))


@pytest.mark.parametrize("shell", SHELLS)
def test_iprof_in_that_shell_itself_is_no_rank(shell, cluster, tmp_path):
    done = cluster.type_into(f"{IPROF} true", *SHELLS[shell])
    [manifest] = tmp_path.glob("thapi-traces/*/thapi_manifest.json")
    described = json.loads(manifest.read_text())
    assert (described["ranks"], described["problems"]) == (None, []), done.stdout


@openmpi_first
def test_iprof_as_the_task_that_has_the_terminal(cluster, mpi, check):
    check(cluster.type_into("", *mpi.srun, "-N2", "-n4", "--pty", *TRACED, mpi.program, "late0"))


# LTTng flushes every 3 s, and so saves some of the calls by luck.
@pytest.mark.parametrize("seconds", [0, heavy(1.5), heavy(3.2)])
def test_mpi_abort(seconds, cluster, mpi, check):
    before = cluster.left_on_nodes()
    done = cluster.run(*mpi.srun, "-N2", "-n4", *TRACED, mpi.program, "abort", seconds)
    check(done)
    assert "the run was cut short: rank 3 called MPI_Abort with code 7" in messages(done.stderr)
    assert re.search("MPI_ABORT was invoked|application called MPI_Abort", done.stderr)
    assert set(cluster.left_on_nodes()) <= set(before)


@mpich_first
def test_all_ranks_abort(cluster, mpi, check):
    check(done := cluster.run(*mpi.srun, "-N2", "-n4", *TRACED, mpi.program, "all"))
    assert "the run was cut short: ranks 0-3 called MPI_Abort with code 7" in messages(done.stderr)


@mpich_first
def test_an_abort_of_one_rank_alone(cluster, mpi, check):
    """MPICH ends only that rank, and Open MPI the whole job."""
    seconds, later = (5, 50) if mpi.name == "mpich" else (60, 0)
    done = cluster.run(*mpi.srun, "-K0", "-N2", "-n4", *TRACED, mpi.program, "self", seconds)
    check(done, {0: 100 + later, 1: 101 + later, 2: 102 + later, 3: 103})
    assert "the run was cut short: rank 3 called MPI_Abort with code 7" in messages(done.stderr)


@only_openmpi
def test_an_abort_that_mpirun_is_told_to_outlive(cluster, mpi, saved):
    """On one node, since across two this mpirun never ends, even untraced."""
    mpirun = ["mpirun.openmpi", "--enable-recovery", "--oversubscribe", "-n", "4"]
    done = cluster.run(*mpirun, *TRACED, mpi.program, "self", 5)
    assert saved() == {0: 150, 1: 151, 2: 152, 3: 103}, done


@only_openmpi
def test_a_rank_whose_iprof_is_killed(cluster, mpi, check):
    check(done := cluster.run(*mpi.srun, "-K0", "-N2", "-n4", *TRACED, mpi.program, "parent"))
    assert "the run was cut short: rank 3 died together with iprof" in messages(done.stderr)


@openmpi_first
def test_a_task_farm_outlives_an_abort(cluster, mpi, check):
    """Each program is an MPI world of its own."""
    alone = f"env -i {SINGLETON} {mpi.program}"
    script = f"[ $SLURM_PROCID = 0 ] && sleep 4 || {alone} abort; {alone} late0"
    done = cluster.run(*mpi.srun, "-N2", "-n2", *TRACED, "sh", "-c", script)
    check(done, {0: 100, 1: 200})
    assert (done.returncode, messages(done.stderr)) == (0, ["1 call never returned: MPI_Abort"])


@only_openmpi
@pytest.mark.parametrize("ranks", [2, 4])
def test_a_rank_that_leaves_unfinalized_ends_the_job_only_as_untraced(ranks, cluster, mpi, check):
    """Slurm's PMIx server acts only if the rank's node has other tasks."""
    srun, program = [*mpi.srun, "-N2", f"-n{ranks}"], [mpi.program, "unfinalized", 4 if ranks == 2 else 60]
    untraced, done = cluster.run(*srun, *program), cluster.run(*srun, *TRACED, *program)
    assert done.returncode == untraced.returncode == (0 if ranks == 2 else 137)
    check(done, {rank: 100 + rank for rank in range(ranks)})
    assert ("rank 3 ended without MPI_Finalize" in done.stderr) == (ranks == 4)


def test_an_error_that_mpi_takes_as_fatal(cluster, mpi, check):
    done = cluster.run(*mpi.srun, "-N2", "-n4", *TRACED, mpi.program, "error")
    check(done)
    assert "rank 3 met an error on which MPI aborts" in done.stderr


@pytest.mark.parametrize(("options", "seconds"), [("-K", 0), heavy("-K", 3.2), heavy("-K0", 0), ("-K0", 1.5)])
def test_a_rank_is_killed(options, seconds, cluster, mpi, check, saved):
    job = cluster.start(*mpi.srun, options, "-N2", "-n4", *TRACED, mpi.program, "kill", seconds)
    if (mpi.name, options) == ("mpich", "-K0"):  # the step goes on, until somebody ends it
        assert any("task 3: Killed" in line for line in job.stderr)
        cluster.signal_steps("KILL")
        finished(job)
        assert saved() == ALL_CALLS
    else:
        check(done := finished(job))
        assert "the trace is partial: rank 3 was killed by signal 9 (Killed)" in messages(done.stderr)


@pytest.mark.heavy
def test_a_killed_rank_with_more_calls_than_the_rings_hold(cluster, mpi, check):
    done = cluster.run(*mpi.srun, "-K", "-N2", "-n4", *TRACED, mpi.program, "kill", 0, 400_000)
    check(done, {rank: 400_000 + rank for rank in range(4)})


@pytest.mark.parametrize("how", ["abort", "kill"])
@openmpi_first
def test_a_job_of_one_rank(how, cluster, mpi, saved):
    done = cluster.run(*mpi.srun, "-n1", *TRACED, mpi.program, how)
    assert "THAPI: Trace location" in done.stderr
    assert saved() == {0: 100}


@pytest.mark.parametrize("how", ["abort", "kill"])
@pytest.mark.heavy
def test_mpis_own_launcher_inside_an_allocation(how, cluster, mpi, saved):
    launcher = ["mpirun.openmpi", "--bind-to", "none"] if mpi.name == "openmpi" else ["mpiexec.mpich"]
    done = cluster.run("salloc", "-N2", "-n4", *launcher, "-n", "4", *TRACED, mpi.program, how)
    assert saved() == ALL_CALLS, done


@openmpi_first
def test_one_nodes_ranks_fail_before_the_others_start(cluster, mpi, check, tmp_path):
    """Each rank is an MPI world of its own here, or it would wait for the others in MPI_Init."""
    gone = tmp_path / "gone"
    wait = f'[ $SLURM_NODEID = 0 ] || until [ -e {gone} ]; do sleep 0.1; done; exec "$@"'
    alone = ["sh", "-c", f"env -i {SINGLETON} {mpi.program} late0 && exit $((1 - SLURM_NODEID))"]
    job = cluster.start(*mpi.srun, "-K0", "-N2", "-n4", "sh", "-c", wait, "sh", *TRACED, *alone)
    early = []
    while not re.search(r"n1: tasks? [-01]+: Exited", line := job.stderr.readline()):
        assert line, early
        early.append(line)
    names = ["sh", "-c", "cat /proc/*/comm"]
    wait_until(lambda: "thapi-supervise" not in cluster.run(*names).stdout, "Slurm has ended the supervisor")
    gone.touch()
    done = finished(job)
    done.stderr += "".join(early)
    check(done, dict.fromkeys(range(4), 100))
    assert messages(done.stderr) == []


@mpich_first
def test_a_program_that_ignores_the_sigterm_of_a_time_limit(cluster, mpi, saved, tmp_path):
    deaf = ["sh", "-c", 'trap "" TERM; exec "$@"', "sh"]
    job = until_stuck(cluster.start(*mpi.srun, "-N2", "-n4", *TRACED, *deaf, mpi.program, "hang"))
    cluster.signal_steps("TERM")
    wait_until(lambda: len(list(tmp_path.glob("thapi-traces/*/n?/ust"))) == 2, "both nodes have copied")
    cluster.signal_steps("KILL")
    finished(job)
    assert saved() == ALL_CALLS


@mpich_first
def test_replay_on_each_node_recovers_a_job_that_was_killed_outright(cluster, mpi, saved, tmp_path):
    before = cluster.left_on_nodes()
    job = until_stuck(cluster.start(*mpi.srun, "-N2", "-n4", *TRACED, mpi.program, "hang"))
    cluster.signal_steps("STOP")  # or a supervisor that is killed last may have time to copy its trace
    cluster.signal_steps("KILL")
    finished(job)
    assert "`iprof -r` on that host reads it" in cluster.run(IPROF, "-r").stderr
    # Another run comes first, and its sweep must lose nothing.
    assert cluster.run("env", f"THAPI_HOME={tmp_path}/other", IPROF, "true", on="n1").returncode == 0
    [trace] = (tmp_path / "thapi-traces").iterdir()
    assert (
        cluster.run("srun", "-N2", "sh", "-c", f"{IPROF} --no-analysis -r {trace}/$(hostname)").returncode
        == 0
    )
    assert saved() == ALL_CALLS
    assert "the calls up to then were recovered" in cluster.run(IPROF, "-r").stderr
    assert set(cluster.left_on_nodes()) <= set(before)
