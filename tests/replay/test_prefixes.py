import json
from pathlib import Path

import pytest

import planner
from planner.features.replay.playing import random_requests
from planner.features.replay.prefix_cache import PrefixCache

MOONCAKE = Path(__file__).parents[3] / "shared/data/samples/mooncake_conversation_head.jsonl"
ONE_POOL = {"gpu": "h100", "role": "both", "engine": "vllm"}
AGENTS = {"input": 16_000, "output": 400, "turns": 20, "shared_prefix": 3000}


def test_the_oldest_end_goes_first_and_the_host_keeps_what_the_gpu_does_not():
    cache = PrefixCache(host_room=4)
    for blocks in ([1, 2, 3], [1, 4]):
        cache.hold(blocks)
        cache.release(blocks)
    cache.shrink(2)
    assert (cache.match([1, 4, 9]), cache.match([1, 2, 3])) == ((2, 0), (3, 2))
    cache.hold([5])
    cache.shrink(0)
    assert (cache.match([5]), cache.match([1, 2, 3])) == ((1, 0), (2, 2))


@pytest.mark.skipif(not MOONCAKE.exists(), reason="needs ../shared/data")
def test_mooncake_s_planned_hit_rate_is_near_the_replayed_one_at_each_cache_size():
    replayed = []
    for size in ({"kv": "bf16", "tp": 1}, {"gpu": "h200"}, {"offload": "8TiB"}):
        plan = planner.plan("llama-3.1-8b", trace=MOONCAKE, speed=10, **ONE_POOL | size)
        replayed.append(planner.replay(plan, trace=MOONCAKE).prefix_hit)
        assert plan.pools[0].prefix_hit == pytest.approx(replayed[-1], abs=0.1)
    assert replayed == sorted(replayed)
    assert replayed[0] < plan.services[0].workload.prefix_hit / 3


@pytest.mark.parametrize(("documents", "hit"), [(8, 0.98), (200, 0)])
def test_documents_read_in_turn_are_all_found_or_all_evicted(tmp_path, documents, hit):
    """An H100 holds about 50 of them, and LRU finds nothing of a longer cycle."""
    rows = (
        {"timestamp": 2000 * i, "input_length": 8192, "output_length": 10}
        | {"hash_ids": [i % documents * 16 + block for block in range(16)]}
        for i in range(400)
    )
    (file := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    plan = planner.plan("qwen3-8b", trace=file, kv="bf16", **ONE_POOL)
    assert planner.replay(plan, trace=file).prefix_hit == pytest.approx(hit, abs=0.005)
    assert plan.pools[0].prefix_hit == pytest.approx(hit, abs=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"think_time": 5},
        {"think_time": 45},
        {"think_time": 45, "offload": "2TiB"},
    ],
)
def test_a_plan_for_conversations_passes_and_finds_at_least_its_hits(options):
    plan = planner.plan("qwen3-32b", speed=30, ttft=3, rate=10, **ONE_POOL | AGENTS | options)
    replay = planner.replay(plan)
    assert replay.passes
    assert -0.02 < replay.prefix_hit - plan.pools[0].prefix_hit < 0.1


@pytest.mark.parametrize("layout", [{"role": "prefill"}, {"dp": 8, "ep": 8}])
def test_where_no_router_follows_a_conversation_only_its_shared_prefix_is_counted(layout):
    # sglang-router 0.3.2 picks no DP rank, and a prefill server by the first message alone.
    traffic = {"input": 8000, "turns": 10, "think_time": 1, "shared_prefix": 2000}
    asked = {"model": "qwen3-30b-a3b", "gpu": "h200", "engine": "sglang", "batch": 2, **traffic}
    assert planner.estimate(**asked, **layout).prefix_hit == pytest.approx(2000 / 8000)
    assert planner.estimate(**asked | {"shared_prefix": 100}).prefix_hit > 0.75


def test_drawn_conversations_have_the_rate_and_the_mean_prompt():
    plan = planner.plan("qwen3-8b", rate=10, **ONE_POOL | AGENTS)
    trace = random_requests(plan.services[0], plan.pools, seed=0, count=20_000)
    assert (trace.rate, trace.input.mean()) == pytest.approx((10, 16_000), rel=0.06)
