import csv
import json

import pytest

import planner
from planner.spec import catalogue

# Billions of parameters, from each publisher's model card or report: all, and active.
PUBLISHED = {
    "deepseek-v3": (671, 37),
    "kimi-k2.5": (1000, 32),
    "deepseek-v4-flash": (284, None),
    "deepseek-v4-pro": (1600, 49),
    "kimi-k3": (2800, 104),
    "glm-5": (744, None),
    "glm-5.2": (743, None),
    "minimax-m3": (427, 26),
    "nemotron-3-super": (120, None),
    "qwen3-coder-480b": (480, 35),
    "gemma-4-26b-a4b": (25.2, 3.8),
    "minimax-m2.5": (229, None),
    "gpt-oss-120b": (116.8, None),
    "gpt-oss-20b": (20.9, None),
    "qwen3-8b": (8.2, 8.2),
    "qwen3-32b": (32.8, 32.8),
    "qwen3-30b-a3b": (30.5, 3.3),
    "qwen3-235b-a22b": (235, 22),
    "qwen3.5-397b-a17b": (397, 17),
    "qwen3.6-27b": (27, 27),
    "qwen3.6-35b-a3b": (35, None),
    "llama-3.1-8b": (8, 8),
    "llama-3.1-70b": (70, 70),
    "llama-3.1-405b": (405, 405),
    "mixtral-8x7b": (46.7, 12.9),
}


@pytest.mark.parametrize("name", catalogue.models())
def test_parameters_from_the_shape_are_the_published_ones(name):
    facts, (total, active) = planner.show(name), PUBLISHED[name]
    assert facts.parameters == pytest.approx(total * 1e9, rel=0.03)
    if active:
        assert facts.active_parameters == pytest.approx(active * 1e9, rel=0.03)


@pytest.mark.parametrize(
    ("name", "active"), [("gpt-oss-120b", 5.13), ("gpt-oss-20b", 3.61), ("glm-5", 40)]
)
def test_some_publishers_leave_the_embedding_table_out_of_the_active_count(name, active):
    facts = planner.show(name)
    table = facts.vocabulary * facts.hidden
    assert facts.active_parameters - table == pytest.approx(active * 1e9, rel=0.03)


def test_names_ignore_case_and_aliases_work():
    assert planner.show(" DeepSeek-R1 ").shape() == planner.show("deepseek-v3").shape()
    assert planner.show("H200") == planner.show("h200")


def test_an_unknown_gpu_is_an_error_with_the_nearest_names():
    with pytest.raises(
        planner.InputError, match=r'unknown GPU "h300"\. Did you mean "h[128]00"|"b300"'
    ):
        planner.plan("qwen3-8b", gpu="h300")


def test_every_gpu_cites_its_sources_and_every_price_its_own():
    for gpu in catalogue.gpus().values():
        assert gpu.sources
        assert all(quote.source for quote in gpu.prices.values())


@pytest.mark.parametrize(("table", "count"), [("gpus.csv", 21), ("more_gpus.csv", 11)])
def test_gpus_have_the_figures_of_the_source_table(shared_data, table, count):
    with (shared_data / table).open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["name"] in catalogue.gpus()]
    assert len(rows) >= count
    for row in rows:
        gpu = planner.show(row["name"])
        prices = {basis: quote.usd_per_hour for basis, quote in gpu.prices.items()}
        ours = {
            "memory_mib": gpu.memory_mib,
            "hbm_gb_s": gpu.hbm_gb_s,
            "bf16_tflops": gpu.tflops.bf16,
            "int8_tops" if gpu.vendor == "huawei" else "fp8_tflops": gpu.tflops.fp8,
            "fp4_tflops": gpu.tflops.fp4,
            "scale_up_domain": gpu.scale_up_domain,
            "scale_up_gb_s_one_way": gpu.scale_up_gb_s,
            "nic_gb_s_per_gpu": gpu.nic_gb_s,
            "on_demand_usd_hr": prices.get("on-demand"),
            "on_demand_low_usd_hr": prices.get("on-demand-low"),
            "owned_usd_hr": prices.get("owned"),
            "reserved_3y_usd_hr": prices.get("reserved"),
        }
        if gpu.gpus_per_node == 1:
            del ours["scale_up_gb_s_one_way"]
        assert ours == {column: float(row[column]) if row[column] else None for column in ours}


@pytest.mark.parametrize("model", catalogue.models().values(), ids=lambda model: model.name)
def test_models_have_the_sizes_of_their_configs(model, config_of):
    path = config_of(model) / "config.json"
    config = json.loads(path.read_text(encoding="utf-8"))
    config = config.get("text_config", config)
    keys = ("hidden_size", "vocab_size", "num_hidden_layers", "max_position_embeddings")
    ours = (model.hidden, model.vocabulary, model.layer_count, model.max_context)
    if "hybrid_override_pattern" in config:
        config["num_hidden_layers"] -= config["hybrid_override_pattern"].count("E")
    assert ours == tuple(config[key] for key in keys)
