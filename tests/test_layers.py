"""Imports flow one way. docs/internals/architecture.md describes the layers."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Each may import those before it.
LAYERS = "base registry tables regions telemetry reader store backends ingest listing record analysis trace sampler counters modelling views cli".split()  # noqa


def layer(module):
    package, _, rest = module.partition(".")
    part = rest.partition(".")[0]
    return LAYERS.index(part) if package == "thapi_py" and part not in ("", "__version__") else 0


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{each.name}" for each in node.names)


def test_no_module_imports_a_later_layer():
    # The package's own __init__ is the public face of all layers.
    files = sorted(set(ROOT.glob("thapi_py/**/*.py")) - {ROOT / "thapi_py/__init__.py"})
    modules = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in files}
    upward = [
        f"{module} imports {imported}"
        for module, file in modules.items()
        for imported in imports(file)
        if layer(imported) > layer(module)
    ]
    assert modules
    assert upward == []
