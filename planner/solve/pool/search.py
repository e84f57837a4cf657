"""The best choice: screen, solve, and refine the model until its answer is exact."""

from collections.abc import Sequence

from planner.physics.arrays import BoolArray, FloatArray
from planner.solve.bounds import SLACK, Bounds, Goal
from planner.solve.candidates import Candidates, Choice
from planner.solve.limits import Limits
from planner.solve.pool import constraints, screen
from planner.solve.pool.model import PoolModel, Solution
from planner.solve.pool.pieces import Pieces
from planner.solve.tree import SpanTree


def best_choice(
    tree: SpanTree, limits: Limits, goals: Sequence[Goal], among: BoolArray | None, ceiling: float
) -> Choice | None:
    """The least in the first goal, with ties broken by the others; None if nothing works.

    An answer whose first goal is above `ceiling` may not be the best.
    """
    spans = screen.shortlist(tree, limits, goals, among, ceiling)
    if not len(spans):
        return None
    return optimise(tree.candidates, Pieces.of(tree.candidates, spans), limits, goals)


def optimise(
    candidates: Candidates, pieces: Pieces, limits: Limits, goals: Sequence[Goal]
) -> Choice | None:
    """Settle the goals in turn, each among the points that tie on those before it."""
    settled: dict[Goal, float] = {}
    choice: Choice | None = None
    turns: Sequence[Goal | None] = goals or (None,)
    for goal in turns:
        if choice is None or not _is_unbeatable(candidates, pieces, limits, goal, choice):
            pieces, solution = _exact_optimum(candidates, pieces, limits, settled, goal)
            if solution is None:
                return None
            point = pieces.points[solution.point]
            proven = solution.proven and (choice is None or choice.proven)
            choice = Choice(int(point["layout"]), int(point["first"]), solution.replicas, proven)
        if goal:
            values, settled[goal] = _values(candidates, pieces, limits, goal, choice)
            pieces = pieces.keep(pieces.least(values) <= settled[goal] * SLACK)
    return choice


def _exact_optimum(
    candidates: Candidates,
    pieces: Pieces,
    limits: Limits,
    settled: dict[Goal, float],
    goal: Goal | None,
) -> tuple[Pieces, Solution | None]:
    """Solve, cut the pieces at the answer, and solve again, until the answer is exact.

    The model is a relaxation, so nothing beats its optimum. When that lies on a piece of one
    batch it is also exact, and so it is the optimum of the exact equations.
    """
    solution = None
    while True:
        pool = PoolModel(candidates, pieces, limits)
        for constrain in constraints.CONSTRAINTS:
            constrain(pool)
        for earlier, value in settled.items():
            pool.hold(earlier, value)
        solution = pool.solve(goal, hint=solution)
        if solution is None or pieces.widths[pieces.holding(solution.point)] == 1:
            return pieces, solution
        pieces = pieces.isolate(solution.point)


def _is_unbeatable(
    candidates: Candidates, pieces: Pieces, limits: Limits, goal: Goal | None, choice: Choice
) -> bool:
    """Whether a tie-break needs no solve, because no point that is left could do better."""
    if goal is None:
        return True
    values, own = _values(candidates, pieces, limits, goal, choice)
    return bool(own <= values.min() * SLACK)


def _values(
    candidates: Candidates, pieces: Pieces, limits: Limits, goal: Goal, choice: Choice
) -> tuple[FloatArray, float]:
    """The goal at every point, and at the choice."""
    points = pieces.points
    values = Bounds(candidates, limits, points, points["first"]).goal(goal)
    chosen = (points["layout"] == choice.layout) & (points["first"] == choice.batch)
    return values, float(values[chosen][0])
