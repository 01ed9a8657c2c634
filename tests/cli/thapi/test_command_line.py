"""The grammar of ``thapi``, its help, and how it ends."""

import functools
import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import typer
from support import THAPI, TIMEOUT

from thapi_py import __version__
from thapi_py.base.errors import INTERRUPTED
from thapi_py.cli.thapi.app import app

COMMANDS = list(typer.main.get_command(app).commands)


@pytest.fixture(autouse=True)
def no_preset(monkeypatch):
    monkeypatch.delenv("AIUSMI_OPTS", raising=False)


def parsed(line, names):
    """Returns these arguments of the command's function, which does not run."""
    words, passed = shlex.split(line), {}
    [command] = (each for each in app.registered_commands if each.callback.__name__ == words[0])

    @functools.wraps(command.callback)
    def keep(**arguments):
        passed.update(arguments)

    with mock.patch.object(command, "callback", keep):
        app(words, prog_name="thapi", standalone_mode=False)
    return {each: passed[each] for each in names}


ACCEPTED = {
    "export t -oa=b --format=csv": {"folder": Path("a=b"), "form": "csv"},
    "export -o=a t": {"folder": Path("a"), "trace": Path("t")},
    "export -o a -o b -- -t": {"folder": Path("b"), "trace": Path("-t")},
    "report t --region= --time-range 1ms:": {"region": "", "time_range": (10**6, None)},
    "report t --region=--json": {"region": "--json"},
    "report t --region '-a b'": {"region": "-a b"},
    "report '\udcff[red]' --region \udcff": {"trace": Path("\udcff[red]"), "region": "\udcff"},
    "query t '-- why\nSELECT 1' -j": {"words": ["t", "-- why\nSELECT 1"], "as_json": True},
    "diff -1 -kjb cl -2": {"a": Path("-1"), "b": Path("-2"), "backends": "cl", "kernel_verbose": True},
    "diff a b --max-name-size -1 --fail-over 5%": {"max_name_size": -1, "fail_over": 5},
    "smi -sc3 dmon a -d.5 b -i -1": {
        "files": ["a", "b"],
        "as_csv": True,
        "count": 3,
        "delay": 0.5,
        "ids": [-1],
    },
    "smi dmon dmon -g=u,a": {"files": ["dmon"], "groups": "UA"},
    "smi -- -s": {"files": ["-s"], "as_csv": False},
    "metrics -q app -q -- --help": {"words": ["app", "-q", "--", "--help"], "quiet": True},
    "metrics -- list": {"words": ["--", "list"]},
    "metrics -qn2 list metrics": {"words": ["list", "metrics"], "num_replays": 2},
    "metrics --from a b": {"source": "a", "words": ["b"]},
    "roofline --from a b --no-plot --from c": {"paths": [Path("a"), Path("b"), Path("c")], "words": None},
    "roofline --from=a b": {"paths": [Path("a")], "words": ["b"]},
    "roofline -o x app -o y": {"output": Path("x"), "words": ["app", "-o", "y"]},
}


@pytest.mark.parametrize(("line", "expected"), ACCEPTED.items())
def test_spellings(line, expected):
    assert parsed(line, expected) == expected


def test_the_command_line_overrides_aiusmi_opts(monkeypatch):
    monkeypatch.setenv("AIUSMI_OPTS", "dmon -s -d 5 -g u -i 1 'a b'")
    expected = {"as_csv": True, "delay": 0.5, "groups": "U", "files": ["a b"]}
    assert parsed("smi dmon -d 0.5", expected) == expected
    expected = {"as_csv": False, "ids": [1], "files": ["c"]}
    assert parsed("smi --no-csv c", expected) == expected


@pytest.mark.parametrize("preset", ["'", "-d0", "-d", "--nonsense"])
def test_a_fault_in_aiusmi_opts_is_blamed_on_it(preset, monkeypatch, in_process):
    monkeypatch.setenv("AIUSMI_OPTS", preset)
    assert "in AIUSMI_OPTS: " in in_process("smi", "-c1", "-d0.01", status=1).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "missing command; see `thapi --help`"),
        ("exprot", "Did you mean 'export'"),
        ("--ver", "no such option: --ver"),
        ("export t", "missing option '-o' / '--output'; see `thapi export --help`"),
        ("export t -o --format csv", "option '-o' requires an argument; see `thapi export --help`"),
        ("export t -o ''", "the path is empty"),
        ("export t -o d --format xls", "'xls' is not one of"),
        ("advise t --json=1", "does not take a value; see `thapi advise --help`"),
        ("advise t '[/bold]'", "([/bold])"),
        ("query t sql -j --csv", "--csv is not allowed with --json; see `thapi query --help`"),
        ("diff a b --csv -j", "--csv is not allowed with --json"),
        ("metrics -p '' --time-only app", "--time-only is not allowed with --profile"),
        ("metrics -m , app", "it names no metric"),
        ("metrics -k -- app", "option '-k' requires an argument"),
        ("metrics list metrics -q", "write `list metrics`"),
        ("roofline --from a -- app", "give either --from PATH or -- PROGRAM"),
    ],
)
def test_bad_usage(line, message, in_process):
    done = in_process(*shlex.split(line), status=1)
    assert message in done.err and len(done.err.strip().splitlines()) == 1
    assert done.out == ""


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command, in_process):
    assert f"Usage: thapi {command} " in in_process(command, "-h").out


def test_version(in_process):
    assert in_process("-v").out == f"thapi (thapi-py) {__version__}\n"
    assert in_process("smi", "--version").out == f"thapi smi (thapi-py) {__version__}\n"


def test_ctrl_c_stays_a_signal(monkeypatch, in_process):
    def interrupt(text):
        raise KeyboardInterrupt

    monkeypatch.setattr("thapi_py.cli.console.write", interrupt)
    in_process("include-dir", status=INTERRUPTED)


def test_help_needs_no_polars_and_no_reader():
    reader, writer = os.pipe()
    os.close(reader)
    code = "import sys; sys.modules['polars'] = None; from thapi_py.cli.thapi import main; main()"
    with open(writer, "wb") as closed:
        done = subprocess.run(
            [sys.executable, "-c", code, "--help"], stdout=closed, stderr=subprocess.PIPE, timeout=TIMEOUT
        )
    assert (done.returncode, done.stderr) == (0, b"")


def test_completion_in_bash(tmp_path):
    (tmp_path / "polars.py").write_text("raise SystemExit('completion must not import Polars')")
    expected = {
        "ro": "roofline",
        "diff --fa": "--fail-over",
        "export t --format ''": "parquet arrow csv speedscope",
        "metrics -q list p": "profiles",
        "metrics --device MI300X": "MI300X",
        "metrics info memory.l2_hit": "memory.l2_hit_rate",
        "metrics -- l": "",
        "roofline --from a ''": "",
    }
    script = """
        thapi --install-completion >/dev/null && source ~/.bashrc && complete -p thapi
        try() { COMP_WORDS=(thapi "$@") COMP_CWORD=$#; _thapi_completion thapi; echo "${COMPREPLY[@]}"; }
    """ + "".join(f"try {line}\n" for line in expected)
    path = f"{Path(THAPI).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script],
        env=os.environ | {"HOME": str(tmp_path), "PATH": path, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )
    # With -o default, bash completes paths wherever thapi offers nothing.
    assert done.stdout.splitlines() == ["complete -o default -F _thapi_completion thapi", *expected.values()]
    assert done.stderr == ""
