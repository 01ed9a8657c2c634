"""Gemma 3 with its image encoder, SigLIP, which takes memory but is not read for text."""

from __future__ import annotations

from dataclasses import replace

from thapi_py.modelling.llm import decoders
from thapi_py.modelling.llm.config import Config
from thapi_py.modelling.llm.model import (
    Model,
    Weights,
    classic_layer,
    layer_norms,
    linear,
    rms_norms,
    table,
    unread,
)

GEMMA3_HEADS = ("ForConditionalGeneration", "Model", "ForSequenceClassification")


def gemma3(config: Config, head: str) -> Model:
    # A nested configuration is saved without the sizes that equal its class's defaults.
    text = config.nested("text_config").with_defaults(
        vocab_size=262_208,
        hidden_size=2304,
        intermediate_size=9216,
        num_hidden_layers=26,
        num_attention_heads=8,
        max_position_embeddings=131_072,
    )
    text.require_regular_layers()
    vision = config.nested("vision_config").with_defaults(
        hidden_size=768,
        intermediate_size=3072,
        num_hidden_layers=12,
        num_attention_heads=12,
        num_channels=3,
        image_size=224,
        patch_size=16,
        vision_use_head=True,
    )
    for part, kind in ((text, "gemma3_text"), (vision, "siglip_vision_model")):
        if part.text("model_type") not in (None, kind):
            raise part.unsupported("model_type")
    outer = config.with_defaults(tie_word_embeddings=True)
    of_head = {key: outer.get(key) for key in ("tie_word_embeddings", "id2label", "num_labels")}
    text = replace(text, values={**text.values, **of_head})
    model = decoders.gemma3(text, head)
    width = vision.size("hidden_size")
    projector = [rms_norms(width), linear(width, text.size("hidden_size"), bias=False)]
    model.weights += unread([*_siglip(vision), *projector])
    return model


def _siglip(config: Config) -> list[Weights]:
    width, heads, patch = (config.size(key) for key in ("hidden_size", "num_attention_heads", "patch_size"))
    config.quotient("hidden_size", width, "num_attention_heads", heads)
    layer = classic_layer(width, heads, config.size("intermediate_size"))
    weights = [
        linear(config.size("num_channels") * patch**2, width),
        table(width, (config.size("image_size") // patch) ** 2),
        *layer * config.layers(),
        layer_norms(width),
    ]
    if config.flag("vision_use_head"):  # a layer with a learned query, and one norm
        weights += [Weights(width), *layer[:-1], layer_norms(width)]
    return weights
