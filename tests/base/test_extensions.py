"""The C extensions take and return what their stubs say. mypy checks the callers against the same stubs."""

import ast
import importlib
import io
import os
import types
import typing
from collections.abc import Callable
from dataclasses import replace

import polars as pl
import pytest
from support import REPOSITORY
from support.ctf_writer import TraceWriter

from thapi_py.base import extensions
from thapi_py.ingest.self_time import self_timer
from thapi_py.listing.event_formats import event_format
from thapi_py.reader.decoder import Decoder, StreamOptions, Task
from thapi_py.reader.direct import Extent, stream_files
from thapi_py.reader.listing import Listing
from thapi_py.reader.plan import Field, Plan, Record, Request, Sums
from thapi_py.reader.stream import Stream
from thapi_py.record.stacks.events import Sample
from thapi_py.record.stacks.modules import Modules
from thapi_py.record.stacks.perf_events import REGISTERS_SIZE
from thapi_py.record.stacks.processes import Process
from thapi_py.store.sources import discover
from thapi_py.views.timeline import perfetto

FILES = [path.relative_to(REPOSITORY) for path in sorted(REPOSITORY.glob("thapi_py/**/*.pyi"))]
STUBS = {path.stem: ast.parse((REPOSITORY / path).read_text()).body for path in FILES}
MODULES = {path.stem: importlib.import_module(".".join(path.with_suffix("").parts)) for path in FILES}
CLASSES = {node.name: node for body in STUBS.values() for node in body if isinstance(node, ast.ClassDef)}
DICTS = {name: each for name, each in vars(extensions).items() if typing.is_typeddict(each)}
RESULTS = {"Tables", "DamagedFile", "Losses", "Encoded", "Coverage", "NativeCut", "CarriedEvent", "Position"}


