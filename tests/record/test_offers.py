import subprocess
import sys

from thapi_py.record.job import offers
from thapi_py.record.job.offers import JobFile


def test_a_run_removes_only_what_dead_jobs_left(iprof, tmp_path, monkeypatch):
    dies = "import sys, pathlib; from thapi_py.record.job.offers import *; JobFile(pathlib.Path(sys.argv[1]))"
    subprocess.run([sys.executable, "-c", dies, tmp_path / ".thapi-job-killed-here"], check=True)
    live = JobFile(tmp_path / ".thapi-job-live", "text")
    (tmp_path / ".thapi-job-elsewhere").write_text("another machine\n")
    (tmp_path / ".thapi-job-folder").mkdir()
    iprof("--no-analysis", "--trace-output", tmp_path / "t", "true")
    kept = sorted(each.name.removeprefix(".thapi-job-") for each in tmp_path.iterdir())
    assert kept == ["elsewhere", "folder", "live", "t"]
    live.remove()

    monkeypatch.setattr(offers, "_STALE_SECONDS", -1)
    offers.sweep(tmp_path / "t")
    assert [each.name for each in tmp_path.iterdir()] == ["t"]
