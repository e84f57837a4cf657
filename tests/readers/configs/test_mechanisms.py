"""Newer mechanisms and formats, against the sizes that publishers give and engines log."""

import json

import pytest

import planner
from planner.physics.cache import unsharded_sequence_bytes
from planner.spec import catalogue

GIB, MIB = 2**30, 2**20


@pytest.fixture
def config(shared_data):
    return lambda name: json.loads((shared_data / "configs" / name / "config.json").read_text())


@pytest.fixture
def reports(shared_data):
    return shared_data.parent / "cases" / "reports"


@pytest.mark.parametrize(("name", "gb"), [("deepseek-v4-flash", 159.6), ("kimi-k3", 1561)])
def test_a_checkpoint_has_its_published_size(name, gb):
    assert planner.show(name).checkpoint_gib * GIB == pytest.approx(gb * 1e9, rel=0.005)


def test_glms_nvfp4_conversion_has_its_published_size():
    assert planner.show("nvidia/GLM-5.2-NVFP4").checkpoint_gib * GIB == pytest.approx(465e9, 0.005)


@pytest.mark.parametrize(
    ("name", "layout", "token"),
    [
        ("deepseek-v4-flash", {"tp": 4}, 3850),
        ("glm-5.2", {"tp": 8}, 47_700),
        ("kimi-k3", {"tp": 8}, 13_824),
        # vLLM asked for 37.62 GiB for 1,048,576 tokens.
        ("minimax-m3", {"tp": 2, "draft_tokens": 3}, 37.62 * GIB / 1_048_576),
        ("nemotron-3-super", {"tp": 1}, 4096),
    ],
)
def test_a_token_takes_the_bytes_that_engines_log(name, layout, token):
    answer = planner.estimate(name, gpu="b300", kv="fp8", **layout)
    assert answer.memory.kv_bytes_per_token == pytest.approx(token, rel=0.001)


def test_what_a_sequence_keeps_whatever_its_length():
    assert planner.show("kimi-k3").fixed_bytes_per_sequence == pytest.approx(429 * MIB, rel=0.002)
    model = catalogue.models()["deepseek-v4-flash"]
    fixed = unsharded_sequence_bytes(model, 1e5, 1) * 2 - unsharded_sequence_bytes(model, 2e5, 1)
    assert fixed == pytest.approx(3.2e6 + 12.2e6, rel=0.005)


@pytest.mark.parametrize("name", ["deepseek-v4-flash", "glm-5.2", "minimax-m3"])
def test_sparse_attention_grows_slowly_and_its_range_says_that_no_run_is_so_long(name):
    short, long = (
        planner.estimate(name, gpu="b300", tp=8, kv="fp8", batch=8, role="decode", context=tokens)
        for tokens in (10_000, 100_000)
    )
    assert 1 < long.time_ms["attention"] / short.time_ms["attention"] < 4
    assert ("regime" in short.unmeasured, "regime" in long.unmeasured) == (False, True)


def test_shared_indexers_by_rule_are_those_of_the_list(config, saved):
    listed = config("zai-org--GLM-5.2-FP8")
    letters = "".join(name[0].upper() for name in listed["indexer_types"])
    for rule in ({}, {"index_topk_pattern": letters, "index_topk_freq": 1}):
        by_rule = planner.show(saved(listed | {"indexer_types": None} | rule))
        assert by_rule.layers == planner.show("glm-5.2").layers


def test_steps_own_spelling_has_more_heads_in_its_sliding_layers(config, saved):
    short = config("stepfun-ai--Step-3.7-Flash-FP8")
    spelled = {
        "num_attention_groups": short.pop("num_key_value_heads"),
        "moe_num_experts": short.pop("num_experts"),
        "moe_top_k": short.pop("num_experts_per_tok"),
        "moe_layers_enum": ",".join(map(str, range(short.pop("first_k_dense_replace"), 45))),
        "attention_other_setting": {"num_attention_heads": 96, "num_attention_groups": 8},
        "use_head_wise_attn_gate": True,
        "layer_types": short["layer_types"] + ["sliding_attention"] * 3,
    }
    model = planner.show(saved(short | spelled))
    assert (model.parameters, model.active_parameters) == pytest.approx((197e9, 12e9), rel=0.005)
    assert (model.kv_bytes_per_token, model.fixed_bytes_per_sequence) == (49_152, 66 * MIB)


def test_keys_may_be_wider_than_values(config, saved):
    model = planner.show(saved(config("XiaomiMiMo--MiMo-V2-Flash")))
    assert model.kv_bytes_per_token == 23_040
    assert model.fixed_bytes_per_sequence == pytest.approx(24.4 * MIB, rel=0.002)


def test_each_module_of_a_mixed_checkpoint_has_its_own_format(config, saved):
    model = planner.show(saved(config("nvidia--Qwen3.6-35B-A3B-NVFP4")))
    table, experts = 248_320 * 2048, 40 * 257 * 3 * 2048 * 512
    router = 40 * 256 * 2048
    attention = model.parameters - 2 * table - experts - router
    size = (table + experts) * 4.5 / 8 + attention + (table + router) * 2
    assert model.weights_gib * GIB == pytest.approx(size)
    assert model.weights.weight_only


def test_a_mixed_checkpoint_keeps_the_format_of_its_base_elsewhere(config, saved):
    model = planner.show(saved(config("nvidia--DeepSeek-V4-Flash-NVFP4")))
    experts = 43 * 256 * 3 * 4096 * 2048
    added = (model.weights_gib - planner.show("deepseek-v4-flash").weights_gib) * GIB
    assert added == pytest.approx(experts * (4.5 - 4.25) / 8)


def test_int8_has_the_weights_and_the_cache_that_vllm_logged(reports):
    held = planner.estimate(reports / "llama-3.1-8b-w8a8", gpu="h100", memory_fraction=0.95).memory
    assert held.weights_gib == pytest.approx(8.49, abs=0.1)
    assert held.kv_tokens == pytest.approx(529_200, rel=0.05)


def test_bitsandbytes_has_its_logged_weights_on_the_engine_that_loads_it(reports):
    answer = planner.estimate(reports / "llama-3.2-1b-bnb-4bit", gpu="a100")
    assert answer.engine == "sglang"
    assert answer.memory.weights_gib == pytest.approx(0.98, abs=0.05)


@pytest.mark.parametrize(
    ("name", "parameters", "token"),
    [("glm-4-9b-chat", 9.40e9, 40_960), ("granite-4.0-350m", 352e6, 28_672)],
)
def test_older_and_leftover_keys(reports, name, parameters, token):
    model = planner.show(reports / name)
    assert model.parameters == pytest.approx(parameters, rel=0.002)
    assert model.kv_bytes_per_token == token
