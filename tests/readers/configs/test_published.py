"""Publishers' own configs."""

import json

import pytest

import planner
from planner.physics.corrections import is_calibrated
from planner.physics.layouts import Layouts
from planner.spec import catalogue
from planner.spec.calibration import Calibration
from planner.spec.deployment import Deployment

# Billions of parameters, from each publisher's model card or report.
PUBLISHED = {
    "MiniMaxAI--MiniMax-M2.5": 229,
    "MiniMaxAI--MiniMax-M3": 427,
    "Qwen--Qwen3-0.6B": 0.6,
    "Qwen--Qwen3-235B-A22B": 235,
    "Qwen--Qwen3-235B-A22B-FP8": 235,
    "Qwen--Qwen3-30B-A3B": 30.5,
    "Qwen--Qwen3-32B": 32.8,
    "Qwen--Qwen3-32B-FP8": 32.8,
    "Qwen--Qwen3-8B": 8.2,
    "Qwen--Qwen3-Coder-480B-A35B-Instruct": 480,
    "Qwen--Qwen3-VL-8B-Instruct": 8,  # its name; the vision tower, not counted, adds 0.6
    "Qwen--Qwen3.5-27B": 27,
    "Qwen--Qwen3.5-397B-A17B": 397,
    "XiaomiMiMo--MiMo-V2-Flash": 309,
    "deepseek-ai--DeepSeek-V3": 671,
    "deepseek-ai--DeepSeek-V3.2": 671,
    "deepseek-ai--DeepSeek-V4-Flash": 284,
    "deepseek-ai--DeepSeek-V4-Pro": 1600,
    "google--gemma-4-26B-A4B": 25.2,
    "meta-llama--Llama-4-Scout-17B-16E-Instruct": 109,
    "meta-llama--Meta-Llama-3.1-405B": 405,
    "meta-llama--Meta-Llama-3.1-70B": 70,
    "meta-llama--Meta-Llama-3.1-8B": 8,
    "mistralai--Mixtral-8x7B-v0.1": 46.7,
    "moonshotai--Kimi-K2.5": 1000,
    "moonshotai--Kimi-K3": 2800,
    "nvidia--DeepSeek-V3.1-NVFP4": 671,
    "nvidia--DeepSeek-V4-Flash-NVFP4": 284,
    "nvidia--Llama-3.1-70B-Instruct-FP8": 70,
    "nvidia--Llama-3_3-Nemotron-Super-49B-v1": 49,
    "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": 31.6,
    "nvidia--Qwen3.5-397B-A17B-NVFP4": 397,
    "nvidia--NVIDIA-Nemotron-3-Super-120B-A12B-FP8": 120,
    "nvidia--Qwen3.6-35B-A3B-NVFP4": 35,
    "openai--gpt-oss-120b": 116.8,
    "openai--gpt-oss-20b": 20.9,
    "zai-org--GLM-5": 744,
    "zai-org--GLM-5-FP8": 744,
    "zai-org--GLM-5.2-FP8": 743,
    "stepfun-ai--Step-3.7-Flash-FP8": 196,
}
LABELS = {"title", "source", "notes", "variants", "siblings", "chat"}
# The config of this one is abridged, and has no vision tower.
ABRIDGED = {"minimax-m3": {"name", "multimodal", "encoder_parameters", "checkpoint_gib"}}


@pytest.fixture
def configs(shared_data):
    return shared_data / "configs"


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_config_gives_its_published_parameters(configs, name):
    assert planner.show(configs / name).parameters == pytest.approx(PUBLISHED[name] * 1e9, rel=0.05)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_names_in_a_config_change_no_figure(configs, name, saved):
    config = json.loads((configs / name / "config.json").read_text(encoding="utf-8"))
    for part in (config, config.get("text_config", {})):
        part |= {"model_type": "new", "architectures": ["NewForCausalLM"]}
    known, renamed = planner.show(configs / name), planner.show(saved(config))
    for figure in ("parameters", "kv_bytes_per_token", "fixed_bytes_per_sequence"):
        assert getattr(renamed, figure) == getattr(known, figure)


