"""A default plan holds in its own replay: at the median for a rate, and at 90% for a log."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import planner


def missed(plan):
    return planner.replay(plan, percentile=50).missed


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("qwen3-32b", {"ttft": "2s", "confidence": 0.9, "role": "both"}),
        ("qwen3-8b", {"rate": 50, "output": 2}),
    ],
)
def test_a_slow_edge_and_a_reply_of_one_step(model, options):
    assert missed(planner.plan(model, gpu="h100", speed=30, **options)) == ()


@pytest.mark.parametrize(
    "asked",
    [
        {"model": "deepseek-v3", "gpu": "h200", "ttft": 5, "rate": 30, "input": "mean=4k,sd=4k"},
        {"model": "qwen3-235b-a22b", "gpu": "h100", "engine": "sglang", "ttft": 2, "rate": 40}
        | {"input": 12_000, "turns": 8, "think_time": 5},
    ],
    ids=["spread", "conversations"],
)
def test_prompts_of_unequal_length_under_dp_attention(asked):
    assert missed(planner.plan(speed=20, output=300, **asked)) == ()


def test_the_cap_takes_half_as_much_traffic_again():
    plan = planner.plan("qwen3-8b", gpu="h100", speed=30, ttft=1, rate=1, engine="vllm")
    (pool,) = plan.pools
    settings = {"gpu": "h100", "kv": pool.kv_dtype, "chunk_tokens": pool.chunk_tokens}
    at, over = (
        planner.estimate("qwen3-8b", batch=pool.batch_limit + n, **settings) for n in (0, 1)
    )
    assert at.fits and at.speed >= 30
    assert not over.fits or over.speed < 30
    assert planner.replay(plan, scale=1.5, percentile=99).passes


SERVICES = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["qwen3-8b", "qwen3-32b", "qwen3-30b-a3b", "gpt-oss-120b"]),
        "gpu": st.sampled_from(["h100", "b200", "mi300x"]),
        "speed": st.sampled_from([20, 50]),
        "ttft": st.sampled_from([None, "1s", "3s"]),
        "role": st.sampled_from(["both", "split"]),
    }
)
LENGTHS = st.fixed_dictionaries(
    {
        "rate": st.sampled_from([None, 3, 40]),
        "input": st.sampled_from([500, 4000, "mean=4000,sd=4000", "p50=800,p99=12k"]),
        "output": st.sampled_from([2, 30, 300, "mean=300,sd=300"]),
        "turns": st.sampled_from([None, None, 6]),
    }
)


@settings(max_examples=16)
@given(SERVICES, LENGTHS)
def test_drawn_plans_for_a_rate(service, lengths):
    plan = planner.plan(max_gpus=64, **service, **lengths)
    assume(plan.pools)
    assert missed(plan) == ()


@settings(max_examples=6)
@given(SERVICES, st.integers(0, 99))
def test_drawn_plans_from_a_log(tmp_path_factory, service, seed):
    random, log = np.random.default_rng(seed), tmp_path_factory.mktemp("log") / "log.csv"
    times = np.cumsum(random.exponential(1 / np.repeat(random.choice([1, 4, 12], 6), 200)))
    lengths = (np.ceil(random.lognormal(mean, 0.8, len(times))) for mean in (7, 5))
    rows = np.column_stack([times, *lengths])
    np.savetxt(log, rows, "%.3f,%d,%d", header="seconds,input,output", comments="")
    plan = planner.plan(trace=log, **service)
    assume(plan.pools)
    replay = planner.replay(plan)
    assert replay.passes
    assert replay.share_meeting_targets == plan.tail.replayed.share_meeting_targets >= 0.9
