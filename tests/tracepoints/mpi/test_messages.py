"""Messages and waits of real programs, against what the programs themselves and Open MPI report."""

import json
import re
import shutil
import subprocess
from collections import Counter

import polars as pl
import pytest
from support import FIXTURES, INCLUDE, TIMEOUT, heavy, losses, unavailable

import thapi_py
from thapi_py.ingest import save_summary

MS = 1_000_000
LAX = ("-Wno-stringop-overflow",)  # gcc 12 takes MPICH's MPI_STATUSES_IGNORE for an empty array
TWO_NODES = ["-launcher", "fork", "-hosts", "localhost,127.0.0.1"]


def with_calls(trace):
    """The messages, with the name and rank of each of their calls."""
    rows = trace.messages
    for end in ("send", "receive", "completion"):
        calls = trace.calls.select("id", pl.col("name", "rank").name.prefix(f"{end}_"))
        rows = rows.join(calls, left_on=f"{end}_call", right_on="id", how="left", maintain_order="left")
    return rows


@pytest.mark.parametrize(
    ("library", "mode", "seed"),
    [
        *[("mpich", "default", 1), ("openmpi", "timing", 2), ("standard", "default", 3)],
        *(heavy(library, "default", seed) for library in ("mpich", "openmpi", "standard") for seed in (4, 5)),
    ],
)
def test_every_receive_on_every_communicator(job, compiled, library, mode, seed):
    run = job(library, compiled(library, "messages.c", *LAX), str(seed), mode=mode)
    said = [(*map(int, words[:4]), *words[4:]) for words in map(str.split, run.output.splitlines())]
    assert len(said) == 4 * 3 * 22
    rows = with_calls(run.trace)
    found = rows["source", "destination", "tag", "bytes", "send_name", "receive_name"].rows()
    assert sorted(found) == sorted((*each[:4], *each[5:]) for each in said)
    assert (rows["send_rank"] == rows["source"]).all() and (
        rows["completion_rank"] == rows["destination"]
    ).all()

    # No two sizes are equal, so each message is on the call that got it.
    received = run.trace.traffic.filter(direction="received")
    assert sorted(received["call", "bytes"].rows()) == sorted(rows["receive_call", "bytes"].rows())
    total = sum(each[3] for each in said)
    block = run.tally["traffic"]["3"]
    assert (block["sent"], block["received"], block["data"]["Total"]["time"]) == (total, total, total)

    names = {size: (name, source) if name == "self" else name for source, _, _, size, name, *_ in said}
    ids = {(names[size], number) for size, number in rows["bytes", "communicator"].rows()}
    assert len(ids) == len(dict(ids)) == len({number for _, number in ids}) and ("world", 0) in ids


@pytest.mark.parametrize("library", ["mpich", "openmpi", heavy("standard")])
def test_failed_and_freed_receives_keep_their_places_and_look_as_untraced(
    record, compiled, launcher, tmp_path, library
):
    command = [*launcher(library)[:-1], "2", compiled(library, "statuses.c", *LAX), tmp_path / "file"]
    untraced = subprocess.check_output(command, text=True, timeout=TIMEOUT)
    run = record(*command, options=["-b", "mpi"])
    assert run.output == untraced and len(untraced.splitlines()) == 9

    messages = run.trace.messages.filter(tag=7)
    assert messages["bytes"].to_list() == [4 * count for count in range(10, 19)]
    assert messages["receive_call"].is_sorted() and not messages["receive_call"].has_nulls()
    traffic = run.trace.traffic.filter(pl.col("bytes") > 0, rank=1)
    assert traffic["name", "bytes"].rows() == [
        *[("MPI_Recv", 44), ("MPI_Irecv", 48), ("MPI_Irecv", 56), ("MPI_Recv", 72)],
        *[("MPI_Irecv", 12), ("MPI_Send", 12)],
        *[("MPI_File_write_at", 24), ("MPI_File_read_at", 20), ("MPI_File_iread_at", 16)],
    ]
    assert losses(run) == {("transfers_without_size", "MPI_Irecv"): 1}


@pytest.mark.parametrize("library", [heavy("mpich"), "openmpi", "standard"])
def test_requests_that_fail_end_as_they_do_without_statuses(record, compiled, launcher, library):
    command = [*launcher(library)[:-1], "2", compiled(library, "failed_requests.c", *LAX)]
    untraced = subprocess.check_output(command, text=True, timeout=TIMEOUT).splitlines()
    assert len(untraced) == 96
    assert record(*command, options=["-b", "mpi"]).output.splitlines() == untraced


def skew(host):
    """Makes a host's clock run 50 ppm slow. That also sets it back by a day, since it counts from 1970."""
    [file] = host.glob("ust/uid/*/*/metadata")
    before = file.read_bytes()
    assert before.count(b"freq = 1000000000;") == 1
    file.write_bytes(before.replace(b"freq = 1000000000;", b"freq = 1000050000;"))
    save_summary(host)


