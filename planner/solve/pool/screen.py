"""Exact dominance: drop the spans of batches whose best case loses to a plan that is known."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray
from planner.solve.bounds import SLACK, Bounds, Goal, most_gpus
from planner.solve.candidates import Spans
from planner.solve.limits import Limits
from planner.solve.tree import SpanTree

SHORTLIST = 24
"""Screening stops when this few spans are left, and CP-SAT decides among them."""

# Over spans narrower than this, last over first, straight lines follow the curves closely.
_NARROW = 1.25


def shortlist(
    tree: SpanTree, limits: Limits, goals: Sequence[Goal], among: BoolArray | None, ceiling: float
) -> Spans:
    """Spans among which the best plan lies. With no goals, any plan is the best.

    A plan whose first goal is above `ceiling` is not wanted.
    """
    candidates = tree.candidates
    nodes = tree.roots if among is None else tree.roots[among]
    nodes = nodes[candidates.layouts.size[nodes] <= most_gpus(candidates, limits, nodes)]
    best = [ceiling, *[np.inf] * (len(goals) - 1)][: len(goals)]
    while True:
        nodes, spans, last = tree.timed(nodes, limits)
        if goals and goals[0] == "cost_per_hour" and limits.ttft:
            # Most spans lose even with no queue, whose replicas are slow to work out.
            least = Bounds(candidates, replace(limits, ttft=None), spans, last).goal(goals[0])
            kept = least <= best[0] * SLACK
            nodes, spans, last = nodes[kept], spans.compress(kept), last[kept]
        firsts = tree.at_first(spans)
        at_first = Bounds(candidates, limits, firsts, spans["first"])
        works = at_first.possible(firsts["cycle"])
        if works.any():
            if not goals:
                witness = spans.take([works.argmax()])
                witness["last"] = witness["first"]
                return witness
            found = _least([at_first.goal(goal)[works] for goal in goals])
            best = min(best, found)

        bounds = Bounds(candidates, limits, spans, last)
        alive = bounds.possible(tree.longest_cycle(nodes, spans))
        if goals:
            alive &= ~_worse([bounds.goal(goal) for goal in goals], best)
        nodes, spans = nodes[alive], spans.compress(alive)

        widest = spans["first"] * (1 if len(nodes) > SHORTLIST else _NARROW)
        wide = spans["last"] > widest
        if not wide.any():
            return spans
        nodes = np.concatenate([nodes[~wide], tree.narrower(nodes[wide])])


def _least(goals: Sequence[FloatArray]) -> list[float]:
    """The first row in the order of the goals."""
    rows = np.arange(len(goals[0]))
    for values in goals:
        rows = rows[values[rows] <= values[rows].min() * SLACK]
    return [float(values[rows[0]]) for values in goals]


def _worse(goals: Sequence[FloatArray], best: Sequence[float]) -> BoolArray:
    """Rows that lose to `best` on the first goal on which they differ from it."""
    worse, tied = np.zeros(len(goals[0]), dtype=bool), np.ones(len(goals[0]), dtype=bool)
    for values, value in zip(goals, best, strict=True):
        worse |= tied & (values > value * SLACK)
        tied &= values >= value / SLACK
    return worse
