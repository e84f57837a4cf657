"""The engines' tables. Each refusal and each flag is one that the engine's own code showed."""

import json
from pathlib import Path

import pytest

import planner
from benchmarks.recipes import faults
from planner.engines.replanning import replanning
from planner.physics.layouts import FACTS
from planner.spec.choices import FABRIC_TITLES
from planner.spec.support import FEATURES, rows_of
from tests.launch.plans import plan_of, pool
from tests.launch.reading import config, options

RELEASED = Path(__file__).parents[1] / "released" / "1a21435" / "plans"
WIDE = {"dp": 16, "ep": 16}
BALANCED = {**WIDE, "redundant_experts": 32}
TWO, SINGLE = {"overlap": "two-microbatch"}, {"overlap": "single-batch"}
DECODE = {"role": "decode"}


@pytest.mark.parametrize(
    ("engine", "model", "gpu", "settings", "rule"),
    [
        ("vllm", "kimi-k2.5", "h200", BALANCED, "EPLB.*int4 weights"),
        ("vllm", "gpt-oss-120b", "h200", BALANCED, "EPLB.*gpt_oss"),
        ("vllm", "minimax-m2.5", "h200", BALANCED, "EPLB.*minimax_m2"),
        ("vllm", "minimax-m2.5", "h200", {"tp": 4, "draft_tokens": 1}, "prediction.*minimax_m2"),
        ("vllm", "minimax-m2.5", "a100", {"tp": 8}, "FP8 blocks.*ampere"),
        ("vllm", "nemotron-3-super", "a100", {"tp": 8, "ep": 1, "weights": "fp8"}, "fp8.*by TP"),
        ("vllm", "deepseek-v3", "b200", {"tp": 8, "kv": "fp4"}, "fp4.*latent"),
        ("vllm", "deepseek-v3", "a100", {"tp": 16, "kv": "fp8"}, "fp8.*ampere"),
        ("vllm", "deepseek-v3", "h200", {"tp": 8, "ep": 4}, "Make --ep 1, or TP × DP"),
        ("vllm", "deepseek-v3", "b200", {**WIDE, **SINGLE}, "there is no single-batch"),
        ("vllm", "deepseek-v3", "b200", {**WIDE, **TWO, "pp": 2}, "overlap.*with PP"),
        ("vllm", "deepseek-v3", "a100", {**WIDE, **TWO}, "without an all-to-all"),
        ("vllm", "kimi-k2.5", "h200", {**WIDE, **TWO}, "multimodal"),
        ("vllm", "qwen3.5-397b-a17b", "h200", {"tp": 8, **TWO}, "linear attention"),
        ("vllm", "gpt-oss-20b", "a100", {"kv": "fp8"}, "fp8.*ampere"),
        ("vllm", "glm-5", "a100", {"tp": 32}, "bf16.*ampere"),
        ("vllm", "glm-5", "rtx-pro-6000", {"tp": 8}, "bf16.*sm120"),
        ("vllm", "qwen3-8b", "h100", {"kv": "fp4"}, "fp4.*hopper"),
        ("vllm", "qwen3-8b", "ascend-910c", {}, "davinci.*--engine custom"),
        ("sglang", "mixtral-8x7b", "h100", {"dp": 2}, "DP attention.*mixtral"),
        ("sglang", "gpt-oss-120b", "mi300x", {}, "mxfp4.*cdna3"),
        ("sglang", "gpt-oss-120b", "a100", {"tp": 2}, "mxfp4.*ampere"),
        ("sglang", "kimi-k2.5", "gb200", {"dp": 12, "ep": 6}, "shared experts.*12 ways"),
        ("sglang", "deepseek-v3", "h200", {"dp": 32, "ep": 16}, "shared experts.*multiple of 128"),
        ("sglang", "qwen3-32b", "b200", {"kv": "fp4", **DECODE}, "fp4.*role decode"),
        ("sglang", "deepseek-v3", "b200", {"tp": 8, "kv": "fp4"}, "fp4.*latent"),
        ("sglang", "minimax-m2.5", "h200", BALANCED, "EPLB.*minimax_m2"),
        ("sglang", "minimax-m2.5", "h200", {**WIDE, **TWO}, "overlap.*minimax_m2"),
        ("sglang", "deepseek-v3", "h200", {**WIDE, **SINGLE}, "single-batch.*hopper"),
        ("sglang", "deepseek-v3", "b200", {**WIDE, **SINGLE, "role": "prefill"}, "role prefill"),
        ("sglang", "qwen3-235b-a22b", "b200", {**WIDE, **SINGLE}, "single-batch.*qwen3_moe"),
        ("sglang", "deepseek-v3", "h200", {"tp": 8, "pp": 2, "draft_tokens": 1}, "with PP"),
        ("trtllm", "deepseek-v3", "h200", {"tp": 2, "dp": 4, "ep": 8}, "--tp 1 or --dp 1"),
        ("trtllm", "deepseek-v3", "b200", {**WIDE, **TWO}, "there is no two-microbatch"),
        ("trtllm", "deepseek-v3", "mi300x", {"tp": 8}, "cdna3"),
        ("trtllm", "kimi-k2.5", "h200", {"tp": 8}, "int4"),
        ("trtllm", "qwen3-8b", "a100", {"weights": "fp8"}, "fp8-block.*ampere"),
    ],
)
def test_what_is_not_listed_is_refused_and_is_free_on_custom(engine, model, gpu, settings, rule):
    with pytest.raises(planner.InputError, match=rule):
        planner.estimate(model, gpu=gpu, engine=engine, **settings)
    assert planner.estimate(model, gpu=gpu, engine="custom", **settings).tokens_per_s_per_gpu > 0


