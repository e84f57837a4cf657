"""The layouts that might serve a day, each with the fewest replicas for every hour."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from planner.physics.arrays import IntArray
from planner.solve.columns import NO_COLUMNS, Columns, replicas_needed, whole_pools
from planner.solve.constraints import satisfies, without
from planner.solve.limits import ANY, Limits, Only
from planner.solve.presolve.candidates import points_of, spans_of
from planner.solve.presolve.dominance import FewestReplicas, best_points
from planner.solve.presolve.phase import Phase
from planner.solve.solver import Solver
from planner.spec.units import MAX_GPUS

MOST_SEARCHES = 6
DECODE_SHARES = (0.02, 0.1, 0.3)
"""The shares of the TTFT that a decode pool may take. A schedule keeps one share all day."""


@dataclass(frozen=True)
class Sized:
    """One layout of a phase, with its pool in each hour."""

    kind: int
    """Prefill and decode pools pair up only if this is equal. An aggregated pool has 0."""
    pools: Columns

    @property
    def replicas(self) -> IntArray:
        return self.pools["replicas"].astype(np.int64)

    @property
    def gpu(self) -> int:
        return int(self.pools["gpu"][0])

    @property
    def size(self) -> int:
        return int(self.pools["size"][0])


def searched_rates(rates: Sequence[float]) -> tuple[float, ...]:
    """The rates at which layouts are searched: the lowest, the peak, and some between."""
    levels = sorted({rate for rate in rates if rate})
    picked = np.linspace(0, len(levels) - 1, min(len(levels), MOST_SEARCHES))
    return tuple(levels[round(index)] for index in picked)


def sized(solver: Solver, rates: Sequence[float], step: Callable[[], None]) -> Iterator[Sized]:
    """`step` is called after each phase."""
    limits, service = solver.limits, solver.services[0]
    for phase in service.phases:
        shares = DECODE_SHARES if limits.ttft and phase.question.is_phase else (None,)
        for number, share in enumerate(shares):
            of_phase = limits
            if share and limits.ttft:
                share = share if phase.role == "decode" else 1 - share
                of_phase = replace(limits, ttft=limits.ttft * share)
            for pools in _by_hour(phase, of_phase, _winners(phase, of_phase, rates), rates):
                kind = int(pools["pair_key"][0])
                yield Sized(kind and kind * len(DECODE_SHARES) + number, pools)
        step()
    if limits.ttft:
        # The peak's own pair divides the TTFT as the solver did. No budget applies to it
        # here, since it may be reserved.
        pair = solver.optimum(without(limits, "budget"), Only(split=True))
        for pool in pair.pools if pair else ():
            of_phase = replace(limits, ttft=pool["ttft"] + pool["wait"])
            for pools in _by_hour(service.phase_of(pool), of_phase, pool["layout"][None], rates):
                yield Sized(1, pools)


def _winners(phase: Phase, limits: Limits, rates: Sequence[float]) -> IntArray:
    """The layouts that presolve keeps at any of the searched rates."""
    # With no TTFT SLO, the same ones do at every rate.
    if not limits.ttft:
        return np.unique(phase.points(limits, ANY)["layout"])
    each = (replace(limits, rate=rate) for rate in searched_rates(rates))
    rules = (FewestReplicas(at_rate, phase.role, shares_ttft=False) for at_rate in each)
    found = (best_points(phase.tree, phase.among(ANY), rule) for rule in rules)
    return np.unique(np.concatenate([points["layout"] for points in found]))


def _by_hour(
    phase: Phase, limits: Limits, rows: IntArray, rates: Sequence[float]
) -> Iterator[Columns]:
    """For each layout that can serve the peak, its pools of the fewest replicas at any batch."""
    candidates = phase.candidates
    largest = np.minimum(candidates.batch_limit, candidates.batch_that_fits)[rows]
    spans, _ = points_of(spans_of(rows, np.ones_like(rows), largest))
    points = candidates.at(spans["layout"], spans["first"], max(rates))
    points = points.compress(satisfies(limits, points))
    points["spares"], fewest, possible = limits.spares, {0.0: NO_COLUMNS}, None
    for rate in sorted(set(rates) - {0.0}, reverse=True):
        points["rate"] = rate
        need = np.ceil(replicas_needed(limits, points, limits.ttft))
        order = np.lexsort((-points["first"], need, points["layout"]))
        best = order[np.unique(points["layout"][order], return_index=True)[1]]
        if possible is None:
            possible = need[best] * points["size"][best] <= MAX_GPUS
        fewest[rate] = whole_pools(points.take(best[possible]), need[best[possible]])
    fewest[0.0] = fewest[max(rates)].copy()
    fewest[0.0]["replicas"] = 0
    return iter(np.column_stack([fewest[rate] for rate in rates]))
