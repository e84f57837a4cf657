"""Configs written here, with sizes that can be checked on paper."""

import pytest

import planner

KV_LAYER = 2 * 8 * 128 * 2
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 1024}
LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
MAMBA = {"mamba_num_heads": 64, "mamba_head_dim": 64, "n_groups": 8}
MAMBA |= {"ssm_state_size": 128, "conv_kernel": 4}
GPT2 = {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}
GPT2 |= {"model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5}
FALCON = {"model_type": "falcon", "vocab_size": 65024, "layer_norm_epsilon": 1e-5}


def sizes(layers, hidden, heads, kv_heads, width, vocabulary):
    keys = ["num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads"]
    values = (layers, hidden, heads, kv_heads, width, vocabulary)
    config = dict(zip([*keys, "intermediate_size", "vocab_size"], values, strict=True))
    return config | {"max_position_embeddings": 8192}


def counts(facts, half):
    found = {}
    for group in facts.layers:
        kind = getattr(group, half).kind
        found[kind] = found.get(kind, 0) + group.count
    return found


def test_head_dim_wins_over_hidden_size_by_heads(read):
    assert read(sizes(28, 1024, 16, 8, 3072, 151936), head_dim=128).kv_bytes_per_token == 114_688


def test_without_kv_heads_every_head_has_its_own(read):
    assert read(num_key_value_heads=None).kv_bytes_per_token == 524_288


@pytest.mark.parametrize(
    "path", ["text_config", "language_config", "llm_config", "thinker_config.text_config"]
)
def test_a_nested_decoder_is_used_and_inherits_from_above(read, plain, path):
    config = plain
    for key in reversed(path.split(".")):
        config = {key: config, "vision_config": sizes(27, 1152, 16, 16, 4304, 1)}
    facts = read(config, hidden_size=1152, quantization_config={"quant_method": "fp8"})
    assert (facts.hidden, facts.kv_bytes_per_token, facts.weights.dtype) == (4096, 131_072, "fp8")
    for key in ("dtype", "torch_dtype"):
        assert read(config, **{key: "float32"}).weights.dtype == "bf16"
        with pytest.raises(planner.InputError, match="float64"):
            read(config, **{key: "float64"})


def test_a_latent_cache_is_whole_on_every_rank_and_stays_16_bit(saved, plain):
    weights = {"num_bits": 4, "type": "int", "group_size": 32}
    scheme = {"quant_method": "compressed-tensors", "kv_cache_scheme": None}
    scheme["config_groups"] = {"group_0": {"targets": ["Linear"], "weights": weights}}
    text = plain | LATENT | {"num_hidden_layers": 61, "quantization_config": scheme}
    answer = planner.estimate(saved({"text_config": text}), gpu="h200", tp=8)
    assert answer.memory.kv_bytes_per_token == 70_272


@pytest.mark.parametrize("model_type", [None, "llama", "gemma3_text"])
def test_the_layer_count_has_no_default(read, model_type):
    tower = {"num_hidden_layers": 27}
    with pytest.raises(planner.InputError, match='the key "num_hidden_layers" is missing'):
        read(num_hidden_layers=None, model_type=model_type, vision_config=tower)


@pytest.mark.parametrize("key", ["n_routed_experts", "num_local_experts", "num_experts"])
def test_experts_under_any_name_give_mixtrals_sizes(read, key):
    facts = read(vocab_size=32000, num_experts_per_tok=2, **{key: 8})
    assert [round(n / 1e9, 1) for n in (facts.parameters, facts.active_parameters)] == [46.7, 12.9]


def test_tied_embeddings_count_once(read):
    assert read().parameters - read(tie_word_embeddings=True).parameters == 128256 * 4096


def test_linear_layers_keep_a_state_and_no_cache(read):
    linear = {"linear_num_key_heads": 16, "linear_num_value_heads": 48, "linear_conv_kernel_dim": 4}
    linear |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    facts = read(
        sizes(64, 5120, 24, 4, 17408, 248320) | linear, head_dim=256, full_attention_interval=4
    )
    assert facts.kv_bytes_per_token == 65_536
    assert facts.fixed_bytes_per_sequence == 48 * (48 * 128 * 128 * 4 + 3 * 10240 * 2)


@pytest.mark.parametrize(("context", "added"), [(100, 73_728), (1000, 36_864)])
def test_sliding_layers_stop_growing_at_the_window(saved, context, added):
    types = ["sliding_attention", "full_attention"] * 18
    folder = saved(num_hidden_layers=36, head_dim=64, sliding_window=128, layer_types=types)
    answer = planner.estimate(folder, gpu="h200", input=context - 10, output=10)
    assert answer.memory.kv_bytes_per_token == added


@pytest.mark.parametrize(
    ("keys", "sliding"),
    [
        ({}, 32),
        ({"use_sliding_window": False, "max_window_layers": 28}, 0),
        ({"use_sliding_window": True, "max_window_layers": 28}, 4),
        ({"model_type": "qwen2"}, 0),
        ({"sliding_window": 262144}, 0),
        ({"sliding_window_pattern": 8}, 28),
        ({"sliding_window_pattern": "LLLG"}, 24),
        ({"model_type": "gemma2", "head_dim": 128, "cache_implementation": "hybrid"}, 16),
    ],
)
def test_which_layers_slide(read, keys, sliding):
    facts = read(**{"sliding_window": 4096} | keys)
    assert facts.kv_bytes_per_token == (32 - sliding) * KV_LAYER
    assert facts.fixed_bytes_per_sequence == sliding * KV_LAYER * 4096


def test_a_model_that_slides_throughout_is_planned_past_its_window(saved):
    plan = planner.plan(saved(sliding_window=1024), gpu="h100", speed=30, input=8000)
    assert plan.status == "optimal"


@pytest.mark.parametrize(("marks", "chunked"), [([], 24), ([1, 0] * 16, 16)])
def test_layers_without_rope_attend_beyond_their_chunk(read, marks, chunked):
    facts = read(attention_chunk_size=8192, no_rope_layers=marks)
    assert counts(facts, "attention") == {"chunked": chunked, "grouped-query": 32 - chunked}


@pytest.mark.parametrize(
    ("keys", "routed"),
    [
        ({"first_k_dense_replace": 3}, 29),
        ({"first_k_dense_replace": 1, "moe_layer_freq": 2}, 15),
        ({"moe_layer_freq": [0, 1, 1, 1] * 8}, 24),
        ({"decoder_sparse_step": 2, "mlp_only_layers": [0, 1]}, 15),
        ({"interleave_moe_layer_step": 4}, 8),
        ({"moe_layers": [5, 6]}, 2),
        ({"moe_layer_start_index": 2, "moe_layer_end_index": 29}, 28),
        ({"mlp_layer_types": ["dense"] * 5 + ["sparse"] * 27}, 27),
    ],
)
def test_which_layers_have_experts(read, keys, routed):
    assert counts(read(**EXPERTS, **keys), "feed_forward") == {
        "experts": routed,
        "dense": 32 - routed,
    }


# Billions of parameters, from each publisher's model card or report.
@pytest.mark.parametrize(
    ("config", "billions"),
    [
        pytest.param(GPT2, 0.124, id="GPT-2"),
        pytest.param(
            FALCON | {"num_hidden_layers": 32, "hidden_size": 4544, "num_attention_heads": 71},
            6.92,
            id="Falcon-7B",
        ),
        pytest.param(
            sizes(32, 2560, 32, 32, 10240, 51200) | {"hidden_act": "gelu_new"}, 2.78, id="Phi-2"
        ),
        pytest.param(
            sizes(42, 3584, 16, 8, 14336, 256000) | {"model_type": "gemma2"}, 9.24, id="Gemma-2-9B"
        ),
        pytest.param(
            {
                "text_config": sizes(34, 2560, None, None, 10240, None)
                | {"model_type": "gemma3_text", "sliding_window": 1024}
            },
            3.209 + 0.675,
            id="Gemma-3-4B",
        ),
        pytest.param(
            sizes(48, 5120, 40, 8, 8192, 202048)
            | {"intermediate_size_mlp": 16384, "interleave_moe_layer_step": 2}
            | {"num_local_experts": 128, "num_experts_per_tok": 1},
            400,
            id="Llama-4-Maverick",
        ),
    ],
)
def test_other_families_have_their_published_sizes(read, config, billions):
    assert read(config).parameters == pytest.approx(billions * 1e9, rel=0.01)


def test_multi_query_means_one_kv_head_unless_the_decoder_is_grouped(read):
    assert read(multi_query=True).kv_bytes_per_token == 32 * KV_LAYER / 8
    assert read(multi_query=True, new_decoder_architecture=True).kv_bytes_per_token == 32 * KV_LAYER


def test_lone_blocks_are_joined_into_layers(read):
    facts = read(
        num_hidden_layers=6, hybrid_override_pattern="M-M*--", mlp_hidden_act="relu2", **MAMBA
    )
    mamba = 4096 * (2 * 4096 + 2 * 8 * 128 + 64) + 4096 * 4096
    attention, mlp, tables = 4096 * 2 * (4096 + 1024), 2 * 4096 * 14336, 2 * 128256 * 4096
    assert facts.parameters == 2 * mamba + attention + 3 * mlp + tables
    assert counts(facts, "attention") == {"mamba": 2, "grouped-query": 1, "none": 1}
    assert facts.kv_bytes_per_token == KV_LAYER


def searched(attends=True, **attention):
    first = {"n_heads_in_group": 4, "no_op": not attends} | attention
    return {"attention": first, "ffn": {"ffn_mult": 5.25}}


def test_a_layer_without_attention_has_no_cache_and_one_all_reduce(saved):
    def estimate(attending):
        blocks = [searched(i < attending) for i in range(32)]
        folder = saved(block_configs=blocks, num_key_value_heads=None, intermediate_size=None)
        return planner.estimate(folder, **bare)

    # Only the whole model has a catalogue model's shape, and this engine takes no corrections.
    bare = {"gpu": "h100", "engine": "custom", "tp": 2, "role": "decode"}
    whole, half = estimate(32), estimate(16)
    assert whole.tpot_ms == pytest.approx(planner.estimate("llama-3.1-8b", **bare).tpot_ms)
    assert half.memory.kv_bytes_per_token == 16 * KV_LAYER / 2
    for part, share in {"attention": 1 / 2, "links": 3 / 4, "dense": 1}.items():
        assert half.time_ms[part] == pytest.approx(whole.time_ms[part] * share)


def test_a_layer_may_have_heads_of_its_own(read):
    facts = read(per_layer_config={"05": {"head_dim": 512, "num_key_value_heads": 1}})
    assert facts.kv_bytes_per_token == 31 * KV_LAYER + 2 * 512 * 2


def test_yarn_stretches_the_context(read):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    assert read(max_position_embeddings=40960, rope_scaling=yarn).max_context == 131_072


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"layer_types": ["hyena"] * 32}, 'layer_types: a layer of type "hyena"'),
        ({"layer_types": ["linear_attention"] * 32}, "neither a gated delta rule nor Mamba-2"),
        ({"attention_type": "retention"}, '"attention_type"'),
        ({"attn_layer_period": 8, "mamba_d_state": 16}, '"attn_layer_period" and "mamba_d_state"'),
        ({"num_kv_shared_layers": 10, **LATENT}, "a shared cache in latent attention"),
        ({"num_kv_shared_layers": 32}, "no earlier one to share a cache with"),
        ({"layer_types": ["conv"] * 32}, "a convolution with no conv_L_cache"),
        ({"cross_attention_layers": [3, 8]}, '"cross_attention_layers"'),
        ({"total_ut_steps": 4}, '"total_ut_steps"'),
        ({"moe_router_layers": 2, **EXPERTS}, '"moe_router_layers"'),
        ({"attn_type_list": [0, 1] * 16}, "lightning attention"),
        ({"state_size": 16}, "a state-space model"),
        ({"sliding_window": 512, **LATENT}, "sliding latent attention"),
        ({"sliding_window": 512, "cache_implementation": "hybrid"}, "but not which"),
        ({"hybrid_override_pattern": "X" * 32}, 'a block of type "X"'),
        ({"block_configs": [searched(replace_with_linear=True)] * 32}, "replace_with_linear"),
        ({"block_configs": [searched(window_length=64)] * 32}, '"window_length"'),
        ({"hidden_act": "novel"}, 'the activation "novel"'),
        ({"architectures": ["BertForMaskedLM"]}, "no head that predicts the next token"),
        ({"type_vocab_size": 2}, "an encoder cannot"),
        ({"is_encoder_decoder": True}, "an encoder-decoder cannot"),
        ({"peft_type": "LORA"}, "an adapter"),
    ],
)
def test_what_cannot_be_modelled_is_refused_by_name(read, keys, named):
    with pytest.raises(planner.InputError, match=named):
        read(**keys)


