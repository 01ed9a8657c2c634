"""A message names only flags that the command which shows it has, or else it names their command.

This reads every text in the source, so it covers the messages that no other test provokes.
"""

import ast
import re

import pytest
import typer
from support import REPOSITORY

from thapi_py.cli.iprof import options
from thapi_py.cli.thapi.app import app

pytestmark = pytest.mark.quick

FLAGS = {
    f"thapi {name}": {
        "-h",
        "--help",
        *(flag for each in command.params for flag in each.opts + each.secondary_opts),
    }
    for name, command in typer.main.get_command(app).commands.items()
} | {"iprof": set(options._parser()._option_string_actions)}
FLAG = re.compile(r"(?<![\w}\]-])(?:--[a-z][a-z-]*|-[a-zA-Z]\b)")

# Who shows the messages of these modules. Any other is shared, also with Python, and may name no bare flag.
SHOWN_BY = {
    **{f"cli/thapi/{name.split()[-1]}": [name] for name in FLAGS},
    "cli/thapi/fit_pt_act": ["thapi fit-pt-act"],
    "cli/thapi/llm_memory": ["thapi llm-memory"],
    "cli/iprof/": ["iprof"],
    "analysis/tally/cluster": ["iprof"],
    "base/atomic_write": ["thapi report", "thapi roofline"],
    "counters/cpu/collect": ["thapi metrics", "thapi roofline"],
    "counters/files": ["thapi metrics"],  # roofline passes none of the options that it refuses
    "counters/filters": ["thapi metrics"],
    "modelling/llm/": ["thapi llm-memory"],
    "modelling/pt_act/": ["thapi fit-pt-act"],
    "modelling/roofline": ["thapi roofline"],
    "record/job/rendezvous": ["iprof"],
    "record/run": ["iprof"],
    "store/folders": ["iprof"],
    "views/advice_text": ["thapi advise"],
    "views/diff/": ["thapi diff"],
    "views/export": ["thapi export"],
    "views/figure_file": ["thapi roofline", "thapi fit-pt-act"],
    "views/llm_memory": ["thapi llm-memory"],
    "views/metrics": ["thapi metrics"],
}
# These name another program's flag, or are read by a program.
NO_HINTS = ("pip's --force", "--pmc", "--device-timer is events", 'test -w "', 'set -- "', "--archive")


def texts(source):
    """Each string but the docstrings, with {} for what an f-string fills in."""
    pending = [ast.parse(source)]
    while pending:
        match node := pending.pop():
            case ast.Expr(value=ast.Constant()):
                pass
            case ast.Constant(value=str(text)):
                yield text
            case ast.JoinedStr(values=parts):
                yield "".join(each.value if isinstance(each, ast.Constant) else "{}" for each in parts)
                pending += (each for each in parts if not isinstance(each, ast.Constant))
            case _:
                pending += ast.iter_child_nodes(node)


def wrong_flags(text, commands):
    for quoted in re.findall(r"`([^`-][^`]*)`", text):
        text = text.replace(f"`{quoted}`", "")
        if named := re.search(r"^iprof|^thapi [a-z-]+", quoted):
            yield from set(FLAG.findall(quoted)) - FLAGS.get(named[0], set())
    has = set.intersection(*(FLAGS[each] for each in commands)) if commands else set()
    yield from set(FLAG.findall(text)) - has


def is_for_people(text, module):
    """A lone flag is an argument where programs are started, and elsewhere ends up in a message."""
    if " " in text:
        return not any(each in text for each in NO_HINTS)
    starts_programs = module.startswith(("cli/", "counters/", "modelling/", "record/"))
    return not starts_programs and text.startswith("--") and any(text in each for each in FLAGS.values())


def test_every_message():
    wrong, root = [], REPOSITORY / "thapi_py"
    for path in root.rglob("*.py"):
        module = path.relative_to(root).as_posix()
        commands = next((each for start, each in SHOWN_BY.items() if module.startswith(start)), [])
        for text in texts(path.read_text()):
            if is_for_people(text, module):
                wrong += [(module, flag, text) for flag in wrong_flags(text, commands)]
    assert wrong == []


@pytest.mark.parametrize(
    ("text", "commands", "expected"),
    [
        ("use --analysis-output", ["iprof", "thapi query"], ["--analysis-output"]),
        ("leave out `--keep summary`", [], ["--keep"]),
        ("see `thapi advise --by-site`", [], ["--by-site"]),
        ("record again with `iprof --stacks`; raise `ulimit -f`; or use -o", ["thapi export"], []),
    ],
)
def test_the_check_itself(text, commands, expected):
    [found] = texts(f"def f():\n    'a --docstring'\n    raise Error(f'{{what}}: {text}')")
    assert list(wrong_flags(found, commands)) == expected
