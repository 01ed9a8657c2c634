"""Replaces a file in one step, so that a failure leaves the earlier one as it was."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(checked: Callable[[], Path]) -> Iterator[IO[bytes]]:
    """The target changes only if the block ends well and has written something.

    ``checked`` gives the target, or raises if it is not ours to replace. It is asked again at the end,
    since another file may have appeared meanwhile.
    """
    draft = checked().with_name(f".thapi-{os.urandom(6).hex()}.part")
    output = draft.open("xb")
    try:
        with output:
            yield output
        if draft.stat().st_size:
            draft.replace(checked())
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
