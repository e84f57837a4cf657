"""Searches over one limit: the most that has a plan, and the nearest value that gives one."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from planner.physics.operators import Timing
from planner.solve.columns import replicas_for_demand
from planner.solve.constraints import LimitOption, option_for
from planner.solve.limits import ANY, Limits, Only
from planner.solve.presolve.bounds import within_caps
from planner.solve.problem import Presolve
from planner.solve.solver import Solver
from planner.spec.choices import Aim, Constraint
from planner.spec.question import Question
from planner.spec.scenario import MAX_RATE, MAX_SPEED, MAX_USERS, MIN_RATE, MIN_SPEED
from planner.spec.workload import DEFAULT_THINK_TIME

Value = TypeVar("Value", int, float)

_RANGES: dict[Aim, tuple[float, float]] = {
    "users": (1, MAX_USERS),
    "people": (1, MAX_USERS),
    "rate": (MIN_RATE, MAX_RATE),
    "speed": (MIN_SPEED, MAX_SPEED),
}
# Values are searched to three significant digits, so a decade holds 900 of them.
_PER_DECADE = 900


def bisect(
    passes: Callable[[Value], bool],
    passing: Value,
    failing: Value,
    between: Callable[[Value, Value], Value],
) -> tuple[Value, Value]:
    """Narrows a passing and a failing value, until `between` them gives one of the two."""
    while (middle := between(passing, failing)) not in (passing, failing):
        passing, failing = (middle, failing) if passes(middle) else (passing, middle)
    return passing, failing


def last_passing(
    passes: Callable[[int], bool], low: int, high: int, guess: int | None = None, step: int = 1
) -> int:
    """The largest of low..high that passes, or low - 1 if none does.

    Every number below one that passes must pass too. With a `guess`, the answer is first bracketed
    by growing steps from there, which takes few tries if the guess is close.
    """
    passing, failing = low - 1, high + 1
    trial = passing if guess is None else min(max(guess, low), high)
    while passing < trial < failing:
        if passes(trial):
            passing, trial = trial, trial + step
        else:
            failing, trial = trial, trial - step
        step *= 4
    return bisect(passes, passing, failing, lambda a, b: (a + b) // 2)[0]


def value_at(index: int) -> float:
    """The values of three significant digits, numbered in order: 0 is 1.00, and 1 is 1.01."""
    decade, digits = divmod(index, _PER_DECADE)
    return float(f"{100 + digits}e{decade - 2}")


def index_of(value: float) -> int:
    decade = math.floor(math.log10(value))
    return decade * _PER_DECADE + round(value / 10.0 ** (decade - 2)) - 100


def _numbering(option: LimitOption) -> tuple[Callable[[int], float], Callable[[float], int]]:
    return (int, round) if option.is_whole else (value_at, index_of)


def rounded_down(value: float) -> float:
    """To three significant digits."""
    nearest = value_at(index_of(value))
    return nearest if nearest <= value else value_at(index_of(value) - 1)


def rounded_up(value: float) -> float:
    """To three significant digits."""
    nearest = value_at(index_of(value))
    return nearest if nearest >= value else value_at(index_of(value) + 1)


def nearest_feasible(
    has_plan: Callable[[Limits], bool], limits: Limits, name: Constraint
) -> float | None:
    """The value nearest to the limit's own that gives a plan; None if even the loosest does not."""
    option = option_for(limits, name)
    to_value, to_index = _numbering(option)
    start, end = to_index(option.value), to_index(option.loosest)
    looser = range(start, end + 1) if end >= start else range(start, end - 1, -1)

    def fails(steps: int) -> bool:
        return not has_plan(option.set_to(to_value(looser[steps])))

    if fails(len(looser) - 1):
        return None
    # Most answers are near, and a solve is quickest near its limit, so step outward from there.
    step = 8 if option.is_whole else _PER_DECADE // 4
    return to_value(looser[last_passing(fails, 0, len(looser) - 2, step, step) + 1])


def with_target(question: Question, aim: Aim, value: float | None) -> Question:
    """The question at this demand or speed; with None, at the least that can be asked."""
    value = value or _RANGES[aim][0]
    if aim == "speed":
        return question.with_targets(speed=value)
    demand: dict[str, float | None] = dict.fromkeys(["rate", "users", "people", "think_time"])
    demand[aim] = value if aim == "rate" else int(value)
    if aim == "people":
        demand["think_time"] = _think_time(question)
    return question.with_targets(**demand)


def _think_time(question: Question) -> float:
    service = question.service
    if service.targets.think_time is not None:
        return service.targets.think_time
    conversation = service.workload.conversation
    return conversation.think_time if conversation else DEFAULT_THINK_TIME


def at_minimum_target(question: Question, aim: Aim) -> Question:
    """The question at the least that can be asked, with no replica larger than all its GPUs."""
    small = {"largest_replica": question.service.targets.max_gpus}
    return with_target(question, aim, None).model_copy(update=small)


def maximized(question: Question, aim: Aim, timing: Timing) -> tuple[Solver, float | None]:
    """The question's solver, and its `highest` figure."""
    solver = Solver([at_minimum_target(question, aim)], timing)
    return solver, highest(solver, aim)


def highest(solver: Solver, aim: Aim, only: Only = ANY) -> float | None:
    """The most users or people, or the highest rate or speed, that has a plan; or None."""
    least = Limits.of(with_target(solver.question, aim, None))
    option = option_for(least, "speed" if aim == "speed" else "demand")
    to_value, to_index = _numbering(option)
    low, high = (to_index(end) for end in _RANGES[aim])

    presolve: Presolve = "cost bounds" if solver.question.presolve else "off"

    def has_plan(index: int) -> bool:
        return solver.has_plan(option.set_to(to_value(index)), only, presolve)

    def has_columns(index: int) -> bool:
        return len(within_caps(*solver.presolved(option.set_to(to_value(index)), only))) > 0

    guess = to_index(max(_first_guess(solver, aim, least, only), to_value(low)))
    if not (solver.question.mixes or least.requests):
        # Presolve alone gives an upper bound, which is nearly always the answer.
        guess = last_passing(has_columns, low, high, guess)
    found = last_passing(has_plan, low, high, guess)
    return to_value(found) if found >= low else None


def _first_guess(solver: Solver, aim: Aim, least: Limits, only: Only) -> float:
    """What one pool on all the GPUs of a type would reach."""
    if aim == "speed":
        return 1 / solver.least_time("tpot", only)
    points = solver.services[0].phases[0].points(least, only)
    replicas = solver.problem(least).gpus_allowed[points["gpu"]] // points["size"] - least.spares
    most = np.max(replicas / replicas_for_demand(least, points), initial=0)
    return float(most) * _RANGES[aim][0]