def test_planted_delays_on_two_nodes_with_skewed_clocks(job, compiled, replay, in_process):
    run = job("mpich", compiled("mpich", "delays.c", INCLUDE), per_rank=TWO_NODES)
    hosts = sorted(each for each in run.folder.iterdir() if each.is_dir())
    skew(hosts[1])
    trace = thapi_py.open(run.folder)
    assert trace.calls["start"].max() - trace.calls["start"].min() > 20 * 3600 * 1000 * MS

    posted = {(step, int(rank)): int(time) for step, rank, time in map(str.split, run.output.splitlines())}
    planted = [
        *[
            ("sender", 2, "late_sender", 1),
            ("receiver", 0, "late_receiver", 3),
            ("halo", 0, "late_sender", 2),
        ],
        *[("pair", 1, "collective", 3), *(("root", rank, "collective", 1) for rank in (0, 2, 3))],
    ]
    true = {each: posted[each[0], each[3]] - posted[each[:2]] for each in planted}
    waits = trace.waits.join(trace.calls.select("id", "region"), left_on="call", right_on="id")
    long = waits.filter(pl.col("duration") > 100 * MS, pl.col("region").is_in([each[0] for each in planted]))
    found = {each[:4]: each[4] for each in long["region", "rank", "kind", "culprit", "duration"].rows()}
    # A busy machine may take a rank's CPU away between its clock reading and its call.
    assert found == pytest.approx(true, abs=50 * MS)

    [finding] = json.loads(in_process("advise", "--json", run.folder).out)["findings"]
    assert "in the region nap" in finding["evidence"]
    for host in hosts:
        shutil.rmtree(host / "ust")
    blamed = json.loads(replay("--by-rank", "-j", run.folder).stdout)["blame"]["ranks"]
    caused = trace.waits.group_by("culprit").agg(pl.sum("duration"))
    assert {each["rank"]: each["caused"] for each in blamed if each["caused"]} == dict(caused.rows())


@pytest.mark.parametrize("library", ["mpich", heavy("openmpi")])
def test_a_rank_that_has_posted_and_stays_outside_mpi(job, compiled, library):
    trace = job(library, compiled(library, "overlap.c", INCLUDE)).trace
    waits = trace.waits.join(trace.calls.select("id", "region"), left_on="call", right_on="id")
    long = waits.filter(pl.col("duration") > 100 * MS, culprit=1)
    steps = {("reduction", "collective"), ("synchronous", "late_receiver"), ("large", "late_receiver")}
    assert steps <= set(long["region", "kind"].rows())


def test_the_matrix_of_lammps_is_that_of_open_mpis_monitoring(record, launcher, tmp_path):
    if not shutil.which("lmp"):
        unavailable("LAMMPS is not installed; run `apt-get install lammps`")
    monitoring = {"enable": "2", "enable_output": "3", "filename": str(tmp_path / "monitored")}
    options = [
        word for name, value in monitoring.items() for word in ("--mca", f"pml_monitoring_{name}", value)
    ]
    mpirun = [each.replace("ob1", "ob1,monitoring") for each in launcher("openmpi")]
    command = ["lmp", "-log", "none", "-screen", "none", "-in", FIXTURES / "mpi" / "melt.lammps"]
    run = record(*mpirun, *options, *command, options=["-b", "mpi"])

    # Its lines that begin with E are the program's own messages, without those of collectives.
    text = "".join(each.read_text() for each in tmp_path.glob("monitored.*.prof"))
    lines = re.findall(r"^E\t(\d+)\t(\d+)\t(\d+) bytes\t(\d+) msgs", text, re.M)
    theirs = sorted(tuple(map(int, each)) for each in lines)
    messages = run.trace.messages
    ours = messages.group_by("source", "destination").agg(pl.sum("bytes"), pl.len())
    assert sorted(ours.rows()) == theirs and len(theirs) >= 8
    assert not messages["receive_call"].has_nulls()
    block = run.tally["traffic"]["3"]
    assert block["sent"] == block["received"] == sum(each[2] for each in theirs)


def test_a_message_to_or_from_a_rank_that_is_not_traced_has_one_call(record, compiled, launcher):
    options = ["-b", "mpi", "--traced-ranks", "2"]
    run = record(compiled("openmpi", "messages.c"), "1", options=options, prefix=launcher("openmpi"))
    said = Counter(tuple(map(int, line.split()[:2])) for line in run.output.splitlines())
    rows = run.trace.messages
    assert Counter(rows["source", "destination"].rows()) == {pair: n for pair, n in said.items() if 2 in pair}
    assert (rows["send_call"].is_null() == (rows["source"] != 2)).all()
    assert (rows["receive_call"].is_null() == (rows["destination"] != 2)).all()
