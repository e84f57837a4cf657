"""From a question and its week to the cheapest booking: presolve, and CP-SAT on what is left."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from planner.solve.columns import Columns, joined, replicas_for_demand
from planner.solve.constraints import SHARED, without
from planner.solve.cpsat import OutOfTimeError
from planner.solve.limits import ANY
from planner.solve.presolve.dominance import best_points
from planner.solve.schedule.designs import CheaperDay, Designs, LeastDays, designs_of, pools_of
from planner.solve.schedule.model import CHEAPER, Booking, cheapest_booking
from planner.solve.schedule.week import Week
from planner.solve.solver import Solver
from planner.spec.base import Progress

# The best design is nearly always among the first few, and its bill then rules out most others.
_FIRST_DESIGNS, _GROWTH = 2, 4


class ScheduleSolver:
    """`solver` is that of the question at the week's peak."""

    def __init__(self, solver: Solver, week: Week, progress: Progress | None = None) -> None:
        self._solver, self._week, self._progress = solver, week, progress
        self._limits, self._problem = solver.limits, solver.problem(solver.limits)
        self._least_days = LeastDays(self._problem, week)
        self._best: Booking | None = None
        self.designs_solved = 0

    def cheapest(self) -> Booking | None:
        """If the time runs out, the best so far, which is not `proven`."""
        try:
            for done, points in enumerate(self._points()):
                if self._progress:
                    self._progress(done, 3)
                for designs in designs_of(points, self._limits):
                    self._improve(designs)
        except OutOfTimeError:
            if self._best is None:
                raise
            return self._best._replace(proven=False)
        return self._best

    @property
    def _ceiling(self) -> float:
        return self._best.cost * CHEAPER if self._best else math.inf

    def _points(self) -> Iterator[Columns]:
        """The peak's own plan, then all that presolve keeps for it, then what only quieter hours
        could favour. Only an aggregated pool with a TTFT SLO has any of the last."""
        limits, phases = self._limits, self._solver.services[0].phases
        if (peak := self._solver.optimum(without(limits, "budget"))) is None:
            return
        yield peak.pools
        yield joined(*(phase.points(without(limits, *SHARED), ANY) for phase in phases))
        if limits.ttft and len(self._week.levels) > 1 and not phases[0].question.is_phase:
            rule = CheaperDay(replace(limits, spares=0), self._least_days, self._ceiling)
            points = best_points(phases[0].tree, phases[0].among(ANY), rule)
            yield phases[0].candidates.with_memory(points)

    def _improve(self, designs: Designs) -> None:
        rows = np.flatnonzero(self._least_days.roughly(designs) < self._ceiling)
        if not len(rows):
            return
        # Of designs that take the same GPUs in every hour, the one with the most room is kept.
        lead = designs.lead.take(rows)
        load = replicas_for_demand(self._limits, lead, self._week.peak) * lead["size"]
        designs = designs.take(rows[np.argsort(load, kind="stable")])
        least, is_first = self._least_days.closely(designs)
        rows = np.lexsort((designs.lead["size"], least))
        rows, count = rows[is_first[rows]], _FIRST_DESIGNS
        while len(rows := rows[least[rows] < self._ceiling]):
            self._solve(designs.take(rows[:count]))
            rows, count = rows[count:], count * _GROWTH

    def _solve(self, designs: Designs) -> None:
        pools = {rate: pools_of(designs, self._limits, rate) for rate in self._week.levels}
        self.designs_solved += len(designs.lead)
        below = self._best and self._best.cost
        self._best = cheapest_booking(self._problem, self._week, pools, below) or self._best
        if self._best and not self._best.proven:
            raise OutOfTimeError