def launched(engine, model, gpu, **settings):
    command = planner.launch(plan_of(pool(model, gpu, engine=engine, **settings))).commands[0]
    return options(command.argv) | command.env | (config(command) if command.files else {})


@pytest.mark.parametrize(
    ("engine", "model", "gpu", "settings", "needed"),
    [
        ("vllm", "deepseek-v3", "mi300x", WIDE, {"VLLM_ROCM_USE_AITER": "1"}),
        ("sglang", "deepseek-v3", "mi300x", WIDE, {"SGLANG_USE_AITER": "1"}),
        ("vllm", "qwen3-235b-a22b", "mi300x", {"tp": 8}, {"VLLM_ROCM_MOE_PADDING": "0"}),
        (
            "vllm",
            "qwen3.5-397b-a17b",
            "h200",
            {"tp": 8, **DECODE},
            {"VLLM_SSM_CONV_STATE_LAYOUT": "DS"},
        ),
        ("sglang", "qwen3-235b-a22b", "h200", WIDE, {"--moe-runner-backend": "deep_gemm"}),
        ("sglang", "deepseek-v3", "h200", BALANCED, {"--moe-a2a-backend": "deepep_v2"}),
        ("sglang", "kimi-k2.5", "h200", WIDE, {"--moe-a2a-backend": None, "--ep-size": "16"}),
        ("sglang", "qwen3-8b", "mi300x", {"weight_dtype": "int4"}, {"--dtype": "float16"}),
        ("sglang", "gpt-oss-120b", "h100", {"tp": 4}, {"--moe-runner-backend": "flashinfer_mxfp4"}),
        ("trtllm", "gpt-oss-120b", "h200", {}, {"moe_config.backend": "TRITON"}),
        (
            "sglang",
            "deepseek-v3",
            "h200",
            {"tp": 2, "dp": 16, "ep": 32},
            {"--moe-dense-tp-size": "1"},
        ),
        # DeepEP takes no 12 ranks.
        (
            "sglang",
            "deepseek-v3",
            "gb200",
            {"dp": 12, "ep": 12, "redundant_experts": 8, **DECODE},
            {"--moe-a2a-backend": "flashinfer_nvlink_one_sided"},
        ),
        # With no graph of a batch that TP divides, it asserts.
        (
            "sglang",
            "deepseek-v3",
            "h200",
            {"tp": 8, "dp": 2, "batch": 3},
            {"--cuda-graph-max-bs-decode": "8"},
        ),
    ],
)
def test_a_flag_or_variable_that_makes_it_work_is_launched(engine, model, gpu, settings, needed):
    own = launched(engine, model, gpu, **settings)
    assert {name: own.get(name) for name in needed} == needed


