"""Real programs on real libraries. Each figure follows from the program and docs/reference/backends.md."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from support import FIXTURES, heavy, losses, messages, processes_with, wait_until

LEVEL = 3
EVERY_LIBRARY = pytest.mark.parametrize("library", ["mpich", "openmpi", "standard"])
SYSTEM_LIBRARIES = pytest.mark.parametrize("library", ["mpich", "openmpi"])


def on_each_rank(once, **more):
    return {f"MPI_{name}": 4 * count for name, count in (dict.fromkeys(once.split(), 1) | more).items()}


def transfers(run):
    """The sizes of each function's transfers, over all ranks."""
    rows = run.trace.traffic.group_by("name").agg(pl.col("bytes").sort())
    return {name.removeprefix("MPI_"): sizes for name, sizes in rows.iter_rows()}


def errors(run):
    return dict(run.trace.calls.filter("error")["name"].value_counts().iter_rows())


@pytest.mark.parametrize(
    ("library", "mode"),
    [("mpich", "default"), ("openmpi", "full"), ("standard", "default"), ("mpich", "timing")],
)
def test_messages_windows_and_files(job, compiled, tmp_path, library, mode):
    run = job(library, compiled(library, "point_to_point.c"), tmp_path / "file", mode=mode)
    calls = on_each_rank(
        """Initialized Init Comm_rank Finalize Finalized Type_vector Type_free Irecv Send Recv_init Start
        Sendrecv Sendrecv_replace Isend Issend Comm_create_errhandler Win_allocate Get Accumulate Fetch_and_op
        Compare_and_swap Win_free File_open File_write_at_all File_iread_at File_close""",
        **dict.fromkeys(("Type_commit", "Type_contiguous", "Send_init", "Recv", "Mprobe", "Mrecv"), 2),
        **dict.fromkeys(("Ssend", "Win_fence", "Put"), 2),
        Comm_set_errhandler=3,
        Error_class=1,
        Get_accumulate=2,
        Startall=3,
        Waitall=3,
        Request_free=3,
        Wait=5,
    )
    assert run.calls(LEVEL) == calls | ({"MPI_Wtime": 8} if mode == "full" else {})
    # MPICH 5 returns success from the call whose error went to the program's handler.
    assert errors(run) == {"MPI_Ssend": 4 if library == "standard" else 8}
    assert transfers(run) == {
        "Irecv": [2 * 48] * 4,
        "Send": [2 * 48] * 4,
        "Startall": [48] * 24,
        "Sendrecv": [4] * 6,
        "Sendrecv_replace": [10] * 8,
        "Isend": [0] * 4,
        "Mrecv": [0] * 4,
        "Issend": [0] * 4,
        "Recv": [0] * 4,
        "Put": [20] * 4,
        "Get": [24] * 4,
        "Accumulate": [28] * 4,
        "Get_accumulate": [12] * 4 + [16] * 4,
        "Fetch_and_op": [8] * 4,
        "Compare_and_swap": [12] * 4,
        "File_write_at_all": [80] * 4,
        "File_iread_at": [32] * 4,
    }
    assert run.traffic(LEVEL).items() >= {"MPI_Sendrecv": 12, "MPI_Sendrecv (received)": 12}.items()
    assert run.trace.messages["receive_call"].count() == run.trace.messages.height == 4 * 7 + 3


