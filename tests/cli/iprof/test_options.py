import pytest

from thapi_py.cli.iprof.options import parse

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("line", "expected", "words"),
    [
        ("--backend cl app -j", {"backends": "cl", "json": False}, "app -j"),
        ("--backend=cl:2 --backend-level ze:1 app", {"backends": "cl:2", "backend_level": "ze:1"}, "app"),
        ("-bcl -mfull app", {"backends": "cl", "tracing_mode": "full"}, "app"),
        ("--json --json --ext -- -app", {"json": True, "extended": True}, "-app"),
        ("-jek app", {"json": True, "extended": True, "kernel_verbose": True}, "app"),
        ("--no-prof --no-analysis app", {"profile": False, "analysis": False}, "app"),
        ("--no-profile --profile app", {"profile": True}, "app"),
        ("--max-name-size -1 app", {"max_name_size": -1}, "app"),
        ("--debug app", {"debug": 1}, "app"),
        ("--d --device-timer events app", {"debug": 1, "device_timer": "events"}, "app"),
        ("--debug 0 app", {"debug": 0}, "app"),
        ("app", {"debug": 3, "max_name_size": None, "tracing_mode": "default", "profile": True}, "app"),
        ("-r", {"replay": True}, ""),
        ("-r a -j b", {"replay": True, "json": True}, "a b"),
        ("--replay=a -- -b", {"replay": True, "backends": None}, "a -b"),
        ("-jr a", {"replay": True, "json": True}, "a"),
    ],
)
def test_spellings(line, expected, words):
    options, rest = parse(line.split())
    assert {name: getattr(options, name) for name in expected} == expected
    assert rest == words.split()
