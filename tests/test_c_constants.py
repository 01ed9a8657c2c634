"""The numbers, names and layouts that both C and Python spell out are the same in both."""

import ast
import math
import re
import struct
import subprocess
import time
import typing
from pathlib import Path

import polars as pl
import pytest
from generator import lower
from support import REPOSITORY

from thapi_py import registry
from thapi_py.analysis import warnings
from thapi_py.backends import commands, mpi, needs, omp, omp_rows, opencl, regions, shared
from thapi_py.base import extensions
from thapi_py.ingest import arguments
from thapi_py.ingest.cpu_samples import CpuSamples
from thapi_py.listing import commands as listed_commands
from thapi_py.listing import event_formats
from thapi_py.reader import bytecode, damage, direct, lines, plan
from thapi_py.record import doctor, environment, launchers, profiling_libraries
from thapi_py.record.lttng.session import Session
from thapi_py.record.stacks import identities, processes, python_frames, slots, spool
from thapi_py.record.supervisor.allowance import Allowance
from thapi_py.store import polls, problems, recovery, ring_files
from thapi_py.tables import naming
from thapi_py.tables.diagnostics import Diagnostic
from thapi_py.tables.mpi import Kind

READER = "thapi_py/reader/native"
TIMELINE = "thapi_py/views/timeline/native"
RUNTIME = "tracepoints/runtime"
CHILDREN = "tracepoints/preload/children"
STRING = r'"((?:\\.|[^"\\])*)"'


def source(*patterns):
    """The C files' text, without comments."""
    paths = [path for pattern in patterns for path in sorted(REPOSITORY.glob(pattern))]
    assert paths
    text = "\n".join(path.read_text() for path in paths)
    return re.sub(rf"({STRING})|/\*.*?\*/", lambda found: found[1] or " ", text, flags=re.DOTALL)


def between(text, start, end):
    assert start in text
    return text.partition(start)[2].partition(end)[0]


def enum(path, member):
    """The enum that has this member, as numbers by name. A value may refer to earlier enums of the file."""
    earlier = {}
    for body in re.findall(r"\benum\s*\w*\s*\{(.*?)\}", source(path), re.DOTALL):
        values, value = {}, -1
        for name, _, expression in (each.partition("=") for each in body.split(",") if each.strip()):
            try:
                value = eval(expression, {}, earlier | values) if expression else value + 1
            except NameError:  # it refers to another file
                value = math.nan
            values[name.strip()] = value
        if member in values:
            return values
        earlier |= values
    raise AssertionError(f"{path} has no enumerator {member}")


def constant(path, name):
    return enum(path, name)[name]


def numbered(prefix, names):
    return {f"{prefix}{name or 'none'}".upper(): number for number, name in enumerate(names)}


# ---- The readers


@pytest.mark.parametrize(
    ("python", "path", "prefix"),
    [
        (extensions.Role, f"{READER}/core.h", "ROLE_"),
        (extensions.Part, f"{READER}/core.h", "PART_"),
        (extensions.Take, f"{READER}/direct.h", "TAKE_"),
        (extensions.FileState, f"{READER}/direct.h", "FILE_"),
        (extensions.Kind, f"{READER}/listing/formats.h", "KIND_"),
        (extensions.Layout, f"{TIMELINE}/packets.h", "LAYOUT_"),
        (bytecode.Op, f"{READER}/machine.h", "OP_"),
        (lines.FilterRole, f"{READER}/listing/event_filter.h", "IS_"),
    ],
    ids=lambda each: each.strip("_") if isinstance(each, str) and each.isupper() else "",
)
def test_enums(python, path, prefix):
    expected = {prefix + name: each.value for name, each in python.__members__.items()}
    assert enum(path, next(iter(expected))) == expected


def test_every_damaged_state_has_words():
    assert set(damage._STATES) == set(extensions.FileState) - {extensions.FileState.WHOLE}


