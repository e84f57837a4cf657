"""The most users, requests a second or tokens a second that have a plan."""

from collections.abc import Callable

import numpy as np

from planner.physics.operators import Timing
from planner.solve.columns import replicas_for_demand
from planner.solve.constraints import relaxing
from planner.solve.explain.relaxing import digits_of, notch_of
from planner.solve.limits import ANY, Limits, Only
from planner.solve.solver import Solver
from planner.solve.widening import searched
from planner.spec.choices import Aim
from planner.spec.question import Question
from planner.spec.scenario import MAX_RATE, MAX_SPEED, MAX_USERS, MIN_RATE, MIN_SPEED

_RANGES: dict[Aim, tuple[float, float]] = {
    "users": (1, MAX_USERS),
    "rate": (MIN_RATE, MAX_RATE),
    "speed": (MIN_SPEED, MAX_SPEED),
}


def last_passing(
    passes: Callable[[int], bool], low: int, high: int, guess: int | None = None, step: int = 1
) -> int:
    """Bisect for the largest of low..high that passes, or low - 1 if none does.

    Every number below one that passes must pass too. With a `guess`, the answer is first bracketed
    by growing steps from there, which takes few tries if the guess is close.
    """
    passing, failing = low - 1, high + 1
    trial = None if guess is None else min(max(guess, low), high)
    while failing - passing > 1:
        if trial is None or not passing < trial < failing:
            trial, step = (passing + failing) // 2, 0
        if passes(trial):
            passing, trial = trial, trial + step
        else:
            failing, trial = trial, trial - step
        step *= 4
    return passing


def aimed(question: Question, aim: Aim, value: float | None) -> Question:
    """The question at this figure; with None, at the least that can be asked."""
    value = value or _RANGES[aim][0]
    rivals = {} if aim == "speed" else {"rate": None, "users": None}
    return question.with_targets(**rivals | {aim: int(value) if aim == "users" else value})


def at_least(question: Question, aim: Aim) -> Question:
    """The question at the least that can be asked, with no replica larger than all its GPUs."""
    small = {"largest_replica": question.service.targets.max_gpus}
    return aimed(question, aim, None).model_copy(update=small)


def maximized(question: Question, aim: Aim, timing: Timing) -> tuple[Solver, float | None]:
    """The `highest` figure in the default space, and the solver of that space."""
    return searched([at_least(question, aim)], timing, lambda solver: highest(solver, aim))


def highest(solver: Solver, aim: Aim, only: Only = ANY) -> float | None:
    """Users are whole, and the others have three digits. None if nothing has a plan."""
    least = Limits.of(aimed(solver.question, aim, None))
    option = relaxing(least, "speed" if aim == "speed" else "demand")
    value_at, notch = (int, round) if option.whole else (digits_of, notch_of)
    low, high = (notch(value) for value in _RANGES[aim])

    def passes(test: Callable[[Limits, Only], bool]) -> Callable[[int], bool]:
        return lambda at: test(option.set_to(value_at(at)), only)

    guess = notch(max(_guess(solver, aim, least, only), value_at(low)))
    # The bound needs no model, and is nearly always met.
    found = last_passing(passes(solver.may_have_plan), low, high, guess)
    found = last_passing(passes(solver.has_plan), low, found, found)
    return value_at(found) if found >= low else None


def _guess(solver: Solver, aim: Aim, least: Limits, only: Only) -> float:
    """Where the search starts: what one pool on all the GPUs of a type would reach."""
    if aim == "speed":
        return 1 / solver.least_time("tpot", only)
    points = solver.services[0].phases[0].points(least, only)
    replicas = solver.room(least)[points["gpu"]] // points["size"] - least.spares
    each = 1 / replicas_for_demand(least, points)
    return float(np.max(replicas * each, initial=0)) * _RANGES[aim][0]
