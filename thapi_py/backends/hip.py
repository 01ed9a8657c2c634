"""Imports HIP calls. commands.py reads the device commands that our tracer writes; upstream's writes none."""

from __future__ import annotations

from thapi_py.backends.base import Importer
from thapi_py.backends.needs import HipNeeds

NOT_READY = 600

# These functions return something other than hipError_t, in the same field.
_RETURN_A_VALUE = frozenset(
    {
        "__hipRegisterFatBinary",
        "hipApiName",
        "hipCreateChannelDesc",
        "hipGetCmdName",
        "hipGetErrorName",
        "hipGetErrorString",
        "hipGetStreamDeviceId",
        "hipKernelNameRef",
        "hipKernelNameRefByPtr",
    }
)


class Hip(HipNeeds, Importer):
    successes = (0, NOT_READY)

    def has_status(self, function: str) -> bool:
        return function not in _RETURN_A_VALUE
