"""The types that weights and caches are stored in."""

from __future__ import annotations

from dataclasses import dataclass

from thapi_py.base.errors import ThapiError
from thapi_py.modelling.llm.config import Config, shown

BITS = {"fp32": 32, "bf16": 16, "fp16": 16, "fp8": 8, "int8": 8, "fp4": 4, "nf4": 4, "int4": 4}
_OTHER_NAMES = {
    "fp32": ("float32", "float", "f32"),
    "bf16": ("bfloat16",),
    "fp16": ("float16", "half", "f16"),
    "fp8": ("float8", "float8_e4m3fn", "float8_e5m2", "fp8_e4m3", "fp8_e5m2"),
    "int8": ("uint8",),
    "int4": ("uint4",),
}
_NAMES = {each: each for each in BITS} | {each: name for name, all_ in _OTHER_NAMES.items() for each in all_}


@dataclass(frozen=True)
class Dtypes:
    weights: str
    embeddings: str
    kv_cache: str
    state: str


def named(text: str) -> str:
    if not (name := _known(text)):
        raise ValueError(f"{text!r} is not one of {', '.join(BITS)}")
    return name


def _known(text: str) -> str | None:
    return _NAMES.get(text.strip().lower().removeprefix("torch."))


def is_quantised(config: Config) -> bool:
    return bool(config.get("quantization_config") or config.get("quantization"))


def chosen(config: Config, weights: str | None, embeddings: str | None, kv_cache: str | None) -> Dtypes:
    """Fills in the types that the user did not give. Quantised weights leave a model computing in 16 bits."""
    stated = config.text("dtype") or config.text("torch_dtype")
    own = _known(stated or "")
    if weights is None:
        if is_quantised(config):
            raise ThapiError(f"{config.where} is of a quantised model; give its type, as in --dtype int4")
        if own is None:
            said = f"has the unknown type {shown(stated)}" if stated else "does not give the weights' type"
            raise ThapiError(f"{config.where} {said}; give one, as in --dtype bf16")
        weights = own
    computed = weights if BITS[weights] >= 16 else "fp16" if own == "fp16" else "bf16"
    return Dtypes(weights, embeddings or weights, kv_cache or computed, computed)
