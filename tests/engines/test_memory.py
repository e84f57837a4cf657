"""The batch that each engine admits.

Expected values are from public start-up logs, from the logs of SGLang 1.0.1's own start-up code on
a pretended GPU ("dry run"), or worked by hand from the engine's rule.
"""

import json
import re

import pytest

import planner

GIB = 2**30
VISION = {"num_hidden_layers": 27, "hidden_size": 1152, "intermediate_size": 4304}


def config(model_type, sizes, vision=VISION, quantization=None, **more):
    keys = ["num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads"]
    keys += ["head_dim", "intermediate_size", "vocab_size", "max_position_embeddings"]
    text = {"model_type": model_type, **dict(zip(keys, sizes, strict=True)), **more}
    return {"text_config": text, "vision_config": vision, "quantization_config": quantization}


CONFIGS = {
    "qwen3.5-27b": config(
        "qwen3_5_text",
        [64, 5120, 24, 4, 256, 17_408, 248_320, 262_144],
        VISION | {"spatial_merge_size": 2},
        linear_key_head_dim=128,
        linear_num_key_heads=16,
        linear_num_value_heads=48,
        linear_value_head_dim=128,
        linear_conv_kernel_dim=4,
        mtp_num_hidden_layers=1,
    ),
    "gemma-4-31b-awq": config(
        "gemma4_text",
        [60, 5376, 32, 16, 256, 21_504, 262_144, 262_144],
        VISION | {"model_type": "gemma4_vision"},
        {"quant_method": "awq", "bits": 4, "group_size": 128},
        hidden_activation="gelu_pytorch_tanh",
        attention_k_eq_v=True,
        global_head_dim=512,
        num_global_key_value_heads=4,
        sliding_window=1024,
        layer_types=(["sliding_attention"] * 5 + ["full_attention"]) * 10,
    ),
    "gemma-3-12b": config(
        "gemma3_text", [48, 3840, 16, 8, 256, 15_360, 262_208, 131_072], sliding_window=1024
    ),
    "gemma-3-27b": config(
        "gemma3_text", [62, 5376, 32, 16, 128, 21_504, 262_208, 131_072], sliding_window=1024
    ),
}
TUNED_QWEN3_32B = """
source = "someone/tuned"
hidden = 5120
vocabulary = 151936
max_context = 40960
[[layers]]
count = 64
attention = { kind = "grouped-query", heads = 64, kv_heads = 8, head_dim = 128 }
feed_forward = { kind = "dense", width = 25600 }
"""


@pytest.fixture
def estimate(tmp_path):
    def of(model, gpu, **options):
        if model in CONFIGS:
            (path := tmp_path / f"{model}.json").write_text(json.dumps(CONFIGS[model]))
            model = path
        return planner.estimate(model, gpu=gpu, **options)

    return of


def each_more(estimate, *question, **options):
    """The bytes of cache for one more request."""
    one, two = (estimate(*question, batch=n, **options).memory.kv_gib for n in (1, 2))
    return (two - one) * GIB


def test_state_slots_cap_sglangs_requests(estimate, edited):
    """Logged on an RTX 6000 Ada: 47 slots, 5 a request."""
    card = edited("hardware/l40s.toml", "46068", "49140")
    case = {"engine": "sglang", "weights": "fp8", "input": 1000, "output": 500}
    default = estimate("qwen3.5-27b", card, **case)
    assert default.memory.max_batch == 9
    fitted = estimate("qwen3.5-27b", card, cache_split="fitted", **case).memory.max_batch
    assert fitted > 55
    assert any(f"it holds a batch of {fitted}" in note for note in default.assumptions)


def test_sglangs_default_pools_are_those_of_its_dry_runs(estimate):
    run = {"engine": "sglang", "memory_fraction": 0.85}
    hybrid = estimate("qwen3.5-27b", "h200", **run).memory
    assert (hybrid.max_batch, hybrid.weights_gib) == (44, pytest.approx(51.02, abs=0.25))
    long = estimate("qwen3.5-27b", "h200", input=200_000, **run).memory
    assert long.kv_tokens == pytest.approx(589_236, rel=0.02)
    sliding = estimate("gpt-oss-120b", "h200", **run).memory
    assert sliding.kv_tokens == pytest.approx(864_235, rel=0.02)


@pytest.mark.parametrize(
    ("run", "logged_gib"),
    [
        ({"memory_fraction": 0.85, "batch": 100}, 47.08),
        ({"memory_fraction": 0.9286, "batch": 86, "prefix_hit": 0.5}, 10.92),
    ],
)
def test_states_and_two_drafts_leave_the_kv_cache_of_a_dry_run(estimate, run, logged_gib):
    run |= {"engine": "sglang", "cache_split": "fitted", "draft_tokens": 2, "input": 1, "output": 1}
    held = estimate("qwen3.5-27b", "h200", **run).memory
    # A dry run has none of the driver's and the context's 0.7 GiB.
    assert held.kv_room_gib - held.kv_gib + 0.7 == pytest.approx(logged_gib, abs=0.5)