@pytest.mark.quick
@EVERY_LIBRARY
def test_collectives_and_callbacks(job, compiled, library):
    run = job(library, compiled(library, "collectives.c"))
    own = (1, 2, 3, 4)
    in_ints = {
        "Bcast": [3] * 4,
        "Reduce": [4] * 4,
        "Allreduce": [5] * 4,
        "Scan": [6] * 4,
        "Iexscan": [7] * 4,
        "Reduce_scatter": [10] * 4,
        "Reduce_scatter_block": [8] * 4,
        "Gather": [2, 2, 2, 2 + 8],
        "Gatherv": [1, 2, 4, 3 + 10],
        "Scatter": [3, 3, 3, 3 + 12],
        "Scatterv": [1, 2, 4, 3 + 10],
        "Allgather": [2 + 8] * 4,
        "Allgatherv": [each + 10 for each in own],
        "Alltoall": [12 + 12] * 4,
        "Alltoallv": [10 + 4 * each for each in own],
        "Ibcast": [5, 5],
        "Igather": [2, 2, 2, 6],
        "Iscatter": [4, 4],
        "Ialltoall": [2, 2, 2, 6],
        "Neighbor_allgather": [3 + 3, 3 + 3, 3 + 6, 3 + 6],
        "Neighbor_alltoallv": [5 + 1, 1 + 5, 6 + 6, 6 + 6],
        "Neighbor_alltoall": [2, 2, 2, 6],
        "Iallreduce": [1] * 4,
    }
    expected = {name: [4 * each for each in counts] for name, counts in in_ints.items()}
    expected["Alltoallw"] = [1 + 4 + 12 + 32 + 4 * block for block in (1, 4, 12, 32)]
    expected["Neighbor_alltoallw"] = [16 + 16] * 4
    assert transfers(run) == expected
    others = """Init Comm_rank Finalize Reduce_local Comm_split Intercomm_create Cart_create Graph_create
        Dist_graph_create_adjacent Op_create Comm_dup Comm_create_keyval Comm_set_attr Comm_delete_attr
        Comm_free"""
    assert run.calls(LEVEL) == on_each_rank(" ".join([*expected, others]), Wait=6)
    assert run.trace.calls.filter(pl.col("depth") > 0)["name"].to_list() == ["MPI_Comm_free"] * 4


@EVERY_LIBRARY
def test_persistent_collectives_partitions_and_large_counts(record, launcher, compiled, library):
    run = record(*launcher(library), compiled(library, "version4.c"), options=["-b", "mpi"])
    expected = {"Start": [8 + 32] * 12}
    calls = on_each_rank(
        "Init Comm_rank Finalize Allgather_init Barrier_init", Start=4, Wait=4, Request_free=2
    )
    if library != "openmpi":
        expected |= {
            "Startall": [80] * 8,
            "Allgatherv_c": [44, 48, 52, 56],
            "Send_c": [10] * 2,
            "Recv_c": [10] * 2,
            "Isendrecv": [4, 8, 12, 16],
        }
        calls |= on_each_rank("Allgatherv_c Isendrecv", Startall=2, Wait=7, Request_free=3)
        calls |= {f"MPI_{name}": 2 for name in ("Psend_init", "Precv_init", "Send_c", "Recv_c")}
        calls["MPI_Pready_range"] = 4
        # MPICH gives no status for it. The message has the sender's size.
        assert losses(run) == {("transfers_without_size", "MPI_Isendrecv"): 4}
        matched = run.trace.messages.drop_nulls()["tag", "bytes"].rows()
        assert sorted(matched) == [(0, 80)] * 4 + [(1, size) for size in (4, 8, 10, 10, 12, 16)]
    assert transfers(run) == expected
    assert run.calls(LEVEL) == calls


@SYSTEM_LIBRARIES
@pytest.mark.parametrize(("binding", "mode"), [("HEADER", "timing"), ("MODULE", "default"), ("F08", "full")])
def test_fortran(job, compiled, library, binding, mode):
    run = job(library, compiled(library, "ring.F90", f"-D{binding}", "-fallow-argument-mismatch"), mode=mode)
    calls = on_each_rank(
        """Init Comm_rank Type_contiguous Type_commit Irecv Wait Send_init Recv_init Alltoallw Gatherv
        Allgather Comm_create_keyval Comm_get_attr Comm_delete_attr Comm_get_name Comm_set_errhandler
        Finalize""",
        Send=2,
        Startall=2,
        Waitall=3,
        Request_free=2,
        Comm_set_attr=2,
    )
    assert run.calls(LEVEL) == calls | ({"MPI_Wtime": 8} if mode == "full" else {})
    assert errors(run) == {"MPI_Send": 4, "MPI_Comm_set_attr": 4}
    assert transfers(run) == {
        "Irecv": [24] * 4,
        "Send": [24] * 4,
        "Startall": [20] * 16,
        "Alltoallw": [40 + 16 * own for own in (1, 2, 3, 4)],
        "Gatherv": [8, 12, 16, 4 + 40],
        "Allgather": [8 + 32] * 4,
    }
    matched = run.trace.messages.drop_nulls()["source", "destination", "tag"].rows()
    assert sorted(matched) == [(rank, (rank + 1) % 4, tag) for rank in range(4) for tag in (0, 1, 1)]