def test_the_sources_that_stand_for_a_records_header():
    assert constant(f"{READER}/core.h", "SOURCE_HEADER") == extensions.SOURCE_HEADER
    columns = numbered("RECORD_", [*extensions.HEADER, "header_columns"])
    assert enum(f"{READER}/rows.h", "RECORD_ORDER") == columns


def test_the_kinds_and_outcomes_of_mpi_operations():
    header = "tracepoints/mpi/operations.h"
    assert enum(header, "KIND_SEND") == {f"KIND_{each.name}": each.value for each in Kind}
    outcomes = ("DONE", "CANCELLED", "ABANDONED", "UNMEASURED")
    assert enum(header, "OUTCOME_DONE") == {f"OUTCOME_{name}": getattr(mpi, name) for name in outcomes}


def test_the_machines_registers_and_shapes():
    machine = f"{READER}/machine.h"
    assert constant(machine, "REGISTERS") == bytecode.REGISTERS
    assert enum(machine, "SHAPE_SIZE") == {
        "SHAPE_SIZE": bytecode._SIZE,
        "SHAPE_SIGNED": bytecode._SIGNED,
        "SHAPE_BIG_ENDIAN": bytecode._BIG_ENDIAN,
    }


def test_an_instructions_words():
    compiler = bytecode.Compiler("le", 0)
    compiler._emit(bytecode.Instruction(bytecode.Op.SET, register=11, shape=12, a=13, b=14, c=15))
    names = re.findall(
        r"\w+", between(source(f"{READER}/machine.h"), "struct instruction {\n  uint64_t", "}")
    )
    first, _end = struct.iter_unpack(f"{len(names)}Q", compiler.assemble())
    expected = {"op": bytecode.Op.SET, "r": 11, "shape": 12, "a": 13, "b": 14, "c": 15}
    assert dict(zip(names, first, strict=True)) == expected


def test_fixed_registers():
    in_c = {
        "stream_instance_id": "instance",
        "packet_seq_num": "sequence",
        "events_discarded": "discarded",
        "timestamp_begin": "begin",
        "timestamp_end": "end",
    }
    ours = {"id": direct._ID, "pid": direct.PID, "tid": direct.TID, **direct._PACKET}
    expected = {f"R_{in_c.get(name, name)}".upper(): register for name, register in ours.items()}
    assert enum(f"{READER}/direct.h", "R_ID") == expected | {"FIXED_REGISTERS": direct.FIRST_FREE}


def test_counters_are_diagnostics():
    fields = re.findall(r"(\w+)[,;]", between(source(f"{READER}/core.h"), "struct counters {", "}"))
    assert fields == list(typing.get_args(extensions.Counter))
    assert set(fields) - set(Diagnostic) == {"events", "bytes"}
    for path, expected in (("module.c", fields), ("listing/listing.c", fields[-3:])):
        keys = re.findall(r'"(\w+)",\s+counters->(\w+)', source(f"{READER}/{path}"))
        assert keys == [(name, name) for name in expected]


def test_the_letters_of_a_calls_signature():
    kinds = {
        "POINTER": arguments._letter("integer", "base = 16"),
        "INT": arguments._letter("integer", "signed = 1"),
        "REAL": arguments._letter("floating_point", ""),
    }
    found = re.findall(r"letter == '(\w)' \? (?:fixed\(at, )?ARGUMENT_(\w+)", source(f"{TIMELINE}/packets.c"))
    assert {kind: letter for letter, kind in found} == kinds


# ---- The trace format


def test_backend_numbers():
    names = ("ze", "cuda", "omp", "hip", *registry.MARKERS)  # the others write no events with a backend
    expected = {f"THAPI_{name.upper()}": registry.BY_NAME[name].number for name in names}
    assert enum(f"{RUNTIME}/command.h", "THAPI_ZE") == expected


