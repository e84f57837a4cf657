"""Attention gates, heads that differ by layer, and dense layers before the experts.

The counts are those of the Transformers class of each config, and include its norms and biases.
"""

import pytest

import planner

FULL, SLIDING = "full_attention", "sliding_attention"
SIZES = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"


def config(model_type, *sizes, **keys):
    common = {"model_type": model_type, "head_dim": 128, "max_position_embeddings": 131_072}
    return common | dict(zip(SIZES.split(), sizes, strict=True)) | keys


LAGUNA_XS = config(
    "laguna", 2048, 8192, 40, 48, 8, vocab_size=100_352, gating=True, sliding_window=512,
    layer_types=[FULL, SLIDING, SLIDING, SLIDING] * 10, mlp_layer_types=["dense"] + ["sparse"] * 39,
    num_attention_heads_per_layer=[48, 64, 64, 64] * 10, num_experts=256, num_experts_per_tok=8,
    moe_intermediate_size=512, shared_expert_intermediate_size=512,
)  # fmt: skip
NORTH_MINI = config(
    "cohere2_moe", 2048, 768, 49, 32, 4, vocab_size=262_144, sliding_window=4096,
    layer_types=[FULL, SLIDING, SLIDING, SLIDING] * 12 + [FULL], transformer_block_type="parallel",
    num_experts=128, num_experts_per_tok=8, first_k_dense_replace=1,
    prefix_dense_intermediate_size=3072, prefix_dense_sliding_window_pattern=1,
)  # fmt: skip
GLIMMER = config("muse_glimmer_text", 6656, 19_968, 52, 32, 2, vocab_size=202_048)


@pytest.mark.parametrize(
    ("keys", "count"),
    [(LAGUNA_XS, 33_442_617_088), (NORTH_MINI, 30_484_303_872), (GLIMMER, 27_854_780_928)],
)
def test_the_parameters_are_those_of_the_class(read, keys, count):
    assert read(keys).parameters == pytest.approx(count, rel=1e-4)


def test_a_gate_for_each_element_is_as_large_as_the_queries(read):
    assert read(gating="per-element").parameters - read().parameters == 32 * 4096 * 4096
    with pytest.raises(planner.InputError, match="gating"):
        read(gating="low-rank")


def test_the_class_that_holds_the_head_says_that_it_is_not_tied(read, plain):
    inner = plain | {"tie_word_embeddings": True}
    assert not read({"text_config": inner}, tie_word_embeddings=False).tied_embeddings
