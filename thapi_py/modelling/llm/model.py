"""A model as its weights and caches, counted in values, and the parts that models are made of.

Tensor parallelism follows Megatron-LM: attention is split by heads, a feed-forward network by its inner
width, and the embedding and output by the vocabulary. Each device has all of everything else.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Block:
    """``slices`` pieces of ``size`` values each. Devices share the slices out, and never cut one."""

    size: int
    slices: int = 1

    def on_device(self, devices: int) -> int:
        """Returns the values on the fullest device. With too few slices, each device has a copy of one."""
        return self.size * -(-self.slices // devices)


class Routing(NamedTuple):
    experts: int
    active: int  # for each token


@dataclass(frozen=True)
class Weights(Block):
    # What a forward pass over text reads: all of it, a row for each token, or nothing.
    read: Literal["all", "rows", "none"] = "all"
    rows: int = 1
    routing: Routing | None = None  # if these are a layer's experts
    is_embedding: bool = False  # a table of tokens or positions, or the output over the vocabulary


@dataclass(frozen=True)
class Cache(Block):
    """The keys and values of one token in one layer, with a slice for each head."""

    window: int | None = None


@dataclass
class Model:
    architecture: str = ""
    positions: int | None = None  # the longest context that it was made for
    heads: int = 1
    kv_heads: int = 1
    weights: list[Weights] = field(default_factory=list)
    caches: list[Cache] = field(default_factory=list)
    states: list[Block] = field(default_factory=list)  # of Mamba layers, for one sequence
    predicts_tokens: bool = True  # unlike a classifier, or a model without its output layer
    notes: list[str] = field(default_factory=list)

    @property
    def decodes(self) -> bool:
        return self.predicts_tokens and bool(self.caches or self.states)


def linear(inputs: int, outputs: int, bias: bool = True) -> Weights:
    return Weights((inputs + bias) * outputs)


def rms_norms(width: int, count: int = 1) -> Weights:
    return Weights(width * count)


def layer_norms(width: int, count: int = 1) -> Weights:
    return Weights(2 * width * count)


def vocabulary(width: int, tokens: int, is_output: bool) -> Weights:
    """An embedding that also serves as the output is read whole."""
    return Weights(width, tokens, "all" if is_output else "rows", tokens, is_embedding=True)


def table(width: int, rows: int) -> Weights:
    return Weights(width * rows, 1, "rows", rows, is_embedding=True)


def attention(
    width: int, heads: int, kv_heads: int, head_size: int, qkv_bias: bool = True, output_bias: bool = True
) -> list[Weights]:
    one_head = (width + qkv_bias) * head_size
    return [
        Weights(one_head, heads),
        Weights(2 * one_head, kv_heads),
        Weights(head_size * width, heads),
        Weights(width * output_bias),
    ]


def feed_forward(width: int, inner: int, bias: bool, is_gated: bool) -> list[Weights]:
    return [Weights((width + bias) * (1 + is_gated) + width, inner), Weights(width * bias)]


def experts(width: int, inner: int, routing: Routing) -> list[Weights]:
    """Gated networks and their router."""
    every_expert = Weights(3 * width * routing.experts, inner, routing=routing)
    return [every_expert, linear(width, routing.experts, bias=False)]


def classic_layer(width: int, heads: int, inner: int) -> list[Weights]:
    """A layer of the first transformers, as in GPT-2, BERT and SigLIP."""
    return [
        *attention(width, heads, heads, width // heads),
        *feed_forward(width, inner, bias=True, is_gated=False),
        layer_norms(width, 2),
    ]


def unread(weights: Iterable[Weights]) -> list[Weights]:
    return [replace(each, read="none") for each in weights]
