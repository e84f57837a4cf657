"""Samples say how far they can be trusted, and long traces are sized on all their requests."""

from dataclasses import replace

import numpy as np
import pytest

import planner
from planner.features.plan import long_traces, trials
from planner.features.replay.cluster import play
from planner.features.replay.playing import random_requests
from planner.readers.traces.trace import Prefixes, Trace

TRACE = "scenarios/bursty-trace.csv"
QUESTION = {"gpu": "h100", "engine": "vllm", "role": "both", "speed": 30, "ttft": "1s"}


@pytest.fixture(scope="module")
def plan():
    return planner.plan("qwen3-8b", rate=4, input=1000, output=100, **QUESTION)


def test_the_stated_error_covers_other_draws():
    tight = planner.plan("qwen3-8b", rate=20, input=2000, output=20, **QUESTION | {"ttft": "0.2s"})
    draws = [planner.replay(tight, requests=2000, seed=seed) for seed in range(20)]
    shares = np.array([own.share_meeting_targets for own in draws])
    errors = np.array([own.share_error for own in draws])
    assert 0.2 < shares.mean() < 0.99
    assert (abs(shares - shares.mean()) <= errors).sum() >= 17
    assert errors.mean() < 4 * shares.std()
    assert "2,000 requests are a random sample" in draws[0].assumptions[0]


def test_a_trace_is_no_sample(plan):
    replay = planner.replay(plan, trace=TRACE)
    assert replay.share_error is None
    assert not any("sample" in note for note in replay.assumptions)


@pytest.mark.parametrize("percentile", [99, 99.5, 99.9])
def test_forty_random_requests_lie_beyond_the_percentile(plan, percentile):
    drawn = random_requests(plan.services[0], plan.pools, 0, percentile=percentile)
    assert len(drawn) * (100 - percentile) / 100 > 39.99


def test_more_requests_than_a_replay_can_hold_are_refused(plan):
    with pytest.raises(planner.InputError, match="10,000,000"):
        planner.replay(plan, requests=10_000_001)
    with pytest.raises(planner.InputError, match="can hold 1,000,000"):
        planner.plan("qwen3-8b", rate=50_000, percentile=99, **QUESTION)


def test_the_busiest_stretch_is_the_burst_with_its_own_blocks(plan, monkeypatch):
    monkeypatch.setattr(long_traces, "_STRETCH", 100)
    gaps = np.full(1000, 10.0)
    gaps[601:700] = 1
    ones = np.ones(1000, dtype=np.int64)
    blocks = Prefixes(1, np.arange(2000), np.arange(1, 1001) * 2)
    trace = Trace("log", np.cumsum(gaps) - 10, ones, ones, prefixes=blocks)
    stretch = long_traces.busiest_stretch(trace, plan.services[0])
    assert (len(stretch), stretch.duration) == (100, 99)
    assert [stretch.prefixes.of(n) for n in (0, 99)] == [[1200, 1201], [1398, 1399]]
    short = replace(trace, arrival=trace.arrival[:200])
    assert long_traces.busiest_stretch(short, plan.services[0]) is None


def test_a_long_trace_is_passed_whole_with_no_replica_to_spare(monkeypatch):
    asked = {"trace": TRACE, "percentile": 99, "scale": 4, **QUESTION}
    searched = planner.plan("qwen3-8b", **asked)
    monkeypatch.setattr(long_traces, "_STRETCH", 400)
    monkeypatch.setattr(long_traces, "_LIVES", 0)
    sampled = planner.plan("qwen3-8b", **asked)
    assert any("busiest 400 requests" in note for note in sampled.assumptions)
    assert not any("busiest" in note for note in searched.assumptions)
    assert sampled.tail.replayed.requests == searched.tail.replayed.requests
    assert planner.replay(sampled, trace=TRACE).passes
    assert sampled.gpus <= 1.2 * searched.gpus

    (pool,) = sampled.pools
    fewer = pool.model_copy(update={"replicas": pool.replicas - 1})
    assert not planner.replay(sampled.model_copy(update={"pools": (fewer,)}), trace=TRACE).passes


def test_a_plan_for_the_mean_that_holds_the_tail_takes_one_replay():
    asked = {"rate": 4, "input": 1000, "output": 100, **QUESTION}
    tail = planner.plan("qwen3-8b", percentile=99, **asked)
    assert (tail.gpus, tail.tail.replays) == (planner.plan("qwen3-8b", **asked).gpus, 1)


LONG_PROMPTS = {
    **{"gpu": "h100", "speed": 30, "ttft": "1s", "rate": 20, "percentile": 99},
    **{"input": "p50=2000,p99=26k", "output": "mean=100,sd=100"},
}


@pytest.mark.parametrize("knows_the_transfer", [True, False])
def test_a_prefill_pool_that_is_quick_enough_only_alone_gives_way(monkeypatch, knows_the_transfer):
    """One H100 reads the p99 prompt in just under a second, which leaves no time to send it."""
    if not knows_the_transfer:
        monkeypatch.setattr(trials, "play", lambda *a, hands_over, **more: play(*a, **more))
    plan = planner.plan("qwen3-8b", role="split", **LONG_PROMPTS)
    assert plan.pools[0].tp > 1
    assert planner.replay(plan).passes
