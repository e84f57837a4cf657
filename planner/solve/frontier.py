"""The Pareto frontier of speed against cost."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from planner.physics.arrays import BoolArray
from planner.physics.operators import Timing
from planner.solve.assumptions import assumptions
from planner.solve.bounds import SLACK
from planner.solve.diagnosis import diagnose
from planner.solve.limits import TOLERANCE
from planner.solve.solver import Solver
from planner.spec.errors import InputError
from planner.spec.plan import Frontier, Plan
from planner.spec.question import Question

SPEEDS = 11
SERIES_OF_OPEN_SEARCH = 3
# Below about this many tokens a second nobody is reading along; one point covers all of that.
_SLOWEST_STEP = 10.0

Progress = Callable[[int, int], None]
"""Told the steps that are done, and the steps in all."""


def frontier(question: Question, timing: Timing, progress: Progress | None = None) -> Frontier:
    """The cheapest plan at each of a range of speeds, and at the question's own."""
    if question.service.workload.role == "prefill":
        raise InputError("a prefill pool has no speed, and so no frontier.", option="role")
    solver = Solver(question, timing)
    target = question.service.targets.speed
    asked, solver.limits = solver.limits, solver.limits.without(["speed"])
    cheapest = solver.plan(explain=True)
    if cheapest is None:
        no_plan = diagnose(solver)
        return Frontier(services=no_plan.services, points=(), series={}, no_plan=no_plan)

    fastest = _fastest(solver, among=None)
    top = max(fastest, speed_of(cheapest))
    bottom = max(speed_of(cheapest), min(_SLOWEST_STEP, top / 2))
    # A step just above the cheapest plan's own speed would only repeat it.
    steps = [speed for speed in _round_speeds(bottom, top) if speed > 1.1 * speed_of(cheapest)]
    speeds = sorted({0.0, *steps, top, min(target or 0.0, top)})
    overall = _sweep(solver, speeds, among=None, known={0.0: cheapest})

    gpus = _series_gpus(solver, overall)
    series = {}
    for done, gpu in enumerate(gpus):
        if progress:
            progress(done + 1, len(gpus) + 1)
        among = solver.on_gpu(gpu)
        own_top = _fastest(solver, among)
        known = {s: plan for s, plan in overall.items() if plan.pools[0].gpu == gpu}
        # The series of an open search are there for comparison, and half the points will do.
        wanted = {*speeds[:: 2 if question.open_search else 1], *known}
        own_speeds = [speed for speed in sorted(wanted) if speed < own_top] + [own_top]
        series[gpu] = _undominated(_sweep(solver, own_speeds, among, known).values())
    points = _undominated(overall.values())
    at_target = next((p for p in points if target and speed_of(p) * SLACK >= target), None)
    solver.limits = asked
    absent = [f"No speed has a plan on {gpu}." for gpu, plans in series.items() if not plans]
    pools = [plan.pools[0] for plans in series.values() for plan in plans]
    return Frontier(
        services=cheapest.services,
        points=points,
        at_target=at_target,
        no_plan=diagnose(solver) if target and at_target is None else None,
        series={gpu: plans for gpu, plans in series.items() if plans},
        assumptions=(*absent, *assumptions(question, timing, pools)),
    )


def speed_of(plan: Plan) -> float:
    return plan.speed or 0.0


def _fastest(solver: Solver, among: BoolArray | None) -> float:
    """The highest speed of any plan; 0 if there is none."""
    plan = solver.plan(goals=("tpot",), among=among)
    return speed_of(plan) if plan else 0.0


def _round_speeds(bottom: float, top: float) -> list[float]:
    speeds = (float(f"{speed:.2g}") for speed in np.geomspace(bottom, top, SPEEDS)[:-1])
    return [speed for speed in speeds if speed < top]


def _sweep(
    solver: Solver, speeds: list[float], among: BoolArray | None, known: dict[float, Plan]
) -> dict[float, Plan]:
    """The cheapest plan at each of rising `speeds`. A speed of 0 is no target."""
    plans: dict[float, Plan] = {}
    plan = None
    for speed in speeds:
        # A plan that is the cheapest at a lower speed and reaches this one is the cheapest here.
        if plan is None or speed_of(plan) < speed:
            limits = replace(solver.limits, tpot=1 / speed if speed else None)
            plan = known.get(speed) or solver.plan(limits, among=among, explain=among is None)
        if plan is None:
            break
        plans[speed] = plan
    return plans


def _series_gpus(solver: Solver, overall: dict[float, Plan]) -> list[str]:
    """All the GPU types that the user named, or else those that win, and the closest others."""
    question = solver.question
    if not question.open_search:
        return [offer.gpu.name for offer in question.offers]
    gpus = list(dict.fromkeys(plan.pools[0].gpu for plan in overall.values()))
    while len(gpus) < SERIES_OF_OPEN_SEARCH:
        runner_up = solver.plan(among=solver.layouts.per_gpu(lambda gpu: gpu.name not in gpus))
        if runner_up is None:
            break
        gpus.append(runner_up.pools[0].gpu)
    return gpus


def _undominated(plans: Iterable[Plan]) -> tuple[Plan, ...]:
    """In rising speed, the plans that are cheaper than every faster one."""
    kept: list[Plan] = []
    for plan in sorted(plans, key=lambda plan: (-speed_of(plan), plan.cost)):
        if not kept or plan.cost < kept[-1].cost * (1 - TOLERANCE):
            kept.append(plan)
    return tuple(reversed(kept))