def test_kinds_of_command():
    kinds = enum(f"{RUNTIME}/command.h", "THAPI_KERNEL")
    assert kinds == numbered("THAPI_", registry.COMMAND_KINDS)
    assert (kinds["THAPI_COPY"], kinds["THAPI_FILL"]) == (commands._COPY, commands._FILL)


def test_outcomes():
    outcomes = enum(f"{RUNTIME}/command.h", "THAPI_TIMED")
    assert outcomes == {name: getattr(commands, name.removeprefix("THAPI")) for name in outcomes}
    listed = listed_commands._FORMATS["outcome"].items
    assert outcomes == {f"THAPI_{each.text.upper()}": each.first for each in listed}


def test_the_unknown_size():
    assert "#define THAPI_UNKNOWN_SIZE UINT64_MAX\n" in source(f"{RUNTIME}/command.h")
    assert [each.first for each in listed_commands._FORMATS["bytes"].items] == [2**64 - 1]


def test_kinds_of_memory():
    assert enum(f"{RUNTIME}/runtime.h", "THAPI_MEMORY_NONE") == numbered(
        "THAPI_MEMORY_", registry.MEMORY_KINDS
    )
    letters = between(source(f"{RUNTIME}/records.c"), 'letters[] = " ', '"')
    assert len(letters) == len(registry.MEMORY_KINDS) - 1
    assert [naming._short(f"f({each}2{each})") for each in letters] == [f"f({each * 2})" for each in letters]


def test_timers():
    names = {"none": "THAPI_NO_TIMER", "activity": "THAPI_ACTIVITY_TIMER", "events": "THAPI_EVENT_TIMER"}
    expected = {names[each]: number for number, each in enumerate(registry.TIMER_NAMES)}
    assert enum(f"{RUNTIME}/activity.h", "THAPI_NO_TIMER") == expected
    understood = re.findall(rf"strcmp\(wanted, {STRING}", source(f"{RUNTIME}/timers.c"))
    assert {"auto", *understood} == set(registry.DEVICE_TIMERS)


@pytest.mark.parametrize(
    ("family", "words"),
    [("TARGET", omp_rows.TARGET_KINDS), ("DATA_OP", omp_rows.DATA_OPS), ("SYNC", omp_rows.SYNC_KINDS)],
)
def test_openmp_rows(family, words):
    rows = between(source("tracepoints/omp/rows.h"), f"#define {family}_ROWS(", "\n\n")
    assert {int(number): word for number, word in re.findall(r"ROW\((\d+), stem##__(\w+)", rows)} == words


@pytest.fixture(scope="module")
def events():
    """The fields of each event that is declared by hand."""
    declarations = re.findall(
        r"LTTNG_UST_TRACEPOINT_EVENT\((\w+), (\w+),(.*?)\n\n",
        source("tracepoints/*/lttng_ust_*.h"),
        re.DOTALL,
    )
    macros = dict(
        re.findall(r"#define (\w+_FIELDS)(.*?)\n\n", source("tracepoints/*/lttng_ust_*.h"), re.DOTALL)
    )

    def fields(body):
        used = (fields(macros[each]) for each in re.findall(r"\w+_FIELDS", body) if each in macros)
        return set(re.findall(r"lttng_ust_field_\w+\(\w+, (\w+),", body)).union(*used)

    return {f"{provider}:{name}": fields(body) for provider, name, body in declarations}


def test_importers_read_the_fields_that_the_tracers_write(events):
    importers = (commands.Commands, mpi.Mpi, omp.OpenMP, opencl.OpenCL, regions.Regions, shared.SharedRecords)
    records = [each for importer in importers for each in importer.records if each is not needs.LABELS]
    roles = {**regions.Regions.roles, **shared.SharedRecords.roles}
    read = {event: {name} - {"(none)"} for event, (_, name) in roles.items()}
    for record in records:
        for event in record.events:
            read[event] = {
                each.name for each in (record.columns | record.details).values() if not each.of_header
            }
    read |= {event: set(CpuSamples.SWITCHES.columns) for event in CpuSamples.SWITCHES.events}
    read[f"{registry.PROFILING_PROVIDER}:activity"] -= {"simd", "engine"}  # only commands have these
    for event in ("message", "message_posted"):
        read[f"{registry.MESSAGES_PROVIDER}:{event}"] -= {"number", "position"}  # only collectives have these
    assert set(read) == set(events)
    assert {event: fields - events[event] for event, fields in read.items() if fields - events[event]} == {}