def declared(body):
    """The functions and classes that exist at run time, by name. The others are ``type_check_only``."""
    nodes = (node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    return {node.name: node for node in nodes if not node.decorator_list}


def methods(class_):
    return declared([*(node for base in class_.bases for node in CLASSES[base.id].body), *class_.body])


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def conforms(value, type_):
    origin, arguments = typing.get_origin(type_), typing.get_args(type_)
    if typing.is_typeddict(type_):
        keys = typing.get_type_hints(type_)
        return set(value) == set(keys) and all(conforms(value[key], keys[key]) for key in keys)
    if origin in (types.UnionType, typing.Union):
        return any(conforms(value, each) for each in sorted(arguments, key=typing.is_typeddict))
    if origin is typing.Literal:
        return value in arguments
    if origin is dict:
        return type(value) is dict and all(conforms(each, tuple[arguments]) for each in value.items())
    if origin is list or arguments[1:] == (...,):
        return type(value) is origin and all(conforms(each, arguments[0]) for each in value)
    if origin is tuple:
        return len(value) == len(arguments) and all(map(conforms, value, arguments))
    if origin is Callable:
        return callable(value)
    if type_ is extensions.ArrowStream:
        return hasattr(value, "__arrow_c_stream__")
    return isinstance(value, type_ or type(None))


def annotated(node):
    capsule = type(pl.DataFrame().__arrow_c_stream__())
    return eval(
        ast.unparse(node),
        vars(extensions) | {"Timer": capsule, "Sequence": capsule, "Space": capsule, "Self": object},
    )


def checked(function, stub, name, called):
    def call(**keywords):
        called.add(name)
        parameters = {each.arg: annotated(each.annotation) for each in stub.args.kwonlyargs}
        assert set(keywords) == set(parameters)
        assert [key for key, type_ in parameters.items() if not conforms(keywords[key], type_)] == []
        for key in keywords:
            with pytest.raises(TypeError, match=f"'{key}' is missing"):
                function(**{other: value for other, value in keywords.items() if other != key})
        with pytest.raises(TypeError):
            function(None, **keywords)
        result = function(**keywords)
        assert conforms(result, annotated(stub.returns)), f"{name} returned {result!r}"
        return result

    return call


def checked_class(class_, stub, name, called):
    stubs = methods(stub)
    new = checked(class_, stubs.pop("__new__"), f"{name}.__new__", called)

    def make(**keywords):
        real = new(**keywords)
        return types.SimpleNamespace(
            **{key: checked(getattr(real, key), each, f"{name}.{key}", called) for key, each in stubs.items()}
        )

    return make


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A whole trace, and one that is cut short."""
    trace = TraceWriter(events_per_packet=2)
    for _ in range(3):
        trace.event("lttng_ust_thapi_profiling:timing", outcome=1)
    whole, cut = (discover([trace.save(tmp_path_factory.mktemp("trace"))]).sources[0] for _ in range(2))
    [file] = cut.folders[0].glob("channel*")
    file.write_bytes(file.read_bytes()[:-3])
    return whole, cut


def use_every_extension(whole, cut):
    sums = Sums({"outcome": ("outcome", None)})
    request = Request(records=[Record(["*:timing"], {"outcome": Field("outcome")}, sums=sums)])
    for source, reader in ((cut, "direct"), (whole, "babeltrace2")):
        plan = Plan([request], source.metadata.event_names)
        stream = Stream(source.folders, source.metadata, plan, StreamOptions(reader, sums_records=True))
        assert list(stream.batches())
        assert stream.counters()["events"]
        assert stream.coverage() == {"time": 0, "ranks": 0}
        assert bool(stream.damage()) == (source is cut)

    extent = Extent(stream_files(whole.folders), most_events=1)
    for _ in range(2):  # the second resumes
        task = whole.folders, whole.metadata, plan, StreamOptions(), 0, extent
        begun = Decoder(Task.of(*task), whole.metadata, plan)
        if not extent.positions:
            begun.begin()
        stream = Stream(*task, begun)
        assert list(stream.batches())
        made, _ = stream.cut(held=[0])
        assert (made["new_events"], len(made["carried"])) == (1, 1)
        extent = replace(extent, positions=made["positions"])

    listing = Listing(iter([(cut.folders, cut.metadata, None)]), lambda event: event_format(event, ()))
    assert b"outcome: not_timed" in b"".join(listing.chunks())
    assert [bool(damage) for _, _, damage in listing.losses()] == [True]

    with self_timer() as timer:
        timer.measured([pl.LazyFrame({"pid": 1, "tid": 1, "start": 1, "duration": 1, "nests": True})])
        assert timer.stored(2, [])

    rows = pl.DataFrame(
        [(1, 1, 1.0)], {"track": pl.UInt64, "start": pl.Int64, "value": pl.Float64}, orient="row"
    )
    perfetto.Sequence(perfetto.File(io.BytesIO())).write(rows, extensions.Layout.COUNTER, lambda _: ("a",))

    process = Process(os.getpid(), None, Modules(), is_followed=False)
    process.read_mappings()
    assert process.unwound(Sample(0, 0, 0, 0, bytes(REGISTERS_SIZE), b"")) == [0, 0]


def test_stubs_declare_all_that_the_extensions_have_and_no_more():
    assert len(STUBS) == 6
    for name, module in MODULES.items():
        stubs = declared(STUBS[name])
        assert set(stubs) == public(module)
        for each in stubs.values():
            if isinstance(each, ast.ClassDef):
                assert set(methods(each)) - {"__new__"} == public(getattr(module, each.name))


def test_every_function_needs_its_stubs_keywords_and_returns_its_stubs_type(sources, monkeypatch):
    expected, called = set(), set()
    for module, body in STUBS.items():
        for name, stub in declared(body).items():
            label, is_class = f"{module}.{name}", isinstance(stub, ast.ClassDef)
            expected |= {f"{label}.{each}" for each in methods(stub)} if is_class else {label}
            wrap = checked_class if is_class else checked
            monkeypatch.setattr(
                MODULES[module], name, wrap(getattr(MODULES[module], name), stub, label, called)
            )
    use_every_extension(*sources)
    assert called == expected


@pytest.mark.parametrize("name", sorted(set(DICTS) - RESULTS))
def test_c_reads_every_key_of_a_description(name, sources, monkeypatch):
    for key in DICTS[name].__annotations__:

        def without_key(key=key, **keys):
            del keys[key]
            return keys

        monkeypatch.setattr(extensions, name, without_key)
        with pytest.raises(TypeError, match=f"'{key}' is missing"):
            use_every_extension(*sources)
