"""The weights that a class adds after a model's last layer, by the end of the class's name."""

from __future__ import annotations

from thapi_py.modelling.llm.config import Config
from thapi_py.modelling.llm.model import Weights, linear, vocabulary

GENERATORS = ("ForCausalLM", "LMHeadModel", "DoubleHeadsModel", "ForConditionalGeneration")
CLASSIFIERS = ("ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")


def labels(config: Config) -> int:
    if config.get("id2label"):
        return len(config.nested("id2label").values)
    return config.optional_size("num_labels") or 2


def ends(config: Config, width: int, has_output: bool) -> list[Weights]:
    """Returns the tokens' embedding and, unless that serves as both, the output over the vocabulary."""
    tokens, is_tied = config.size("vocab_size"), config.flag("tie_word_embeddings")
    output = [vocabulary(width, tokens, is_output=True)] if has_output else []
    return output if output and is_tied else [vocabulary(width, tokens, is_output=False), *output]


def of_decoder(config: Config, width: int, head: str) -> list[Weights]:
    """Returns the ``ends``, and a classifier's weights."""
    weights = ends(config, width, has_output=head in GENERATORS)
    if head == "ForSequenceClassification":
        weights.append(linear(width, labels(config), bias=False))
    elif head == "ForTokenClassification":
        bias = config.with_defaults(token_classification_bias=True).flag("token_classification_bias")
        weights.append(linear(width, labels(config), bias))
    elif head == "ForQuestionAnswering":
        weights.append(linear(width, 2))
    return weights