def test_keys_that_change_no_size_are_passed_over(read):
    keys = {"attention_bias": True, "attn_logit_softcapping": 50.0, "saved_by": "me"}
    keys |= {"num_beams": 4, "time_step_limit": [0, float("inf")], "num_kv_shared_layers": 0}
    assert read(**keys) == read()


@pytest.mark.parametrize(
    ("model_type", "kv_heads", "head_dim"),
    [("llama", 16, 64), ("mistral", 8, 64), ("qwen3_moe", 4, 64), ("glm4", 2, 128)],
)
def test_heads_that_are_left_out_are_those_of_the_class(read, model_type, kv_heads, head_dim):
    """The values are those of the transformers library's config classes."""
    sizes = {"hidden_size": 1024, "num_attention_heads": 16, "num_key_value_heads": None}
    attention = read(model_type=model_type, **sizes).layers[0].attention
    assert (attention.kv_heads, attention.head_dim) == (kv_heads, head_dim)


def test_expert_sizes_may_be_repeated_for_each_layer(read):
    each = {
        "moe_topk": [2] * 32,
        "moe_intermediate_size": [512] * 32,
        "num_shared_expert": [1] * 32,
    }
    (group,) = read(num_experts=8, **each).layers
    assert (group.feed_forward.top_k, group.feed_forward.shared_width) == (2, 512)
    with pytest.raises(planner.InputError, match="moe_topk: must be a whole number"):
        read(num_experts=8, **each | {"moe_topk": [2, 4] * 16})
