from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import event, given, settings

from planner.physics.datasheet import Datasheet
from planner.solve import space
from planner.solve.candidates import spans_of
from planner.solve.pool import screen
from planner.solve.solver import Solver
from tests import strategies
from tests.solve import brute_force


def assert_agrees_with_brute_force(question):
    plan, expected = Solver([question], Datasheet()).plan(), brute_force.best(question)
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


def unscreened(tree, limits, goals, among, ceiling):
    most = tree.candidates.batch_limit
    return spans_of(np.arange(len(most)), np.ones_like(most), most)


@given(strategies.questions())
def test_cp_sat_finds_it_too_when_given_every_layout_and_batch(question):
    with patch.object(screen, "shortlist", unscreened), patch.object(space, "MAX_BATCH", 24):
        assert_agrees_with_brute_force(question)
