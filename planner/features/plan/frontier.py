"""The Pareto frontier of cost against speed, or against TTFT."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from planner.physics.operators import Timing
from planner.solve.constraints import option_for, without
from planner.solve.explain.answer import best_evidence_of_ties
from planner.solve.explain.assumptions import assumptions
from planner.solve.explain.diagnosis import diagnose
from planner.solve.limits import ANY, TOLERANCE, Limits, Only
from planner.solve.searches import nearest_feasible
from planner.solve.solver import Solver
from planner.spec.base import Progress
from planner.spec.choices import Constraint
from planner.spec.errors import InputError
from planner.spec.plan import MIXED, Axis, Frontier, Plan
from planner.spec.question import Question
from planner.spec.units import MILLISECOND

STEPS = 10
SERIES_OF_OPEN_SEARCH = 3
# Waiting only tends to nothing as replicas are added, so the frontier stops a little short.
_QUEUED = 1.3
_FASTER = 1 + 1e-5


@dataclass(frozen=True)
class _Axis:
    """A time that is traded against cost. Its pace, 1 / time, rises along the frontier."""

    name: str
    time: Literal["tpot", "ttft"]
    constraint: Constraint
    slowest_step: float
    """Below this pace nobody is waiting, and one point covers all of it."""
    rounded: Callable[[float], float]

    def pace(self, plan: Plan) -> float:
        if self.time == "tpot":
            return plan.speed or 0.0
        return 1 / ((plan.ttft_ms or math.inf) * MILLISECOND)

    def at(self, limits: Limits, pace: float) -> Limits:
        """A pace of 0 is no target."""
        time = 1 / pace if pace else None
        return replace(limits, tpot=time) if self.time == "tpot" else replace(limits, ttft=time)


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")


_AXES = {
    "speed": _Axis("speed", "tpot", "speed", 10, _two_digits),
    "ttft": _Axis("first token", "ttft", "first_token", 0.1, lambda p: 1 / _two_digits(1 / p)),
}


def frontier(
    question: Question, timing: Timing, progress: Progress | None = None, against: Axis = "speed"
) -> Frontier:
    """The cheapest plan at each of a range of paces, and at the question's own."""
    axis, role = _AXES[against], question.service.workload.role
    if role == {"speed": "prefill", "ttft": "decode"}[against]:
        other = "ttft" if against == "speed" else "speed"
        raise InputError(f"a {role} pool has no {axis.name}. Use --axis {other}.", option="role")
    asked = Solver([question], timing)
    question = asked.question
    limit: float | None = getattr(asked.limits, axis.time)
    target = limit and 1 / limit
    solver = asked.for_limits(without(asked.limits, axis.constraint))
    cheapest = solver.plan() if target else _as_planned(solver)
    if cheapest is None:
        no_plan = diagnose(solver)
        return Frontier(
            services=no_plan.services,
            axis=against,
            points=(),
            series={},
            no_plan=no_plan,
            assumptions=assumptions([question], timing, ()),
        )

    top = max(_fastest(solver, axis, ANY), axis.pace(cheapest))
    paces = sorted({0.0, *_steps(axis, axis.pace(cheapest), top), top, min(target or 0.0, top)})
    for phase in solver.services[0].phases:
        phase.prepare([axis.at(solver.limits, pace) for pace in paces])
    at_target = _as_planned(asked) if target else None
    known = {0.0: cheapest} | ({target: at_target} if target and at_target else {})
    overall = _sweep(solver, axis, paces, ANY, known)
    gpus = _series_gpus(solver, overall)
    series = {}
    for done, gpu in enumerate(gpus):
        if progress:
            progress(done + 1, len(gpus) + 1)
        if question.open_search and done >= SERIES_OF_OPEN_SEARCH:
            series[gpu] = _undominated(axis, _on(gpu, overall).values())
        else:
            series[gpu] = _series(solver, axis, gpu, paces, overall)

    points = _undominated(axis, overall.values())
    compared = gpus[:SERIES_OF_OPEN_SEARCH] if question.open_search else gpus
    is_narrow = question.layouts == "tested" and question.engines != ("custom",)
    kind = "tested plan" if is_narrow else "plan"
    absent = [f"No {axis.name} has a {kind} on {gpu} alone." for gpu in compared if not series[gpu]]
    if is_narrow:
        absent.append("The curve ends where tested layouts do. --layouts all may go further.")
    series[MIXED] = tuple(p for p in points if len({pool.gpu for pool in p.pools}) > 1)
    pools = [pool for plans in series.values() for plan in plans for pool in plan.pools]
    return Frontier(
        services=cheapest.services,
        axis=against,
        points=points,
        at_target=at_target,
        cheapest=None if target else cheapest,
        no_plan=diagnose(asked) if target and at_target is None else None,
        series={gpu: plans for gpu, plans in series.items() if plans},
        assumptions=(*absent, *assumptions([question], timing, pools)),
    )


