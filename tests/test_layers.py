"""The import rule of docs/internals/architecture.md."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import Counter

import pytest
from support import REPOSITORY

pytestmark = pytest.mark.quick

# Each imports only those before it.
LAYERS = [
    *({name} for name in ("base", "registry", "tables", "regions", "telemetry", "reader", "store")),
    *({name} for name in ("backends", "ingest", "listing", "record", "analysis")),
    *({name} for name in ("sampler", "counters", "modelling", "views", "api", "cli")),
]
ROOT = "thapi_py"


def name_of(file):
    return ".".join(file.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__")


MODULES = {
    name_of(file): file for file in sorted(REPOSITORY.glob(f"{ROOT}/**/*.py*")) if file.suffix != ".pyc"
}


def imported_by(file):
    """Our modules, wherever in the file the statement stands."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names if within(each.name, ROOT))
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            if within(node.module, ROOT):
                names = (f"{node.module}.{each.name}" for each in node.names)
                yield from (name if name in MODULES else node.module for name in names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(
            ("import_module", "resolve_name")
        ):
            # Of a name that is computed, the package that it starts with.
            yield from re.findall(rf"^f?'({ROOT}(?:\.\w+)+)", ast.unparse(node.args[0]))


def within(module, package):
    return module == package or module.startswith(f"{package}.")


def layer(module):
    [index] = (i for i, names in enumerate(LAYERS) if module.split(".")[1] in names)
    return index


@pytest.fixture(scope="module")
def imports():
    """Pairs of importer and imported, but not those of the root, which offers all public names."""
    pairs = {(name, each) for name, file in MODULES.items() if name != ROOT for each in imported_by(file)}
    assert ("thapi_py.ingest.importers", "thapi_py.backends.upstream.condensed") in pairs
    return sorted(pairs)


def test_nothing_imports_the_root(imports):
    assert [importer for importer, imported in imports if imported == ROOT] == []


def test_a_layer_imports_only_those_before_it(imports):
    apart = [pair for pair in imports if len({name.split(".")[1] for name in pair}) == 2]
    assert [(importer, imported) for importer, imported in apart if layer(imported) >= layer(importer)] == []


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [("analysis", ["reader", "backends"]), ("views", ["reader", "backends", "ingest", "store"])],
)
def test_layers_that_are_reached_only_through_another(imports, package, forbidden):
    own = [pair for pair in imports if within(pair[0], f"{ROOT}.{package}")]
    assert own
    assert [pair for pair in own if pair[1].split(".")[1] in forbidden] == []


def test_only_ingest_imports_upstreams_importers(imports):
    upstream = f"{ROOT}.backends.upstream"
    users = {importer for importer, imported in imports if within(imported, upstream)}
    assert {each.split(".")[1] for each in users if not within(each, upstream)} == {"ingest"}


@pytest.mark.parametrize("part", ["base", "registry", "regions", "record"])
def test_what_never_imports_polars_or_typer_itself(part):
    texts = {name: file.read_text() for name, file in MODULES.items() if within(name, f"{ROOT}.{part}")}
    assert texts
    statement = re.compile(r"^\s*(import|from) (polars|typer)\b", re.MULTILINE)
    assert [name for name, text in texts.items() if statement.search(text)] == []


def test_no_cycle(imports):
    graph = graphlib.TopologicalSorter()
    for importer, imported in imports:
        graph.add(importer, imported)
    assert set(graph.static_order()) <= set(MODULES)  # a cycle raises, and the error names it


@pytest.mark.parametrize(
    "code",
    [
        "import thapi_py",
        "import thapi_py\nwith thapi_py.region('a'): thapi_py.start()",
        "import os, thapi_py; os.environ['THAPI_REGION_TOTALS'] = '.'\nwith thapi_py.region('a'): pass",
        "from thapi_py.cli.iprof.command import _iprof; assert _iprof(['--no-analysis', 'true']) == 0",
    ],
    ids=["import", "region", "measured region", "recording"],
)
def test_what_loads_neither_polars_nor_typer(code, tmp_path):
    code += "\nimport sys; print(sorted({'polars', 'typer'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path) == "[]\n"


def test_no_folder_has_more_than_twenty_modules():
    trees = (REPOSITORY / name for name in (ROOT, "tracepoints", "tests", "fixtures"))
    sizes = Counter(file.parent for tree in trees for file in tree.rglob("*") if file.suffix in (".py", ".c"))
    assert sizes
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}
