"""The price at which each GPU type that lost would win. Every price that is tried is a solve."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import cast

from planner.features.plan.api import timing_for
from planner.question.options import AIMS, PlanOptions
from planner.question.scenario import Source
from planner.solve.constraints import SHARED, without
from planner.solve.cpsat import OutOfTimeError
from planner.solve.limits import ANY, TOLERANCE, Only
from planner.solve.searches import (
    at_minimum_target,
    highest,
    index_of,
    last_passing,
    rounded_down,
    value_at,
    with_target,
)
from planner.solve.solver import Solver
from planner.spec.base import Progress
from planner.spec.choices import Aim, Constraint
from planner.spec.errors import InputError
from planner.spec.invocation import Invocation
from planner.spec.plan import Frontier, Plan
from planner.spec.question import Question
from planner.spec.rival import LOWEST_PRICE, Obstacle, Rival

# A typed price holds for every size of instance, so it may win above the cheapest size's price.
_MOST_ABOVE_PLANNED = 10
_SLOS: tuple[Constraint, ...] = ("speed", "first_token", "demand", "bandwidth")


def rivals_of(
    plan: Plan | None, frontier: Frontier | None = None, progress: Progress | None = None
) -> tuple[Rival, ...]:
    """Of the plan, or else of the frontier's: each type that was named and is not used. In an open
    search, they are the frontier's types and the plan's runner-up.

    There are none where replays choose the plan, where GPUs have no price, or where the question
    can no longer be read or no longer gives this plan.
    """
    if plan:
        asked = plan.asked
    elif frontier and not frontier.needs_replay:
        plan, asked = frontier.chosen, frontier.asked
    if not plan or plan.status != "optimal" or plan.tail or plan.cost_per_hour is None or not asked:
        return ()
    # A saved plan's files may be gone.
    with suppress(InputError):
        trials = _Trials(asked)
        names = _losers(trials.question, plan, frontier)
        if names and _is_tie(trials.solved({}), plan):
            rivals = []
            for done, name in enumerate(names):
                if progress:
                    progress(done, len(names))
                rivals.append(_rival(trials, plan, name))
            return tuple(rivals)
    return ()


def _losers(question: Question, plan: Plan, frontier: Frontier | None) -> list[str]:
    names = dict.fromkeys(offer.gpu.name for offer in question.offers)
    shown = {*(frontier.series if frontier else ())}
    shown |= {pool.gpu for pool in plan.next_best.pools} if plan.next_best else set()
    used = {pool.gpu for pool in plan.pools}
    return [n for n in names if n not in used and (n in shown or not question.open_search)]


class _Trials:
    """What `plan` answers with some prices changed. All trials share the question's time limit."""

    def __init__(self, asked: Invocation) -> None:
        self.asked = asked
        options = cast(PlanOptions, {k: v for k, v in asked.options.items() if k not in AIMS})
        self._aim = cast(Aim | None, str(asked.options.get("maximize", "")).strip().lower() or None)
        self._source = Source(asked.model, options)
        self.question = self._source.questions({}, self._aim)[0]
        self._timing = timing_for(self.question, options)
        self._deadline = time.monotonic() + self.question.time_limit
        self._timed: dict[str, Solver] = {}

    def solver(self, changes: dict[str, dict[str, float]]) -> Solver:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        questions = [
            question.model_copy(update={"time_limit": left})
            for question in self._source.questions(changes, self._aim)
        ]
        if len(questions) > 1:
            return Solver(questions, self._timing)
        question = at_minimum_target(questions[0], self._aim) if self._aim else questions[0]
        # With a typed price a cloud's unpriced instances are for rent too, and have other layouts.
        sold = repr([(o.gpu, [(i.gpus, i.fabric) for i in o.instances]) for o in question.offers])
        if sold not in self._timed:
            self._timed[sold] = Solver([question], self._timing)
        return self._timed[sold].for_question(question)

    def solved(self, changes: dict[str, dict[str, float]], only: Only = ANY) -> Plan | None:
        solver, found = self.solver(changes), {}
        if self._aim:
            if not (most := highest(solver, self._aim, only)):
                return None
            solver = solver.for_question(with_target(solver.question, self._aim, most))
            if self._aim == "rate":
                most = rounded_down(most / self.question.service.peak)
            found = {f"max_{self._aim}": most}
        plan = solver.plan(only=only)
        if plan and plan.status != "optimal":
            raise OutOfTimeError
        return plan and plan.model_copy(update=found)


