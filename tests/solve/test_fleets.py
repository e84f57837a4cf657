from dataclasses import replace
from itertools import pairwise
from unittest.mock import patch

import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from planner.physics.datasheet import Datasheet
from planner.solve import space
from planner.solve.explain.answer import cheapest_plan
from planner.solve.solver import Solver, solve
from tests import strategies
from tests.solve import brute_fleet


@pytest.fixture(autouse=True, scope="module")
def small_space():
    with patch.object(space, "MAX_BATCH", 48), patch.object(space, "MAX_REPLICA_GPUS", 8):
        yield


def describe(plan):
    event("no plan" if plan is None else "split" if plan.is_split else "one pool")
    event(f"mixed: {plan is not None and any(pool.share < 1 for pool in plan.pools)}")


@given(strategies.fleets())
def test_a_fleet_costs_what_brute_force_finds_and_keeps_the_shared_limits(fleet):
    plan, expected = solve(fleet, Datasheet()), brute_fleet.cheapest(fleet)
    describe(plan)
    if brute_fleet.is_exhaustive(fleet):
        assert (plan and plan.cost_per_hour) == (expected and pytest.approx(expected, rel=1e-8))
    elif expected is not None:
        assert plan.cost_per_hour <= expected * (1 + 1e-8)
    if plan is None:
        return
    assert plan.status == "optimal"
    targets, offers = fleet[0].service.targets, fleet[0].offers
    used = [sum(p.gpus for p in plan.pools if p.gpu == offer.gpu.name) for offer in offers]
    assert all(gpus <= offer.stock for gpus, offer in zip(used, offers, strict=True))
    watts = sum(gpus * offer.gpu.tdp_w for gpus, offer in zip(used, offers, strict=True))
    assert watts <= (targets.power_kw or 1e9) * 1000
    assert plan.cost_per_hour <= (targets.budget or 1e9)
    assert sum(pool.cost_per_hour for pool in plan.pools) == pytest.approx(plan.cost_per_hour)


@given(strategies.splits())
def test_separate_pools_share_the_first_token_as_brute_force_finds_best(question):
    plan, expected = Solver([question], Datasheet()).plan(), brute_fleet.cheapest([question])
    describe(plan)
    assert (plan and plan.cost_per_hour) == (expected and pytest.approx(expected, rel=1e-8))


@given(
    st.one_of(strategies.splits(), strategies.fleets(services=[1], sized=False).map(min)), st.data()
)
def test_a_target_that_the_looser_plan_already_meets_costs_no_more(question, data):
    name = data.draw(st.sampled_from(["ttft_ms", "speed"]))
    looser = Solver([question], Datasheet()).plan()
    assume(looser)
    tighter = Solver([question.with_targets(**{name: getattr(looser, name)})], Datasheet()).plan()
    assert tighter.cost <= looser.cost * (1 + 1e-8)


@given(strategies.fleets(services=[1], sized=False))
def test_with_no_demand_a_token_costs_what_brute_force_finds(fleet):
    plan, expected = solve(fleet, Datasheet()), brute_fleet.cheapest_per_token(fleet[0])
    describe(plan)
    assert (plan is None) == (expected is None)
    if plan:
        assert plan.cost_per_million_tokens == pytest.approx(expected, rel=1e-7)


@settings(max_examples=settings().max_examples // 2)
@given(strategies.fleets(services=[1], sized=False), st.sampled_from([0.02, 0.1, 0.5]))
def test_the_ladder_climbs_from_the_lowest_bill_that_brute_force_finds(fleet, within):
    plans = brute_fleet.bills_and_tokens(fleet[0])
    assume(plans)
    plan = cheapest_plan([fleet[0].model_copy(update={"within": within})], Datasheet())
    rows = [(row.cost_per_hour, row.cost_per_million_tokens) for row in plan.ladder]
    event(f"{len(rows)} rows")
    assert rows[0][0] == pytest.approx(min(bill for bill, _ in plans))
    assert rows[-1] == (plan.cost_per_hour, plan.cost_per_million_tokens)
    assert rows[-1][1] <= min(cost for _, cost in plans) * (1 + within) * (1 + 1e-8)
    for bill, cost in rows:
        assert cost == pytest.approx(min(c for b, c in plans if b <= bill * (1 + 1e-9)), rel=1e-7)
    for (bill, cost), (higher, cheaper) in pairwise(rows):
        assert bill < higher
        assert cheaper * (1 + min(within, 0.1)) <= cost


@settings(max_examples=settings().max_examples // 2)
@given(strategies.fleets(services=[1], sized=False) | strategies.fleets(spares=[0, 1]))
def test_any_count_never_costs_more_than_whole_instances(fleet):
    whole = Solver(fleet, Datasheet()).plan()
    assume(whole)
    loose = [strategies.with_offers(own, lambda offer: {"instances": ()}) for own in fleet]
    assert Solver(loose, Datasheet()).plan().cost <= whole.cost * (1 + 1e-8)


@settings(max_examples=settings().max_examples // 2)
@given(strategies.fleets())
def test_one_gpu_fewer_never_costs_less(fleet):
    solver = Solver([own.model_copy(update={"mix": None}) for own in fleet], Datasheet())
    fewer = {gpu: stock - 1 for gpu, stock in solver.limits.stock.items()}
    assert solver.cost(replace(solver.limits, stock=fewer)) >= solver.cost(solver.limits)


@given(strategies.fleets(services=[1], spares=[0, 1]))
def test_allowing_a_split_or_drafts_never_costs_more(fleet):
    def cost(arrangements, draft_tokens):
        changes = {"arrangements": arrangements, "draft_tokens": draft_tokens}
        plan = Solver([fleet[0].model_copy(update=changes)], Datasheet()).plan()
        return plan.cost if plan else float("inf")

    either = cost(("both", "split"), (0,))
    assert either == min(cost(("both",), (0,)), cost(("split",), (0,)))
    assert cost(("both", "split"), (0, 2)) <= either


@settings(max_examples=settings().max_examples // 2)
@given(strategies.fleets(services=[3]))
def test_the_services_in_conflict_have_no_plan_together_and_one_without_any_of_them(fleet):
    if Solver(fleet, Datasheet()).plan():
        return
    plan = cheapest_plan(fleet, Datasheet())
    rivals = [own for own in fleet if own.service.name in plan.conflicting_services]
    assert plan.conflict
    if "even alone" in plan.reason:
        assert all(brute_fleet.cheapest([own]) is None for own in rivals)
        return
    event("services conflict")
    assert set(plan.conflict) <= {"stock", "budget", "power"}
    assert brute_fleet.cheapest(rivals) is None
    for left_out in rivals if len(rivals) > 1 else ():
        assert brute_fleet.cheapest([own for own in rivals if own is not left_out]) is not None
