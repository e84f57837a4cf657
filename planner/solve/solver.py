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
from planner.solve.limits import Limits
from planner.solve.search import Choice, Search
from planner.solve.space import all_layouts, layouts_for
from planner.spec.choices import Constraint
from planner.spec.deployment import Range
from planner.spec.errors import InputError
from planner.spec.plan import Plan, Pool, Status
from planner.spec.question import Question
from planner.spec.units import HOUR, MILLION, MILLISECOND

_TIES: tuple[Goal, ...] = ("gpus", "size", "latency")


class Solver:
    """Nothing leaves here that has not passed the independent check."""

    def __init__(self, question: Question, timing: Timing) -> None:
        self.question, self.limits = question, Limits.of(question)
        self.layouts = layouts_for(question)
        if not len(self.layouts):
            raise InputError(f"no layout has these settings: {_usual_refusal(question)}")
        if timing.is_measured:
            self.layouts = _measured(self.layouts, question, timing)
        self.search = Search(Candidates(question, self.layouts, timing))
        cost: Goal = "cost_per_hour" if self.limits.has_demand else "cost_per_token"
        self.cheapest: tuple[Goal, ...] = (cost, *_TIES)
        self.timing = timing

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
        tokens_per_hour = self._tokens_per_second(pool) * HOUR
        gpu_hours = pool.gpus / tokens_per_hour * MILLION
        largest_batch, binds = self._ceiling(choice, limits) if explain else (None, ())
        costs = {
            "cost_per_hour": pool.price and round(pool.price * pool.gpus, 10),
            "cost_per_million_tokens": pool.price and pool.price * gpu_hours,
            "gpu_hours_per_million_tokens": gpu_hours,
        }
        tpot_ms = pool.assured.tpot_ms
        return self.empty_plan("optimal" if choice.proven else "feasible").model_copy(
            update={
                **costs,
                "gpus": pool.gpus,
                "speed": tpot_ms and 1 / (tpot_ms * MILLISECOND),
                "ranges": _cost_ranges(costs, pool, limits),
                "pools": (pool,),
                "largest_batch": largest_batch,
                "binds": binds,
            }
        )

    def empty_plan(self, status: Status) -> Plan:
        return Plan(
            status=status,
            services=(self.question.service,),
            objective="cost_per_hour" if self.limits.has_demand else "cost_per_million_tokens",
        )

    def on_gpu(self, name: str) -> BoolArray:
        return self.layouts.per_gpu(lambda gpu: gpu.name == name)

    def _pool(self, choice: Choice, limits: Limits) -> Pool:
        role = self.question.service.workload.role
        deployment = self.layouts.deployment(choice.layout, role, choice.batch)
        return check.evaluate(self.question, deployment, choice.replicas, limits.rate, self.timing)

    def _tokens_per_second(self, pool: Pool) -> float:
        """The tokens that are sold: those of the demand, or with none, of a full replica."""
        full = pool.tokens_per_s_per_gpu * pool.gpus
        if self.limits.rate:
            return full * self.limits.rate / (pool.replicas * pool.requests_per_s_per_replica)
        if self.limits.users:
            return full * self.limits.users / (pool.replicas * pool.dp * pool.batch)
        return full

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


def _cost_ranges(costs: dict[str, float | None], pool: Pool, limits: Limits) -> dict[str, Range]:
    """What the same work would cost were throughput at either end of its range."""
    least, most = (
        pool.tokens_per_s_per_gpu / end for end in reversed(pool.ranges["tokens_per_s_per_gpu"])
    )
    return {
        name: (cost * least, cost * most)
        for name, cost in costs.items()
        if cost and (limits.has_demand or name != "cost_per_hour")
    }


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
