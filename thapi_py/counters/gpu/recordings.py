"""Finds the recordings at a path and tells their formats apart."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from pathlib import Path

from thapi_py.base.errors import ThapiError
from thapi_py.counters import folders, inputs, results_json, text
from thapi_py.counters.csv_input import NoColumn, read_csv_table
from thapi_py.counters.gpu import repeats
from thapi_py.counters.gpu.dispatches import Recording, join
from thapi_py.counters.gpu.formats import ncu_files, ncu_text, rocm_agents, rocm_files, rocm_results

_FORMATS = (
    "rocprofv3's CSV, rocpd or JSON, the CSV of rocprof or rocprofiler-compute, ncu's details or raw page, "
    "or likwid-perfctr's tables"
)
_NCU_REPORTS = (".ncu-rep", ".ncu-repz", ".nsight-cuprof-report")
_EXPORT = "export it first: `ncu --import {} --csv --page raw --print-units base`"
_ROCPD, _ROCM_JSON, _TABLE = b"SQLite format 3", r'\s*\{\s*"rocprofiler-sdk-tool"', b"kernelname"
_TABLES = (".csv", ".tsv")
# The names that recordings have, in the order of reading. Other files are read only if these give nothing.
_NAMES = (*_TABLES, ".db", "_results.json")
_OTHER_NAME = "it may hold launches, but the files named *.csv, *.tsv, *.db or *_results.json come first"
_SAME_PREFIX = "its run is read from the file of another format with the same prefix"
_OF_ROCPROFV3 = re.compile(
    r"(.+)_(?:(?:counter_collection(?:_trace)?|kernel_trace)\.csv|(results)\.(?:db|json))"
)


class NoRecording(ThapiError):
    """There is nothing of a GPU's tools at the path."""


def read(source: inputs.Source) -> Recording:
    """Reads a file, or a folder that holds the passes of one replay."""
    problem = f"{source} holds no kernels' counters: no column Kernel_Name; expected {_FORMATS}"
    if not Path(source).is_dir():
        is_openable = isinstance(source, Path) and source.is_file() and not inputs.is_compressed(source)
        if recording := _file(source, shlex.quote(str(source)) if is_openable else "FILE.ncu-rep"):
            return recording
        raise NoRecording(f"{problem}, or the JSON of `thapi metrics -o`")
    folder = folders.Folder(Path(source))
    found = _folder(folder)
    if not found:
        raise NoRecording("; ".join([problem, *folder.notes()]))
    notes = _remove_repeats(folder, found)
    joined = join([found[path] for path in sorted(found)])
    joined.notes = [*folder.notes(), *notes, *joined.notes]
    return joined


def _is_header(keys: set[str]) -> bool:
    return "kernelname" in keys and bool(keys & {"dispatchid", "id", "index", "countername", "metricname"})


def _is_ncu_report(source: inputs.Source) -> bool:
    return inputs.plain_name(source).endswith(_NCU_REPORTS) or inputs.head(source).startswith(b"NVR\0")


def _file(source: inputs.Source, name_for_ncu: str = "FILE.ncu-rep") -> Recording | None:
    if _is_ncu_report(source):
        raise inputs.Unreadable(source, _EXPORT.format(name_for_ncu))
    if inputs.head(source).startswith(_ROCPD):
        return rocm_results.read_rocpd(source)
    if text.begins(source, _ROCM_JSON):
        return rocm_results.read_json(source)
    if text.mentions(source, _TABLE) and (table := read_csv_table(source, _is_header)):
        is_ncu = table.column("ID", "Metric Name") is not None
        return ncu_files.read_csv(table) if is_ncu else rocm_files.read_csv(table)
    if table := ncu_text.read_table(source):
        return ncu_files.read_csv(table)
    return None


def _may_be_recording(path: Path) -> bool:
    """Whether ``_file`` would go on to parse the file."""
    return not _is_ncu_report(path) and (
        inputs.head(path).startswith(_ROCPD)
        or text.begins(path, _ROCM_JSON)
        or text.mentions(path, _TABLE + b"|" + ncu_text.MARK)
    )


def _has_counters(recording: Recording) -> bool:
    return any(each.counters for each in recording.dispatches)


