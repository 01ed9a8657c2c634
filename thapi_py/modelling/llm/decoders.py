"""Llama and its descendants: Mistral, Mixtral, Qwen, Granite and Gemma.

Each function has the defaults of that family's class in transformers, since a saved file may leave them out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from thapi_py.modelling.llm import heads
from thapi_py.modelling.llm.config import Config
from thapi_py.modelling.llm.model import (
    Block,
    Cache,
    Model,
    Routing,
    Weights,
    attention,
    experts,
    feed_forward,
    linear,
    rms_norms,
)

HEADS = ("ForCausalLM", "Model", *heads.CLASSIFIERS)
_FULL, _SLIDING, _MAMBA = "full_attention", "sliding_attention", "linear_attention"
_OLDER_NAMES = {"attention": _FULL, "mamba": _MAMBA}


@dataclass(frozen=True, kw_only=True)
class _Layers:
    """How a family's layers differ from one another's. The functions take a layer's index."""

    network: Callable[[int], list[Weights]]
    qkv_bias: bool = False
    output_bias: bool = False
    norms: int = 2
    has_qk_norms: bool = False
    may_slide: bool = True
    slides: Callable[[int], bool] = lambda _: True  # where there is a window, and no ``layer_types``
    is_hybrid: bool = False


def _decoder(config: Config, head: str, layers: _Layers) -> Model:
    width, head_count = config.size("hidden_size"), config.size("num_attention_heads")
    kv_heads = config.optional_size("num_key_value_heads") or head_count
    config.quotient("num_attention_heads", head_count, "num_key_value_heads", kv_heads)
    head_size = config.optional_size("head_dim") or width // head_count
    if not head_size:
        raise config.wrong("num_attention_heads", "at most hidden_size")
    model = Model(
        positions=config.optional_size("max_position_embeddings"), heads=head_count, kv_heads=kv_heads
    )
    model.weights += [*heads.of_decoder(config, width, head), rms_norms(width)]
    for index, kind in enumerate(_layer_types(config, layers)):
        model.weights += [*layers.network(index), rms_norms(width, layers.norms)]
        if kind == _MAMBA:
            _add_mamba(config, model)
            continue
        model.weights += attention(
            width, head_count, kv_heads, head_size, layers.qkv_bias, layers.output_bias
        )
        if layers.has_qk_norms:
            model.weights.append(rms_norms(head_size, 2))
        window = config.size("sliding_window") if kind == _SLIDING else None
        model.caches.append(Cache(2 * head_size, kv_heads, window))
    return model


def _layer_types(config: Config, layers: _Layers) -> list[str]:
    count = config.layers()
    listed = config.items("layer_types", str) or config.items("layers_block_type", str)
    if not listed:
        has_window = layers.may_slide and config.get("sliding_window")
        usual = _MAMBA if layers.is_hybrid else _FULL
        return [_SLIDING if has_window and layers.slides(index) else usual for index in range(count)]
    kinds = [_OLDER_NAMES.get(each, each) for each in listed]
    if len(kinds) != count:
        raise config.wrong("layer_types", f"a list of {count}, as num_hidden_layers says")
    if not set(kinds) <= {_FULL, _MAMBA if layers.is_hybrid else _SLIDING}:
        raise config.unsupported("layer_types")
    if _SLIDING in kinds and not layers.may_slide:
        raise config.wrong("use_sliding_window", "true, since layer_types has sliding layers")
    return kinds


def _add_mamba(config: Config, model: Model) -> None:
    """Adds a Mamba-2 mixer, which is split by its heads and its groups."""
    width, head_count = config.size("hidden_size"), config.size("mamba_n_heads")
    state, kernel, groups = (config.size(f"mamba_{each}") for each in ("d_state", "d_conv", "n_groups"))
    head_size = config.quotient(
        "the inner size", config.size("mamba_expand") * width, "mamba_n_heads", head_count
    )
    bias = config.flag("mamba_proj_bias")
    projected, convolved = width + bias, kernel + config.flag("mamba_conv_bias")
    model.weights += [
        # x, and its gate, norm and output
        Weights(head_size * (2 * projected + convolved + 1 + width), head_count),
        Weights(projected + 3, head_count),  # the time step and its bias, A and D
        Weights(2 * state * (projected + convolved), groups),  # B and C
        Weights(width * bias),
    ]
    model.states += [Block(head_size * (kernel + state), head_count), Block(2 * state * kernel, groups)]


def _gated(config: Config, key: str = "intermediate_size", bias: bool = False) -> list[Weights]:
    return feed_forward(config.size("hidden_size"), config.size(key), bias, is_gated=True)


def _expert_count(config: Config) -> int:
    return config.size("num_local_experts", "num_experts", least=0)


def _experts(config: Config, key: str = "intermediate_size") -> list[Weights]:
    count = _expert_count(config)
    routing = Routing(count, config.size("num_experts_per_tok", most=count))
    return experts(config.size("hidden_size"), config.size(key), routing)


def llama(config: Config, head: str) -> Model:
    """Also Granite."""
    bias, network = config.flag("attention_bias"), _gated(config, bias=config.flag("mlp_bias"))
    return _decoder(config, head, _Layers(network=lambda _: network, qkv_bias=bias, output_bias=bias))


