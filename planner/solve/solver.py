"""From a question to its cheapest plan: presolve, CP-SAT, and the independent check."""

import math
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from planner.physics.operators import Timing
from planner.solve import check, objectives
from planner.solve.columns import Columns, numbered_by_service
from planner.solve.constraints import with_shared
from planner.solve.cpsat import OutOfTimeError
from planner.solve.evaluate.costing import costed
from planner.solve.jobs import cheapest_job, total_cost
from planner.solve.limits import ANY, Limits, Only
from planner.solve.mixed_gpus import min_bill_mixed, mixing_counts
from planner.solve.model import Model
from planner.solve.no_demand import lowest_bill_near_best
from planner.solve.presolve.least_bills import LeastBills
from planner.solve.presolve.mixing import with_shares
from planner.solve.presolve.service import Service
from planner.solve.problem import Allocation, Clock, Presolve, Problem
from planner.solve.reuse import service_of
from planner.spec.base import Progress
from planner.spec.plan import Plan
from planner.spec.pool import Pool
from planner.spec.question import Question

# In CP-SAT's deterministic time, which is roughly seconds.
_SHORT_EFFORT = 0.2


def solve(questions: Sequence[Question], timing: Timing) -> Plan | None:
    """The cheapest plan for one service or a fleet, or None if there is none."""
    return Solver(questions, timing).answer()


