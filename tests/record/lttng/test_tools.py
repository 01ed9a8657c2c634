import os
import shutil

import pytest

import thapi_py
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
