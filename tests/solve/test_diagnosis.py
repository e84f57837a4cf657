import pytest
from hypothesis import assume, given

import planner
from planner.physics.datasheet import Datasheet
from planner.solve.constraints import in_force, option_for, without
from planner.solve.explain.diagnosis import diagnose
from planner.solve.solver import Solver
from tests.strategies import questions


@given(questions())
def test_a_conflict_is_minimal_and_its_relaxations_are_the_nearest(question):
    solver = Solver([question], Datasheet())
    limits, has_plan = solver.limits, solver.has_plan
    assume(not has_plan(limits))
    plan = diagnose(solver)

    conflict = without(limits, *set(in_force(limits)) - set(plan.conflict))
    assert not has_plan(conflict)
    assert all(has_plan(without(conflict, name)) for name in plan.conflict)
    for relaxation in plan.relaxations:
        by, value = option_for(limits, relaxation.constraint), relaxation.value
        if value is None:
            assert not has_plan(by.set_to(by.loosest))
            continue
        assert has_plan(by.set_to(value))
        step = 1 if by.is_whole else value * 0.0101
        assert not has_plan(by.set_to(value + (step if by.value > value else -step)))
    for relaxation in plan.combined_relaxation:
        limits = option_for(limits, relaxation.constraint).set_to(relaxation.value)
    assert has_plan(limits) == bool(plan.combined_relaxation)


@pytest.mark.parametrize(
    ("model", "gpu", "gpus"), [("llama-3.1-405b", "h100", 1), ("deepseek-v3", "h200", 2)]
)
def test_a_model_that_does_not_fit_is_blamed_on_memory_not_latency(model, gpu, gpus):
    plan = planner.plan(model, gpu=gpu, max_gpus=gpus, speed=20)
    assert (plan.status, plan.conflict, plan.pools) == ("infeasible", ("memory", "stock"), ())
    (stock,) = plan.relaxations
    assert planner.plan(model, gpu=gpu, max_gpus=stock.value, speed=20).status == "optimal"


def test_a_target_that_nothing_meets_gives_the_best_reachable_value():
    plan = planner.plan("qwen3-32b", gpu="h100", speed=5000)
    assert plan.conflict == ("speed",)
    fastest = planner.frontier("qwen3-32b", gpu="h100").points[-1].speed
    assert fastest / 1.01 < plan.relaxations[0].value <= fastest


def test_of_two_conflicts_memory_comes_first_and_a_combination_mends_both():
    plan = planner.plan("deepseek-v3", gpu="h200", max_gpus=2, speed=5000)
    assert plan.conflict == ("memory", "stock")
    assert [relaxation.value for relaxation in plan.relaxations] == [None]
    assert plan.combined_relaxation[0].advice == "--max-gpus 8"
    mended = {relaxation.option: relaxation.value for relaxation in plan.combined_relaxation}
    assert mended.keys() == {"max_gpus", "speed"}
    assert planner.plan("deepseek-v3", gpu="h200", **mended).status == "optimal"


def test_a_card_with_no_network_says_why_it_cannot_grow():
    plan = planner.plan("llama-3.1-405b", gpu="l4")
    assert plan.conflict == ("memory",)
    assert "8 × L4" in plan.reason
    assert "no RDMA fabric" in plan.reason


def test_running_out_of_time_is_not_reported_as_infeasible(monkeypatch):
    monkeypatch.setattr("planner.solve.model.SECONDS_FOR_FIRST_PLAN", 0.0)
    assert planner.plan("qwen3-8b", gpu="h100", speed=20, time_limit="0.001ms").status == "unknown"
