"""Imports CUDA driver API calls. commands.py reads the device commands that our tracer writes."""

from __future__ import annotations

from thapi_py.backends.base import Importer
from thapi_py.backends.needs import CudaNeeds

NOT_READY = 600


class Cuda(CudaNeeds, Importer):
    successes = (0, NOT_READY)