def test_the_listing_filters_by_the_fields_that_the_tracers_write(events):
    for event, (_, fields) in event_formats._ROLES.items():
        assert set(fields) - {"(none)"} <= events[event]
    assert set(listed_commands._FORMATS) <= set().union(*events.values())


# ---- Recording


def test_launchers_variables_and_their_order():
    table = between(source(f"{CHILDREN}/rank.c"), "variables[][3] = {", "};")
    found = [re.findall(STRING, each) for each in re.findall(r"\{(.*?)\}", table)]
    assert found == [[each.rank, *each.proofs] for each in launchers._LAUNCHERS]


def test_the_variables_of_a_spawned_process():
    test = between(source(f"{CHILDREN}/rank.c"), "thapi_was_spawned(void) {", "&&")
    assert tuple(re.findall(STRING, test)) == launchers._SPAWN_VARIABLES


def test_iprof_names_every_variable_of_ours_that_the_tracers_read():
    read = set(re.findall(r'thapi_setting\("((?:THAPI|LTTNG)_\w+)"', source("tracepoints/**/*.c")))
    files = ("environment", "profiling_libraries", "run", "stacks/client")
    trees = (ast.parse((REPOSITORY / f"thapi_py/record/{name}.py").read_text()) for name in files)
    keys = (key for tree in trees for node in ast.walk(tree) for key in assigned_keys(node))
    names = {key.value for key in keys if isinstance(key, ast.Constant)}
    ours = {name for name in names if name.startswith("THAPI_")}
    assert read == ours | {"THAPI_CUPTI", "THAPI_RANK"}  # which the user and the tracer set


def test_the_layouts_that_the_collector_of_stacks_shares_with_the_tracers():
    expected = {
        "sizeof(struct spool_header)": spool.HEADER.size,
        "sizeof(struct spool_mapping)": spool.MAPPING.size,
        "sizeof(struct spool_stack)": spool.STACK.size,
        "sizeof(struct spool_frame)": spool.FRAME.size,
        "SPOOL_ALIGNMENT": spool.ALIGNMENT,
        "SPOOL_MAPPING": spool.MAPPING_KIND,
        "SPOOL_STACK": spool.STACK_KIND,
        "sizeof(struct python_frame)": python_frames.FRAME.size,
        "sizeof(struct slot)": slots.SLOT_SIZE,
        "offsetof(struct slot, registers)": slots.SLOT_HEADER.size,
        "offsetof(struct slot, python)": slots.SLOT_SIZE - slots.PYTHON_FRAMES_SIZE,
        "offsetof(struct slots, states)": slots.HEADER.size,
        "offsetof(struct slots, slots)": slots.HEADER.size + slots.MOST_SLOTS,
        "SLOT_FREE": slots.FREE,
        "SLOT_FULL": slots.FULL,
        "SLOT_SAMPLE_BESIDE_EVENTS": slots.BESIDE_EVENTS,
        "SLOT_MAPS_BEGIN": slots.MAPS_BEGIN,
    }
    checks = "".join(f'_Static_assert({c} == {python}, "{c}");' for c, python in expected.items())
    command = ["cc", "-fsyntax-only", "-include", "slots.h", "-include", "spool.h", "-xc", "-"]
    subprocess.run(command, input=checks.encode(), cwd=REPOSITORY / "tracepoints/stacks", check=True)
    assert between(source("tracepoints/stacks/python.h"), 'STACKS_WARNING "', '"') == problems.OF_STACKS
    assert (
        constant("tracepoints/stacks/cpu_timers.c", "SAMPLES_BESIDE_EVENTS")
        == processes.SAMPLES_BESIDE_EVENTS
    )
    assert constant(f"{RUNTIME}/pids.c", "STEP") == identities.PID_STEP
    assert f"uint32_t, {registry.STACK_FIELD}," in between(
        source(f"{RUNTIME}/runtime.h"), "STACK_FIELD", "\n"
    )


