"""Extreme values that are allowed, against CP-SAT's 64-bit sums."""

import pytest

import planner
from planner.solve.cpsat import Program
from planner.solve.rentals import Use, bill, rentals_for
from planner.spec.question import Instance, Offer

SMALL = {"engine": "vllm", "kv": "fp8", "role": "split"}


def test_quick_prompts_beside_long_replies_on_a_million_gpus():
    plan = planner.plan("qwen3-8b", gpu="h100", input=1, output=30_000, max_gpus=1e6, **SMALL)
    assert plan.status == "optimal"
    assert plan.gpus <= 1e6


def test_a_budget_is_exact_for_a_cheap_type_beside_a_dear_one():
    options = {"gpu": "h100,l4", "price": "h100=0.000126,l4=100000", "rate": 1000, **SMALL}
    options["whole_instances"] = False
    gpus = planner.plan("qwen3-8b", **options).gpus
    assert planner.plan("qwen3-8b", budget=gpus * 0.000126, **options).gpus == gpus
    assert not planner.plan("qwen3-8b", budget=(gpus - 1) * 0.000126, **options).pools


def test_the_bill_of_many_dear_instances_fits():
    dear = tuple(Instance(name=str(n), gpus=8, usd_per_hour=1e5 - n) for n in range(1000))
    offer = Offer(gpu=planner.show("h100"), price=1e4, instances=dear)
    assert bill(rentals_for([offer], [Use("chat", 0, 8, 2, False)], {}).rentals) == 2 * 99_001


@pytest.mark.parametrize("sense", ["<=", "==", ">="])
@pytest.mark.parametrize(("weight", "count"), [(49, 1), (75, 7)])
def test_a_limit_that_is_met_exactly_is_met(sense, weight, count):
    program = Program()
    replicas = program.variable("replicas", 10)
    program.add("GPUs", {replicas: weight}, sense, weight * count)
    assert program.solve({replicas: 1 if sense == ">=" else -1}, 10).values == [count]
