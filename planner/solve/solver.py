"""Checked, costed plans for one question, under its own limits or others."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from planner import engines
from planner.physics.arrays import BoolArray
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.serving import Requests, serve
from planner.solve import check
from planner.solve.bounds import Bounds, Goal
from planner.solve.candidates import Candidates, spans_of
from planner.solve.costing import costed, empty_plan
from planner.solve.limits import Limits
from planner.solve.search import Choice, Search
from planner.solve.space import all_layouts, layouts_for
from planner.spec.choices import Constraint
from planner.spec.errors import InputError
from planner.spec.plan import Plan, Pool, Status
from planner.spec.question import Question

_TIES: tuple[Goal, ...] = ("gpus", "size", "latency")


class Solver:
    """Nothing leaves here that has not passed the independent check."""

    def __init__(self, question: Question, timing: Timing) -> None:
        self.layouts = layouts_for(question)
        if not len(self.layouts):
            raise InputError(f"no layout has these settings: {_usual_refusal(question)}")
        if timing.is_measured:
            self.layouts = _measured(self.layouts, question, timing)
        self.search = Search(Candidates(question, self.layouts, timing))
        self.timing = timing
        self.ask(question)

    def ask(self, question: Question) -> None:
        """Turn to another question that has the `same_curves`."""
        self.question, self.limits = question, Limits.of(question)
        self.search.candidates.set_prices(question)
        cost: Goal = "cost_per_hour" if self.limits.has_demand else "cost_per_token"
        self.cheapest: tuple[Goal, ...] = (cost, *_TIES)

    def plan(
        self,
        limits: Limits | None = None,
        goals: Sequence[Goal] | None = None,
        among: BoolArray | None = None,
        *,
        explain: bool = False,
    ) -> Plan | None:
        """The cheapest plan, unless other goals are given. `explain` adds what binds it."""
        limits = limits or self.limits
        choice = self.search.best(limits, goals or self.cheapest, among)
        if choice is None:
            return None
        pool = self._pool(choice, limits)
        if broken := check.broken(pool, limits):
            raise RuntimeError(f"the solver's answer fails the check of {broken}: {pool}")
        largest_batch, binds = self._ceiling(choice, limits) if explain else (None, ())
        plan = costed(self.question, pool, "optimal" if choice.proven else "feasible")
        return plan.model_copy(update={"largest_batch": largest_batch, "binds": binds})

    def empty_plan(self, status: Status) -> Plan:
        return empty_plan(self.question, status)

    def on_gpu(self, name: str) -> BoolArray:
        return self.layouts.per_gpu(lambda gpu: gpu.name == name)

    def _pool(self, choice: Choice, limits: Limits) -> Pool:
        role = self.question.service.workload.role
        deployment = self.layouts.deployment(choice.layout, role, choice.batch)
        return check.evaluate(self.question, deployment, choice.replicas, limits.rate, self.timing)

    def _ceiling(self, choice: Choice, limits: Limits) -> tuple[int, tuple[Constraint, ...]]:
        """How far the chosen layout's batch can grow, and the constraints that stop it there."""
        candidates = self.search.candidates
        own = limits.without(["demand", "stock", "budget"])
        searched = int(candidates.batch_limit[choice.layout])
        fits = int(candidates.batch_that_fits[choice.layout])
        batches = np.arange(choice.batch, max(min(searched, fits), choice.batch) + 1)
        points = candidates.timed(spans_of(np.full_like(batches, choice.layout), batches, batches))
        works = Bounds(candidates, own, points, batches).possible(points["cycle"])
        largest = int(batches[works].max(initial=choice.batch))
        if largest == searched:
            return largest, ()
        if limits.has_demand:
            # A cap on the batch binds only where it is what keeps one replica from being saved.
            fewer = replace(choice, batch=largest, replicas=choice.replicas - 1)
            if not fewer.replicas or "demand" not in check.broken(self._pool(fewer, own), limits):
                return largest, ()
        return largest, check.broken(self._pool(replace(choice, batch=largest + 1), own), own)


def same_curves(a: Question, b: Question) -> bool:
    """Whether two variations of a question differ only in their limits and prices."""

    def curves(q: Question) -> tuple[object, ...]:
        targets = q.service.targets
        margins = targets.confidence and (targets.confidence, bool(targets.rate))
        return q.service.workload, margins, [offer.gpu for offer in q.offers]

    return curves(a) == curves(b)


def _measured(layouts: Layouts, question: Question, timing: Timing) -> Layouts:
    """The layouts that the tables have times for."""
    requests = Requests.of(question.service.workload)
    known = ~np.isnan(serve(timing(layouts), requests, 1.0).cycle)
    if not known.any():
        # The plainest layout shows best what the tables lack.
        plain = np.argsort(layouts.tp * layouts.pp * layouts.expert_tp, kind="stable")[:1]
        serve(operators := timing(layouts.take(plain)), requests, 1.0)
        cause = f"no layout of {question.model.title} is in the tables: {operators.gaps[0]}."
        raise InputError(cause, option="kernels")
    return layouts.take(known)


def _usual_refusal(question: Question) -> str | None:
    """Why the layout that breaks the fewest rules would not start."""
    layouts, role = all_layouts(question), question.service.workload.role
    faults = sum(broken.astype(int) for broken, _ in engines.refusals(layouts, role))
    return engines.first_refusal(layouts, role, int(np.argmin(faults)))
