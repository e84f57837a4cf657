import math
from itertools import pairwise

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from planner.features.plan.frontier import frontier
from planner.physics.datasheet import Datasheet
from planner.solve import check
from planner.solve.explain.answer import cheapest_plan
from planner.solve.limits import Limits
from planner.solve.solver import Solver
from tests import strategies
from tests.solve import brute_force
from tests.strategies import questions, with_offers

CLOSE = 1 + 1e-8


def cost(question):
    plan = Solver([question], Datasheet()).plan()
    return plan.cost if plan else math.inf


@given(questions())
def test_every_plan_and_alternative_passes_the_independent_check(question):
    plan = cheapest_plan([question], Datasheet())
    assume(plan.pools)
    for shown in filter(None, [plan, plan.next_best, plan.smallest, plan.with_16_bit_kv]):
        assert check.broken(shown.pools[0], Limits.of(question)) == ()
        assert shown.pools[0].fits
    for other in filter(None, [plan.next_best, plan.smallest, plan.with_16_bit_kv]):
        assert other.extra_cost >= -1e-9
    assert plan.smallest is None or plan.smallest.gpus <= plan.gpus


@given(questions(), st.floats(1, 3), st.data())
def test_a_looser_target_never_costs_more(question, factor, data):
    targets = question.service.targets
    powers = {"speed": -1, "ttft_ms": 1, "rate": -1, "budget": 1, "link_load": 1, "max_gpus": 1}
    name = data.draw(st.sampled_from([name for name in powers if getattr(targets, name)]))
    value = getattr(targets, name)
    looser = question.with_targets(**{name: type(value)(value * factor ** powers[name])})
    assert cost(looser) <= cost(question) * CLOSE


@given(questions(), st.floats(0.2, 1))
def test_a_lower_price_never_costs_more(question, factor):
    cheaper = with_offers(
        question, lambda o: {"price": o.price * (factor if o.gpu.name == "a" else 1)}
    )
    assert cost(cheaper) <= cost(question) * CLOSE


@given(questions(), strategies.offers("c"))
def test_one_more_gpu_type_never_costs_more(question, offer):
    wider = question.model_copy(update={"offers": (*question.offers, offer)})
    assert cost(wider) <= cost(question) * CLOSE


@given(questions(), st.floats(0.01, 1000))
def test_scaling_all_prices_scales_the_cost(question, factor):
    question = question.with_targets(budget=None)
    scaled = with_offers(question, lambda offer: {"price": offer.price * factor})
    assert cost(scaled) == pytest.approx(factor * cost(question), rel=1e-8)


@settings(max_examples=settings().max_examples // 2)
@given(questions())
def test_the_same_question_gives_the_same_answer(question):
    assert cheapest_plan([question], Datasheet()) == cheapest_plan([question], Datasheet())


@settings(max_examples=settings().max_examples // 3)
@given(questions(roles=("both", "decode")), st.data())
def test_frontier_points_are_optimal_and_do_not_dominate_each_other(question, data):
    answer = frontier(question, Datasheet())
    assume(answer.points)
    for points in (answer.points, *answer.series.values()):
        for slower, faster in pairwise(points):
            assert slower.speed < faster.speed
            assert slower.cost < faster.cost
    point = data.draw(st.sampled_from(answer.points))
    assert point.cost == pytest.approx(
        brute_force.best(question.with_targets(speed=point.speed))[0]
    )
    assert brute_force.best(question.with_targets(speed=answer.points[-1].speed * 1.0001)) is None