def _as_planned(solver: Solver) -> Plan | None:
    """With ties broken as `plan` breaks them, so that `launch` starts this very plan."""
    return best_evidence_of_ties(solver, solver.answer())


def _fastest(solver: Solver, axis: _Axis, only: Only) -> float:
    """The highest pace that is tried; 0 if there is no plan."""
    slack = _QUEUED if axis.time == "ttft" and solver.limits.queues else 1
    top = 1 / (solver.least_time(axis.time, only) * slack)
    if not top or solver.has_plan(limits := axis.at(solver.limits, top), only):
        return top
    value = nearest_feasible(lambda limits: solver.has_plan(limits, only), limits, axis.constraint)
    if value is None:
        return 0.0
    top = 1 / (getattr(option_for(limits, axis.constraint).set_to(value), axis.time) * slack)
    # That value has three digits, and a plan may be a little faster.
    while slack == 1 and (plan := solver.plan(axis.at(solver.limits, top * _FASTER), only)):
        top = axis.pace(plan)
    return top


def _steps(axis: _Axis, cheapest: float, top: float) -> list[float]:
    bottom = max(cheapest, min(axis.slowest_step, top / 2))
    steps = (axis.rounded(pace) for pace in np.geomspace(bottom, top, STEPS)[:-1])
    # A step just above the cheapest plan's own pace would only repeat it.
    return [pace for pace in steps if 1.1 * cheapest < pace < top]


def _sweep(
    solver: Solver, axis: _Axis, paces: list[float], only: Only, known: dict[float, Plan]
) -> dict[float, Plan]:
    """The cheapest plan at each of rising `paces`."""
    plans: dict[float, Plan] = {}
    plan = None
    for pace in paces:
        # A plan that is the cheapest at a lower pace and reaches this one is the cheapest here.
        if plan is None or axis.pace(plan) < pace:
            plan = known.get(pace) or solver.plan(axis.at(solver.limits, pace), only)
        if plan is None:
            break
        plans[pace] = plan
    return plans


def _series(
    solver: Solver, axis: _Axis, gpu: str, paces: list[float], overall: dict[float, Plan]
) -> tuple[Plan, ...]:
    only = Only(gpus=frozenset([gpu]))
    known = _on(gpu, overall)
    top = paces[-1] if paces[-1] in known else _fastest(solver, axis, only)
    # The series of an open search are there for comparison, and half the points will do.
    wanted = {*paces[:: 2 if solver.question.open_search else 1], *known}
    tried = [pace for pace in sorted(wanted) if pace < top] + [top]
    return _undominated(axis, _sweep(solver, axis, tried, only, known).values())


def _on(gpu: str, plans: dict[float, Plan]) -> dict[float, Plan]:
    return {pace: p for pace, p in plans.items() if {pool.gpu for pool in p.pools} == {gpu}}


def _series_gpus(solver: Solver, overall: dict[float, Plan]) -> list[str]:
    """All the GPU types that the user named, or else those that win, and the closest others."""
    question = solver.question
    if not question.open_search:
        return list(dict.fromkeys(offer.gpu.name for offer in question.offers))
    gpus = [gpu for gpu, _ in Counter(plan.lead.gpu for plan in overall.values()).most_common()]
    while len(gpus) < SERIES_OF_OPEN_SEARCH:
        runner_up = solver.plan(only=solver.other_gpus(gpus))
        if runner_up is None:
            break
        gpus.append(runner_up.lead.gpu)
    return gpus


def _undominated(axis: _Axis, plans: Iterable[Plan]) -> tuple[Plan, ...]:
    """In rising pace, the plans that are cheaper than every faster one."""
    kept: list[Plan] = []
    for plan in sorted(plans, key=lambda plan: (-axis.pace(plan), plan.cost)):
        if not kept or plan.cost < kept[-1].cost * (1 - TOLERANCE):
            kept.append(plan)
    return tuple(reversed(kept))
