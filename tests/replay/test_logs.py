"""A plan from a log is sized for the log's busy times, and billed for its mean."""

import numpy as np
import pytest

import planner

Q = {"model": "qwen3-32b", "gpu": "h100", "speed": 30, "ttft": 2, "engine": "vllm"}
LENGTHS = {"input": 2000, "output": 300}
BUSY_HOURS = "start_time,end_time,requests,input_tokens,output_tokens\n" + "".join(
    f"2025-03-{day} {hour}:00,2025-03-{day} {hour + 1}:00,36000,72000000,10800000\n"
    for day in (13, 14)
    for hour in (10, 11)
)


@pytest.fixture
def totals(tmp_path):
    """Four hours of 10 req/s in 26."""
    (path := tmp_path / "totals.csv").write_text(BUSY_HOURS)
    return path


@pytest.fixture
def stray(tmp_path):
    """Five minutes of 10 req/s, and one request a day before."""
    times = [0, *(86_400 + np.arange(3000) / 10)]
    rows = "".join(f"{time:.1f},2000,300\n" for time in times)
    (path := tmp_path / "stray.csv").write_text("seconds,input,output\n" + rows)
    return path


def test_totals_are_sized_for_their_busiest_period_and_billed_for_their_mean(totals):
    plan, steady = (
        planner.plan(trace=totals, api_price="1,1", **Q),
        planner.plan(rate=10, **LENGTHS, **Q),
    )
    assert plan.services[0].targets.rate == pytest.approx(10)
    assert plan.cost_per_hour == steady.cost_per_hour
    assert plan.cost_per_million_tokens == pytest.approx(plan.cost_per_hour * 26 / 43.2)
    assert plan.api.cost_per_hour == pytest.approx((288 + 43.2) / 26)


def test_a_length_beside_totals_keeps_their_peak(totals):
    plan = planner.plan(trace=totals, output=100, **Q)
    assert plan.services[0].targets.rate == pytest.approx(10)


def test_a_rate_that_is_found_beside_a_log_is_its_mean(totals):
    most = planner.plan(trace=totals, max_gpus=8, maximize="rate", **Q).max_rate
    scale = most / (144_000 / (26 * 3600))
    assert planner.plan(trace=totals, max_gpus=8, scale=scale, **Q).pools
    refused = planner.plan(trace=totals, max_gpus=8, scale=scale * 1.05, **Q)
    (advice,) = (change.advice for change in refused.relaxations if change.constraint == "demand")
    assert float(advice.removeprefix("--scale ")) == pytest.approx(scale, rel=0.02)


@pytest.mark.parametrize("ttft", [2, None])
def test_a_stray_early_row_does_not_thin_the_demand(stray, ttft):
    plan = planner.plan(trace=stray, **Q | {"ttft": ttft})
    assert sum(pool.replicas * pool.requests_per_s_per_replica for pool in plan.pools) >= 10
    assert planner.replay(plan).ttft_ms.p90 < 2000


def test_a_frontier_a_grid_and_a_fleet_take_the_busiest_minute(stray, tmp_path):
    service = '[[service]]\nname = "{}"\nmodel = "qwen3-8b"\ntrace = "stray.csv"\n'
    (fleet := tmp_path / "fleet.toml").write_text(service.format("a") + service.format("b"))
    answers = (
        planner.frontier(trace=stray, **Q),
        planner.whatif(trace=stray, vary={"speed": [20]}, **Q),
        planner.plan(fleet, gpu="h100"),
    )
    for answer in answers:
        assert answer.services[0].targets.rate == pytest.approx(10, rel=0.01)


def test_a_kept_plan_carries_its_log_and_not_much_more(stray):
    plan = planner.plan(trace=stray, **Q | {"ttft": None})
    cases = planner.whatif("qwen3-32b", keep=plan, vary={"scale": [1, 2]}).cases
    assert [case.broken for case in cases] == [(), ("demand",)]


def test_a_logs_hits_count_only_where_the_router_follows_prefixes(tmp_path):
    rows = "".join(f"{n},4000,100,3000\n" for n in range(200))
    (log := tmp_path / "log.csv").write_text("seconds,input,output,cached\n" + rows)
    asked = {"model": "qwen3-30b-a3b", "gpu": "h100", "role": "both", "trace": log}
    # The log does not say how turns match, which sglang-router's threshold would need.
    for engine, hit in (("vllm", 0.75), ("sglang", 0)):
        plan = planner.plan(engine=engine, dp=1, **asked)
        assert plan.pools[0].prefix_hit == planner.replay(plan).prefix_hit == hit


def test_requests_over_the_models_context_are_not_served(tmp_path):
    def log(too_long):
        rows = (f"{n},{50_000 if n < too_long else 500},100\n" for n in range(100))
        (path := tmp_path / f"{too_long}.csv").write_text("seconds,input,output\n" + "".join(rows))
        return path

    assert planner.plan(trace=log(5), **Q).tail.replayed.completed == 95
    with pytest.raises(planner.InputError, match=r"20 of the 100 .* longer than the 40,960"):
        planner.plan(trace=log(20), **Q)


def test_a_light_log_has_the_batch_and_the_cap_of_its_rate(tmp_path):
    rows = "".join(f"{n},2000,300\n" for n in range(300))
    (log := tmp_path / "log.csv").write_text("seconds,input,output\n" + rows)
    asked = Q | {"model": "qwen3-8b"}
    (logged,), (steady,) = (
        planner.plan(**asked, **demand).pools for demand in ({"trace": log}, {"rate": 1, **LENGTHS})
    )
    assert logged.batch <= steady.batch < logged.batch_limit == steady.batch_limit


def test_export_is_refused_where_replays_choose_the_plan(stray, tmp_path):
    with pytest.raises(planner.InputError, match="replays choose the plan"):
        planner.plan(trace=stray, export=tmp_path / "model.mps", **Q)


def test_lengths_that_often_pass_the_models_context_are_refused():
    with pytest.raises(planner.InputError, match=r"one in ten is over .* at most 40,960"):
        planner.plan(rate=2, input="p50=30k,p99=120k", **Q)


def test_replicas_take_turns_as_behind_the_launched_router(tmp_path):
    # Every second reply is long, so one of two replicas gets them all.
    rows = "".join(f"{n / 4},100,{2000 if n % 2 else 2}\n" for n in range(800))
    (log := tmp_path / "log.csv").write_text("seconds,input,output\n" + rows)
    plan = planner.plan("qwen3-8b", gpu="h100", engine="vllm", tp=1, rate=1)

    def slow_tpot(replicas):
        pool = plan.pools[0].model_copy(update={"replicas": replicas})
        return planner.replay(plan.model_copy(update={"pools": (pool,)}), trace=log).tpot_ms.p90

    assert "round_robin" in planner.launch("qwen3-8b", gpu="h100", rate=9, tp=1).routers[0].argv
    assert slow_tpot(2) == pytest.approx(slow_tpot(1), rel=0.05)


def test_replay_plays_the_plans_log_or_says_that_it_is_gone(stray):
    plan = planner.plan(trace=stray, **Q)
    replay = planner.replay(plan)
    assert (replay.source, replay.requests, replay.percentile) == ("stray.csv", 3001, 90)
    stray.unlink()
    with pytest.raises(planner.InputError, match=r"log is no longer at .*stray\.csv"):
        planner.replay(plan)
