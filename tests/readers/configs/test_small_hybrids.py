"""Layers that share a cache, per-layer embeddings and short convolutions."""

import numpy as np
import pytest

import planner


def gemma(layers, period, **keys):
    return {
        "model_type": "gemma4_text",
        "num_hidden_layers": layers,
        "sliding_window_pattern": period,
        "sliding_window": 512,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "global_head_dim": 512,
        "hidden_size_per_layer_input": 256,
        "vocab_size": 262_144,
        "max_position_embeddings": 131_072,
    } | keys


def lfm(layers, attending, **keys):
    return {
        "model_type": "lfm2",
        "num_hidden_layers": layers,
        "layer_types": ["full_attention" if i in attending else "conv" for i in range(layers)],
        "hidden_size": 2048,
        "num_attention_heads": 32,
        "vocab_size": 65_536,
        "max_position_embeddings": 128_000,
    } | keys


E4B = gemma(42, 6, hidden_size=2560, intermediate_size=10_240, num_kv_shared_layers=18)
E2B = gemma(35, 5, hidden_size=1536, intermediate_size=6144, num_kv_shared_layers=20)
E2B |= {"num_key_value_heads": 1, "use_double_wide_mlp": True}
GEMMA_3N = gemma(35, 5, hidden_size=2048, intermediate_size=[16_384] * 35, num_kv_shared_layers=15)
GEMMA_3N |= {"model_type": "gemma3n_text", "global_head_dim": None, "laurel_rank": 64}
GEMMA_3N |= {"altup_num_inputs": 4, "vocab_size": 262_400, "vocab_size_per_layer_input": 262_144}
LFM_DENSE = lfm(16, (2, 5, 8, 10, 12, 14), block_ff_dim=12_288)
LFM_MOE = lfm(24, (2, 6, 10, 14, 18, 21), model_type="lfm2_moe", intermediate_size=7168)
LFM_MOE |= {"num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 1792}
LFM_MOE |= {"num_dense_layers": 2}


@pytest.mark.parametrize(
    ("config", "parameters", "within", "per_token", "fixed"),
    [
        # The counts are of the modules that Transformers 5 builds from these configs.
        (E4B, 7_463_013_376, 2e-4, 4 * 4096, 20 * 512 * 2048),
        (E2B, 4_628_569_344, 2e-4, 3 * 2048, 12 * 512 * 1024),
        # The six projections between its residual streams are not counted.
        (GEMMA_3N, 6_835_235_568, 4e-3, 4 * 2048, 16 * 512 * 2048),
        (LFM_DENSE, 1_170_340_608, 2e-4, 6 * 2048, 10 * 2 * 4096),
        (LFM_MOE, 8_339_929_856, 2e-4, 6 * 2048, 18 * 2 * 4096),
    ],
)
def test_their_sizes(read, saved, cli, tmp_path, config, parameters, within, per_token, fixed):
    facts = read(config)
    assert facts.parameters == pytest.approx(parameters, rel=within)
    assert (facts.kv_bytes_per_token, facts.fixed_bytes_per_sequence) == (per_token, fixed)
    (tmp_path / "mine.toml").write_text(cli(f"show {saved(config)} --toml").stdout)
    assert planner.show(tmp_path / "mine.toml") == facts


def test_older_configs_list_the_layers_that_attend(read):
    older = read(LFM_DENSE, layer_types=None, full_attn_idxs=[2, 5, 8, 10, 12, 14])
    assert older == read(LFM_DENSE)


@pytest.mark.parametrize(("engine", "layers"), [("vllm", 4), ("sglang", 7), ("trtllm", 7)])
def test_only_vllm_allocates_nothing_for_a_layer_that_shares(saved, engine, layers):
    held = planner.estimate(saved(E4B), gpu="h100", kv="bf16", engine=engine).memory
    assert held.kv_bytes_per_token == layers * 4096


def test_a_layer_that_shares_a_cache_still_reads_it(saved):
    shared, unshared = (
        planner.estimate(saved(E4B, num_kv_shared_layers=n), gpu="h100", batch=8, engine="vllm")
        for n in (18, 0)
    )
    assert shared.time_ms["attention"] == pytest.approx(unshared.time_ms["attention"])
    assert shared.time_ms["projections"] < unshared.time_ms["projections"]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_shared_cache_does_not_cross_pipeline_stages(saved, engine):
    with pytest.raises(planner.InputError, match="PP is not supported with layers that share"):
        planner.estimate(saved(E4B), gpu="h100", pp=2, engine=engine)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("config", [E4B, LFM_MOE])
def test_they_are_planned_launched_and_replayed(saved, config, engine):
    folder = saved(config)
    launch = planner.launch(folder, gpu="h100", engine=engine, speed=50, rate=2)
    assert launch.commands
    assert 0 < launch.plan.lead.tpot_ms <= 20
    assert planner.replay(launch.plan, requests=50).duration_s > 0


@pytest.mark.parametrize("config", [GEMMA_3N, LFM_MOE])
def test_no_time_falls_as_the_batch_grows(saved, config):
    folder, batches = saved(config), (1, 2, 3, 8, 31, 32, 33, 128)
    times = [planner.estimate(folder, gpu="h100", batch=n, engine="vllm").tpot_ms for n in batches]
    assert np.all(np.diff(times) > 0)


def test_a_quantiser_may_name_their_modules(read):
    ignored = ["lm_head", "re:.*conv.in_proj", "re:.*self_attn.out_proj", "re:.*per_layer.*"]
    facts = read(LFM_DENSE, quantization_config={"quant_method": "fp8", "ignored_layers": ignored})
    kept = {group.attention.kind: group.attention.unquantized for group in facts.layers}
    assert kept == {"conv": ("qkv",), "grouped-query": ("output",)}