def test_a_conversion_that_the_engine_cannot_load_gives_way_to_quantising():
    def checkpoint(gpu):
        own = launched("sglang", "llama-3.1-8b", gpu, weight_dtype="fp8")
        return own["--model-path"], own.get("--quantization")

    assert checkpoint("h100") == ("nvidia/Llama-3.1-8B-Instruct-FP8", None)
    assert checkpoint("mi300x") == ("meta-llama/Llama-3.1-8B-Instruct", "fp8")


def hidden_us(**settings):
    common = {"gpu": "b200", "dp": 8, "ep": 8, "batch": 200, "kv": "fp8", **DECODE, **SINGLE}
    timeline = planner.estimate("deepseek-v3", **common | settings).timeline
    spans = {own.operator: own.end_us - own.start_us for own in timeline.activities}
    return timeline.hidden_us, spans


def test_single_batch_overlap_hides_only_what_sglang_moves():
    hidden, spans = hidden_us(engine="sglang")
    assert hidden == pytest.approx(min(spans["shared"], spans["combine"]))
    hidden, spans = hidden_us(engine="sglang", weights="fp4")
    assert hidden == pytest.approx(min(spans["shared"] + spans["down"], spans["combine"]))


def test_single_batch_overlap_does_nothing_for_a_prompt():
    def prefill_ms(overlap):
        settings = {"gpu": "b200", "dp": 8, "ep": 8, "engine": "sglang", "overlap": overlap}
        return planner.estimate("deepseek-v3", **settings).prefill_ms

    assert prefill_ms("single-batch") == pytest.approx(prefill_ms("none"))


def test_kernels_that_turn_graphs_off_are_timed_so():
    """vLLM overlaps a pool for both phases with those kernels, and a decode pool with others."""
    both, decode = (
        planner.estimate("qwen3-30b-a3b", gpu="h200", dp=2, ep=2, role=role, **TWO)
        for role in ("both", "decode")
    )
    assert both.time_ms["host"] > 3 * decode.time_ms["host"]


def test_tokens_are_gathered_where_no_all_to_all_takes_the_weights():
    def links_ms(engine):
        settings = {"gpu": "h200", "dp": 32, "ep": 32, "batch": 64, **DECODE}
        return planner.estimate("kimi-k2.5", engine=engine, **settings).time_ms["links"]

    assert links_ms("sglang") > 2 * links_ms("vllm")


def test_low_latency_buffers_grow_with_the_batch():
    """DeepEP's get_low_latency_rdma_size_hint: 4 × experts × tokens × hidden × 2 bytes."""
    small, large = (
        planner.estimate("deepseek-v3", gpu="b200", batch=n, context=500, **WIDE, **DECODE).memory
        for n in (512, 768)
    )
    buffers = 4 * 256 * 256 * 7168 * 2 / 2**30
    assert buffers <= large.overhead_gib - small.overhead_gib <= 1.5 * buffers


def test_hardware_that_no_engine_lists_gets_custom_and_says_so():
    plan = planner.plan("qwen3-8b", gpu="ascend-910c", speed=20, rate=2)
    estimate = planner.estimate("qwen3-8b", gpu="ascend-910c")
    for engine, said in ((plan.pools[0].engine, plan), (estimate.engine, estimate)):
        assert engine == "custom"
        assert any("No engine is known to support" in line for line in said.assumptions)
    beside = planner.plan("qwen3-8b", gpu="ascend-910c,h100", price="ascend-910c=99", rate=2)
    assert beside.pools[0].engine != "custom"