def _rival(trials: _Trials, best: Plan, name: str) -> Rival:
    offers = [offer for offer in trials.question.offers if offer.gpu.name == name]
    is_owned = bool(offers[0].owned) and offers[0].owned == offers[0].stock
    planned = min(offer.owned_price if is_owned else offer.price or 0 for offer in offers)
    rival = Rival(gpu=name, gpu_title=offers[0].gpu.title, planned_price=planned, is_owned=is_owned)
    option, only = "owned_price" if is_owned else "price", Only(gpus=frozenset([name]))
    try:
        rival = rival.model_copy(update={"alone": trials.solved({}, only)})
        if won := _highest_win(trials, best, rival, option):
            price, plan = won
            typed = filter(None, [trials.asked.options.get(option), f"{name}={price:g}"])
            changes = {option: ",".join(map(str, typed))}
            found = {"winning_price": price, "winning_plan": plan, "changes": changes}
            return rival.model_copy(update=found)
        obstacle = _obstacle(trials.solver({option: {name: LOWEST_PRICE}}), only)
    except OutOfTimeError:
        obstacle = "time"
    return rival.model_copy(update={"obstacle": obstacle})


def _highest_win(
    trials: _Trials, best: Plan, rival: Rival, option: str
) -> tuple[float, Plan] | None:
    """The price and its plan. A tie is no win, since `plan` may break it either way."""

    @cache
    def win_at(index: int) -> Plan | None:
        plan = trials.solved({option: {rival.gpu: value_at(index)}})
        is_used = plan and any(pool.gpu == rival.gpu for pool in plan.pools)
        return plan if is_used and not _is_tie(plan, best) else None

    low = index_of(LOWEST_PRICE)
    high = index_of(max(rival.planned_price, LOWEST_PRICE) * _MOST_ABOVE_PLANNED)

    def level_with_best(plan: Plan, price: float) -> int:
        even = max(price * _price_factor(plan, best, rival.gpu), LOWEST_PRICE)
        return min(index_of(rounded_down(even)), high)

    guess = level_with_best(rival.alone, rival.planned_price) if rival.alone else low
    if not (win_at(guess) or win_at(low)):
        return None
    # A plan that mixes types may win far above the price at which this type wins alone.
    while (plan := win_at(guess)) and (higher := level_with_best(plan, value_at(guess))) > guess:
        guess = higher
    index = last_passing(lambda index: bool(win_at(index)), low, high, guess)
    plan = win_at(index)
    return (value_at(index), plan) if plan else None


def _price_factor(plan: Plan, best: Plan, gpu: str) -> float:
    """The factor on this type's price at which `plan` would be level with `best`."""
    on_type = sum(pool.cost_per_hour or 0 for pool in plan.pools if pool.gpu == gpu)
    if not on_type:
        return 1.0
    ratio = best.cost / plan.cost * (plan.maximum or 1) / (best.maximum or 1)
    return 1 + (ratio - 1) * (plan.cost_per_hour or 0) / on_type


def _is_tie(plan: Plan | None, best: Plan) -> bool:
    if plan is None or plan.maximum != best.maximum:
        return False
    return math.isclose(plan.cost, best.cost, rel_tol=TOLERANCE)


def _obstacle(solver: Solver, only: Only) -> Obstacle:
    """Why a type loses at the lowest price. In a fleet it is enough to suit one service."""
    each: Sequence[Solver] = [solver]
    if solver.is_fleet:
        each = [Solver([question], solver.timing) for question in solver.questions]
    if any(one.has_plan(only=only) for one in each):
        return "outdone"
    if any(one.has_plan(without(one.limits, *SHARED), only) for one in each):
        return "limits"
    if any(one.has_plan(without(one.limits, *SHARED, *_SLOS), only) for one in each):
        return "slo"
    return "layout"
