"""Level Zero as upstream's iprof records it."""

from __future__ import annotations

from thapi_py.backends.ze import LevelZero


class Upstream(LevelZero):
    pass
