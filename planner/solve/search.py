"""The best choice: screen, solve, and refine the model until its answer is exact."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import BoolArray
from planner.solve import constraints
from planner.solve.bounds import SLACK, Bounds, Goal
from planner.solve.candidates import Candidates
from planner.solve.limits import Limits
from planner.solve.pieces import Pieces
from planner.solve.pool import PoolModel, Solution
from planner.solve.screen import Screen


@dataclass(frozen=True)
class Choice:
    """`layout` is a row of the candidates."""

    layout: int
    batch: int
    replicas: int
    proven: bool


class Search:
    """Answers any number of questions about the same candidates."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self._screen = Screen(candidates)

    def best(
        self, limits: Limits, goals: Sequence[Goal], among: BoolArray | None = None
    ) -> Choice | None:
        """The least in the first goal, with ties broken by the others; None if nothing works."""
        spans = self._screen.shortlist(limits, goals, among)
        if not len(spans):
            return None
        return optimise(self.candidates, Pieces.of(self.candidates, spans), limits, goals)

    def has_plan(self, limits: Limits) -> bool:
        return self.best(limits, goals=()) is not None


def optimise(
    candidates: Candidates, pieces: Pieces, limits: Limits, goals: Sequence[Goal]
) -> Choice | None:
    """Settle the goals in turn.

    The model is a relaxation, so nothing beats its optimum. When that lies on a piece of one
    batch it is also exact, and so it is the optimum of the exact equations.
    """
    settled: dict[Goal, float] = {}
    proven = True
    turns: Sequence[Goal | None] = goals or (None,)
    for goal in turns:
        while True:
            solution = _pool(candidates, pieces, limits, settled).solve(goal)
            if solution is None:
                return None
            if pieces.widths[solution.piece] == 1:
                break
            pieces = pieces.isolate(solution.point)
        proven &= solution.proven
        point = pieces.points[solution.point]
        choice = Choice(int(point["layout"]), int(point["first"]), solution.replicas, proven)
        if goal:
            settled[goal], pieces = _settle(candidates, pieces, limits, goal, solution)
        if len(pieces.points) == 1 and not limits.has_demand:
            break
    return choice


def _pool(
    candidates: Candidates, pieces: Pieces, limits: Limits, settled: dict[Goal, float]
) -> PoolModel:
    pool = PoolModel(candidates, pieces, limits)
    for constrain in constraints.CONSTRAINTS:
        constrain(pool)
    for goal, value in settled.items():
        pool.hold(goal, value)
    return pool


def _settle(
    candidates: Candidates, pieces: Pieces, limits: Limits, goal: Goal, solution: Solution
) -> tuple[float, Pieces]:
    """The goal's best value, and the pieces that might tie with it."""
    values = Bounds(candidates, limits, pieces.points, pieces.points["first"]).goal(goal)
    best = float(values[solution.point])
    return best, pieces.keep(np.asarray(pieces.least(values) <= best * SLACK))
