from typing import Self

from thapi_py.base.extensions import BabeltraceTrace, Settings
from thapi_py.base.extensions._direct import AnyReader

class Reader(AnyReader):
    def __new__(cls, *, trace: BabeltraceTrace, settings: Settings) -> Self:
        """Raises NotImplementedError, with the library's version, if that is too old for the trace."""
