"""Each end of a bill's range is a bill that someone could be sent."""

import pytest

import planner

ASKED = {"gpu": "h100", "engine": "vllm", "speed": 30, "input": 2000, "output": 300}
TWO_DOLLARS = {"price": "h100=2", "tp": 1, "pp": 1}


def test_a_nearly_idle_gpu_costs_the_same_however_fast():
    plan = planner.plan("qwen3-8b", rate=0.05, **ASKED, **TWO_DOLLARS)
    assert plan.ranges["cost_per_hour"] == (2, 2)
    assert plan.ranges["cost_per_month"] == (1460, 1460)


def test_a_full_gpu_may_need_a_second_and_never_less_than_itself():
    rates = [rate / 2 for rate in range(2, 40)]
    plans = (planner.plan("qwen3-8b", rate=rate, **ASKED, **TWO_DOLLARS) for rate in rates)
    fullest = None
    while (plan := next(plans)).gpus == 1:
        fullest = plan
    assert fullest.ranges["cost_per_hour"] == (2, 4)


@pytest.mark.parametrize(("rate", "spares"), [(1, 0), (1, 1), (150, 0), (150, 1)])
def test_the_ends_are_whole_machines_and_keep_the_spare_one(rate, spares):
    plan = planner.plan(
        "qwen3-32b", rate=rate, spares=spares, **ASKED | {"gpu": "a100"}, cloud="aws"
    )
    (line,) = plan.rentals
    low, high = (end / line.usd_per_hour for end in plan.ranges["cost_per_hour"])
    assert (low, high) == pytest.approx((round(low), round(high)))
    assert 1 + spares <= round(low) <= line.count <= round(high)
    assert rate == 1 or low < line.count < high


@pytest.mark.parametrize("rate", [0.05, 40])
def test_a_flat_day_has_the_range_of_its_plan(rate):
    plan = planner.plan("qwen3-8b", rate=rate, **ASKED, **TWO_DOLLARS)
    day = planner.schedule("qwen3-8b", hourly=[rate] * 24, **ASKED, **TWO_DOLLARS)
    assert day.cost_per_month_range == pytest.approx(plan.ranges["cost_per_month"])
