"""Names and creates the folder of a new trace, and finds the newest one."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
from datetime import datetime
from pathlib import Path

from thapi_py.base.errors import ThapiError

SUMMARY_NAME = "thapi_summary.parquet"
MPI_SUMMARY_NAME = "thapi_mpi_summary.parquet"
SAMPLES_NAME = "thapi_samples.tsv"
STACKS_NAME = "thapi_stacks.jsonl"
CPU_SAMPLES_NAME = "thapi_cpu_samples.bin"
RAW_NAMES = (SAMPLES_NAME, STACKS_NAME, CPU_SAMPLES_NAME)  # what a host's raw trace has beside its CTF
SO_FAR_NAME = "thapi_so_far"  # a folder of hosts' folders with summaries, while `--keep summary` records them
MARK_NAME = "thapi_metadata.yaml"  # upstream's tools look for it. It is written once, as a recording starts


def trace_home() -> Path:
    return _home("THAPI_HOME") / "thapi-traces"


def _home(variable: str) -> Path:
    return absolute(Path(os.environ.get(variable) or os.path.expanduser("~")))


def require_home() -> None:
    """Raises if the home folder is needed and missing. It may be unmounted, so we must not create it."""
    if not os.environ.get("THAPI_HOME") and not os.path.exists(home := os.path.expanduser("~")):
        raise ThapiError(f"your home folder {home} does not exist; set THAPI_HOME or give --trace-output")


def absolute(path: Path) -> Path:
    try:
        return path.absolute()
    except FileNotFoundError:
        raise ThapiError(
            f"{path} is relative to a working directory that was removed; change to one that exists"
        ) from None


def claim(wanted: Path | None) -> Path:
    """Create the folder of a new trace. ``mkdir`` is atomic, so two runs never get the same one."""
    if not wanted:
        require_home()
    base = wanted or trace_home() / f"thapi--{datetime.now().astimezone().isoformat(timespec='seconds')}"
    for attempt in itertools.count():
        root = base.with_name(f"{base.name}_{attempt}") if attempt else base
        try:
            root.parent.mkdir(parents=True, exist_ok=True)
            try:
                root.mkdir()
                break
            except FileExistsError:
                if wanted:
                    raise ThapiError(f"{root} exists; remove it or give another --trace-output") from None
        except OSError as error:
            cure = "give another --trace-output" if wanted else "set THAPI_HOME or give --trace-output"
            raise ThapiError(f"cannot create {root}: {error.strerror}; {cure}") from None
    try:
        (root / MARK_NAME).write_text("---\n:type: lttng\n")
    except OSError:
        shutil.rmtree(root, ignore_errors=True)
        raise
    return root


def so_far(host: Path) -> Path:
    return host.parent / SO_FAR_NAME / host.name


def remove_so_far(host: Path) -> None:
    """Removes the summary that stood in for a host's trace, once that is saved."""
    shutil.rmtree(so_far(host), ignore_errors=True)
    with contextlib.suppress(OSError):  # other hosts may still have theirs
        so_far(host).parent.rmdir()


def newest() -> Path:
    return oldest_first()[-1]


def oldest_first() -> list[Path]:
    """Returns the trace folders, of which there must be one: ours, and upstream's in both its layouts."""
    named = (
        each for each in trace_home().glob("thapi*") if "--" in each.name or os.path.exists(each / MARK_NAME)
    )
    candidates = [*named, *(_home("LTTNG_HOME") / "lttng-traces").glob("iprof-*")]
    folders = [each for each in candidates if each.is_dir()]
    if not folders:
        raise ThapiError(f"there is no trace in {trace_home()}; record one with iprof, or name its folder")
    return sorted(folders, key=_recorded_at)


def _recorded_at(folder: Path) -> int:
    """A folder's own time changes when a report is saved in it, and its manifest's when it is recovered."""
    return (mark if os.path.exists(mark := folder / MARK_NAME) else folder).stat().st_mtime_ns
