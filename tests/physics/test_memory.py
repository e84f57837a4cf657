"""Expected values are from engines' start-up logs, or worked by hand from the shapes."""

import pytest

import planner

MODEL_FILE = """
hidden = {hidden}
vocabulary = 1000
max_context = 32768
tied_embeddings = {tied}
[[layers]]
count = {count}
attention = {{ kind = "grouped-query", heads = {heads}, kv_heads = {kv_heads}, head_dim = 128 }}
feed_forward = {{ kind = "dense", width = 1024 }}
"""


def memory(model, gpu="h100", **options):
    return planner.estimate(model, gpu=gpu, **options).memory


def test_kv_heads_are_replicated_when_tp_exceeds_them():
    assert memory("qwen3-235b-a22b", tp=8).kv_bytes_per_token == 48_128
    assert memory("qwen3-235b-a22b", tp=4).kv_bytes_per_token == 48_128


def test_latent_cache_is_copied_to_each_tp_rank_so_dp_holds_far_more():
    tp, dp = memory("deepseek-v3", "b300", tp=8), memory("deepseek-v3", "b300", dp=8, ep=8)
    assert tp.kv_bytes_per_token == dp.kv_bytes_per_token == 70_272
    assert 7 < 8 * dp.kv_tokens / tp.kv_tokens < 8


def test_an_80_gb_h100_shows_79_19_gib():
    assert memory("qwen3-8b").total_gib == pytest.approx(79.19, abs=0.005)
    assert planner.show("h100").memory_mib == 81_559
    assert planner.show("l40s").memory_mib == 46_068


@pytest.mark.parametrize(("kv", "logged"), [("bf16", 476_000), ("fp8", 952_000)])
def test_llama_8b_holds_the_tokens_that_vllm_logs(kv, logged):
    held = memory("llama-3.1-8b", kv=kv, memory_fraction=0.95)
    assert held.kv_tokens == pytest.approx(logged, rel=0.005)


@pytest.mark.parametrize(
    ("options", "logged"),
    [
        ({}, 14.99),
        ({"weights": "fp8"}, 8.49),
        ({"weights": "int4"}, 5.38),
        ({"pp": 4}, 4.26),
        ({"tp": 4}, 3.77),
    ],
)
def test_llama_8b_weights_on_the_fullest_gpu_are_those_logged(options, logged):
    assert memory("llama-3.1-8b", **options).weights_gib == pytest.approx(logged, rel=0.015)


def test_sliding_layers_stop_growing_past_their_window():
    assert memory("gpt-oss-120b", context=100).kv_bytes_per_token == 73_728
    assert memory("gpt-oss-120b", context=4000).kv_bytes_per_token == 36_864


def test_linear_layers_keep_a_state_and_no_cache():
    facts = planner.show("qwen3.5-397b-a17b")
    assert facts.kv_bytes_per_token == 15 * 2 * 2 * 256 * 2
    assert facts.fixed_bytes_per_sequence == 45 * (64 * 128 * 128 * 4 + 12_288 * 3 * 2)


def test_sparse_attention_also_caches_its_indexer_keys():
    assert planner.show("glm-5").kv_bytes_per_token == 78 * (576 * 2 + 132)


def test_a_batch_holds_one_sequence_at_full_length():
    held = memory("llama-3.1-8b", batch=10, input=4000, output=1000)
    assert held.kv_gib * 2**30 == pytest.approx((9 * 4500 + 5000) * 131_072)


def test_a_shared_expert_is_whole_on_each_dp_rank(edited):
    without = edited("models/deepseek-v3.toml", ", shared_width = 2048", "")
    layout = {"dp": 16, "ep": 16}
    shared = memory("deepseek-v3", **layout).weights_gib - memory(without, **layout).weights_gib
    assert shared * 2**30 == pytest.approx(58 * 3 * 7168 * 2048)


def test_redundant_experts_take_memory():
    plain, more = (memory("deepseek-v3", dp=32, ep=32, redundant_experts=n) for n in (0, 32))
    assert (more.weights_gib - plain.weights_gib) * 2**30 == pytest.approx(58 * 3 * 7168 * 2048)


def test_the_draft_layer_takes_weights_and_cache():
    plain, drafting = (memory("deepseek-v3", draft_tokens=n) for n in (0, 2))
    assert drafting.kv_bytes_per_token == 62 * 576 * 2
    # DeepSeek gives its module as 11.5 B parameters, besides the shared embedding and head.
    assert (drafting.weights_gib - plain.weights_gib) * 2**30 == pytest.approx(11.5e9, rel=0.03)


def test_head_size_is_its_own_figure_and_tied_embeddings_count_once(tmp_path):
    files = {tied: tmp_path / f"{tied}.toml" for tied in ("true", "false")}
    for tied, path in files.items():
        path.write_text(MODEL_FILE.format(hidden=1024, count=28, heads=16, kv_heads=8, tied=tied))
    tied, untied = planner.show(files["true"]), planner.show(files["false"])
    assert tied.kv_bytes_per_token == 114_688
    assert untied.parameters - tied.parameters == 1000 * 1024
