import pytest

import planner
from planner.engines.rules import transfer_kinds
from planner.physics.layouts import Layouts
from planner.spec import catalogue
from planner.spec.deployment import Deployment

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
        ("deepseek-v3", "h200", {"ep": 8}, "EP 8 must divide TP × DP"),
        ("deepseek-v3", "h200", {"dp": 24, "ep": 24, "engine": "sglang"}, "divide the 256 experts"),
        ("deepseek-v3", "h200", {"tp": 8, "redundant_experts": 8}, "need EP above 1"),
        ("deepseek-v3", "h200", {"tp": 32, "ep": 32}, "width 18,432 cannot be sharded 32 ways"),
        ("deepseek-v3", "h200", {**WIDE, "batch": 2000, "engine": "sglang"}, "at most 1,024"),
        ("qwen3-8b", "h100", {"input": 2000, "context": 100}, "shorter than the input"),
        # vLLM's issue 17604: 1,536 / 8 is 192, and a group has 128.
        ("qwen3-235b-a22b", "a100", {"tp": 8, "weights": "int4"}, "4-bit experts of width 1,536"),
        ("qwen3-32b", "h100", {"tp": 16, "weights": "int4"}, "4-bit dense layers.*of 128"),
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
        ("qwen3-235b-a22b", "h200", {"tp": 8, "ep": 8, "weights": "int4"}),
        ("minimax-m2.5", "h200", {"tp": 8}),
        ("gpt-oss-120b", "h200", {"tp": 8}),
        ("gpt-oss-120b", "h200", {"engine": "trtllm"}),
        ("gpt-oss-120b", "mi300x", {}),
        ("deepseek-v3", "h800", {"dp": 144, "ep": 144, "redundant_experts": 32, **TWO}),
        ("deepseek-v3", "b200", {**WIDE, **SINGLE, "engine": "sglang"}),
        ("deepseek-v3", "h20", {"dp": 24, "ep": 24, **SINGLE, "engine": "custom"}),
        ("llama-3.1-70b", "l40s", {"tp": 8, **TWO, "weights": "fp8"}),
    ],
)
def test_layouts_in_real_use_are_accepted(model, gpu, options):
    assert planner.estimate(model, gpu=gpu, **options).fits


@pytest.mark.parametrize(
    ("case", "options", "reason"),
    [
        ("qwen2.5-vl-72b-awq", {"gpu": "a100", "tp": 2}, "width 29,568 cannot be sharded 2 ways"),
        ("qwen3-235b-gptq", {"gpu": "a100-40gb", "tp": 8}, "width 1,536 cannot be sharded 8 ways"),
    ],
)
def test_reported_4_bit_shards_are_refused(shared_data, case, options, reason):
    with pytest.raises(planner.InputError, match=reason):
        planner.estimate(shared_data.parent / "cases" / "reports" / case, **options)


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


@pytest.mark.parametrize(("model", "pairs"), [("glm-5.2", False), ("deepseek-v3", True)])
def test_a_packed_cache_does_not_pass_between_generations(model, pairs):
    # vLLM keeps a sparse-latent FP8 entry in 656 bytes on Hopper, and in 576 on Blackwell.
    gpus = [catalogue.find_gpu(name) for name in ("h200", "b200")]
    pools = [Deployment(gpu=gpu.name, tp=8, weight_dtype="fp8", kv_dtype="fp8") for gpu in gpus]
    layouts = Layouts.of(catalogue.models()[model], gpus, pools)
    hopper, blackwell = transfer_kinds(layouts, across_types=True)
    assert (hopper == blackwell) == pairs
