"""The architectures that can be counted. Any other is refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from thapi_py.base.errors import ThapiError
from thapi_py.modelling.llm import classic, decoders, heads, vision
from thapi_py.modelling.llm.config import Config, shown
from thapi_py.modelling.llm.model import Model


class Family(NamedTuple):
    prefixes: Sequence[str]  # of its classes' names
    build: Callable[[Config, str], Model]
    heads: Sequence[str] = decoders.HEADS  # the rest of those names; the first serves if none is given


FAMILIES = {  # by ``model_type``
    "llama": Family(["Llama"], decoders.llama),
    "mistral": Family(["Mistral", "Ministral"], decoders.mistral),
    "ministral": Family(["Ministral", "Mistral"], decoders.mistral),
    "ministral3": Family(["Ministral3"], decoders.ministral3),
    "mixtral": Family(["Mixtral"], decoders.mixtral),
    "qwen2": Family(["Qwen2"], decoders.qwen2),
    "qwen2_moe": Family(["Qwen2Moe"], decoders.qwen2_moe),
    "qwen3": Family(["Qwen3"], decoders.qwen3),
    "qwen3_moe": Family(["Qwen3Moe"], decoders.qwen3_moe),
    "granite": Family(["Granite"], decoders.llama),
    "granitemoe": Family(["GraniteMoe"], decoders.granite_moe),
    "granitemoeshared": Family(["GraniteMoeShared"], decoders.granite_moe_shared),
    "granitemoehybrid": Family(["GraniteMoeHybrid"], decoders.granite_moe_hybrid),
    "gemma": Family(["Gemma"], decoders.gemma),
    "gemma2": Family(["Gemma2"], decoders.gemma2),
    "gemma3_text": Family(["Gemma3", "Gemma3Text"], decoders.gemma3),
    "gemma3": Family(["Gemma3"], vision.gemma3, vision.GEMMA3_HEADS),
    "gpt2": Family(["GPT2"], classic.gpt2, classic.GPT2_HEADS),
    "bert": Family(["Bert"], classic.bert, classic.BERT_HEADS),
}


def model_of(config: Config) -> Model:
    kind, classes = config.text("model_type"), config.items("architectures", str)
    if kind is None:
        raise ThapiError(f"{config.where} has no model_type, so it is not a model's config.json")
    named = f"{shown(classes[0])} (model_type {shown(kind)})" if classes else shown(kind)
    if kind not in FAMILIES:
        raise ThapiError(f"{config.where}: unknown architecture {named}; known are {', '.join(FAMILIES)}")
    family = FAMILIES[kind]
    # The first Llama checkpoints spell it LLaMA.
    known = {(prefix + head).lower(): head for prefix in family.prefixes for head in family.heads}
    name = classes[0] if classes else family.prefixes[0] + family.heads[0]
    if name.lower() not in known:
        others = ", ".join(family.prefixes[0] + head for head in family.heads)
        raise ThapiError(f"{config.where}: unknown architecture {named}; known are {others}")
    config.require_regular_layers()
    head = known[name.lower()]
    model = family.build(config, head)
    model.architecture, model.predicts_tokens = name, head in heads.GENERATORS
    if config.get("auto_map"):
        model.notes.append(
            f"the model names code of its own (auto_map); the counts are for transformers' {name}"
        )
    return model
