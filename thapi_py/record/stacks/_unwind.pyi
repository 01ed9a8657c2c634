from typing import type_check_only

from thapi_py.base.extensions import MappedCode

@type_check_only
class Space:
    """A capsule that holds a process's mappings, and what libunwind has learnt of them."""

def new_space(*, mappings: tuple[MappedCode, ...]) -> Space: ...
def unwind(*, space: Space, registers: bytes, stack: bytes) -> bytes:
    """Returns a native u64 in each frame's instruction, innermost first, and 0 if frames are missing."""
