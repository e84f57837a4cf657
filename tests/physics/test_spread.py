"""What unequal lengths, a shared prefix and the host's memory do to one replica."""

import numpy as np
import pytest

import planner
from planner.spec.units import GIB

DP8 = {"model": "deepseek-v3", "gpu": "h200", "engine": "sglang", "dp": 8, "ep": 8, "kv": "fp8"}
SPREAD = "mean=4000,sd=4000"


def rates(**settings):
    return (
        planner.estimate(input=n, **settings).requests_per_s_per_replica for n in (4000, SPREAD)
    )


def test_a_prefill_step_lasts_about_as_long_as_its_longest_rank():
    even, uneven = rates(role="prefill", batch=2, **DP8)
    prompts = np.random.default_rng(0).lognormal(0, np.sqrt(np.log(2)), (20_000, 8, 2)).sum(axis=2)
    longest = prompts.max(axis=1).mean() / prompts.mean()
    # Experts see the mean rank's tokens, so only a part of the step grows with the longest.
    assert 1.2 < even / uneven < longest


@pytest.mark.parametrize("role", ["both", "decode"])
def test_a_spread_lowers_the_capacity_of_every_pool_with_dp_ranks(role):
    even, uneven = rates(role=role, batch=16, **DP8)
    assert uneven < 0.99 * even


def test_attention_pays_for_the_mean_square_of_the_lengths():
    asked = {"model": "llama-3.1-8b", "gpu": "h100", "role": "prefill"}
    even, uneven = (planner.estimate(input=n, **asked) for n in (8000, "mean=8000,sd=4000"))
    assert uneven.time_ms["attention"] / even.time_ms["attention"] == pytest.approx(1.25, rel=0.03)


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm", "custom"])
def test_a_shared_prefix_is_held_once(engine):
    asked = {"model": "llama-3.1-8b", "gpu": "h200", "engine": engine, "batch": 11}
    asked |= {"input": 20_000, "output": 200}
    apart, shared = (planner.estimate(shared_prefix=n, **asked).memory for n in (None, 16_000))
    # Ten copies fewer, at 131,072 bytes a token.
    assert apart.kv_gib - shared.kv_gib == pytest.approx(10 * 16_000 * 131_072 / GIB, rel=0.01)


@pytest.mark.parametrize("where", [{"gpu": "h100"}, {"gpu": "p5.48xlarge"}, {"gpu": "h800"}])
def test_offload_is_held_to_the_machines_memory(where):
    asked = {"model": "qwen3-32b", "speed": 30, "rate": 10, "engine": "vllm", **where}
    asked |= {"input": "16k", "output": 400, "turns": 20, "think_time": "10min"}
    # No such node has over 2 TiB.
    node, endless = (planner.plan(offload=size, **asked) for size in ("2TiB", "100TiB"))
    assert endless.gpus == node.gpus