def test_a_plan_that_counts_on_prefix_hits_keeps_five_slots(estimate):
    case = {"engine": "sglang", "cache_split": "fitted"}
    state = 48 * (48 * 128 * 128 * 4 + 10_240 * 3 * 2)
    plain, cached = (
        each_more(estimate, "qwen3.5-27b", "h200", prefix_hit=hit, **case) for hit in (0, 0.5)
    )
    assert (plain, cached) == pytest.approx([4500 * 65_536 + n * state for n in (1, 5)])


def test_sglang_gives_sliding_layers_most_of_its_cache(estimate):
    """Logged on two RTX 3090s: 24,248 tokens in 8.33 GiB, beside 11.07 of weights."""
    case = {"engine": "sglang", "tp": 2, "memory_fraction": 0.85, "input": 64_000}
    default = estimate("gemma-4-31b-awq", "rtx-4090", **case)
    assert not default.fits
    assert default.memory.kv_tokens == pytest.approx(24_248, rel=0.05)
    assert default.memory.weights_gib == pytest.approx(11.07, abs=0.3)
    assert estimate("gemma-4-31b-awq", "rtx-4090", cache_split="fitted", **case).fits


@pytest.mark.parametrize(("gpu", "keeps_all"), [("h100", True), ("mi300x", True), ("b200", False)])
def test_some_kernels_leave_gemma_3_no_sliding_pool(estimate, gpu, keeps_all):
    each = each_more(estimate, "gemma-3-12b", gpu, engine="sglang", cache_split="fitted")
    assert (each == pytest.approx(48 * 8192 * 4500)) == keeps_all


def test_vllms_concurrency_of_316_is_its_worst_case_and_not_its_limit(estimate):
    """Logged: 59.32 GiB, which is 316.07 requests that each keep 8,192 tokens in all 24 layers."""
    case = {"tp": 2, "memory_fraction": 0.9, "input": 8000, "output": 192, "chunk_tokens": 8192}
    held = estimate("gpt-oss-20b", "h100", **case).memory
    assert held.kv_room_gib / held.kv_gib == pytest.approx(316.07, rel=0.01)
    # Once it decodes, a request keeps the window and a block in its 12 sliding layers.
    running = 12 * 1024 * (8096 + 128 + 64)
    assert held.max_batch == pytest.approx(59.32 * GIB / running, rel=0.01)


def test_vllm_pads_its_groups_of_layers(estimate):
    """Gemma 3 27B has 62 layers, and its log has 36,560 tokens in 19.53 GiB: those of 70."""
    each = each_more(estimate, "gemma-3-27b", "h100", input=500, output=200)
    assert each / 600 == pytest.approx(19.53 * GIB / 36_560, rel=0.001)


def test_vllm_pads_a_state_to_a_block_and_keeps_one_for_each_draft(estimate):
    # A state of 3,207,168 bytes takes a block of 832 tokens of 4,096.
    page = 832 * 4096
    each = each_more(estimate, "qwen3.5-27b", "h200")
    assert each == pytest.approx(48 * page + 16 * (4500 + 832 / 2) * 4096)
    # With the draft's layer there are 17, and the 48 are padded to 51.
    each = each_more(estimate, "qwen3.5-27b", "h200", draft_tokens=2)
    assert each == pytest.approx(51 * 3 * page + 17 * (4500 + 832 / 2) * 4096)


def test_tensorrt_llm_reserves_each_requests_whole_reply(estimate):
    assert each_more(estimate, "llama-3.1-8b", "h100", engine="trtllm") == 5000 * 131_072
    sliding = each_more(estimate, "gpt-oss-120b", "b200", engine="trtllm")
    assert sliding == pytest.approx(36_864 * (5000 + 128 + 32))


def test_a_24_gb_card_holds_what_vllm_logs_and_less_with_longer_steps(estimate):
    case = {"memory_fraction": 0.9, "input": 1000, "output": 500}
    short, long = (
        estimate("qwen3-8b", "rtx-4090", chunk_tokens=n, **case).memory.kv_tokens
        for n in (2048, 8192)
    )
    assert (short, long) == pytest.approx((40_464, 36_720), rel=0.1)
    assert short > long


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_the_largest_batch_fits_with_its_own_graphs_and_logits(estimate, engine):
    case = {"engine": engine, "input": 20, "output": 20}
    small = estimate("qwen3-8b", "rtx-4090", **case).memory
    full, over = (
        estimate("qwen3-8b", "rtx-4090", batch=small.max_batch + n, **case) for n in (0, 1)
    )
    assert (full.fits, over.fits) == (True, False)
    assert full.memory.used_gib <= small.total_gib < over.memory.used_gib
    assert full.memory.overhead_gib >= small.overhead_gib + (engine != "sglang")


