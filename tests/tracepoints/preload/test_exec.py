"""A child is traced whatever environment it is given, unless it could not load the tracer."""

import subprocess

import pytest
from support import messages

WAYS = (
    *("execve", "execv", "execvp", "execvpe", "execl", "execlp", "execle", "fexecve", "execveat"),
    *("system", "popen", "posix_spawn", "posix_spawnp", "vfork"),
)


@pytest.fixture
def starter(build):
    return build("process/starter.c", "-lOpenCL")


def test_every_way_to_start_a_child_with_its_own_environment(same_as_untraced, starter, build, tmp_path):
    commands = {way: [starter, way] for way in WAYS}
    commands["replaced"] = ["env", "LD_PRELOAD=libm.so.6", starter, "replaced", "x"]
    commands["removed"] = [
        "env",
        "-u",
        "LD_PRELOAD",
        "-u",
        "LTTNG_HOME",
        "-u",
        "THAPI_LTTNG_HOME",
        starter,
        "removed",
        "x",
    ]
    without_libc = build("process/provider.c", "-shared", "-fPIC", "-DANSWER=0", "-nodefaultlibs")
    linked = ["-Wl,--no-as-needed", "-lOpenCL", "-lc", without_libc]
    commands["before_libc"] = [build("process/starter.c", *linked), "execve"]
    (tmp_path / "script").write_text("echo script")
    (tmp_path / "script").chmod(0o755)
    commands["old_spawn"] = [build("process/old_spawn.c"), str(tmp_path / "script")]
    seen = same_as_untraced(commands)
    for way in WAYS:
        assert seen[way].startswith(f"{way}: it's $one word, OWN=value, HOME=unset\n")


def test_a_childs_own_lists_keep_their_items(iprof):
    own = ["LD_PRELOAD=libm.so.6", "ASAN_OPTIONS=verbosity=0", "OMP_TOOL_LIBRARIES=own.so"]
    twice = ["env", "-i", *own, "env", "env"]
    given = dict(line.split("=", 1) for line in iprof("--no-analysis", *twice).stdout.splitlines())
    assert given["LD_PRELOAD"] == "libm.so.6"
    assert given["ASAN_OPTIONS"] == "verify_asan_link_order=0:verbosity=0"
    assert given["OMP_TOOL_LIBRARIES"].startswith("own.so:libarcher.so:")
    assert given["NVTX_INJECTION64_PATH"].endswith("/libthapi_nvtx.so")


def test_children_that_are_left_untraced(iprof, build, tmp_path):
    """A copy of the dynamic linker stands for another C library's."""
    listed = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True, check=True).stdout
    linker = next(word for word in listed.split() if "/ld-" in word)
    programs = []
    for name in ("ld-musl.so", "ld-other.so"):
        subprocess.run(["cp", linker, tmp_path / name], check=True)
        programs.append(build("process/preloads.c", f"-Wl,--dynamic-linker={tmp_path / name}"))
    script = '"$1"; "$2"; env -i "$2"; env -i THAPI_UNTRACED=1 "$3"; env -i "$3"'
    done = iprof("--no-analysis", "sh", "-c", script, "sh", *programs, build("process/preloads.c"))
    assert done.stdout.split() == ["nothing", "something", "nothing", "nothing", "something"]
    said = [each.split(" and its children were not traced")[0] for each in messages(done.stderr)]
    assert sorted(said) == sorted(programs)


def test_a_foreign_dynamic_linker_is_named_unless_ldd_only_asks_it(iprof, tmp_path):
    linker = tmp_path / "ld-linux.so.2"
    linker.write_bytes(b"\x7fELF\x01\x01\x01".ljust(64, b"\0"))
    linker.chmod(0o755)
    for argument, count in (("--verify", 0), ("./app", 1)):
        done = iprof("--no-analysis", "sh", "-c", '"$@" 2>/dev/null; :', "sh", linker, argument)
        assert sum(each.startswith(f"{linker} and its children") for each in messages(done.stderr)) == count


def test_such_a_child_belongs_to_its_parents_rank(record, starter):
    run = record("mpiexec.mpich", "-n", "2", starter, "posix_spawn")
    assert sorted(run.trace.calls["rank"]) == [0, 1]
