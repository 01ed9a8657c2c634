"""Kernel names that are very long, are not UTF-8, or would drive a terminal. The nth is launched n times."""

import os

_LONG = b"k" * 10_000
_NAMES = [_LONG + b"a", _LONG + b"b", b"caf\xe9", b"caf\xe8", b"\x1b[2J\x1b]0;title\x07\xc2\x9b"]
ARGUMENTS = [os.fsdecode(name) for name in _NAMES]
LAUNCHES = {name.decode(errors="backslashreplace"): count for count, name in enumerate(_NAMES, 1)}


def assert_harmless(text, escape=r"\x1b[2J"):
    assert escape in text
    assert text.replace("\n", "").isprintable()


def assert_apart_and_harmless(run, iprof):
    """The listing is the view that shows each API's own arguments."""
    assert run.commands() == LAUNCHES
    done = iprof("-t", "-r", run.folder)
    assert_harmless(done.stdout + done.stderr, r"\e[2J")
