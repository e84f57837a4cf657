"""A plan for people holds when they are replayed as a closed population."""

import math

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import planner
from planner.features.replay.cluster import play
from planner.features.replay.playing import random_requests, server_of
from planner.physics.datasheet import Datasheet

SMALL = {"gpu": "h100", "engine": "vllm", "role": "both", "speed": 30, "tp": 1, "pp": 1}


def played(plan, count, **changes):
    pool = plan.lead.model_copy(update=changes)
    trace = random_requests(plan.services[0], plan.pools, seed=0, count=count)
    server = server_of(pool, plan.inputs.models[0], plan.inputs.gpus, Datasheet(), trace)
    return play([(server, pool.replicas)], trace)


def rate_of(seen):
    """Without the ends, where people start and stop."""
    times = np.sort(seen.arrival)[len(seen.arrival) // 10 : -len(seen.arrival) // 10]
    return (len(times) - 1) / (times[-1] - times[0])


@settings(max_examples=10)
@given(
    st.fixed_dictionaries(
        {
            "model": st.sampled_from(["qwen3-8b", "qwen3-32b", "qwen3-30b-a3b", "gpt-oss-120b"]),
            "gpu": st.sampled_from(["h100", "b200", "mi300x"]),
            "speed": st.sampled_from([20, 50]),
            "ttft": st.sampled_from([None, "1s", "3s"]),
            "role": st.sampled_from(["both", "split"]),
            "people": st.sampled_from([200, 7, 2000]),
            "think_time": st.sampled_from(["30s", "2s", "5min"]),
            "input": st.sampled_from([500, 4000, "p50=800,p99=12k"]),
            "output": st.sampled_from([30, 300, "mean=300,sd=300"]),
            "turns": st.sampled_from([None, None, 6]),
        }
    )
)
def test_people_get_their_slos_in_a_replay(asked):
    plan = planner.plan(**asked)
    assume(plan.pools)
    assert planner.replay(plan).missed == ()


def test_the_rate_keeps_the_interactive_response_time_law():
    plan = planner.plan("qwen3-8b", people=200, think_time="20s", output=300, **SMALL)
    seen = played(plan, 6000)
    assert rate_of(seen) == pytest.approx(200 / (seen.latency.mean() + 20), rel=0.03)
    assert plan.requests_per_s == pytest.approx(rate_of(seen), rel=0.05)
    assert plan.concurrency == pytest.approx(rate_of(seen) * seen.latency.mean(), rel=0.15)


def test_one_slot_is_the_machine_repairman_model():
    """M/D/1 with a finite source, by Takács's formula for the server's idle share."""
    people, think = 5, 3.0
    plan = planner.plan("qwen3-8b", people=people, think_time=think, output=60, **SMALL)
    seen = played(plan, 6000, batch=1, batch_limit=1)
    repair = seen.latency.min()
    terms = (
        math.comb(people - 1, n)
        * math.prod(math.expm1(k * repair / think) for k in range(1, n + 1))
        for n in range(people)
    )
    idle = 1 / (1 + people * repair / think * sum(terms))
    assert 0.1 < idle < 0.6
    assert rate_of(seen) == pytest.approx((1 - idle) / repair, rel=0.04)


@pytest.mark.parametrize("role", ["both", "split"])
def test_a_percentile_holds_for_other_think_times_too(role):
    asked = SMALL | {"role": role, "ttft": "400ms", "output": 200, "percentile": 95}
    plan = planner.plan("qwen3-8b", people=600, **asked)
    assert plan.tail.replayed.passes
    assert planner.replay(plan, seed=1).passes