def mistral(config: Config, head: str) -> Model:
    """Also Ministral, whose ``layer_types`` make only some layers slide."""
    config = config.with_defaults(num_key_value_heads=8, sliding_window=4096)
    return _decoder(config, head, _Layers(network=lambda _: _gated(config)))


def ministral3(config: Config, head: str) -> Model:
    return mistral(config.with_defaults(head_dim=128, sliding_window=None), head)


def mixtral(config: Config, head: str) -> Model:
    config = config.with_defaults(num_key_value_heads=8)
    return _decoder(config, head, _Layers(network=lambda _: _experts(config)))


def _qwen(
    config: Config,
    head: str,
    generation: int,
    network: Callable[[int], list[Weights]],
    slides: Callable[[int, int], bool],
    qkv_bias: bool = True,
) -> Model:
    """``slides`` takes a layer's index and ``max_window_layers``."""
    config = config.with_defaults(sliding_window=4096, max_window_layers=28)
    bias = generation == 3 and config.flag("attention_bias")
    layers = _Layers(
        network=network,
        qkv_bias=bias if generation == 3 else qkv_bias,
        output_bias=bias,
        has_qk_norms=generation == 3,
        may_slide=config.flag("use_sliding_window"),
        slides=lambda index: slides(index, config.size("max_window_layers", least=0)),
    )
    return _decoder(config, head, layers)


def qwen2(config: Config, head: str) -> Model:
    config = config.with_defaults(num_key_value_heads=32)
    return _qwen(config, head, 2, lambda _: _gated(config), lambda index, first: index >= first)


def qwen3(config: Config, head: str) -> Model:
    config = config.with_defaults(num_key_value_heads=32, head_dim=128)
    return _qwen(config, head, 3, lambda _: _gated(config), lambda index, first: index >= first)


def _some_sparse(config: Config, shared: list[Weights]) -> Callable[[int], list[Weights]]:
    """Qwen's mixtures of experts have a plain network in some layers."""
    dense, step = set(config.items("mlp_only_layers", int)), config.optional_size("decoder_sparse_step") or 1

    def network(index: int) -> list[Weights]:
        if index in dense or (index + 1) % step or not _expert_count(config):
            return _gated(config)
        return [*_experts(config, "moe_intermediate_size"), *shared]

    return network


def qwen2_moe(config: Config, head: str) -> Model:
    config = config.with_defaults(num_key_value_heads=16, qkv_bias=True)
    width, inner = config.size("hidden_size"), config.size("shared_expert_intermediate_size", least=0)
    shared = [*feed_forward(width, inner, bias=False, is_gated=True), linear(width, 1, bias=False)]
    network, bias = _some_sparse(config, shared), config.flag("qkv_bias")
    return _qwen(config, head, 2, network, lambda index, end: index < end and index % 2 == 0, bias)


def qwen3_moe(config: Config, head: str) -> Model:
    config = config.with_defaults(num_key_value_heads=4)
    return _qwen(config, head, 3, _some_sparse(config, []), lambda *_: True)


def _granite_moe(config: Config, head: str, network: list[Weights], is_hybrid: bool = False) -> Model:
    bias = config.flag("attention_bias")
    layers = _Layers(network=lambda _: network, qkv_bias=bias, output_bias=bias, is_hybrid=is_hybrid)
    return _decoder(config, head, layers)


def granite_moe(config: Config, head: str) -> Model:
    return _granite_moe(config, head, _experts(config))


def granite_moe_shared(config: Config, head: str) -> Model:
    shared = _gated(config, "shared_intermediate_size") if config.get("shared_intermediate_size") else []
    return _granite_moe(config, head, [*_experts(config), *shared])


def granite_moe_hybrid(config: Config, head: str) -> Model:
    config = config.with_defaults(mamba_conv_bias=True)
    routed = _experts(config) if _expert_count(config) else []
    return _granite_moe(config, head, [*routed, *_gated(config, "shared_intermediate_size")], is_hybrid=True)


def _gemma(config: Config, head: str, generation: int, slides: Callable[[int], bool]) -> Model:
    config = config.with_defaults(head_dim=256, tie_word_embeddings=True)
    bias = config.flag("attention_bias")
    layers = _Layers(
        network=lambda _: _gated(config),
        qkv_bias=bias,
        output_bias=bias,
        norms=2 if generation == 1 else 4,
        has_qk_norms=generation == 3,
        slides=slides,
    )
    model = _decoder(config, head, layers)
    if config.flag("use_bidirectional_attention"):  # an encoder, such as EmbeddingGemma
        model.caches.clear()
    return model


def gemma(config: Config, head: str) -> Model:
    return _gemma(config.with_defaults(num_key_value_heads=16), head, 1, lambda _: True)


def gemma2(config: Config, head: str) -> Model:
    config = config.with_defaults(num_key_value_heads=4, sliding_window=4096)
    return _gemma(config, head, 2, lambda index: index % 2 == 0)


def gemma3(config: Config, head: str) -> Model:
    config = config.with_defaults(num_key_value_heads=4, sliding_window=4096, sliding_window_pattern=6)
    return _gemma(config, head, 3, lambda index: (index + 1) % config.size("sliding_window_pattern") != 0)
