"""Runs the build's commands, and keeps each step's results until its inputs change."""

import hashlib
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "build" / "wheel"


class Failure(Exception):
    pass


def say(text: str) -> None:
    print(f"build-wheel: {text}", file=sys.stderr)


def run(*command: object, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Returns what the command prints. Its messages are shown only if it fails."""
    words = list(map(str, command))
    try:
        done = subprocess.run(
            words, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except FileNotFoundError:
        raise Failure(f"{words[0]} is not installed") from None
    if done.returncode:
        last = [*done.stdout.splitlines()[-20:], *done.stderr.splitlines()[-40:]]
        raise Failure("\n".join([f"`{shlex.join(words)}` failed:", *last]))
    return done.stdout


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def step(name: str, inputs: object, fill: Callable[[Path], object]) -> Path:
    """Returns the step's folder. ``fill`` gets it empty, unless it has already finished for these inputs."""
    folder = WORK / name
    stamp, wanted = folder / ".inputs", repr((str(folder), inputs))
    if not stamp.exists() or stamp.read_text() != wanted:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(folder)
        stamp.write_text(wanted)
    return folder
