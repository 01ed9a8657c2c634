"""Starts a program that MPI_Comm_spawn named, traced if its job has a recording on this node.

A shell runs this twice (see ``spawns.py``). Without arguments, it prints what the shell has changed in the
environment. With ``TOKEN CHANGES PROGRAM...``, it undoes those changes and becomes the program.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from typing import NoReturn

from thapi_py.base.errors import ThapiError
from thapi_py.record.linux import environment_of


def _shells_changes() -> dict[str, str | None]:
    """Returns the original values, and None for variables that were not set."""
    original, ours = environment_of(os.getppid()), environment_of("self")
    changed = {name for name, _ in original.items() ^ ours.items()}
    return {name: original.get(name) for name in (*changed, "SHLVL", "_")}  # bash changes these at each exec


def _traced(environment: dict[str, str], token: str, command: tuple[str, ...]) -> dict[str, str]:
    """Returns the environment as it is, if there is no recording here or the launcher has passed it on."""
    from thapi_py.record import profiling_libraries, run, spawns
    from thapi_py.record.config import RecordingConfig
    from thapi_py.record.supervisor import staging
    from thapi_py.registry import BY_NAME

    for file in staging.own_files(f"{spawns.SETTINGS_PREFIX}{token}"):
        if environment.get("THAPI_LTTNG_HOME") == str(file.parent):
            break
        with contextlib.suppress(OSError):  # the recording has just ended
            settings = json.loads(file.read_bytes())
            config = RecordingConfig(
                command, [BY_NAME[name] for name in settings.pop("backends")], **settings
            )
            home = file.parent
            traced = run.traced_environment(environment, config, home, home / "warnings", os.getpid())
            return traced | profiling_libraries.settings(environment, config)
    return environment


def _start(token: str, changes: str, *command: str) -> NoReturn:
    from thapi_py.record import program

    restored = environment_of("self") | json.loads(changes)
    environment = _traced(
        {name: value for name, value in restored.items() if value is not None}, token, command
    )
    in_working_folder = os.path.join(os.curdir, command[0])  # where Open MPI looks last
    program.replace_with(shutil.which(command[0]) or in_working_folder, command, environment)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(json.dumps(_shells_changes()))
    else:
        try:
            _start(*sys.argv[1:])
        except ThapiError as error:
            print(f"iprof: {error}", file=sys.stderr)
            sys.exit(error.status)
