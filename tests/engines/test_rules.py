import pytest

import planner

WIDE = {"dp": 8, "ep": 8}
TWO, SINGLE = {"overlap": "two-microbatch"}, {"overlap": "single-batch"}


@pytest.mark.parametrize(
    ("model", "gpu", "options", "reason"),
    [
        ("llama-3.1-8b", "h100", {"tp": 3}, "TP 3 must divide the 32 heads"),
        ("minimax-m2.5", "h100", {"tp": 6, "ep": 6}, "TP 6 must divide the 8 KV heads"),
        ("llama-3.1-8b", "h100", {"input": 140_000}, "at most 131,072"),
        ("llama-3.1-8b", "h100", {"tp": 2, "ep": 2}, "dense"),
        ("llama-3.1-8b", "h100", {"pp": 40}, "more than the 32 layers"),
        ("llama-3.1-8b", "h100", {"tp": 4, "pp": 3}, "whole nodes"),
        ("llama-3.1-8b", "h100", {"draft_tokens": 1}, "has none"),
        ("llama-3.1-70b", "l40s", {"tp": 16}, "no NIC rate"),
        ("qwen3-235b-a22b", "h100", {"tp": 8, "weights": "fp8"}, "1536 cannot be sharded 8 ways"),
        ("deepseek-v3", "h200", {"ep": 8}, "EP 8 must divide TP × DP"),
        ("deepseek-v3", "h200", {"tp": 8, "ep": 4}, "on vLLM, EP is 1 or all 8"),
        ("deepseek-v3", "h200", {"dp": 24, "ep": 24, "engine": "sglang"}, "divide the 256 experts"),
        ("deepseek-v3", "h200", {"tp": 8, "redundant_experts": 8}, "need EP above 1"),
        (
            "deepseek-v3",
            "h200",
            {"tp": 2, "dp": 4, "ep": 8, "engine": "trtllm"},
            "all TP or all DP",
        ),
        ("deepseek-v3", "h200", {**WIDE, **SINGLE, "engine": "sglang"}, "refused on Hopper"),
        ("deepseek-v3", "b200", {**WIDE, **SINGLE}, "on vLLM, there is no single-batch"),
        ("deepseek-v3", "b200", {**WIDE, **TWO, "engine": "trtllm"}, "no two-microbatch"),
        ("deepseek-v3", "b200", {**WIDE, **TWO, "pp": 2}, "neither PP"),
        ("deepseek-v3", "a100", {**WIDE, **TWO}, "all-to-all kernels"),
        ("deepseek-v3", "a100", {"tp": 16, "kv": "fp8"}, "no FP8 cache on Ampere"),
        ("deepseek-v3", "h200", {"tp": 8, "kv": "fp4"}, "needs a Blackwell"),
        ("deepseek-v3", "mi300x", {"tp": 8, "engine": "trtllm"}, "NVIDIA"),
        ("deepseek-v3", "l40s", {"tp": 8, "engine": "trtllm"}, "Hopper or newer"),
        (
            "deepseek-v3",
            "h200",
            {"tp": 8, "pp": 2, "draft_tokens": 1, "engine": "sglang"},
            "prefill",
        ),
        ("minimax-m2.5", "h200", {**WIDE, **TWO, "engine": "sglang"}, "architecture"),
        ("deepseek-v3", "h200", {**WIDE, "batch": 2000, "engine": "sglang"}, "at most 1,024"),
        ("qwen3-8b", "h100", {"input": 2000, "context": 100}, "shorter than the input"),
        ("kimi-k2.5", "h200", {**WIDE, **TWO}, "multimodal"),
        ("qwen3.5-397b-a17b", "h200", {"tp": 8, **TWO}, "linear attention"),
        ("gpt-oss-120b", "h100", {"engine": "trtllm"}, "FP4 weights need a Blackwell"),
        ("qwen3-8b", "a100", {"engine": "trtllm", "weights": "fp8"}, "do not run on Ampere"),
    ],
)
def test_a_layout_that_would_not_start_is_refused_with_the_reason(model, gpu, options, reason):
    with pytest.raises(planner.InputError, match=reason):
        planner.estimate(model, gpu=gpu, **options)


@pytest.mark.parametrize(
    ("model", "gpu", "options"),
    [
        ("qwen3-235b-a22b", "h200", {"tp": 4, "weights": "fp8"}),
        ("qwen3-235b-a22b", "h200", {"tp": 8, "ep": 2, "weights": "fp8", "engine": "sglang"}),
        ("qwen3-235b-a22b", "h200", {"tp": 8}),
        ("deepseek-v3", "h800", {"dp": 144, "ep": 144, "redundant_experts": 32, **TWO}),
        ("deepseek-v3", "b200", {**WIDE, **SINGLE, "engine": "sglang"}),
        ("deepseek-v3", "h20", {"dp": 24, "ep": 24, **SINGLE, "engine": "custom"}),
        ("llama-3.1-70b", "l40s", {"tp": 8, **TWO, "weights": "fp8"}),
    ],
)
def test_layouts_in_real_use_are_accepted(model, gpu, options):
    assert planner.estimate(model, gpu=gpu, **options).fits


def room(engine, fraction):
    return planner.estimate(
        "llama-3.1-8b", gpu="h100", engine=engine, memory_fraction=fraction
    ).memory


def test_the_memory_fraction_has_each_engines_own_meaning():
    def tenth(engine):
        return room(engine, 0.8).kv_room_gib - room(engine, 0.7).kv_room_gib

    # Logged by vLLM for this model: 79.19 GiB in all, 0.25 context, 14.99 weights, 1.89 peak.
    assert tenth("vllm") == pytest.approx(7.919, abs=0.005)
    assert tenth("sglang") == pytest.approx((79.19 - 0.25) / 10, abs=0.005)
    assert tenth("trtllm") == pytest.approx((79.19 - 0.25 - 14.99 - 1.89) / 10, abs=0.005)
