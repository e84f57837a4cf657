"""Servers are set up for the pool's `batch_limit`, and benchmarks load its `batch`."""

import pytest

import planner
from tests.launch.plans import ENGINES, plan_of, pool
from tests.launch.reading import options, read


def launched(*settings, **more):
    return planner.launch(plan_of(pool(*settings, **more)))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_light_load_is_not_the_servers_cap(engine):
    launch = planner.launch("qwen3-8b", gpu="h100", speed=30, ttft="1s", rate=1, engine=engine)
    (own,) = launch.plan.pools
    assert read(launch.commands[0], 0).batch == own.batch_limit > 3 * own.batch
    assert launch.benchmarks[0].concurrency == own.batch


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("deepseek-v3", {"engine": "vllm", "role": "decode", "dp": 32, "ep": 32}),
        ("deepseek-v3", {"engine": "sglang", "role": "decode", "dp": 32, "ep": 32}),
        ("qwen3.5-397b-a17b", {"engine": "sglang", "tp": 8}),
        ("qwen3-30b-a3b", {"engine": "trtllm", "tp": 8}),
    ],
)
def test_graphs_buffers_and_pools_are_those_of_the_cap(model, settings):
    capped, full, light = (
        launched(model, "b200", **settings, **batches).commands
        for batches in ({"batch": 8, "batch_limit": 200}, {"batch": 200}, {"batch": 8})
    )
    assert capped == full != light


def test_a_cap_that_was_left_too_high_gives_way_to_the_cache():
    (command,) = launched("qwen3-8b", "h100", batch_limit=2000).commands
    fits = planner.estimate("qwen3-8b", gpu="h100", engine="vllm", chunk_tokens=8192).memory
    assert read(command, 0).batch == fits.max_batch


@pytest.mark.parametrize(("batch", "slots"), [(1, 16), (12, 24)])
def test_an_sglang_prefill_server_has_spare_slots_and_the_planned_steps(batch, slots):
    layout = {"engine": "sglang", "role": "prefill", "dp": 16, "ep": 16}
    given = options(launched("deepseek-v3", "h200", batch=batch, **layout).commands[0].argv)
    assert int(given["--max-running-requests"]) == 16 * slots
    assert int(given["--prefill-max-requests"]) == batch


def test_spare_slots_are_no_more_than_the_cache_holds():
    layout = {"engine": "sglang", "role": "prefill", "chunk_tokens": 2048, "batch": 1}
    given = options(launched("llama-3.1-8b", "rtx-4090", **layout).commands[0].argv)
    # 15 GiB of weights leave under 6 of 24, and a prompt of 4,000 tokens takes 0.49.
    assert 1 < int(given["--max-running-requests"]) <= 12


def test_sglang_serves_the_metrics_that_audit_reads():
    assert "--enable-metrics" in launched("qwen3-8b", "h100", engine="sglang").commands[0].argv
