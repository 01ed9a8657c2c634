"""Parameters and caches against transformers' own, which fixtures/llm/count.py took."""

import json

import pytest
from support import FIXTURES

from thapi_py.modelling.llm.families import FAMILIES

pytestmark = pytest.mark.quick

COUNTED = [
    (name, entry)
    for file in ("full_size", "invented")
    for name, entry in json.loads((FIXTURES / f"llm/{file}.json").read_text())["models"].items()
]


@pytest.mark.parametrize("family", FAMILIES)
def test_counts_are_transformers(family, answer, tmp_path):
    entries = {name: entry for name, entry in COUNTED if entry["config"]["model_type"] == family}
    assert entries
    for name, entry in entries.items():
        (tmp_path / "config.json").write_text(json.dumps(entry["config"]))
        found = answer(
            "config.json", "--dtype=bf16", "--batch", entry["batch"], "--context", entry["context"]
        )
        counts = [found[key] for key in ("weight_bytes", "kv_cache_bytes", "state_bytes")]
        assert found["parameters"] == entry["parameters"], name
        assert counts == [2 * entry[key] for key in ("parameters", "kv_values", "state_values")], name


@pytest.mark.parametrize(
    ("name", "billions"), [("Mixtral-8x7B", 12.9), ("Qwen1.5-MoE-A2.7B", 2.7), ("Llama-3.1-8B", 8.0)]
)
def test_active_parameters_are_the_published_ones(config, answer, name, billions):
    assert round(answer(config(name), "--dtype=bf16")["active_parameters"] / 1e9, 1) == billions


def test_a_folder_a_cache_and_files_saved_by_editors(config, answer, tmp_path):
    text = config().read_text()
    snapshot = tmp_path / "models--a--b/snapshots/0123"
    snapshot.mkdir(parents=True)
    for encoding in ("utf-8-sig", "utf-16"):
        (snapshot / "config.json").write_text(text.replace(",", ",\r\n"), encoding)
        for path in (snapshot, snapshot.parent.parent):
            assert answer(path)["parameters"] == 8_030_261_248


def test_without_a_class_the_usual_one_is_counted_and_named(config, answer):
    found = answer(config("BERT-base", architectures=...), "--dtype=fp32")
    assert (found["architecture"], found["parameters"]) == ("BertModel", 109_482_240)
    assert answer(config(architectures=None))["architecture"] == "LlamaForCausalLM"


def test_a_bidirectional_gemma_has_no_cache(config, answer):
    found = answer(config("Gemma-3-1B", use_bidirectional_attention=True), "--dtype=bf16")
    assert (found["kv_cache_bytes"], found["decode"]) == (0, None)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (
            "GPT-2",
            {"model_type": "t5", "architectures": ["T5Model"]},
            'architecture "T5Model" (model_type "t5")',
        ),
        ("GPT-2", {"model_type": "llama4", "architectures": ...}, 'unknown architecture "llama4"'),
        ("GPT-2", {"model_type": "\x1b[2J"}, r'"\u001b[2J"'),
        ("GPT-2", {"model_type": ...}, "has no model_type"),
        ("GPT-2", {"add_cross_attention": True}, "add_cross_attention is true cannot be counted"),
        ("BERT-base", {"architectures": ["JinaBertModel"]}, 'unknown architecture "JinaBertModel"'),
        ("BERT-base", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("BERT-base", {"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ("Llama-2-7B", {"architectures": ["LlavaLlamaForCausalLM"]}, "LlavaLlamaForCausalLM"),
        ("Llama-2-7B", {"hidden_size": ...}, "has no hidden_size"),
        ("Llama-2-7B", {"hidden_size": "4096"}, 'hidden_size is "4096", and must be a whole number'),
        ("Llama-2-7B", {"hidden_size": True}, "hidden_size is true"),
        ("Llama-2-7B", {"vocab_size": float("nan")}, "vocab_size is NaN"),
        ("Llama-2-7B", {"num_hidden_layers": 10**9}, "from 1 to 10000"),
        ("Llama-2-7B", {"num_key_value_heads": 5}, "(32) is not a multiple of num_key_value_heads (5)"),
        ("Llama-2-7B", {"tie_word_embeddings": "false"}, "must be true or false"),
        ("Llama-2-7B", {"layer_types": ["full_attention"]}, "a list of 32"),
        ("Llama-2-7B", {"layer_types": ["chunked_attention"] * 32}, "cannot be counted"),
        ("Llama-2-7B", {"per_layer_config": {"0": {"head_dim": 8}}}, "per_layer_config"),
        ("Mixtral-8x7B", {"num_experts_per_tok": 9}, "from 1 to 8"),
        ("Gemma-3-4B", {"text_config": ...}, "has no text_config"),
    ],
)
def test_what_is_refused(config, in_process, name, changes, message):
    done = in_process("llm-memory", config(name, **changes), "--dtype=bf16", status=1)
    assert message in done.err and not done.out


def test_files_that_are_no_configuration(in_process, tmp_path):
    for text, message in (("", "not valid JSON"), ("[" * 10**5, "not valid JSON"), ("[]", "no JSON object")):
        (tmp_path / "a.json").write_text(text)
        assert message in in_process("llm-memory", "a.json", status=1).err
    assert "more than 16 MiB" in in_process("llm-memory", "/dev/zero", status=1).err
    assert "has no config.json" in in_process("llm-memory", ".", status=1).err
    assert "nothing is downloaded" in in_process("llm-memory", "someone/model", status=1).err


def test_code_of_the_models_own_is_mentioned(config, in_process):
    assert "auto_map" in in_process("llm-memory", config(auto_map={"AutoModel": "a.B"})).err
