"""The memory of queries, and of the views of samples, at ten times the size."""

import array
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import (
    IPROF,
    MILLION,
    THAPI,
    WORK,
    Command,
    Figure,
    at_most,
    mixed,
    opencl,
    recorded,
    run,
)

_BY_NAME = "GROUP BY name HAVING COUNT(*) > 1 ORDER BY 2 DESC LIMIT 10"


def _flat(work: str, small: Command, large: Command, most: float = 1.5) -> Figure:
    peaks = []
    for command in (large, small):
        peaks.append(run(command).megabytes)
        shutil.rmtree(WORK / "export", ignore_errors=True)
    return at_most(f"Peak memory of {work}", peaks[0], peaks[1], most, "{:.0f} MB")


def _commands(millions: int) -> Path:
    each = millions * 110_000
    return recorded(f"opencl-commands{millions}", 2 * each, *opencl(0, each, each))


def _host(name: str) -> Path:
    """Returns the host's folder in a new copy of a small trace."""
    shutil.rmtree(WORK / name, ignore_errors=True)
    trace = shutil.copytree(recorded("opencl-small", 100, *opencl(100, 100)), WORK / name)
    [host] = (each for each in trace.iterdir() if each.is_dir())
    (host / "thapi_summary.parquet").unlink(missing_ok=True)
    return host


def _telemetry(millions: int) -> Path:
    """A node of 8 GPUs with 5 metrics each, in the format of docs/internals/trace-format.md."""
    host = _host(f"telemetry{millions}")
    series = [f"nvidia{n}\t{each}" for n in range(8) for each in ("pwr", "busy", "gtemp", "smact", "smocc")]
    with (host / "thapi_samples.tsv").open("w") as file:
        print(json.dumps({"format": 1, "host": host.name, "clock_offset": 0}), file=file)
        for tick in range(millions * MILLION // len(series)):
            file.writelines(f"{tick * 10**8}\t{each}\t{50 + tick % 37}.5\n" for each in series)
    return host.parent


def _cpu_samples(millions: int) -> Path:
    """100 threads in 50 functions."""
    host = _host(f"cpu-samples{millions}")
    lines: list[object] = [{"format": 1, "host": host.name, "start_paused": False, "clock_offset": 0}]
    for n in range(50):
        lines += [["python", n + 1, f"f{n}", "/app/main.py", n + 1, True], ["stack", n, [n + 1]]]
    lines.append(["process", 0, 1, None])
    (host / "thapi_stacks.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in lines))
    with (host / "thapi_cpu_samples.bin").open("wb") as file:
        for tick in range(millions * MILLION // 100):
            rows = ((tick * 10**7 + tid, 0, tid, (tick + tid) % 50, 10**7) for tid in range(1, 101))
            array.array("q", [word for row in rows for word in row]).tofile(file)
    return host.parent


def queries() -> Iterator[Figure]:
    for traces, table, query in (
        (mixed, "calls", f"SELECT name, SUM(count), AVG(duration) FROM calls WHERE NOT error {_BY_NAME}"),
        (mixed, "calls, the top 10", "SELECT * FROM calls ORDER BY duration DESC LIMIT 10"),
        (
            _commands,
            "device",
            f"SELECT name, SUM(duration), MIN(duration), MAX(duration) FROM device {_BY_NAME}",
        ),
        (_commands, "traffic", f"SELECT name, SUM(bytes) FROM traffic {_BY_NAME}"),
        (_telemetry, "samples", "SELECT device, metric, AVG(value) FROM samples GROUP BY device, metric"),
    ):
        small, large = ([THAPI, "query", traces(millions), query] for millions in (1, 10))
        yield _flat(f"a query on {table}, 10 million events against 1 million", small, large)


def samples() -> Iterator[Figure]:
    for kind, make in (("telemetry values", _telemetry), ("CPU samples", _cpu_samples)):
        traces = make(1), make(10)
        views: dict[str, Command] = {
            "iprof -r": [IPROF, "-r"],
            "thapi diff": [THAPI, "diff", traces[0]],
            "thapi export": [THAPI, "export", "-o", WORK / "export"],
        }
        if make is _cpu_samples:
            views["thapi export --format speedscope"] = [*views["thapi export"], "--format", "speedscope"]
        for name, command in views.items():
            small, large = ([*command, each] for each in traces)
            yield _flat(f"`{name}`, 10 million {kind} against 1 million", small, large)
        for each in traces:
            shutil.rmtree(each)