@pytest.mark.parametrize(("library", "form"), [("mpich", "_c"), ("openmpi", "")])
def test_mpi4py(job, tmp_path, library, form):
    environment = {"MPI4PY_MPIABI": library}
    if library == "mpich":  # Debian gives it another name than mpi4py asks for
        path = subprocess.check_output(["cc", "-print-file-name=libmpich.so.12"], text=True).strip()
        (tmp_path / "libmpi.so.12").symlink_to(path)
        environment["LD_LIBRARY_PATH"] = str(tmp_path)
    run = job(library, sys.executable, FIXTURES / "mpi" / "ring.py", env=environment)
    assert transfers(run) == {
        f"Irecv{form}": [80] * 12,
        f"Send{form}": [80] * 12,
        f"Allreduce{form}": [80] * 4,
    }
    repeated = dict.fromkeys((f"Irecv{form}", f"Send{form}", "Wait"), 3)
    assert (
        run.calls(LEVEL).items() >= on_each_rank(f"Init_thread Allreduce{form} Finalize", **repeated).items()
    )


@pytest.mark.parametrize(("library", "shared"), [("mpich", False), ("openmpi", False), ("mpich", True)])
def test_a_tool_keeps_working_and_adds_nothing(job, compiled, library, shared):
    tool = FIXTURES / "mpi" / "tool.c"
    if shared:
        tool = compiled(library, "tool.c", "-shared", "-fPIC", name="libtool.so")
    run = job(library, compiled(library, "broadcast.c", tool))
    assert run.output == "the tool saw 160 bytes\n"
    assert run.calls(LEVEL) == on_each_rank("Init Comm_rank Bcast Finalize")
    assert transfers(run) == {"Bcast": [40] * 4}


def test_an_unknown_library_has_calls_and_no_traffic(record, build):
    stub = build("mpi/serial_stub.c", "-shared", "-fPIC", name="libstub.so")
    run = record(build("mpi/serial_stub.c", "-DPROGRAM", stub, f"-Wl,-rpath,{Path(stub).parent}"))
    assert run.calls(LEVEL) == {"MPI_Bcast": 1}
    assert run.trace.traffic.is_empty()
    assert any("MPI traffic was not counted" in line for line in messages(run.errors))


TWO_NODES = ["-launcher", "fork", "-hosts", "localhost,127.0.0.1"]


@pytest.mark.parametrize(("library", "nodes"), [("openmpi", []), ("mpich", []), ("mpich", TWO_NODES)])
def test_an_iprof_for_each_rank(job, compiled, library, nodes):
    run = job(library, compiled(library, "broadcast.c"), per_rank=nodes)
    assert run.calls(LEVEL) == on_each_rank("Init Comm_rank Bcast Finalize")
    assert run.traffic(LEVEL) == {"MPI_Bcast": 160}
    assert run.trace.traffic.select("rank", "bytes").sort("rank").rows() == [(rank, 40) for rank in range(4)]


@pytest.mark.parametrize(("library", "nodes"), [("openmpi", []), heavy("mpich", []), ("mpich", TWO_NODES)])
def test_a_killed_rank(launcher, record, compiled, replay, library, nodes, tmp_path):
    prefix, mark = [*launcher(library), *nodes], {"TEST_MARK": str(tmp_path)}
    run = record(compiled(library, "dying.c"), options=["-b", "mpi"], prefix=prefix, env=mark, status=None)
    assert run.status != 0
    wait_until(lambda: not processes_with("TEST_MARK", tmp_path), "the job's processes have gone")
    done = replay(run.folder)
    assert "the trace is partial: rank 2 was killed by signal 9" in done.stderr
    assert "4 Processes" in done.stdout
    assert run.trace.traffic["bytes"].to_list() == [40] * 4
