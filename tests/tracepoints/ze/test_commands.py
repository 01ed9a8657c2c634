"""Each kind of command gets its row: name, device, duration and bytes."""

import itertools
import json
import shlex

import pytest

IN_ORDER, SYNCHRONOUS, COPY_ONLY = 1, 2, 4  # as in common.h
ENDS = ["".join(pair) for pair in itertools.product("MHDS", repeat=2)]
ALLOCATIONS = ";".join(f"memory {kind} {kind} 256" for kind in "MHDS")


@pytest.mark.parametrize("kind", ["regular", "immediate"])
def test_every_command_on_every_kind_of_list(traced, untraced, workload, kind):
    """A process for each combination of traits. The driver aborts if the tracer outstays a context."""
    every = range((IN_ORDER | SYNCHRONOUS | COPY_ONLY) + 1)
    line = " && ".join(shlex.join([workload("every_command"), kind, str(traits)]) for traits in every)
    run = traced("sh", "-c", line)
    assert run.output == untraced("sh", "-c", line).output
    assert len(run.ground_truth.commands) == 4 * 26 + 4 * 18
    assert run.traffic()["zeCommandListAppendMemoryPrefetch"] == len(every) * 2 * 8
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize("traits", ["", "in_order"])
def test_intels_own_copy_and_fill(traced, script, traits):
    run = traced(
        *script(f"""
        memory h H 64; memory d D 64; immediate l {traits}; event e plain; event gate plain
        zex_copy l d h 48 signal=e wait=gate; status e; host_signal gate; sync e
        host_reset e; zex_fill l d 16 signal=e; sync e; zex_copy l h d 1; sync l
        """),
        options=["-m", "minimal"],
    )
    assert run.output == "unsignalled\n"
    assert run.traffic() == {"zeMemoryCopy(HD)": 48, "zeMemoryFill(D)": 16, "zeMemoryCopy(DH)": 1}
    assert run.calls()["zexCommandListAppendMemoryCopyWithParameters"] == 2
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize("traits", ["", "in_order"])
def test_regular_lists_on_an_immediate_one(traced, script, traits):
    once = "kernel i k; lists i a b signal=done; sync done; host_reset done; host_reset e"
    run = traced(
        *script(
            f"function k; immediate i {traits}; regular a; regular b in_order",
            "event e plain; event done plain",
            "kernel a k signal=e; kernel a k; close a; kernel b k; close b",
            *[once] * 3,
            "sync i; clean_up",
        )
    )
    assert run.commands() == {"k": 12}
    run.ground_truth.assert_agrees(run.trace)


def test_the_calls_are_the_programs_alone(traced, script):
    run = traced(
        *script("""
        queue q; regular l; event e plain; barrier l signal=e; reset l e; barrier l; close l
        execute q l; sync q; clean_up
        """)
    )
    once = "Init DriverGet DeviceGet ContextCreate ContextDestroy CommandQueueCreate CommandQueueDestroy"
    once += " CommandListCreate CommandListDestroy EventCreate EventDestroy CommandListAppendEventReset"
    once += " CommandListClose CommandQueueExecuteCommandLists CommandQueueSynchronize"
    once += " EventPoolCreate EventPoolDestroy"
    assert run.calls() == {f"ze{name}": 1 for name in once.split()} | {
        "zeDriverGetExtensionFunctionAddress": 2,
        "zeCommandListAppendBarrier": 2,
    }


@pytest.mark.quick
def test_all_sixteen_directions_and_their_long_names(traced, script, replay):
    copies = [f"copy l {to}+128 {source}+1 {size}" for size, (source, to) in enumerate(ENDS, 1)]
    fills = [f"fill l {kind}+255 1" for kind in "MHDS"]
    run = traced(*script(ALLOCATIONS, "immediate l", *copies, *fills, "sync l"))
    run.ground_truth.assert_agrees(run.trace)
    assert run.traffic() == {f"zeMemoryCopy({ends})": size for size, ends in enumerate(ENDS, 1)} | {
        f"zeMemoryFill({kind})": 1 for kind in "MHDS"
    }
    report = replay("--copy-names", "long", run.folder).stdout
    for source, to in ENDS:
        assert report.count(f"zeCommandListAppendMemoryCopy({source}2{to})") == 2


def test_ends_follow_the_allocations_alive_at_the_time(traced, script):
    run = traced(
        *script("""
        immediate l synchronous; memory m M 100; memory first D 100; copy l first m 1
        copy l first+99 m 1; copy l first+100 m 1
        destroy first; copy l first m 1
        memory second H 100; same first second; copy l first m 1
        destroy second; memory third S 10; same first third; copy l first m 1; copy l first+10 m 1
        """)
    )
    assert run.output == "same\nsame\n"
    ends = ["MD", "MD", "MM", "MM", "MH", "MS", "MM"]
    assert run.trace.traffic["name"].to_list() == [f"zeMemoryCopy({each})" for each in ends]
    run.ground_truth.assert_agrees(run.trace)


def test_memory_outlives_a_refused_free(traced, script):
    run = traced(
        *script("immediate l synchronous; memory m M 8; memory d D 8; context; refused free d; copy l d m 8")
    )
    assert run.traffic() == {"zeMemoryCopy(MD)": 8}
    run.ground_truth.assert_agrees(run.trace)


def test_a_modules_global_counts_as_shared_memory_as_in_upstream(traced, script):
    run = traced(
        *script(
            "immediate l synchronous; memory m M 8; global g; copy l m g+63 1; destroy module; copy l m g 2"
        )
    )
    assert run.traffic() == {"zeMemoryCopy(SM)": 1, "zeMemoryCopy(MM)": 2}