def assigned_keys(node):
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return [node.slice]
    return node.keys if isinstance(node, ast.Dict) else []


def test_the_words_that_python_looks_for_in_the_tracers_messages():
    assert between(source(f"{RUNTIME}/activity.h"), 'THAPI_EVENTS_BY_REQUEST "', '"') == warnings._BY_REQUEST
    assert between(source(f"{RUNTIME}/records.c"), 'thapi_warn("', ",") == recovery._UNCONNECTED


def test_the_tracers_reasons_for_a_missing_library_get_a_cure():
    for backend, paths, count in (
        ("cuda", ["tracepoints/cuda/cupti.c"], 2),
        ("hip", ["tracepoints/preload/rocprofiler.c", "tracepoints/rocprofiler/tool.c"], 2),
    ):
        reasons = re.findall(STRING, source(*paths))
        timers = pl.DataFrame({"detail": reasons}).with_columns(
            backend=pl.lit(backend), timer=pl.lit("events"), used=True
        )
        cured = [each for each in warnings.fallbacks(timers) if profiling_libraries.CURES[backend] in each]
        assert len(cured) == count


def test_the_names_of_the_vendors_libraries_and_variables():
    oldest, newest = enum("tracepoints/cuda/cupti.h", "CUPTI_OLDEST_MAJOR").values()
    majors = range(newest, oldest - 1, -1)
    assert tuple(f"libcupti.so.{major}" for major in majors) == profiling_libraries.CUPTI_NAMES
    in_packages = re.findall(r'"/(nvidia/[\w/]+)/"', source("tracepoints/cuda/cupti_search.c"))
    assert tuple(in_packages) == profiling_libraries._IN_SITE_PACKAGES

    rocm = source("tracepoints/preload/rocprofiler.c")
    stem = re.search(r'/(librocprofiler-sdk[.\w]*)%s"', rocm)[1]
    versions = re.findall(STRING, between(rocm, "versions[] = {", "}"))
    assert tuple(stem + each for each in versions) == profiling_libraries.SDK_NAMES
    announcing = between(rocm, "bool thapi_rocprofiler_has_announced_tool", "}")
    assert tuple(re.findall(rf"is_set\({STRING}", announcing)) == doctor._STARTING_SDK


def test_the_openmp_tools_that_the_tracer_expects(tmp_path):
    traced = environment.traced({}, [registry.BY_NAME["omp"]], tmp_path, tmp_path)
    setting = traced["OMP_TOOL_LIBRARIES"].replace(f"{environment.library_folder()}/", "")
    watch = source("tracepoints/omp/loader/watch.c")
    assert between(watch, 'strncmp(libraries, "', '"') + between(watch, 'strstr(libraries, "', '"') == setting


def test_the_functions_that_regions_look_up():
    defined = set(re.findall(r"\bthapi_user_\w+", source("tracepoints/preload/user.c")))
    assert len(defined) == 3
    for user in ("thapi_py/regions/marks.py", "thapi_py/include/thapi.h"):
        assert set(re.findall(r"\bthapi_user_\w+", (REPOSITORY / user).read_text())) == defined


RING_PROGRAM = """
#include "rings.c"
char *thapi_setting(const char *name) { return getenv(name); }
int main(void) { return !rings[3].written || printf("%lu %lu", *rings[3].written, *rings[3].saved) < 0; }
"""


