"""The solver's step times for one layout, tabulated once so that a replay can look them up."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from planner.physics.arrays import FloatArray, one
from planner.physics.layouts import Layouts, decodes_eagerly
from planner.physics.load import Load
from planner.physics.operators import Timing
from planner.physics.serving import Requests, plain_load
from planner.physics.step import Step, launched, step_on_gpu

_KNOTS_PER_DOUBLING = 2


class StepTimes(Protocol):
    """Seconds of a step, by the sequences of its busiest rank and their mean context."""

    def plain(self, sequences: int, context: float) -> float: ...

    def with_prompts(
        self, sequences: int, context: float, tokens: float, position: float, share: float
    ) -> float:
        """With prefill of `tokens` at a mean `position`. The mean rank has `share` as many."""


class StepTable:
    """Implements `StepTimes` by interpolation: a decoding step, plus what its prompts add."""

    def __init__(
        self,
        layouts: Layouts,
        timing: Timing,
        requests: Requests,
        concurrency: int,
        slowdown: float = 1,
    ) -> None:
        self._layouts, self._timing, self._slowdown = layouts, timing, slowdown
        self._requests = replace(requests, role="decode")
        self._eager = one(timing(layouts).eager_time())
        self._has_graphs = not decodes_eagerly(layouts, requests.role)[0]
        counts, every = _knots(1, concurrency), np.arange(1.0, concurrency + 1)
        self._contexts = _knots(1, layouts.model.max_context)
        count, context = _grid(counts, self._contexts)
        plain = self._timed(self._decoding(count, context)).time.reshape(len(counts), -1)
        self._plain = [[0.0] * len(self._contexts), *_filled(plain, counts, every).tolist()]
        if requests.role != "decode":
            self._tabulate_prompts(counts, every, int(layouts.step_tokens(requests.role)[0]))

    def plain(self, sequences: int, context: float) -> float:
        on_gpu = _along(self._contexts, self._plain[sequences], context)
        step = on_gpu if self._has_graphs else float(launched(on_gpu, self._eager))
        return step * self._slowdown

    def with_prompts(
        self, sequences: int, context: float, tokens: float, position: float, share: float
    ) -> float:
        by_share = self._added[sequences]
        added = _along(self._tokens, by_share[-1], tokens)
        if share < 1:
            above = min(max(bisect(self._shares, share), 1), len(by_share) - 1)
            ends = [_along(self._tokens, by_share[i], tokens) for i in (above - 1, above)]
            added = _along(self._shares[above - 1 : above + 1], ends, share)
        added += tokens * _along(self._contexts, self._attending, position)
        on_gpu = _along(self._contexts, self._plain[sequences], context) + added
        return float(launched(on_gpu, self._eager)) * self._slowdown

    def _tabulate_prompts(self, counts: list[float], every: FloatArray, budget: int) -> None:
        requests, ranks = self._requests, int(self._layouts.in_step[0])
        self._tokens = _knots(1, budget)
        self._shares = sorted({min(2**power / ranks, 1.0) for power in range(12)})
        count, share, tokens = _grid([0, *counts], self._shares, self._tokens)
        decoding = self._decoding(count, np.full(len(count), requests.context))
        mixed = replace(requests.with_prompts(decoding, tokens), prompt_share=share)
        added = self._timed(mixed).time - self._timed(decoding).time * (count > 0)
        added = added.reshape(len(counts) + 1, -1)
        added = np.vstack([added[:1], _filled(added[1:], counts, every)])
        self._added = added.reshape(len(added), len(self._shares), -1).tolist()

        # Those times are for the mean prompt. A token at a later position attends to more.
        position = np.array(self._contexts)
        many = np.full(len(position), float(budget))
        there = Load(prompt_tokens=many, prompt_length=position + 1, prompt_start=position)
        usual = requests.with_prompts(Load(), many)
        at_position, mean = (self._timed(load).shares["attention"] for load in (there, usual))
        self._attending = (np.asarray(at_position - mean) / budget).tolist()

    def _decoding(self, count: FloatArray, context: FloatArray) -> Load:
        load = plain_load(self._layouts, replace(self._requests, context=context), count)
        return replace(load, sequences=load.sequences * (count > 0))

    def _timed(self, load: Load) -> Step:
        rows = np.zeros(np.size(load.tokens), dtype=np.int64)
        return step_on_gpu(self._timing(self._layouts.take(rows)), load)


def _knots(first: int, last: int) -> list[float]:
    last = max(last, first + 1)
    count = int(np.log2(last / first) * _KNOTS_PER_DOUBLING) + 2
    return [float(knot) for knot in np.unique(np.rint(np.geomspace(first, last, count)))]


def _grid(*axes: Sequence[float]) -> list[FloatArray]:
    return [axis.ravel().astype(float) for axis in np.meshgrid(*axes, indexing="ij")]


def _filled(rows: FloatArray, knots: list[float], wanted: FloatArray) -> FloatArray:
    return np.column_stack([np.interp(wanted, knots, column) for column in rows.T])


def _along(knots: list[float], values: list[float], at: float) -> float:
    """np.interp for one point, but several times faster, and extrapolating past the ends."""
    above = bisect(knots, at, 1, len(knots) - 1)
    low, start = values[above - 1], knots[above - 1]
    return low + (values[above] - low) * (at - start) / (knots[above] - start)
