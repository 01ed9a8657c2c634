"""CUDA's driver API. Our tracer writes its commands in the shared form, which commands.py reads."""

from __future__ import annotations

from thapi_py.backends.base import Importer

NOT_READY = 600


class Cuda(Importer):
    result_field = "cuResult"
    successes = (0, NOT_READY)