def test_the_tracer_reads_the_allowance_as_python_sets_it(tmp_path):
    Allowance(tmp_path).set(-12345)
    text = (
        RING_PROGRAM.rpartition("int main")[0]
        + 'int main(void) { printf("%ld %lu", allowance->bytes, allowance->until); }'
    )
    size, until = map(int, with_rings_c(text, tmp_path).split())
    assert size == -12345 and 0 < until - time.monotonic_ns() <= 10**10


def with_rings_c(text, home):
    includes = [f"-I{REPOSITORY / each}" for each in (RUNTIME, "tracepoints/preload")]
    unused = ["-ffunction-sections", "-fvisibility=hidden", "-Wl,--gc-sections"]  # what needs the runtime
    command = ["cc", "-D_GNU_SOURCE", *includes, *unused, "-xc", "-", "-o", home / "ring"]
    subprocess.run(command, input=text, text=True, check=True)
    return subprocess.check_output([home / "ring"], env={"THAPI_LTTNG_HOME": str(home)})


def test_the_tracer_finds_and_reads_a_ring_as_python_does(tmp_path):
    ours = Session(None, tmp_path, tmp_path / "trace").rings
    stream = Path("ust", "uid", "0", "64-bit", f"{ring_files.CHANNEL}_3")
    path = ours.folder / "session" / stream
    path.parent.mkdir(parents=True)
    header = ring_files._HEADER.pack(ring_files._MAGIC, 0, 8, 512, 1024, *[0] * 12, 1 << 20, 1 << 17)
    path.write_bytes(header.ljust(512, b"\0") + struct.pack("=Q504xQ", 70000, 30000))

    assert with_rings_c(RING_PROGRAM, tmp_path) == b"70000 30000"
    assert ours.positions() == {stream: ring_files.Positions(written=70000, saved=30000)}


POLLS_PROGRAM = """
#include "polls.c"
int main(void) {
  struct thapi_run run = {1, 2, 2, 1, 30, 40, 50, {61, 62, 63, 64, 65, 66}, {
    {"first", NULL, 7, {1, 2, 7, 4, 5, 6, 8, 9, -10, 11}}, {"second", NULL, 1, {.stack = 12}}}};
  return !fwrite(&run, sizeof run, 1, stdout);
}
"""


def test_python_reads_a_slot_of_polls_as_the_tracer_writes_it(tmp_path):
    includes = [f"-I{REPOSITORY / each}" for each in (RUNTIME, "tracepoints/preload")]
    unused = ["-ffunction-sections", "-fvisibility=hidden", "-Wl,--gc-sections", "-Dconstructor=unused"]
    command = ["cc", "-D_GNU_SOURCE", *includes, *unused, "-xc", "-", "-o", tmp_path / "slot"]
    subprocess.run(command, input=POLLS_PROGRAM, text=True, check=True)
    (tmp_path / polls.SLOTS_NAME).write_bytes(2 * subprocess.check_output([tmp_path / "slot"]))
    first, second = polls.held(tmp_path)
    assert first == second and (first.tid, first.pid, first.written_at) == (1, 2, 50)
    assert first.folds == [("first", [1, 2, 7, 4, 5, 6, 8, 9, -10], 11)]
    assert first.unfinished == ("second", [30, 61, 62, 63, 64, 65, 66], 12)

    header = source(f"{RUNTIME}/polls.h")
    assert f'"%s/{polls.SLOTS_NAME}"' in source(f"{RUNTIME}/polls.c")
    assert constant(f"{RUNTIME}/polls.c", "MOST_FOLDS") == polls._MOST_FOLDS
    assert constant(f"{RUNTIME}/polls.h", "THAPI_POLL_ARGUMENTS") == lower.POLL_ARGUMENTS
    assert f"char name[{lower.POLL_NAME_SIZE}]" in header
    assert (
        tuple(re.findall(r"(\w+)[,;]", between(header, "struct thapi_polls {", "int32_t")))
        == plan.POLLS_FIELDS
    )
