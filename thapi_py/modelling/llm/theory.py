"""The bytes that a model holds, and the least that its prefill and decoding must read and write."""

from __future__ import annotations

import math
from dataclasses import dataclass

from thapi_py.base.errors import ThapiError
from thapi_py.modelling.llm.dtypes import BITS, Dtypes
from thapi_py.modelling.llm.model import Cache, Model, Weights


@dataclass(frozen=True, kw_only=True)
class Workload:
    batch: int
    context: int  # a sequence's tokens at its end
    prompt: int
    tensor_parallel: int
    ttft: float | None  # seconds
    itl: float | None


@dataclass(frozen=True)
class Footprint:
    weight_bytes: int
    kv_cache_bytes: int
    state_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Phase:
    """One forward pass, on one device. The rates are in bytes a second."""

    read_bytes: int
    write_bytes: int
    seconds: float | None
    read_bandwidth: float | None
    write_bandwidth: float | None

    @property
    def moved_bytes(self) -> int:
        return self.read_bytes + self.write_bytes


@dataclass(frozen=True)
class Theory:
    architecture: str
    parameters: int
    active_parameters: int  # all but the experts that one token does not use
    dtypes: Dtypes
    workload: Workload
    whole: Footprint
    per_device: Footprint
    prefill: Phase
    decode: Phase | None  # an encoder or a classifier has none

    @property
    def step(self) -> Phase:
        """The pass that a run repeats."""
        return self.decode or self.prefill


def compute(model: Model, dtypes: Dtypes, workload: Workload) -> Theory:
    _check(model, workload)
    sizes = _Sizes(model, dtypes, workload.batch, workload.tensor_parallel)
    parameters = sum(each.on_device(1) for each in model.weights)
    idle = sum(
        each.on_device(1) // each.routing.experts * (each.routing.experts - each.routing.active)
        for each in model.weights
        if each.routing
    )
    prompt, context = workload.prompt, workload.context
    filled = sizes.cache(prompt, prompt) + sizes.state()
    prefill = _phase(sizes.weights_read(prompt) + filled, filled, workload.ttft)
    # A step reads the keys and values of every token that it attends to, and writes only its own.
    attended = sizes.cache(min(prompt + 1, context), context) + sizes.state()
    decode = _phase(sizes.weights_read(1) + attended, sizes.cache(1, 1) + sizes.state(), workload.itl)
    return Theory(
        model.architecture,
        parameters,
        parameters - idle,
        dtypes,
        workload,
        _Sizes(model, dtypes, workload.batch, 1).footprint(context),
        sizes.footprint(context),
        prefill,
        decode if model.decodes else None,
    )


def _check(model: Model, workload: Workload) -> None:
    devices = workload.tensor_parallel
    if workload.prompt > workload.context:
        raise ThapiError(
            f"a prompt of {workload.prompt} tokens is longer than the context, {workload.context}"
        )
    if workload.itl and not model.decodes:
        raise ThapiError(f"{model.architecture} does not decode; give the time of its one pass as --ttft")
    if model.heads % devices:
        raise ThapiError(f"{model.heads} attention heads cannot be split evenly over {devices} devices")
    if model.kv_heads % devices and devices % model.kv_heads:
        raise ThapiError(
            f"{model.kv_heads} KV heads can be neither split nor copied evenly over {devices} devices"
        )


def _phase(read: float, written: float, seconds: float | None) -> Phase:
    read, written = round(read), round(written)
    rates = (read / seconds, written / seconds) if seconds else (None, None)
    return Phase(read, written, seconds, *rates)


@dataclass(frozen=True)
class _Sizes:
    """Bytes on the fullest of ``devices``."""

    model: Model
    dtypes: Dtypes
    batch: int
    devices: int

    def footprint(self, context: int) -> Footprint:
        weights = _bytes(sum(map(self._bits, self.model.weights)))
        cache, state = self.cache(context, context), self.state()
        return Footprint(weights, cache, state, weights + cache + state)

    def weights_read(self, tokens: int) -> float:
        """By one pass over this many tokens of each sequence."""
        return (
            sum(self._bits(each) * _share_read(each, self.batch * tokens) for each in self.model.weights) / 8
        )

    def cache(self, shortest: int, longest: int) -> int:
        """The mean over sequences of each length from ``shortest`` to ``longest``."""
        values = sum(
            each.on_device(self.devices) * (_kept_sum(each, longest) - _kept_sum(each, shortest - 1))
            for each in self.model.caches
        )
        return _bytes(values * self.batch * BITS[self.dtypes.kv_cache] // (longest - shortest + 1))

    def state(self) -> int:
        values = sum(each.on_device(self.devices) for each in self.model.states)
        return _bytes(values * self.batch * BITS[self.dtypes.state])

    def _bits(self, weights: Weights) -> int:
        dtype = self.dtypes.embeddings if weights.is_embedding else self.dtypes.weights
        return weights.on_device(self.devices) * BITS[dtype]


def _bytes(bits: int) -> int:
    return -(-bits // 8)


def _kept_sum(cache: Cache, length: int) -> int:
    """Returns the tokens that a layer attends to, summed over each length from 1 to this one."""
    growing = min(length, cache.window or length)
    return growing * (growing + 1) // 2 + (length - growing) * growing


def _share_read(weights: Weights, tokens: int) -> float:
    if weights.routing:  # the share of experts that some token uses, if all are equally likely
        return 1 - math.pow(1 - weights.routing.active / weights.routing.experts, tokens)
    return {"all": 1, "rows": min(1, tokens / weights.rows), "none": 0}[weights.read]