def _if_counted(path: Path) -> Recording | None:
    """Reads rocprofv3's database or JSON, if it has counters. A JSON of API calls may be huge."""
    is_promising = inputs.head(path).startswith(_ROCPD) or text.mentions(path, b"counterid")
    recording = _file(path) if is_promising else None
    return recording if recording and _has_counters(recording) else None


def _rank(path: Path) -> int:
    name = inputs.plain_name(path).lower()
    return next((rank for rank, end in enumerate(_NAMES) if name.endswith(end)), len(_NAMES))


def _folder(folder: folders.Folder) -> dict[Path, Recording]:
    found: dict[Path, Recording] = {}
    unused: dict[Path, str] = {}
    # rocprofiler-compute keeps the single passes beside the table that joins them.
    joined = {path.parent for path in folder.files if inputs.plain_name(path) == "pmc_perf.csv"}
    runs: dict[tuple[Path, str], list[Path]] = defaultdict(list)  # rocprofv3's files, by folder and prefix
    has_named = False
    for path in sorted(folder.files, key=_rank):
        name, is_named = inputs.plain_name(path), _rank(path) < len(_NAMES)
        parts = _OF_ROCPROFV3.fullmatch(name)
        try:
            if name != "pmc_perf.csv" and joined.intersection(path.parents):
                unused[path] = "of rocprofiler-compute's folder, only pmc_perf.csv and sysinfo.csv are read"
            elif parts and parts[2] and (earlier := runs[path.parent, parts[1]]):
                if any(_has_counters(found[each]) for each in earlier) or not (counted := _if_counted(path)):
                    unused[path] = _SAME_PREFIX
                    continue
                for each in earlier:
                    del found[each]
                    unused[each] = _SAME_PREFIX
                found[path], earlier[:] = counted, [path]
            elif has_named and not is_named and _may_be_recording(path):
                # A job's log may repeat a recording, or be of another job.
                unused[path] = _OTHER_NAME
            elif (recording := _file(path)) and recording.dispatches:
                found[path], has_named = recording, has_named or is_named
                if parts:
                    runs[path.parent, parts[1]].append(path)
            elif results_json.recognises(path):
                unused[path] = "it holds computed metrics; give it alone"
            else:
                unused[path] = "it has no launch" if recording else "it is no recording of GPU kernels"
        except ThapiError as error:
            if path.suffix.lower() in _TABLES and not isinstance(error, inputs.Unreadable | NoColumn):
                raise
            unused[path] = folders.reason_of(error, path)
    for path in found:
        if description := rocm_agents.file_beside(path):
            unused.pop(description, None)
    for path, reason in unused.items():
        folder.leave_out(path, reason)
    _take_times_from_traces(found)
    return found


def _remove_repeats(folder: folders.Folder, found: dict[Path, Recording]) -> list[str]:
    """Removes the files that hold launches again. Returns a note on those of which that is not certain."""
    copies, doubtful = repeats.copies(found)
    for path in copies:
        del found[path]
        folder.leave_out(path, "it is a copy of another file")
    within, overlapping = repeats.selections(found)
    for path in within:
        del found[path]
    exported = repeats.exports(found)
    for path in exported:
        del found[path]
    for path in (*within, *exported):
        folder.leave_out(path, "its launches are read from another file")
    names = [str(path.relative_to(folder.root)) for path in (*doubtful, *overlapping) if path in found]
    if not names:
        return []
    return [
        f"counted as processes of their own in {folder.root}: {folders.listing(names)} (another file has the "
        "same values for some or all launches, but nothing shows it to be a copy; remove it if it is one)"
    ]


def _take_times_from_traces(found: dict[Path, Recording]) -> None:
    """Removes each kernel trace that was written together with counters, which get its times."""
    paths = {path.with_name(inputs.plain_name(path)): path for path in found}
    for plain, path in paths.items():
        trace = plain.with_name(re.sub("counter_collection(_trace)?", "kernel_trace", plain.name))
        if trace != plain and (traced := found.pop(paths.get(trace, trace), None)):
            durations = {(d.id, d.name): d.duration_ns for d in traced.dispatches}
            for dispatch in found[path].dispatches:
                dispatch.duration_ns = dispatch.duration_ns or durations.get((dispatch.id, dispatch.name))
