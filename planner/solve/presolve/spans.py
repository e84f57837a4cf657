"""A binary tree of each layout's batch sizes. A node is timed when a search first reaches it."""

import numpy as np

from planner.physics.arrays import IntArray
from planner.solve.columns import Columns
from planner.solve.presolve.candidates import Candidates, spans_of

# Timing this few spans costs little more than timing one, so they are cut further at once.
_FEW = 700
_EXTRA_CUTS = 4


class SpanTree:
    """A node is a span of batches, known by its index. Root i spans all those of layout i."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        # Where no time falls as the batch grows, a span's best times are those of its first batch.
        self._times_rise = not candidates.timing.is_measured
        count = len(candidates.layouts)
        self.roots = np.arange(count)
        self._spans = spans_of(self.roots, np.ones(count, dtype=np.int64), candidates.batch_limit)
        self._left_half = np.full(count, -1, dtype=np.int32)
        self._following = np.full(count, -1, dtype=np.int32)
        self._used = count

    def at_first(self, spans: Columns) -> Columns:
        """The first batch of each span, with its exact times."""
        if not self._times_rise:
            return self.candidates.at(spans["layout"], spans["first"], spans["rate"])
        points = spans.copy()
        points["last"], points["longest_cycle"] = spans["first"], spans["cycle"]
        return points

    def narrower(self, nodes: IntArray) -> IntArray:
        """The children of these nodes."""
        for cut in range(1 + _EXTRA_CUTS):
            wide = self._spans["last"][nodes] > self._spans["first"][nodes]
            if (cut and len(nodes) >= _FEW) or not wide.any():
                break
            nodes = np.concatenate([nodes[~wide], self._halves(nodes[wide])])
        return nodes

    def timed(self, nodes: IntArray, fitting: bool) -> tuple[IntArray, Columns]:
        """The nodes with their spans. With `fitting`, these end where memory does."""
        # For records, take, put and compress are several times faster than indexing.
        spans = self._spans.take(nodes)
        last = spans["last"]
        if fitting:
            last = np.minimum(last, self.candidates.batch_that_fits[spans["layout"]])
            fits = spans["first"] <= last
            nodes, spans, last = nodes[fits], spans.compress(fits), last[fits]
        if len(new := np.flatnonzero(np.isinf(spans["cycle"]))):
            timed = self.candidates.best_case(spans.take(new))
            spans.put(new, timed)
            self._spans.put(nodes[new], timed)
        columns, following = self.candidates.described(spans), self._following[nodes]
        known = (following >= 0) & self._times_rise
        beyond = np.where(known, self._spans["cycle"][following], np.inf)
        columns["last"] = last
        columns["longest_cycle"] = np.where(spans["first"] == spans["last"], spans["cycle"], beyond)
        return nodes, columns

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
