"""Bytes and rates. The expected values are worked out here from each model's shapes."""

import pytest
from pytest import approx

pytestmark = pytest.mark.quick

# Llama 3.1 8B: 32 layers of width 4,096, with 8 KV heads of size 128.
PARAMETERS, EMBEDDING, NORMS = 8_030_261_248, 128_256 * 4096, 65 * 4096
KV_VALUES = 2 * 32 * 8 * 128  # of a token


@pytest.mark.parametrize(
    ("options", "weights", "cache"),
    [
        ("", 2 * PARAMETERS, 2),
        ("--dtype float32", 4 * PARAMETERS, 4),
        ("--dtype FP16 --kv-dtype fp8", 2 * PARAMETERS, 1),
        ("--dtype int8", PARAMETERS, 2),
        ("--dtype int4 --kv-dtype int4", PARAMETERS / 2, 0.5),
        ("--dtype nf4 --embedding-dtype bf16", (PARAMETERS - 2 * EMBEDDING) / 2 + 4 * EMBEDDING, 2),
    ],
)
def test_types(config, answer, options, weights, cache):
    found = answer(config(), "--batch=3", "--context=100", *options.split())
    assert (found["weight_bytes"], found["kv_cache_bytes"]) == (weights, 300 * KV_VALUES * cache)
    assert found["total_bytes"] == weights + 300 * KV_VALUES * cache


@pytest.mark.parametrize(("devices", "kv_heads"), [(1, 8), (4, 2), (16, 1)])
def test_devices_copy_the_norms_and_any_kv_heads_that_are_too_few(config, answer, devices, kv_heads):
    found = answer(config(), "--context=100", "--tp", devices)
    one_kv_head = 32 * 2 * 4096 * 128
    split = PARAMETERS - NORMS - 8 * one_kv_head
    assert found["per_device"]["weight_bytes"] == 2 * (split // devices + NORMS + kv_heads * one_kv_head)
    assert found["per_device"]["kv_cache_bytes"] == 2 * 100 * KV_VALUES // 8 * kv_heads
    assert (found["weight_bytes"], found["kv_cache_bytes"]) == (2 * PARAMETERS, 2 * 100 * KV_VALUES)


def test_prefill_and_decode(config, answer):
    found = answer(
        config(),
        "--batch",
        "4",
        "--prompt",
        "1000",
        "--context",
        "1101",
        "--ttft",
        "0.5s",
        "--itl",
        "20ms",
    )
    weights, token = 2 * (PARAMETERS - EMBEDDING), 4 * 2 * KV_VALUES  # the embedding is only looked up
    row = 4 * 2 * 4096
    prefill, decode = found["prefill"], found["decode"]
    assert prefill["write_bandwidth"] == approx(1000 * token / 0.5)
    assert prefill["read_bytes"] == weights + 1000 * row + 1000 * token
    assert decode["write_bandwidth"] == approx(token / 0.02)
    assert decode["read_bandwidth"] == approx((weights + row + 1051 * token) / 0.02, rel=1e-9)


def test_a_tied_embedding_is_read_whole(config, answer):
    found = answer(config("Llama-3.2-1B"), "--dtype=bf16", "--context=10")
    assert found["decode"]["read_bytes"] == found["total_bytes"]


def test_a_window_bounds_what_a_step_reads(config, answer):
    found = answer(
        config("Mistral-7B-v0.1"), "--dtype=int8", "--kv-dtype=int8", "--prompt=4000", "--context=4200"
    )
    attended = sum(min(length, 4096) for length in range(4001, 4201)) / 200
    weights = 7_241_732_096 - 31_999 * 4096
    assert found["decode"]["read_bytes"] == approx(weights + attended * KV_VALUES, abs=1)


@pytest.mark.parametrize(("batch", "experts"), [(1, 2), (2, 3.5), (500, 8)])
def test_a_step_reads_the_experts_that_its_tokens_use(config, answer, batch, experts):
    found = answer(config("Mixtral-8x7B"), "--dtype=int8", "--kv-dtype=int8", "--context=1", "--batch", batch)
    unused = (8 - experts) * 32 * 3 * 4096 * 14336 + (32_000 - batch) * 4096
    assert found["weight_bytes"] == 46_702_792_704
    assert found["decode"]["read_bytes"] == approx(46_702_792_704 - unused + batch * KV_VALUES, abs=1)


def test_text_does_not_read_the_image_encoder(config, answer):
    found = answer(config("Gemma-3-4B"), "--dtype=bf16", "--context=10")
    assert found["decode"]["read_bytes"] - found["kv_cache_bytes"] == 2 * 3_880_263_168


def test_a_step_rewrites_mambas_state(config, answer):
    found = answer(config("Granite-4.0-H-Tiny"), "--dtype=bf16", "--batch=2")
    assert found["decode"]["write_bytes"] == 2 * (29_270_016 + 2 * 4 * 2 * 4 * 128)


def test_the_report(config, in_process):
    done = in_process(
        "llm-memory",
        config(),
        "--context",
        "8192",
        "--tp",
        "2",
        "--itl",
        "10ms",
        "--peak-bandwidth",
        "1000",
    )
    lines = [" ".join(line.split()) for line in done.out.splitlines()]
    assert lines[0] == "LlamaForCausalLM: 8,030,261,248 parameters"
    assert {"Weights (bf16) 14.96 GiB 7.48 GiB", "KV cache (bf16) 1.00 GiB 512.00 MiB"} <= set(lines)
    assert "Decode step 7.49 GiB 64.00 KiB 10.00ms 748.98 GiB/s 6.25 MiB/s" in lines
    assert lines[-1].endswith("takes at least 8.04ms. One of 10.00ms needs 80.4% of the peak.")


@pytest.mark.parametrize(
    ("name", "changes", "options", "message"),
    [
        ("GPT-2", {}, "", "does not give the weights' type"),
        ("Llama-2-7B", {"quantization_config": {"bits": 4}}, "", "is of a quantised model"),
        ("Llama-2-7B", {"max_position_embeddings": ...}, "", "give one with --context"),
        ("Llama-2-7B", {}, "--dtype fp12", "'fp12' is not one of"),
        ("Llama-2-7B", {}, "--itl 25", "with its unit"),
        ("Llama-2-7B", {}, "--ttft 0s", "above 0"),
        ("Llama-2-7B", {}, "--prompt 11 --context 10", "longer than the context"),
        ("Llama-2-7B", {}, "--tp 3", "32 attention heads cannot be split evenly over 3"),
        ("Llama-2-7B", {}, "--time-range 1:2", "needs --measured"),
        ("Qwen2.5-7B", {}, "--dtype bf16 --tp 7", "4 KV heads"),
        ("Llama-2-7B", {"architectures": ["LlamaForSequenceClassification"]}, "--itl 1ms", "does not decode"),
        ("BERT-base", {}, "--dtype fp32 --itl 1ms", "does not decode"),
    ],
)
def test_what_is_refused(config, in_process, name, changes, options, message):
    assert message in in_process("llm-memory", config(name, **changes), *options.split(), status=1).err


def test_a_context_that_the_model_was_not_made_for(config, in_process):
    assert "at most 1024" in in_process("llm-memory", config("GPT-2"), "--dtype=fp32", "--context=1025").err


def test_a_quantised_model_that_is_counted_in_16_bits(config, in_process):
    path = config(quantization_config={"bits": 4})
    assert "is quantised" in in_process("llm-memory", path, "--dtype=bf16").err
