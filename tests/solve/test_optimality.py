import math
from typing import get_args
from unittest.mock import patch

import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from planner.physics.datasheet import Datasheet
from planner.solve import space
from planner.solve.problem import Presolve
from planner.solve.solver import Solver, solve
from tests import strategies
from tests.solve import brute_force


def assert_agrees_with_brute_force(question):
    plan, expected = solve([question], Datasheet()), brute_force.best(question)
    event("no plan" if expected is None else "a plan")
    assert (plan is None) == (expected is None)
    if plan:
        (pool,) = plan.pools
        *least, batches = expected
        assert plan.status == "optimal"
        assert [plan.cost, plan.gpus, pool.gpus_per_replica] == pytest.approx(least, rel=1e-8)
        assert pool.batch in batches


@settings(max_examples=3 * settings().max_examples)
@given(strategies.questions())
def test_the_solver_finds_what_brute_force_finds_ties_included(question):
    assert_agrees_with_brute_force(question)


def small(question):
    return question.with_targets(max_gpus=6).model_copy(update={"overlaps": ("none",)})


@settings(max_examples=settings().max_examples // 2)
@given(st.one_of(strategies.questions(), strategies.splits()).map(small))
def test_the_optimum_is_the_same_at_each_level_of_presolve(question):
    with patch.object(space, "MAX_BATCH", 8), patch.object(space, "MAX_REPLICA_GPUS", 4):
        solver = Solver([question], Datasheet())
        # Each decode pool of users has prefill pools of its own, which multiplies the columns.
        layouts = [len(phase.layouts) for phase in solver.services[0].phases]
        assume(not solver.limits.users or math.prod(layouts) < 2000)
        plans = [solver.plan(presolve=level) for level in get_args(Presolve)]
    event("a plan" if plans[0] else "no plan")
    off, *reduced = (plan and (plan.cost, plan.gpus) for plan in plans)
    assert reduced == [off and pytest.approx(off)] * 2
