"""Only what a dead run of ours left is ever removed."""

import os
import shutil
import subprocess
import sys

import pytest

from thapi_py.record.supervisor import staging

pytestmark = pytest.mark.quick


@pytest.fixture
def stale(tmp_path):
    home = staging.private_folder(str(tmp_path))
    (home / "rings").mkdir()
    (home / "rings" / "ring").touch()
    script = "import pathlib, sys, thapi_py.record.supervisor.staging as s; s.hold(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", script, home], check=True)
    return home


def test_sweep_spares_live_unmarked_and_copied_folders(stale, tmp_path):
    live, unmarked = (staging.private_folder(str(tmp_path)) for _ in range(2))
    staging.hold(live)
    copy = shutil.copytree(stale, tmp_path / "thapi-copy")
    (stale / "lib").symlink_to(copy)
    staging.sweep(tmp_path)
    assert set(tmp_path.iterdir()) == {live, unmarked, copy}
    assert (copy / "rings" / "ring").exists()


def test_sweep_spares_a_staged_trace(stale, tmp_path):
    stage = staging.private_folder(str(stale))
    (stage / "trace").touch()
    staging.sweep(tmp_path)
    assert sorted(stale.rglob("*")) == [stage, stage / "trace"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
def test_sweep_spares_another_users_folder(stale, tmp_path):
    for path in (stale, *stale.rglob("*")):
        os.chown(path, 4242, 4242)
    staging.sweep(tmp_path)
    assert (stale / "rings" / "ring").exists()
