"""GPT-2 and BERT, which have learned positions, LayerNorm and a bias everywhere."""

from __future__ import annotations

from thapi_py.modelling.llm import heads
from thapi_py.modelling.llm.config import Config
from thapi_py.modelling.llm.model import Cache, Model, Weights, classic_layer, layer_norms, linear, table

GPT2_HEADS = ("LMHeadModel", "Model", "DoubleHeadsModel", *heads.CLASSIFIERS)
BERT_HEADS = (
    *("Model", "ForMaskedLM", "LMHeadModel", "ForPreTraining"),
    *("ForNextSentencePrediction", "ForMultipleChoice", *heads.CLASSIFIERS),
)


def _layers(config: Config, width: int, count: int, head_count: int, inner: int, is_causal: bool) -> Model:
    if config.flag("add_cross_attention"):  # its cache depends on another model's output
        raise config.unsupported("add_cross_attention")
    head_size = config.quotient("the hidden size", width, "the number of heads", head_count)
    return Model(
        heads=head_count,
        kv_heads=head_count,
        weights=classic_layer(width, head_count, inner) * count,
        caches=[Cache(2 * head_size, head_count)] * count if is_causal else [],
    )


def gpt2(config: Config, head: str) -> Model:
    config = config.with_defaults(
        tie_word_embeddings=True, summary_use_proj=True, summary_proj_to_labels=True
    )
    width = config.size("n_embd", "hidden_size")
    inner = config.optional_size("n_inner") or 4 * width
    model = _layers(
        config, width, config.layers("n_layer"), config.size("n_head", "num_attention_heads"), inner, True
    )
    model.positions = config.size("n_positions", "max_position_embeddings")
    model.weights += [
        table(width, model.positions),
        layer_norms(width),
        *heads.of_decoder(config, width, head),
    ]
    if head == "DoubleHeadsModel" and config.flag("summary_use_proj"):
        model.weights.append(linear(width, 1 if config.flag("summary_proj_to_labels") else width))
    return model


def bert(config: Config, head: str) -> Model:
    config = config.with_defaults(tie_word_embeddings=True, type_vocab_size=2)
    # Releases of transformers disagree on the weights of relative positions.
    if config.text("position_embedding_type") not in (None, "absolute"):
        raise config.unsupported("position_embedding_type")
    width = config.size("hidden_size")
    sizes = config.layers(), config.size("num_attention_heads"), config.size("intermediate_size")
    model = _layers(config, width, *sizes, is_causal=config.flag("is_decoder"))
    model.positions = config.size("max_position_embeddings")
    model.weights += [
        table(width, model.positions),
        table(width, config.size("type_vocab_size")),
        layer_norms(width),
        *_bert_head(config, width, head),
    ]
    return model


def _bert_head(config: Config, width: int, head: str) -> list[Weights]:
    predicts_words = head in ("ForMaskedLM", "LMHeadModel", "ForPreTraining")
    weights = heads.ends(config, width, predicts_words)
    if predicts_words:
        biases = 1 if config.flag("tie_word_embeddings") else 2  # the head has one, and so has its last layer
        weights += [linear(width, width), layer_norms(width), Weights(biases, config.size("vocab_size"))]
    if head not in ("ForMaskedLM", "LMHeadModel", "ForTokenClassification", "ForQuestionAnswering"):
        weights.append(linear(width, width))  # the pooler
    if head in heads.CLASSIFIERS:
        weights.append(linear(width, heads.labels(config)))
    elif head in ("ForPreTraining", "ForNextSentencePrediction", "ForMultipleChoice"):
        weights.append(linear(width, 1 if head == "ForMultipleChoice" else 2))
    return weights
