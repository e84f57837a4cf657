"""People are a closed population, whose rate depends on the plan."""

import math
from typing import get_args
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import assume, event, given, settings
from hypothesis import strategies as st

from planner.physics.datasheet import Datasheet
from planner.physics.serving import serve
from planner.solve import space
from planner.solve.problem import Presolve
from planner.solve.solver import Solver
from tests import strategies
from tests.solve import brute_fleet
from tests.solve.brute_force import CLOSE
from tests.solve.test_optimality import assert_agrees_with_brute_force, small


@st.composite
def for_people(draw, questions, most):
    return draw(questions).with_targets(
        rate=None,
        users=None,
        people=draw(st.integers(1, most)),
        think_time=draw(st.sampled_from([30, 3, 200, 0])),
    )


@given(for_people(strategies.questions(roles=("both", "decode")), 3000))
def test_one_pool_is_what_brute_force_finds(question):
    assert_agrees_with_brute_force(question)


def cheapest_pair(question):
    """Every decode pool beside every prefill pool, which takes the prompts that it leads to."""
    prefill, decode = (brute_fleet._pools(question, role) for role in ("prefill", "decode"))
    if prefill is None or decode is None:
        return None
    targets, phase = question.service.targets, question.phase("decode")
    people, think, ttft = targets.people, targets.think_time, (targets.ttft_ms or np.inf) / 1000
    at_full_batch = people / (decode.cycle + think)
    works = decode.slots / decode.cycle * (1 - targets.headroom) * CLOSE >= at_full_batch
    receiving, reply = decode.first_token(at_full_batch), np.full(len(works), np.nan)
    operators, requests = Datasheet()(decode.layouts), space.requests_on(decode.layouts, phase)
    for batch in range(decode.batch.max(), 0, -1):
        cycle = serve(operators, requests, float(batch)).cycle
        holds = decode.slots / decode.batch * batch * (1 + think / cycle) >= people
        reply = np.where(holds, cycle, reply)

    def usage(pools, row):
        own = ((pools.layouts.size.item(row), pools.count.item(row)),)
        return ((), own) if pools.layouts.gpu[row] else (own, ())

    quickest = {}
    for row in sorted(np.flatnonzero(works & decode.fits), key=receiving.__getitem__):
        alike = decode.kind[row], usage(decode, row), decode.transfer[row], reply[row]
        quickest.setdefault(alike, row)
    shape = (prefill.layouts.gpu * 100 + prefill.layouts.size) * 100 + prefill.count
    usages = set()
    for row in quickest.values():
        rate = people / (reply[row] + think)
        suits = prefill.fits & (prefill.kind == decode.kind[row])
        suits &= question.mixes | (prefill.layouts.gpu == decode.layouts.gpu[row])
        suits &= prefill.slots / prefill.cycle * (1 - targets.headroom) * CLOSE >= rate
        if suits.any() and np.isfinite(ttft):
            overlap = np.minimum(prefill.transfer, decode.transfer[row])
            suits &= prefill.first_token(rate) + receiving[row] - overlap <= ttft * CLOSE
        others = np.flatnonzero(suits)[np.unique(shape[suits], return_index=True)[1]]
        usages |= {brute_fleet._joined(usage(prefill, o), usage(decode, row)) for o in others}
    with patch.object(brute_fleet, "_ways", lambda _: [(each, 1, True) for each in usages]):
        return brute_fleet.cheapest([question])


@settings(max_examples=settings().max_examples // 2)
@given(for_people(strategies.splits(), 400))
def test_disaggregated_pools_cost_what_brute_force_finds(question):
    question = question.with_targets(confidence=None)
    with patch.object(space, "MAX_BATCH", 16), patch.object(space, "MAX_REPLICA_GPUS", 4):
        plan, expected = Solver([question], Datasheet()).plan(), cheapest_pair(question)
    event("a plan" if plan else "no plan")
    assert (plan and plan.cost_per_hour) == (expected and pytest.approx(expected, rel=1e-8))


@settings(max_examples=settings().max_examples // 2)
@given(for_people((strategies.questions(roles=("both",)) | strategies.splits()).map(small), 60))
def test_the_optimum_is_the_same_at_each_level_of_presolve(question):
    with patch.object(space, "MAX_BATCH", 6), patch.object(space, "MAX_REPLICA_GPUS", 2):
        solver = Solver([question], Datasheet())
        assume(math.prod(len(phase.layouts) for phase in solver.services[0].phases) < 300)
        plans = [solver.plan(presolve=level) for level in get_args(Presolve)]
    event("a plan" if plans[0] else "no plan")
    off, *reduced = (plan and (plan.cost, plan.gpus) for plan in plans)
    assert reduced == [off and pytest.approx(off)] * 2
