import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import TIMEOUT

import thapi_py
from thapi_py.record import environment
from thapi_py.record.lttng import tools as lttng_tools


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    """An unpacked lttng-tools that the build saw, and that is not on PATH."""
    prefix = tmp_path / "usr"
    for name in (
        "bin/lttng-sessiond",
        "lib/arch/lttng/libexec/lttng-consumerd",
        "share/xml/lttng/session.xsd",
    ):
        (prefix / name).parent.mkdir(parents=True)
        (prefix / name).touch(0o755)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/lttng-tools.path").write_text(f"{prefix}/bin\n")
    monkeypatch.setattr(thapi_py, "__path__", [str(tmp_path)])
    return prefix


def test_unpacked_tools_are_found_and_told_where_their_parts_are(prefix, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert lttng_tools.settings() == {
        "PATH": f"/nowhere:{prefix}/bin",
        "LTTNG_CONSUMERD64_BIN": f"{prefix}/lib/arch/lttng/libexec/lttng-consumerd",
        "LTTNG_SESSION_CONFIG_XSD_PATH": f"{prefix}/share/xml/lttng",
    }


def test_what_the_user_chose_comes_first(prefix, monkeypatch):
    assert lttng_tools.find("lttng-sessiond") == shutil.which("lttng-sessiond")
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("LTTNG_CONSUMERD64_BIN", "/own")
    assert "LTTNG_CONSUMERD64_BIN" not in lttng_tools.settings()


def test_records_where_the_metadata_channel_cannot_be_tuned(record, queries, tmp_path):
    """As with LTTng 2.16."""
    refusal = 'Error: Invalid event record channel name: "metadata".'
    (tmp_path / "lttng").write_text(
        f"#!/bin/sh\ncase $* in *' metadata') echo '{refusal}' >&2; exit 1;; esac\n"
        f'exec {lttng_tools.find("lttng")} "$@"\n'
    )
    (tmp_path / "lttng").chmod(0o755)
    run = record(queries, "9", input="", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert run.calls()["clGetPlatformInfo"] == 9


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    """The files that mark an installation as the wheel. scripts/check-install tries the real one."""
    (tmp_path / "lib/lttng").mkdir(parents=True)
    for name in ("libthapi_preload.so", "lttng/lttng-sessiond"):
        (tmp_path / "lib" / name).touch(0o755)
    monkeypatch.setattr(thapi_py, "__path__", [str(tmp_path)])
    return tmp_path / "lib"


def test_the_wheel_uses_no_part_of_another_lttng(wheel, monkeypatch):
    monkeypatch.setenv("LTTNG_CONSUMERD64_BIN", "/other")
    monkeypatch.setenv("LTTNG_KMOD_PROBES", "other")
    assert shutil.which("lttng") and not lttng_tools.find("lttng")
    assert lttng_tools.find("lttng-sessiond") == f"{wheel}/lttng/lttng-sessiond"
    settings = lttng_tools.environment("/ours")
    assert {name: value for name, value in settings.items() if name.startswith(("LTTNG_", "PATH"))} == {
        "PATH": "/ours/lttng",
        "LTTNG_CONSUMERD64_BIN": "/ours/lttng/lttng-consumerd",
        "LTTNG_SESSION_CONFIG_XSD_PATH": "/ours/lttng",
    }


def test_the_wheel_leaves_the_programs_lttng_its_settings(wheel, tmp_path):
    own = {"LTTNG_HOME": "/own", "LTTNG_RUNDIR": "/run/own", "LTTNG_UST_REGISTER_TIMEOUT": "0"}
    traced = environment.traced(own, [], tmp_path / "home", tmp_path / "warnings")
    assert {name: value for name, value in traced.items() if name.startswith("LTTNG_")} == own
    assert traced["THAPI_LTTNG_HOME"] == f"{tmp_path}/home"
    assert traced["THAPI_LTTNG_UST_REGISTER_TIMEOUT"] == "30000"


def with_shortcuts(code):
    preload = lttng_tools.environment(str(lttng_tools.library_folder()))["LD_PRELOAD"]
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env={"LD_PRELOAD": preload}, text=True, timeout=TIMEOUT)


def test_lttngs_programs_do_not_sleep_for_long():
    assert with_shortcuts("import ctypes; print(ctypes.CDLL(None).usleep(2_000_000_000))") == "0\n"


def test_a_worker_closes_all_open_descriptors_and_few_others():
    code = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (4000, 4000))
os.dup2(1, 700)
print(os.sysconf("SC_OPEN_MAX"), flush=True)
if not os.fork():
    print(os.sysconf("SC_OPEN_MAX"))
"""
    in_daemon, in_worker = map(int, with_shortcuts(code).split())
    assert in_daemon == 4000
    assert 700 < in_worker < 2000


def test_our_daemon_leaves_the_file_through_which_the_users_own_announces_itself(launch, queries):
    run = launch("--no-analysis", queries, "1")
    assert run.line() == "ready"
    maps = [Path(f"/proc/{pid}/maps").read_text() for pid in run.processes("lttng-sessiond")]
    assert maps and not any("lttng-ust-wait" in each for each in maps)
    assert run.finish() == 0, run.errors


def test_an_inner_iprof_takes_an_outer_ones_tracers_out(tmp_path):
    outer = {
        "LD_PRELOAD": "/outer/a.so:/outer/b.so:/own.so",
        "THAPI_AHEAD_LD_PRELOAD": "/outer/a.so:/outer/b.so",
        "OMP_TOOL_LIBRARIES": "/tool.so:libarcher.so:/outer/omp.so",
        "THAPI_BEHIND_OMP_TOOL_LIBRARIES": "libarcher.so:/outer/omp.so",
    }
    traced = environment.traced(outer, [], tmp_path, tmp_path / "warnings")
    assert traced["LD_PRELOAD"] == f"{environment.library_folder()}/libthapi_preload.so:/own.so"
    assert traced["OMP_TOOL_LIBRARIES"] == "/tool.so"
