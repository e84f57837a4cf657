"""The best that any batch of a span can do. For a span of one batch, these bounds are exact.

A span's best case has the least of its times, and the seats of its last batch.
"""

from typing import Literal

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.physics.queueing import prompt_slot, rank_rate_within, seats_filled
from planner.solve.candidates import Candidates, Spans
from planner.solve.limits import TOLERANCE, Limits
from planner.spec.units import MAX_GPUS

Goal = Literal["cost_per_hour", "cost_per_token", "gpus", "size", "latency"]

SLACK = 1 + TOLERANCE


class Bounds:
    """Lower bounds for spans whose batches are cut off at `last`."""

    def __init__(self, candidates: Candidates, limits: Limits, spans: Spans, last: IntArray):
        self._candidates, self._limits, self._spans, self._last = candidates, limits, spans, last
        self._layout = np.ascontiguousarray(spans["layout"])
        self._dp = candidates.layouts.dp[self._layout]
        self.replicas = self._fewest_replicas()

    def goal(self, goal: Goal) -> FloatArray:
        candidates, spans, layout = self._candidates, self._spans, self._layout
        match goal:
            case "cost_per_hour":
                return self.replicas * candidates.replica_price.take(layout)
            case "cost_per_token":
                per_request = spans["cycle"] / (self._dp * self._last)
                return np.asarray(candidates.replica_price.take(layout) * per_request)
            case "gpus":
                return self.replicas * candidates.layouts.size.take(layout)
            case "size":
                return candidates.layouts.size.take(layout).astype(float)
            case "latency":
                return spans["ttft" if candidates.requests.role == "prefill" else "tpot"]

    def possible(self, longest_cycle: FloatArray) -> BoolArray:
        """Whether the best case keeps the limits, given the cycle at the span's far end."""
        limits, spans = self._limits, self._spans
        possible = self.goal("gpus") <= most_gpus(self._candidates, limits, self._layout)
        if limits.tpot:
            possible &= spans["tpot"] <= limits.tpot * SLACK
        if limits.ttft:
            possible &= spans["ttft"] <= limits.ttft * SLACK
        if limits.link_load:
            busy = np.maximum(spans["scale_up"], spans["network"])
            possible &= busy <= limits.link_load * SLACK * longest_cycle
        return possible

    def replicas_for_queue(self) -> FloatArray:
        """The replicas, in fractions, at which waiting uses up the first token's spare time."""
        limits, spans = self._limits, self._spans
        if not (limits.rate and limits.ttft):
            return np.zeros(len(spans))
        pp = self._candidates.layouts.pp[self._layout]
        slot = prompt_slot(spans["prefill"], spans["cycle"], self._last, pp)
        rate = rank_rate_within(limits.ttft * SLACK - spans["ttft"], slot, spans["prefill"])
        with np.errstate(divide="ignore"):
            return np.asarray(limits.rate / (rate * self._dp))

    def _fewest_replicas(self) -> FloatArray:
        limits = self._limits
        if not limits.has_demand:
            return np.ones(len(self._spans))
        seats = seats_needed(limits, self._spans)
        needed = np.maximum(seats / (self._dp * self._last), self.replicas_for_queue())
        return np.asarray(np.ceil(needed / SLACK))


def seats_needed(limits: Limits, spans: Spans) -> FloatArray:
    """Sequences that the whole pool must hold to carry the demand."""
    if limits.rate:
        return np.asarray(seats_filled(limits.rate, spans["cycle"], limits.headroom))
    return np.full(len(spans), float(limits.users or 0))


def most_gpus(candidates: Candidates, limits: Limits, layout: IntArray) -> FloatArray:
    """The most GPUs of each layout's type that stock and budget allow."""
    most = np.array([min(limits.most_gpus(g.name), MAX_GPUS) for g in candidates.layouts.gpus])
    if limits.budget:
        most = np.minimum(most, limits.budget * SLACK / candidates.prices)
    return most[candidates.layouts.gpu[layout]]