def test_traffic_counts_executions_even_without_profiling(traced, script):
    run = traced(
        *script(
            ALLOCATIONS,
            "queue q; regular l; copy l D M 10; fill l H 7; close l",
            "execute q l; sync q;" * 3,
            "regular unused; copy unused M D 1; close unused; clear l; close l; execute q l; sync q",
            "immediate i; copy i M S 5; sync i",
        ),
        options=["--no-profile"],
    )
    assert run.traffic() == {"zeMemoryCopy(MD)": 30, "zeMemoryFill(H)": 21, "zeMemoryCopy(SM)": 5}
    run.ground_truth.assert_traffic(run.trace)
    assert run.trace.device.is_empty() and run.trace.diagnostics.is_empty()
    assert run.ground_truth.most_live_events == 0


def test_refused_commands_leave_no_rows(traced, script):
    run = traced(
        *script("""
        memory d D 8; queue q; queue copier copy_only; event e plain
        immediate c; refused copy c null d 8; refused copy c null d 8 signal=e; fill c d 8 signal=e; sync e
        regular r copy_only; refused copy r null d 8; fill r d 4; close r
        refused execute q r; execute copier r; sync copier
        immediate i in_order; counter read 17; ticks 7; fill i d 8 signal=read; refused copy i null d 8
        refused copy i null d 8 signal=read; sync i; stamps read; clean_up
        """)
    )
    assert (run.output, run.commands()) == ("7 7\n", {"zeMemoryFill(D)": 3})
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.quick
def test_kernels_keep_the_name_and_geometry_they_had_when_appended(traced, script):
    run = traced(
        *script("""
        queue q; regular l; function _Z6addOnePi
        group_size _Z6addOnePi 8 4 2; groups 5 6 7; kernel l _Z6addOnePi
        group_size _Z6addOnePi 1 2 3; refused group_size _Z6addOnePi 0 0 0; groups 9 1 1; kernel l _Z6addOnePi
        close l; execute q l; sync q; destroy _Z6addOnePi
        function other; group_size other 16 1 1; immediate i; kernel i other; sync i
        """),
        recycle=1,
    )
    place = "{ordinal: 0, index: 0}"
    assert run.trace.device.sort("call").select("raw_name", "geometry").rows() == [
        ("_Z6addOnePi", f"SIMD32, {{5,6,7}}, {{8,4,2}}, {place}"),
        ("_Z6addOnePi", f"SIMD32, {{9,1,1}}, {{1,2,3}}, {place}"),
        ("other", f"SIMD32, {{9,1,1}}, {{16,1,1}}, {place}"),
    ]


def test_sub_devices_and_contexts(traced, script, in_process):
    devices = ["1.1", "0", "0.0", "0.1", "1", "1.0"]
    work = "immediate i; barrier i; queue q; regular l; barrier l; close l; execute q l; sync q; sync i"
    work += "; function k; kernel i k; sync i"
    run = traced(*script(*(f"device {each}; context; {work}" for each in devices), "clean_up"))
    assert {each["device"] for each in run.ground_truth.commands} == set(devices)
    used = json.loads(in_process("advise", run.folder, "--json").out)["devices"]
    assert sorted(each["name"] for each in used) == ["Stand-in GPU 0", "Stand-in GPU 1"]
    run.ground_truth.assert_agrees(run.trace)


@pytest.mark.parametrize(
    ("bits", "hz"),
    [(28, 19_200_000), (32, 12_000_000), (36, 19_200_000), (63, 999_999_937), (64, 2_500_000_001)],
)
def test_the_timer_wraps(traced, script, bits, hz):
    long = min(2**bits - 1, 2**40)
    ticks = [long, 0, 1, long, long // 3, 255]
    commands = [
        f"barrier l; ticks {each}; kernel l k {signal}" for signal in ("", "signal=e") for each in ticks
    ]
    run = traced(
        *script("function k; immediate l; event e plain", *commands, "sync l"),
        bits=bits,
        hz=hz,
        start=2**bits - long // 2,
    )
    kernels = [each for each in run.ground_truth.commands if each["kind"] == "kernel"]
    assert [each["ticks"] for each in kernels] == ticks * 2
    assert any(each["start"] + each["ticks"] >= 2**bits for each in kernels)
    run.ground_truth.assert_agrees(run.trace)


def test_a_real_zero_is_a_duration(traced, script, replay):
    run = traced(*script("function f; immediate l; ticks 0; kernel l f; ticks 10; kernel l f; sync l"))
    assert run.trace.device.sort("call")["duration"].to_list() == [0, 520]
    (row,) = (line for line in replay(run.folder).stdout.splitlines() if line.lstrip().startswith("f |"))
    assert [cell.strip() for cell in row.split("|")][3:7] == ["2", "260.00ns", "0ns", "520ns"]


def test_threads(traced, workload):
    run = traced(workload("threads"))
    assert run.commands() == dict.fromkeys("abcd", 300)
    run.ground_truth.assert_agrees_in_any_order(run.trace)


@pytest.mark.parametrize("way", ["queue", "fence", "synchronous"])
def test_threads_that_share_a_queue(traced, workload, way):
    run = traced(workload("shared_queue"), way, jitter=0)
    run.ground_truth.assert_agrees_in_any_order(run.trace)
    assert run.commands() == dict.fromkeys("abcd", 2000)
