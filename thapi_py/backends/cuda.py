"""CUDA's driver API. Our tracer writes its commands in the shared form, which issued.py reads."""

from __future__ import annotations

from thapi_py.backends.base import Analysis, Context

NOT_READY = 600


def analysis(context: Context, own_trace: bool) -> Analysis:
    from thapi_py.backends.cuda_upstream import Upstream

    return Cuda(context) if own_trace else Upstream(context)


class Cuda(Analysis):
    result_field = "cuResult"
    successes = (0, NOT_READY)
