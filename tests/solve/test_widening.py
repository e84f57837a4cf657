"""One default space, which no SLO, demand or shared limit changes."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner

CLOSE = 1 + 1e-6
# The smallest tested prefill and decode pools on Hopper are dstack's, of two GPUs each.
SPLIT = {"model": "qwen3-30b-a3b", "gpu": "h100", "role": "split"}
# No aggregated run has TP above 8, which this speed takes.
TOO_FAST = {"model": "llama-3.1-70b", "gpu": "gb200", "speed": 150}
# 1.3 TB of weights need three nodes, and no aggregated run had so many.
TOO_LARGE = {"model": "deepseek-v3", "gpu": "h100", "weights": "bf16", "engine": "sglang"}
SERVICES = st.sampled_from(
    [
        SPLIT,
        TOO_LARGE,
        {"model": "qwen3-32b", "gpu": "l40s", "speed": 25},
        {"model": "qwen3-30b-a3b", "gpu": "h100", "speed": 60, "ttft": 1},
        {"model": "llama-3.1-405b", "gpu": "h100", "weights": "bf16", "speed": 10},
    ]
)
RATES = st.sampled_from([0.1, 1, 5, 20])


def planned(service, **more):
    options = service | more
    return planner.plan(options.pop("model"), **options)


def bill(plan):
    return plan.cost_per_hour if plan.pools else math.inf


@settings(max_examples=12)
@given(SERVICES, RATES, st.sampled_from(["max_gpus", "budget"]), st.floats(0.4, 1.0))
def test_a_tighter_cap_or_budget_never_costs_less(service, rate, limit, share):
    free = planned(service, rate=rate)
    most = free.cost_per_hour * share if limit == "budget" else math.ceil(free.gpus * share)
    held = planned(service, rate=rate, **{limit: most})
    assert held.layouts == free.layouts
    assert free.cost_per_hour <= bill(held) * CLOSE


@settings(max_examples=12)
@given(SERVICES, RATES, st.floats(1.0, 8.0), st.sampled_from([None, 8, 16]))
def test_more_traffic_never_costs_less(service, rate, factor, max_gpus):
    light, heavy = (planned(service, rate=r, max_gpus=max_gpus) for r in (rate, rate * factor))
    assert light.layouts == heavy.layouts
    assert bill(light) <= bill(heavy) * CLOSE


@settings(max_examples=6)
@given(SERVICES, st.sampled_from([2, 4, 16]))
def test_with_no_demand_a_cap_never_makes_a_token_cheaper(service, max_gpus):
    free, held = (planned(service, within=0, max_gpus=most) for most in (None, max_gpus))
    assert free.cost <= held.cost * CLOSE


@pytest.mark.parametrize(
    ("service", "speeds"),
    [
        ({"model": "llama-3.1-405b", "gpu": "h100"}, (20, 28, 29, 35)),
        ({"model": "llama-3.1-70b", "gpu": "l40s", "cloud": "aws"}, (20, 29, 30, 36)),
    ],
)
def test_a_higher_speed_never_costs_less_where_tested_layouts_end(service, speeds):
    bills = [bill(planned(service, rate=2, speed=speed)) for speed in speeds]
    assert bills == sorted(bills)
    assert bills[0] < bills[-1] == math.inf


def test_a_speed_that_only_an_untested_layout_reaches_has_no_plan_and_offers_it():
    assert "--layouts all" in planned(TOO_FAST, rate=1).allowances
    assert planned(TOO_FAST, rate=1, layouts="all").untested


def test_widening_never_disaggregates():
    service = TOO_LARGE | {"speed": 20}
    plan, unfenced = (planned(service, rate=100, layouts=space) for space in ("tested", "all"))
    assert (plan.layouts, bool(plan.untested), plan.is_split) == ("all", True, False)
    assert unfenced.is_split


def test_a_cap_that_only_an_untested_layout_fits_has_no_plan_and_offers_it():
    plan = planned(SPLIT, rate=1, max_gpus=2)
    assert (plan.status, "--layouts all" in plan.allowances) == ("infeasible", True)
    assert plan.reason.startswith("among tested layouts")
    assert planned(SPLIT, rate=1, max_gpus=2, layouts="all").untested


def test_split_widens_only_where_no_tested_shapes_hold_the_model():
    assert planned(SPLIT, model="qwen3-32b", rate=1).untested
    assert planned(SPLIT, rate=1, speed=5000).layouts == "tested"


def test_a_lone_decode_pool_widens_like_any_pool():
    assert not planned(SPLIT, role="decode", rate=1).untested
    assert planned(SPLIT, model="qwen3-32b", role="decode", rate=1).untested


def test_every_command_keeps_to_the_tested_space_under_a_cap():
    options = SPLIT | {"max_gpus": 2, "speed": 20}
    model = options.pop("model")
    assert not planner.frontier(model, rate=1, **options).points
    assert not planner.whatif(model, vary={"rate": [1, 2]}, **options).passes
    assert planner.schedule(model, hourly=[1] * 24, **options).status == "infeasible"
    assert not planner.plan(model, rate=1, percentile=90, ttft=5, **options).pools
    for aim in ("rate", "users"):
        assert not planner.plan(model, maximize=aim, **options).pools
        assert planner.plan(model, maximize=aim, layouts="all", **options).pools


def test_only_the_service_that_needs_it_widens_in_a_fleet(tmp_path):
    path = tmp_path / "fleet.toml"
    services = (("moe", "qwen3-30b-a3b"), ("dense", "qwen3-8b"))
    table = '[[service]]\nname = "{}"\nmodel = "{}"\nrate = 1\nrole = "split"\n'
    path.write_text("".join(table.format(*service) for service in services) + "[gpu.h100]\n")
    assert {pool.service for pool in planner.plan(path).pools if pool.untested} == {"dense"}
    assert planner.plan(path, max_gpus=4).allowances == ("--layouts all",)
    assert planner.plan(path, max_gpus=4, layouts="all").pools


def test_advice_to_lower_the_speed_holds_in_the_tested_space():
    # DP4 without EP would be a little faster here, and nobody has run it over PCIe.
    service = {"model": "mixtral-8x7b", "gpu": "l40s", "rate": 0.3, "max_gpus": 4}
    plan = planned(service, speed=500)
    (speed,) = (change.value for change in plan.relaxations if change.constraint == "speed")
    assert planned(service, speed=speed).pools


def test_no_plan_offers_the_engine_that_has_one():
    service = {"model": "glm-5", "gpu": "h20", "weights": "fp8", "rate": 0.1, "max_gpus": 8}
    assert "--engine trtllm" in planned(service).allowances
    assert planned(service, engine="trtllm").pools