class Solver:
    """Solves one question, and variations of it that reuse its timed layouts.

    `limits` are all those of a single service, or the shared ones of a fleet. Methods take other
    limits for a variation; the solver's own never change.
    """

    def __init__(
        self, questions: Sequence[Question], timing: Timing, progress: Progress | None = None
    ) -> None:
        self.timing, self.progress, self.is_fleet = timing, progress, len(questions) > 1
        services = [] if self.is_fleet else [service_of(questions[0], timing)]
        for done, question in enumerate(questions if self.is_fleet else (), start=1):
            services.append(Service(question, timing, in_fleet=True))
            if progress:
                progress(done, len(questions) + 1)
        self._start(services)

    def _start(self, services: Sequence[Service]) -> None:
        self.services = services
        self.questions = [service.question for service in services]
        self.question = self.questions[0]
        self._clock = Clock(self.question.time_limit)
        self._least_bills = LeastBills(self.question.offers)
        self._optima: dict[str, Allocation | None] = {}
        self._limits = Limits.of(self.question)
        if self.is_fleet:
            self._limits = with_shared(Limits(memory=False), self._limits)

    @property
    def limits(self) -> Limits:
        return self._limits

    def for_question(self, question: Question) -> "Solver":
        """The solver of a single service's question that differs only in its limits and prices."""
        other = copy(self)
        other._start([self.services[0].for_question(question)])
        return other

    def for_services(self, services: Sequence[int]) -> "Solver":
        """The solver of a part of the fleet. It shares the time that is left."""
        other = copy(self)
        other._start([self.services[service] for service in services])
        other._clock, other._limits = self._clock, self._limits
        return other

    def for_limits(self, limits: Limits) -> "Solver":
        other = copy(self)
        other._limits = limits
        return other

    def answer(self, only: Only = ANY) -> Plan | None:
        """The plan that the user asked for. CP-SAT chooses among all undominated columns, or with
        presolve off among all there are."""
        return self.plan(only=only, presolve=self.answer_presolve, explain=True)

    def plan(
        self,
        limits: Limits | None = None,
        only: Only = ANY,
        *,
        within: float | None = None,
        presolve: Presolve = "cost bounds",
        explain: bool = False,
    ) -> Plan | None:
        """The cheapest plan, checked and costed. `explain` adds what limits its batch.

        With no demand, it is the lowest bill whose cost per token is `within` a share of the
        least; by default, the question's share.
        """
        limits = limits or self.limits
        found = self._chosen(limits, only, within, presolve)
        return found and self.checked(found, limits, only, explain)

    def optimum(
        self, limits: Limits, only: Only = ANY, presolve: Presolve = "cost bounds"
    ) -> Allocation | None:
        """Minimises dollars an hour with a demand, total dollars for a batch job, and otherwise
        dollars a request. The result has not been checked."""
        key = repr((limits, only))
        if key not in self._optima or presolve != "cost bounds":
            problem, columns = self.presolved(limits, only, presolve)
            if limits.requests:
                self._optima[key] = cheapest_job(problem, columns)
            elif not problem.has_demand:
                self._optima[key] = objectives.min_cost_per_request(problem, columns)
            else:
                unmixed = objectives.min_bill(problem, columns)
                self._optima[key] = self._improved_by_mixing(problem, only, unmixed)
        return self._optima[key]

    def has_plan(
        self, limits: Limits | None = None, only: Only = ANY, presolve: Presolve = "cost bounds"
    ) -> bool:
        limits = limits or self.limits
        if limits.requests:
            return bool(cheapest_job(*self.presolved(limits, only), any_plan=True))
        # Aggregated pools come first, since disaggregated ones take longer to presolve.
        for split in (False, True) if only.split is None and not self.is_fleet else (only.split,):
            problem, columns = self.presolved(limits, replace(only, split=split), presolve)
            if objectives.min_bill(problem, objectives.single_replicas(columns), any_plan=True):
                return True
        return any(
            min_bill_mixed(problem, self.services, only, count, any_plan=True)
            for count in mixing_counts(self.questions, problem)
        )

    def short_search(self, limits: Limits, **settings: Any) -> Allocation | None:
        """The best plan that a little effort finds, for a fleet, whose proof could take minutes."""
        problem = self.problem(limits)
        count = next(iter(mixing_counts(self.questions, problem)), 0)
        return min_bill_mixed(problem, self.services, ANY, count, effort=_SHORT_EFFORT, **settings)

    def problem(self, limits: Limits, presolve: Presolve = "cost bounds") -> Problem:
        names = [question.service.name for question in self.questions]
        of_each = [limits]
        if self.is_fleet:
            of_each = [with_shared(Limits.of(question), limits) for question in self.questions]
        return Problem(
            names, of_each, self.question.offers, self._least_bills, self._clock, presolve
        )

    def presolved(
        self, limits: Limits, only: Only = ANY, presolve: Presolve = "cost bounds"
    ) -> tuple[Problem, Columns]:
        """The problem, and the pools that could each serve a phase of it alone."""
        problem = self.problem(limits, presolve)
        of_each = zip(self.services, problem.limits, strict=True)
        columns = [service.columns(limits, only, problem) for service, limits in of_each]
        return problem, numbered_by_service(columns)

    def checked(
        self, found: Allocation, limits: Limits, only: Only = ANY, explain: bool = False
    ) -> Plan:
        """The allocation as a plan, evaluated again by `check.py`, which shares no code with the
        model. One that broke a constraint would raise an error rather than be shown."""
        problem = self.problem(limits)
        columns, shares = found.pools, np.ones(len(found.pools))
        if problem.has_demand:
            columns, shares = with_shares(columns)
        pools: list[Pool] = []
        for index, service in enumerate(self.services):
            rows, its_limits = columns["service"] == index, problem.limits[index]
            settled = service.fastest(columns.compress(rows), shares[rows], its_limits, only)
            pools += check.joined([service.with_batch_limit(*pool, its_limits) for pool in settled])
        plan = costed(
            self.questions, pools, dict(limits.stock), "optimal" if found.proven else "feasible"
        )
        by_service = dict(zip(problem.services, problem.limits, strict=True))
        if broken := check.broken_by_plan(plan, by_service):
            raise RuntimeError(f"the solver's answer fails the check of {broken}: {plan.pools}")
        if not found.proven:
            value = self._objective_value(found, limits)
            lower_bound = plan.cost * min(found.bound / value, 1) if value else 0.0
            plan = plan.model_copy(update={"lower_bound": lower_bound})
        last, share = settled[-1]
        if explain and not self.is_fleet and share == 1:
            plan = plan.model_copy(update=service.phase_of(last).ceiling(last, limits)._asdict())
        return plan

    def cost(self, limits: Limits) -> float:
        """The value of `optimum`, in its own unit, for comparing one set of limits with another."""
        found = self.optimum(limits)
        return self._objective_value(found, limits) if found else math.inf

    def least_time(self, time: Literal["tpot", "ttft"], only: Only = ANY) -> float:
        """A lower bound on the TPOT or the TTFT of any plan of a single service."""
        other_phase = {"tpot": "prefill", "ttft": "decode"}[time]
        phases = (phase for phase in self.services[0].phases if phase.role != other_phase)
        return min(phase.least_time(time, self.limits, only) for phase in phases)

    def other_gpus(self, gpus: Collection[str]) -> Only:
        return Only(gpus=frozenset(offer.gpu.name for offer in self.question.offers) - set(gpus))

    def mps(self) -> str:
        """The model that chose the answer, with the bill as its objective."""
        presolve = self.answer_presolve
        if (found := self._chosen(self.limits, ANY, None, "cost bounds")) is None:
            raise RuntimeError("a question with no plan has no model to export")
        problem, columns = self.presolved(self.limits, ANY, presolve)
        for count in mixing_counts(self.questions, problem):
            # Mixed pools belong in the model even where none was chosen.
            mixed: Allocation | None = found
            if found.model_columns is None:
                below = found.cost * (1 + 1e-6)
                mixed = min_bill_mixed(problem, self.services, ANY, count, below, ties=False)
            if mixed and mixed.model_columns is not None:
                columns = mixed.model_columns
                break
        model = Model(problem, columns, lambda row: self.services[row["service"]].label(row))
        if not problem.has_demand:
            model.limit_cost_per_request(found.per_request)
        return model.program.mps("dollars per hour", model.bill)

    @property
    def answer_presolve(self) -> Presolve:
        return "dominance" if self.question.presolve else "off"

    def _chosen(
        self, limits: Limits, only: Only, within: float | None, presolve: Presolve
    ) -> Allocation | None:
        """The optimum; or with no demand, the lowest bill near it."""
        best = self.optimum(limits, only, presolve)
        if best is None or not best.proven or limits.requests or self.problem(limits).has_demand:
            return best
        return lowest_bill_near_best(self, best, limits, only, within, presolve)

    def _improved_by_mixing(
        self, problem: Problem, only: Only, found: Allocation | None
    ) -> Allocation | None:
        """`found` has one GPU type for each phase. It stands if the time runs out."""
        for count in mixing_counts(self.questions, problem):
            try:
                below = found and found.cost
                found = min_bill_mixed(problem, self.services, only, count, below=below) or found
            except OutOfTimeError as stop:
                if found is None:
                    raise
                return found._replace(bound=stop.bound, proven=False)
            if found:
                break
        return found

    def _objective_value(self, found: Allocation, limits: Limits) -> float:
        if limits.requests:
            return total_cost(found, limits)
        return found.cost if self.problem(limits).has_demand else found.per_request
