"""Spares survive lost machines: against brute force, and on the machines that `launch` uses."""

from collections import Counter
from itertools import combinations_with_replacement, product
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner
from planner.physics.datasheet import Datasheet
from planner.solve import check, space
from planner.solve.limits import Limits
from planner.solve.rentals import Use, bill, cheapest_rentals
from planner.solve.solver import Solver
from planner.spec import catalogue
from planner.spec.question import Instance, Offer
from tests import strategies


def offer_of(prices):
    sold = (Instance(name=f"x{n}", gpus=n, usd_per_hour=price) for n, price in prices.items())
    return Offer(gpu=catalogue.gpus()["h100"], price=1, instances=tuple(sold))


def least_bill(prices, size, replicas, lost):
    """Over every set of machines, each filled with replicas, less its fullest ones."""
    sets = (s for n in range(9) for s in combinations_with_replacement(sorted(prices), n))
    enough = (s for s in sets if sum(gpus // size for gpus in s[:-lost]) >= replicas)
    return min(sum(map(prices.get, machines)) for machines in enough)


@pytest.mark.parametrize(
    "prices", [{8: 8}, {4: 5}, {1: 1, 8: 8}, {1: 1, 2: 2, 4: 4, 8: 8}, {2: 3, 8: 8}]
)
def test_the_bill_is_that_of_brute_force(prices):
    for size, replicas, lost in product([1, 2, 4], [1, 3, 6], [1, 2]):
        use = Use("chat", 0, size, replicas, is_disaggregated=False, lost=lost)
        rented = cheapest_rentals([offer_of(prices)], [use], {})
        assert bill(rented.rentals) == least_bill(prices, size, replicas, lost), use


def test_small_services_share_their_machines():
    uses = [Use(name, 0, 2, 1, is_disaggregated=False, lost=1) for name in "abcde"]
    # Ten replicas of two GPUs take three machines of eight, and no service has two on one.
    rented = cheapest_rentals([offer_of({8: 8})], uses, {})
    assert bill(rented.rentals) == 24
    assert [len({*placed.machines}) for placed in rented.placed.values()] == [2] * 5
    assert max(Counter(m for p in rented.placed.values() for m in p.machines).values()) <= 4


@settings(max_examples=settings().max_examples // 2)
@given(strategies.fleets(services=[1]), st.sampled_from([1, 1, 2]))
def test_presolve_loses_no_plan_with_spares(fleet, lost):
    question = fleet[0].with_targets(
        spares=lost, rate=fleet[0].service.targets.rate or 2, users=None
    )
    question = question.model_copy(update={"mix": False, "kv_dtypes": ("bf16",)})
    with patch.object(space, "MAX_BATCH", 4), patch.object(space, "MAX_REPLICA_GPUS", 4):
        solver = Solver([question], Datasheet())
        off, reduced = (solver.plan(presolve=level) for level in ("off", "cost bounds"))
    assert (reduced and reduced.cost) == (off and pytest.approx(off.cost))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("qwen3-8b", {"rate": 10, "gpu": "p5.48xlarge"}),
        ("qwen3-8b", {"rate": 50, "gpu": "p5.48xlarge", "spares": 2}),
        ("qwen3-8b", {"rate": 20, "gpu": "h100", "owned": "h100=12"}),
        ("qwen3-8b", {"rate": 10, "gpu": "h100", "whole_instances": False}),
        ("qwen3-8b", {"rate": 6, "gpu": "p5.48xlarge", "ttft": "1s", "percentile": 90}),
        ("qwen3-8b", {"rate": 20, "gpu": "h100,h200", "stock": "h100=6,h200=6"}),
        ("qwen3-32b", {"rate": 10, "gpu": "h200", "role": "split", "engine": "sglang"}),
        ("deepseek-v3", {"rate": 2, "gpu": "h100", "role": "both"}),
        ("shared-cluster", {"stock": "h200=40", "speed": 20}),
    ],
)
def test_as_launched_enough_replicas_outlive_any_lost_machines(model, options):
    options = {"speed": 30, "spares": 1} | options
    launch = planner.launch(model, **options)
    for number, pool in enumerate(launch.plan.pools):
        servers = [c for c in launch.commands if c.pool == number]
        on_node = Counter(node for node, _ in {(c.node, c.replica) for c in servers})
        worst = sum(count for _, count in on_node.most_common(options["spares"]))
        assert 0 < worst <= pool.spare_replicas
    instances = Counter(node.instance for node in launch.nodes if node.instance)
    assert instances == {r.kind: r.count for r in launch.plan.rentals if r.is_instance}


def test_the_check_refuses_a_spare_beside_the_replica_that_it_stands_in_for():
    plan = planner.plan("qwen3-8b", speed=30, rate=1, gpu="p5.48xlarge", spares=1)
    limits = {plan.services[0].name: Limits(spares=1)}
    assert (plan.rentals[0].count, check.broken_by_plan(plan, limits)) == (2, ())
    for machines in (plan.lead.machines[:1], ()):
        together = plan.lead.model_copy(update={"machines": machines})
        assert check.broken_by_plan(plan.model_copy(update={"pools": (together,)}), limits)


def test_one_owned_machine_cannot_survive_where_nothing_may_be_rented():
    owned = {"gpu": "h100", "owned": "h100=8", "speed": 30, "rate": 1, "spares": 1}
    assert planner.plan("qwen3-8b", stock="h100=8", **owned).status == "infeasible"
    kinds = {r.kind: r.count for r in planner.plan("qwen3-8b", stock="h100=9", **owned).rentals}
    assert (kinds.pop("owned"), sum(kinds.values())) == (1, 1)
