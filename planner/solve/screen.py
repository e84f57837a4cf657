"""Exact dominance: drop the spans of batches whose best case loses to a plan that is known."""

from collections.abc import Sequence

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.solve.bounds import SLACK, Bounds, Goal, most_gpus
from planner.solve.candidates import Candidates, Spans, spans_of
from planner.solve.limits import Limits

SHORTLIST = 24
"""Screening stops when this few spans are left, and CP-SAT decides among them."""

# Over spans narrower than this, last over first, straight lines follow the curves closely.
_NARROW = 1.25
# Timing this few spans costs little more than timing one, so they are quartered.
_FEW = 1000


class Screen:
    """A tree of ever narrower spans for each layout. It grows on demand and serves every search."""

    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        # Where no time falls as the batch grows, a span's best times are those of its first batch.
        self._times_rise = not candidates.timing.is_measured
        count = len(candidates.layouts)
        self._roots = np.arange(count)
        self._spans = spans_of(self._roots, np.ones(count, dtype=np.int64), candidates.batch_limit)
        self._left_half = np.full(count, -1)
        self._following = np.full(count, -1)
        self._used = count

    def shortlist(self, limits: Limits, goals: Sequence[Goal], among: BoolArray | None) -> Spans:
        """Spans among which the best plan lies. With no goals, any plan is the best."""
        candidates = self._candidates
        nodes = self._roots if among is None else self._roots[among]
        nodes = nodes[candidates.layouts.size[nodes] <= most_gpus(candidates, limits, nodes)]
        best: list[float] | None = None
        while True:
            nodes, spans, last = self._timed(nodes, limits)
            firsts = spans if self._times_rise else candidates.timed(spans.copy())
            at_first = Bounds(candidates, limits, firsts, spans["first"])
            works = at_first.possible(firsts["cycle"])
            if works.any():
                if not goals:
                    witness = spans.take([works.argmax()])
                    witness["last"] = witness["first"]
                    return witness
                found = _least([at_first.goal(goal)[works] for goal in goals])
                best = found if best is None else min(best, found)

            bounds = Bounds(candidates, limits, spans, last)
            alive = bounds.possible(self._longest_cycle(nodes, spans))
            if best is not None:
                alive &= ~_worse([bounds.goal(goal) for goal in goals], best)
            nodes, spans = nodes[alive], spans.compress(alive)

            widest = spans["first"] * (1 if len(nodes) > SHORTLIST else _NARROW)
            wide = spans["last"] > widest
            if not wide.any():
                return spans
            halves = self._halves(nodes[wide])
            if len(halves) < _FEW:
                still = self._spans["last"][halves] > self._spans["first"][halves]
                halves = np.concatenate([halves[~still], self._halves(halves[still])])
            nodes = np.concatenate([nodes[~wide], halves])

    def _timed(self, nodes: IntArray, limits: Limits) -> tuple[IntArray, Spans, IntArray]:
        """The nodes whose first batch fits, their spans, and the last batch of each that fits."""
        # For records, take, put and compress are several times faster than indexing.
        spans = self._spans.take(nodes)
        last = spans["last"]
        if limits.memory:
            last = np.minimum(last, self._candidates.batch_that_fits[spans["layout"]])
            fits = spans["first"] <= last
            nodes, spans, last = nodes[fits], spans.compress(fits), last[fits]
        if len(new := np.flatnonzero(np.isinf(spans["cycle"]))):
            timed = self._candidates.best_case(spans.take(new))
            spans.put(new, timed)
            self._spans.put(nodes[new], timed)
        return nodes, spans, last

    def _longest_cycle(self, nodes: IntArray, spans: Spans) -> FloatArray:
        following = self._following[nodes]
        known = (following >= 0) & self._times_rise
        beyond = np.where(known, self._spans["cycle"][following], np.inf)
        return np.where(spans["first"] == spans["last"], spans["cycle"], beyond)

    def _halves(self, nodes: IntArray) -> IntArray:
        """Cut at the geometric middle, so that both halves bound a cost equally well."""
        whole = nodes[self._left_half[nodes] < 0]
        left = self._allocate(2 * len(whole))[::2]
        spans = self._spans.take(whole)
        first, last = spans["first"], spans["last"]
        middle = np.clip(np.rint(np.sqrt(first * (last + 1))).astype(np.int64), first + 1, last)
        self._spans.put(left + 1, spans_of(spans["layout"], middle, last))
        spans["last"] = middle - 1
        if not self._times_rise:
            spans["cycle"] = np.inf
        self._spans.put(left, spans)
        self._following[left], self._following[left + 1] = left + 1, self._following[whole]
        self._left_half[whole] = left
        self._left_half[left] = self._left_half[left + 1] = -1
        return np.concatenate([self._left_half[nodes], self._left_half[nodes] + 1])

    def _allocate(self, count: int) -> IntArray:
        start, self._used = self._used, self._used + count
        if self._used > len(self._spans):
            for column in (self._spans, self._left_half, self._following):
                column.resize(self._used * 5 // 4, refcheck=False)
        return np.arange(start, self._used)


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