@pytest.mark.parametrize("model", catalogue.models().values(), ids=lambda model: model.name)
def test_a_catalogue_models_config_gives_the_catalogues_figures(config_of, model):
    imported = planner.show(config_of(model))
    apart = LABELS | ABRIDGED.get(model.name, set()) | ({"draft"} if model.eagle else set())
    # Measured yields are in no config. A model gets them by its shape.
    apart |= {"accepted"}
    assert imported.model_dump(exclude=apart) == planner.show(model.name).model_dump(exclude=apart)


@pytest.mark.parametrize("name", PUBLISHED)
def test_its_model_file_loads_back_the_same(configs, name, cli, tmp_path):
    (tmp_path / "mine.toml").write_text(cli(f"show {configs / name} --toml").stdout)
    assert planner.show(tmp_path / "mine.toml") == planner.show(configs / name)


@pytest.mark.parametrize("name", PUBLISHED)
def test_each_config_is_planned_and_launched(configs, name):
    launch = planner.launch(configs / name, gpu="b200", speed=20, engine="vllm", role="both")
    assert launch.commands
    assert 0 < launch.plan.lead.tpot_ms <= 50


def test_kimis_cache_is_whole_and_16_bit_on_every_rank(configs):
    answer = planner.estimate(configs / "moonshotai--Kimi-K2.5", gpu="h200", tp=8, kv="bf16")
    assert answer.memory.kv_bytes_per_token == 70_272


@pytest.mark.parametrize(
    ("name", "per_token", "fixed"),
    [
        # 49 of 80 layers attend.
        ("nvidia--Llama-3_3-Nemotron-Super-49B-v1", 49 * 8 * 128 * 4, 0),
        # 6 attention blocks. 23 Mamba blocks keep a 32-bit state and three convolved tokens.
        (
            "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
            6 * 2 * 128 * 4,
            23 * (64 * 64 * 128 * 4 + 3 * (4096 + 2 * 8 * 128) * 2),
        ),
        ("meta-llama--Llama-4-Scout-17B-16E-Instruct", 12 * 4096, 36 * 4096 * 8192),
        ("google--gemma-4-26B-A4B", 5 * 2 * 512 * 4, 25 * 8 * 256 * 4 * 1024),
    ],
)
def test_only_the_layers_that_attend_globally_grow(configs, name, per_token, fixed):
    facts = planner.show(configs / name)
    assert (facts.kv_bytes_per_token, facts.fixed_bytes_per_sequence) == (per_token, fixed)


def test_an_fp4_checkpoint_keeps_only_part_of_attention_in_16_bits(configs):
    facts = planner.show(configs / "nvidia--DeepSeek-V3.1-NVFP4")
    projections = 61 * (7168 * (1536 + 576) + 1536 * 128 * 192 + 512 * 128 * 256)
    wide = projections + 2 * 129_280 * 7168 + 58 * 256 * 7168
    size = 2 * wide + (0.5 + 1 / 16) * (facts.parameters - wide)
    assert facts.weights_gib == pytest.approx(size / 2**30)


def test_a_calibration_by_a_configs_title_outlasts_its_shape_joining_the_catalogue(configs):
    model, gpu = planner.show(configs / "Qwen--Qwen3.5-27B"), catalogue.find_gpu("h100")
    layouts = Layouts.of(
        model, [gpu], [Deployment(gpu="h100", engine="vllm", weight_dtype="bf16", batch=1)]
    )
    assert model.name == "qwen3.6-27b"
    for name, applies in {"qwen3.5-27b": True, "qwen3-32b": False}.items():
        fitted = Calibration.model_construct(model=name, gpu="h100", engines=("vllm",))
        assert is_calibrated(fitted, layouts).all() == applies