def test_the_vision_tower_is_loaded(estimate):
    held = estimate("gemma-3-12b", "h100", memory_fraction=0.95).memory
    assert held.weights_gib == pytest.approx(23.31, abs=1)
    assert held.kv_room_gib == pytest.approx(47.72, rel=0.02)


def test_sglang_loads_all_weights_in_16_bits_before_it_quantises(cli, tmp_path):
    """Qwen3-32B has 61 GiB of them, and an L40S 44.5."""
    (model := tmp_path / "tuned.toml").write_text(TUNED_QWEN3_32B)
    command = f"{model} --gpu l40s --weights fp8 --engine"
    assert cli(f"estimate {command} vllm --json").json["fits"]
    refused = cli(f"estimate {command} sglang")
    assert "before they are quantised" in " ".join(refused.stdout.split())
    no_plan = cli(f"plan {command} sglang --max-gpus 1 --json").json
    assert "loads before it quantises" in no_plan["reason"]


@pytest.mark.parametrize(
    ("name", "options", "key", "logged"),
    [
        ("qwen3.5-27b-fp8", {"gpu": "rtx-6000-ada.toml", "engine": "sglang"}, "max_batch", 9),
        (
            "gemma-4-31b-awq",
            {
                "gpu": "rtx-4090",
                "tp": 2,
                "engine": "sglang",
                "memory_fraction": 0.85,
                "input": 64_000,
            },
            "kv_tokens",
            24_248,
        ),
        ("gemma-3-12b", {"gpu": "h100", "memory_fraction": 0.95}, "weights_gib", 23.31),
    ],
)
def test_the_reported_configs_themselves(shared_data, monkeypatch, name, options, key, logged):
    monkeypatch.chdir(shared_data.parent / "cases" / "reports")
    held = planner.estimate(name, **{"input": 1000, "output": 500} | options).memory
    assert getattr(held, key) == pytest.approx(logged, rel=0.04)


@pytest.mark.parametrize(
    ("engine", "gpu", "kv", "entry"),
    [
        # The formats in vLLM's flashmla_sparse.py and SGLang's calculate_mla_kv_cache_dim.
        ("vllm", "h200", "fp8", 656),
        ("sglang", "h200", "fp8", 656),
        ("vllm", "b200", "fp8", 576),
        ("sglang", "b200", "fp8", 576),
        ("vllm", "mi355x", "fp8", 576),
        ("vllm", "b200", "fp4", 352),
        ("vllm", "h200", "bf16", 1152),
    ],
)
def test_a_sparse_latent_entry_is_packed_as_the_engines_kernels_read_it(engine, gpu, kv, entry):
    held = planner.estimate("glm-5.2", gpu=gpu, tp=8, kv=kv, engine=engine).memory
    assert held.kv_bytes_per_token == 78 * entry + 21 * 132


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_launched_limit_of_a_packed_cache_fits_its_room(engine):
    launch = planner.launch("glm-5.2", gpu="h200", engine=engine, speed=20, max_gpus=8, kv="fp8")
    limit = int(re.search(r"--(?:max-model-len|context-length)\s+(\d+)", launch.text)[1])
    assert 100_000 < limit <= launch.plan.lead.memory.kv_room_gib * GIB / 53_940


def test_a_dense_latent_entry_is_not_packed():
    held = planner.estimate("deepseek-v3", gpu="h200", tp=8, kv="fp8", engine="vllm").memory
    assert held.kv_bytes_per_token == 61 * 576


def test_vllms_sparse_workspace_grows_with_the_context_limit():
    """Its source gives 5 × 163,840 × 576 × 2 bytes for a limit of 163,840."""
    layout = {"gpu": "h200", "tp": 8, "kv": "fp8", "engine": "vllm"}
    short, long = (
        planner.estimate("glm-5.2", max_length=limit, **layout).memory.kv_room_gib
        for limit in (8192, 8192 + 163_840)
    )
    assert (short - long) * GIB == pytest.approx(5 * 163_840 * 576 * 2)


def test_a_conversion_that_leaves_the_draft_in_16_bits_weighs_as_its_checkpoint():
    layout = {"gpu": "b200", "tp": 8, "engine": "sglang", "draft_tokens": 3}
    converted = planner.estimate("glm-5.2", weights="fp4", **layout).memory
    published = planner.estimate("nvidia/GLM-5.2-NVFP4", **layout).memory
    assert converted.weights_gib == pytest.approx(published.weights_gib, abs=0.01)
