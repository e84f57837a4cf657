"""The two ways to size a schedule's hours: by the equations, or for a percentile by replay."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np

from planner.features.plan.long_traces import recounted
from planner.features.plan.tail_sizing import tail_plan
from planner.features.plan.trials import Counts, Trials
from planner.features.replay.playing import sampling
from planner.readers.traces.trace import Trace
from planner.solve import check
from planner.solve.columns import COLUMN, Columns, joined
from planner.solve.constraints import without
from planner.solve.evaluate.kept import widest
from planner.solve.schedule.model import Booking, cheapest_booking
from planner.solve.schedule.solver import ScheduleSolver
from planner.solve.schedule.week import Week
from planner.solve.solver import Solver
from planner.spec.base import Progress
from planner.spec.choices import ROLES
from planner.spec.plan import Plan, Tail
from planner.spec.pool import Pool
from planner.spec.question import Question

Requests = Callable[[Question], Trace]
"""Draws the requests to replay at a question's rate."""


class ByEquations:
    """The SLOs hold for the typical request, and the optimum is proven."""

    def __init__(self, solver: Solver, progress: Progress | None) -> None:
        self._solver, self._progress, self.designs = solver, progress, 0
        self.no_plan: Plan | None = None

    def cheapest(self, question: Question, week: Week) -> Booking | None:
        """`question` differs from the solver's only in its prices and its budget."""
        solver = ScheduleSolver(self._solver.for_question(question), week, self._progress)
        booking = solver.cheapest()
        self.designs = max(self.designs, solver.designs_solved)
        return booking

    def evaluate(self, columns: Columns, rate: float) -> tuple[Pool, ...]:
        service, limits = self._solver.services[0], replace(self._solver.limits, rate=rate)
        fastest = service.fastest(columns, np.ones(len(columns)), limits, None)
        return check.joined([service.with_batch_limit(*pool, limits) for pool in fastest])

    def finished(self, peak: Plan) -> Plan:
        return peak


class ByReplay:
    """Replays count the replicas of a few designs at each rate, and CP-SAT chooses among those."""

    def __init__(
        self, solver: Solver, week: Week, requests: Requests, progress: Progress | None
    ) -> None:
        self._solver, self._week, self._requests = solver, week, requests
        self._question = solver.question.with_targets(budget=None)
        self._progress, self._replays = progress, 0
        self._trials = cache(self._trials_at)
        for_peak = tail_plan(
            self._question, solver.timing, requests(self._question), self._share(0, 0.5)
        )
        self.no_plan = None if for_peak.pools else for_peak
        self._replays += for_peak.tail.replays if for_peak.tail else 0
        proposed = {tuple(counts): counts for counts in self._proposals(for_peak)}
        parts = pairwise(np.linspace(0.5, 1, len(proposed) + 1).tolist())
        each = (
            self._size(c, self._share(*p)) for c, p in zip(proposed.values(), parts, strict=True)
        )
        self._sized = [sized for sized in each if sized]
        self.designs = len(self._sized)

    def _proposals(self, for_peak: Plan) -> Iterator[Counts]:
        """The cheapest found for the peak, and the day's cheapest for the typical request."""
        if not for_peak.pools:
            return
        yield {p.at_limit.deployment: p.replicas - p.spare_replicas for p in for_peak.pools}
        typical, week = ByEquations(self._solver, None), self._week
        if booking := typical.cheapest(self._question, week):
            pools = typical.evaluate(booking.pools[week.rates.index(week.peak)], week.peak)
            limits, timing = self._solver.limits, self._solver.timing
            yield {
                widest(self._question, p, limits, timing): p.replicas - p.spare_replicas
                for p in pools
            }

    def _size(self, guess: Counts, progress: Progress | None) -> dict[float, Counts] | None:
        """Each level's replicas. Levels between two with the same counts are not replayed."""
        levels, sized = self._week.levels, dict[float, Counts]()

        def replay(rate: float, near: Counts, share: float) -> bool:
            scaled = {pool: math.ceil(replicas * share) for pool, replicas in near.items()}
            if counts := recounted(scaled, self._trials(rate)):
                sized[rate] = counts
            if progress:
                progress(len(sized), len(levels))
            return bool(counts)

        def fill(low: int, high: int) -> bool:
            if high - low < 2 or sized[levels[low]] == sized[levels[high]]:
                sized.update(dict.fromkeys(levels[low + 1 : high], sized[levels[high]]))
                return True
            rate, above = levels[middle := (low + high) // 2], levels[high]
            return (
                replay(rate, sized[above], rate / above)
                and fill(low, middle)
                and fill(middle, high)
            )

        peak, lowest = levels[-1], levels[0]
        if not (replay(peak, guess, 1) and replay(lowest, sized[peak], lowest / peak)):
            return None
        if not fill(0, len(levels) - 1):
            return None
        # Luck in one replay must not leave a busier hour with fewer replicas than a quieter one.
        for lower, rate in pairwise(levels):
            sized[rate] = {pool: max(n, sized[lower][pool]) for pool, n in sized[rate].items()}
        return sized

    def _trials_at(self, rate: float) -> Trials:
        question = self._question.with_targets(rate=rate)
        return Trials(question, self._solver.timing, self._requests(question), self._next_replay)

    def _next_replay(self) -> None:
        self._replays += 1

    def _share(self, start: float, end: float) -> Progress | None:
        """Progress within a part of the whole."""
        if (progress := self._progress) is None:
            return None
        return lambda done, total: progress(
            round(1000 * (start + (end - start) * done / total)), 1000
        )

    def cheapest(self, question: Question, week: Week) -> Booking | None:
        if not self._sized:
            return None
        solver = self._solver.for_question(question)
        problem = solver.problem(
            without(solver.limits, "memory", "speed", "first_token", "bandwidth")
        )
        pools = {
            rate: joined(*(self._columns(n, sized[rate]) for n, sized in enumerate(self._sized)))
            for rate in week.levels
        }
        return cheapest_booking(problem, week, pools)

    def _columns(self, design: int, counts: Counts) -> Columns:
        """Only what the model needs to rent them. `layout` numbers the design."""
        question, columns = self._question, np.zeros(len(counts), dtype=COLUMN)
        columns["role"] = [ROLES.index(pool.role) for pool in counts]
        columns["gpu"] = [question.offers.index(question.offer_of(pool)) for pool in counts]
        columns["size"] = [pool.tp * pool.dp * pool.pp for pool in counts]
        columns["replicas"] = columns["need"] = list(counts.values())
        columns["dp"] = columns["last"] = 1
        columns["layout"], columns["spares"] = design, question.service.targets.spares
        columns["pair_key"] = (design + 1) * (len(counts) > 1)
        return columns

    def evaluate(self, columns: Columns, rate: float) -> tuple[Pool, ...]:
        counts = self._sized[columns["layout"][0]][rate]
        spares = {ROLES[column["role"]]: int(column["spares"]) for column in columns}
        return tuple(
            pool.with_spares(spares[pool.role])
            for pool in self._trials(rate).at_planned_load(counts).pools
        )

    def finished(self, peak: Plan) -> Plan:
        counts = {p.at_limit.deployment: p.replicas - p.spare_replicas for p in peak.pools}
        seen = self._trials(self._week.peak).latencies(counts)
        tail = Tail(
            replayed=seen, replays=self._replays, for_mean=None, mean_replayed=None, extra_cost=None
        )
        return peak.model_copy(
            update={"tail": tail, "assumptions": (*peak.assumptions, *sampling(seen))}
        )