def test_a_gpu_file_with_no_architecture_gets_one(tmp_path):
    card = 'vendor = "nvidia"\nmemory_mib = 48000\nhbm_gb_s = 900\nscale_up_gb_s = 32\n'
    (tmp_path / "card.toml").write_text(card + "tflops = { bf16 = 360, fp8 = 720 }\n")
    estimate = planner.estimate("qwen3-8b", gpu=tmp_path / "card.toml")
    assert estimate.engine == "vllm"
    assert any("taken to be ada" in line for line in estimate.assumptions)


def test_tensorrt_llm_says_that_it_was_never_started():
    plan = planner.plan("qwen3-8b", gpu="h100", engine="trtllm", rate=1)
    estimate = planner.estimate("qwen3-8b", gpu="h100", engine="trtllm")
    for lines in (plan.assumptions, estimate.assumptions, planner.launch(plan).notes):
        assert any("was never started" in line for line in lines)


@pytest.mark.parametrize("name", ["deepseek", "kimi-sglang", "kimi-vllm", "gpt-oss-amd", "mixtral"])
def test_a_released_plan_that_would_not_start_is_refused_with_the_cause(cli, name):
    refused = cli(f"launch {RELEASED / name}.json")
    assert refused.exit_code == 2
    assert "is not supported" in refused.stderr
    assert "Plan it again" in refused.stderr


def test_a_saved_plan_that_promises_more_than_it_gives_has_a_note(tmp_path):
    plan = planner.plan("qwen3-8b", gpu="h100", engine="vllm", role="both", rate=3)
    assert not any("Plan it again" in note for note in planner.launch(plan).notes)
    saved = json.loads(plan.model_dump_json())
    saved["pools"][0]["requests_per_s_per_replica"] *= 2
    (tmp_path / "plan.json").write_text(json.dumps(saved))
    assert any("about 50%" in note for note in planner.launch(tmp_path / "plan.json").notes)


@pytest.mark.parametrize("feature", FEATURES)
def test_every_row_has_evidence_and_asks_only_known_facts(feature):
    rows = rows_of(feature)
    assert 0 < len(rows) < 63
    for row in rows:
        assert row.evidence
        assert set(row.facts) <= {*FACTS, "role"}
        assert set(row.over or ()) <= {*FABRIC_TITLES, "local"}


def test_whatever_may_cross_a_fabric_may_stay_in_one_machine():
    """The solver is free to put a disaggregated service in a machine with no NIC."""
    rows = rows_of("kv_transport")
    anywhere = {row.engine for row in rows if "local" in row.over and not row.facts}
    assert anywhere == {row.engine for row in rows}


def test_the_vendors_recipes_are_accepted_and_fit(shared_data):
    causes = list(faults(shared_data))
    assert causes.count(None) >= 0.97 * len(causes) > 1000


def test_the_command_to_plan_again_keeps_what_is_owned_and_what_is_maximised():
    options = {"gpu": "h100", "engine": "vllm", "role": "both"}
    owned = planner.plan("qwen3-8b", rate=40, owned="h100=2", **options)
    assert "--owned h100=2" in replanning(owned, "qwen3-8b")
    assert "--price" not in replanning(owned, "qwen3-8b")
    most = planner.plan("qwen3-8b", maximize="rate", max_gpus=2, **options)
    assert "--maximize rate" in replanning(most, "qwen3-8b")
    assert "--rate" not in replanning(most, "qwen3-8b")


def test_sglang_takes_no_more_ranks_than_experts():
    # SGLang 1.0.1: "Tensor parallel size 288 is greater than the number of experts 256".
    layout = {"dp": 288, "ep": 288, "redundant_experts": 32, "role": "decode"}
    with pytest.raises(planner.InputError, match="more than the 256 experts"):
        planner.estimate("deepseek-v3", gpu="h200", engine="sglang", **layout)
