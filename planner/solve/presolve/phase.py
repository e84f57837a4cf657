"""The candidates for the pools of one role of one service."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from planner import engines
from planner.physics.arrays import BoolArray
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.reuse import reuse_of
from planner.physics.serving import serve
from planner.solve import check
from planner.solve.columns import Columns, joined, replicas_for_demand, sized
from planner.solve.constraints import SHARED, excess, keeps, without
from planner.solve.limits import ANY, Limits, Only
from planner.solve.presolve.candidates import Candidates
from planner.solve.presolve.dominance import FewestReplicas, Quickest, latency, screened
from planner.solve.presolve.spans import SpanTree
from planner.solve.space import (
    MAX_BATCH,
    all_layouts,
    count_as_tested,
    layouts_for,
    requests_on,
    shared_heads,
)
from planner.spec.choices import EVIDENCE, Constraint
from planner.spec.deployment import Deployment
from planner.spec.errors import InputError
from planner.spec.plan import Pool
from planner.spec.question import Question

# Throughput also dips a little where a batch spills into another tile.
_NOTICEABLE = 0.98


class Ceiling(NamedTuple):
    """How far a pool's batch can grow, and what stops it there or sooner. See `Plan`."""

    largest_batch: int
    binds: tuple[Constraint, ...] = ()
    batch_for_hits: int | None = None


class Phase:
    def __init__(self, question: Question, timing: Timing) -> None:
        self.question, self._timing = question, timing
        self.role = question.service.workload.role
        self.layouts = layouts_for(question)
        if timing.is_measured and len(self.layouts):
            self.layouts = _measured(self.layouts, question, timing)
        self._is_frozen = False
        self._points: dict[str, Columns] = {}
        self._curves: dict[tuple[int, int], Columns] = {}
        self._launchable: dict[int, Columns] = {}
        self._pools: dict[tuple[Deployment, check.Sizing, float | None], Pool] = {}

    @cached_property
    def tree(self) -> SpanTree:
        return SpanTree(Candidates(self.question, self.layouts, self._timing))

    def among(self, only: Only) -> BoolArray:
        allowed = self.layouts.per_gpu(lambda gpu: only.gpus is None or gpu.name in only.gpus)
        if only.kv_dtype:
            allowed &= self.layouts.has("kv_dtype", only.kv_dtype)
        if only.engine:
            allowed &= self.layouts.runs(only.engine)
        if only.evidence:
            levels = self._timing.uncertainty.levels(self.layouts)
            allowed &= levels <= EVIDENCE.index(only.evidence)
        return allowed & self._tested if only.tested else allowed

    @cached_property
    def _tested(self) -> BoolArray:
        return count_as_tested(self.layouts, self.question)

    def points(self, limits: Limits, only: Only) -> Columns:
        """The layouts and batches that pass the screen."""
        contest = self._contest(limits)
        # Points do not compete across GPU types or kinds, so some restrictions can come after.
        before = Only(
            kv_dtype=None if self.question.is_phase else only.kv_dtype,
            engine=only.engine,
            tested=only.tested,
            evidence=only.evidence,
        )
        if repr((contest, before)) not in self._points and only.gpus and len(only.gpus) == 1:
            before = replace(before, gpus=only.gpus)
        if (key := repr((contest, before))) not in self._points:
            self._points[key] = screened(self.tree, contest.limits, self.among(before), contest)
        points = self._points[key].compress(self.among(only)[self._points[key]["layout"]])
        if limits.conversation:
            points = joined(points, self._quicker(points, limits))
        points["rate"], points["spares"] = limits.rate or 0, limits.spares
        if contest.by_layout:
            points = self._at_occupancy(points, limits)
        if not limits.has_demand or (limits.users and not self.question.is_phase):
            points["need"] = replicas_for_demand(limits, points)
        return points

    def least_time(self, time: str, limits: Limits, only: Only) -> float:
        _, spans = self.tree.timed(self.tree.roots[self.among(only)], fitting=True)
        return float(spans[time][keeps(without(limits, "demand"), spans)].min(initial=np.inf))

    def freeze(self, limits: Limits) -> None:
        """Keep the points under these limits, and free the layouts that are in none of them."""
        self.points(limits, ANY)
        ((key, points),) = self._points.items()
        rows, points["layout"] = np.unique(points["layout"], return_inverse=True)
        self.layouts, self._points, self._is_frozen = self.layouts.take(rows), {key: points}, True
        del self.tree

    def settled(self, pool: Columns, beside: Columns, limits: Limits, only: Only | None) -> Columns:
        """A pool, as the one on the same GPUs that finishes a request soonest.

        `beside` are the pools of the other phase. One that is alone may take another layout
        that `only` allows, if that is given.
        """
        (need,), (rate,), layouts = pool["need"], pool["rate"], self.layouts
        if only is None or self._is_frozen or self.question.is_phase or pool["part"].any():
            points = sized(self._curve(int(pool["layout"][0]), int(pool["first"][0]), rate), need)
            points = points.compress(keeps(limits, points) & (excess(limits, points, beside) <= 0))
        else:
            alike = (layouts.gpu == pool["gpu"]) & (layouts.size == pool["size"])
            points = screened(self.tree, limits, alike & self.among(only), Quickest(limits, need))
        if not len(points):
            return pool
        quickest = points.take([latency(points).argmin()])
        for field in ("service", "kind", "replicas", "spares", "part"):
            quickest[field] = pool[field]
        return quickest

    def pool(self, column: np.void, share: float = 1.0) -> Pool:
        deployment = self.layouts.deployment(int(column["layout"]), self.role, int(column["first"]))
        sizing = check.Sizing(int(column["replicas"]), int(column["spares"]), share)
        if (key := (deployment, sizing, float(column["rate"]) or None)) not in self._pools:
            self._pools[key] = check.evaluate(self.question, *key, self._timing)
        price = self.question.offers[column["gpu"]].price
        return self._pools[key].model_copy(update={"price": price})

    def capped(self, column: np.void, share: float, limits: Limits) -> Pool:
        """The pool with its `batch_limit`."""
        if (layout := int(column["layout"])) not in self._launchable:
            self._launchable[layout] = self.tree.candidates.launchable(layout)
        cap = cap_of(self._launchable[layout], self.question, limits, int(column["first"]))
        return self.pool(column, share).model_copy(update={"batch_limit": cap})

    def ceiling(self, pool: Columns, limits: Limits) -> Ceiling:
        (column,) = pool.copy()
        candidates, alone = self.tree.candidates, without(limits, "demand", *SHARED)
        searched = int(candidates.batch_limit[column["layout"]])
        batches = np.arange(
            column["first"], max(min(searched, column["fits"]), column["first"]) + 1
        )
        points = candidates.at(np.full_like(batches, column["layout"]), batches)
        points = points.compress(keeps(alone, points))
        largest = int(points["first"].max(initial=column["first"]))
        if best := self._best_for_hits(points):
            return Ceiling(largest, batch_for_hits=best)
        # A job that waits for its conversations takes a small batch by choice.
        if largest == searched or (limits.conversation and column["first"] < largest):
            return Ceiling(largest)
        column["rate"], column["first"] = 0, largest
        if limits.has_demand:
            # A cap on the batch binds only where it is what keeps one replica from being saved.
            column["replicas"] -= 1
            if not column["replicas"] or "demand" not in check.broken(self.pool(column), limits):
                return Ceiling(largest)
        column["first"] += 1
        return Ceiling(largest, check.broken(self.pool(column), alone))

    def _best_for_hits(self, points: Columns) -> int | None:
        """Of one layout's rising batches, the one past which evicted prefixes cost throughput."""
        if not len(points) or reuse_of(self.question.service.workload) is None:
            return None
        rates = points["first"] / points["cycle"]
        if rates[-1] >= rates.max() * _NOTICEABLE:
            return None
        ends = points.take([rates.argmax(), -1])
        ends["replicas"] = 1
        best, last = map(self.pool, ends)
        return best.batch if (last.prefix_hit or 0) < (best.prefix_hit or 0) else None

    def why_empty(self) -> str:
        """Why the layout that breaks the fewest rules would not start."""
        if not len(layouts := all_layouts(self.question)):
            return (
                f"no replica of {self.question.model.title} has {self.question.pins}. It must tile "
                "a node or take whole nodes, DP and EP need experts, and TP must divide the "
                f"{shared_heads(self.question.model)} heads."
            )
        faults = sum(rule.broken.astype(int) for rule in engines.refusals(layouts, self.role))
        refusal = engines.first_refusal(layouts, self.role, int(np.argmin(faults)))
        if refusal and refusal.startswith("on ") and len(self.question.engines) > 1:
            refusal += " No other engine runs it either. Another GPU, or --engine custom, may."
        return refusal or "prefill and decode do not fit in one machine, and there is no fabric."

    def _contest(self, limits: Limits) -> FewestReplicas:
        """With no more of the limits than change who wins, so that other questions share it."""
        own, is_phase = without(limits, *SHARED), self.question.is_phase
        own = replace(own, spares=0, requests=None, deadline=None, conversation=None)
        if self.role == "prefill":
            own = without(own, "speed")
        if is_phase and own.users and self.role == "decode":
            # Users scale every point's need alike, so one screen serves any number of them.
            return FewestReplicas(replace(own, users=1), self.role, shared=False, by_layout=True)
        if own.users and not is_phase:
            own = replace(own, users=1)
        queues = own.ttft and (own.rate or (is_phase and own.users))
        if is_phase and queues:
            own = replace(own, rate=1.0, users=None, headroom=0.0)
        elif not queues and (is_phase or not own.users):
            own = replace(without(own, "demand"), headroom=0.0)
        return FewestReplicas(own, self.role, shared=is_phase and bool(own.ttft))

    def _quicker(self, points: Columns, limits: Limits) -> Columns:
        """Their layouts at smaller batches. The screen keeps throughput, and a job that waits for
        its conversations gains more from a quick reply."""
        sizes = 2 ** np.arange(MAX_BATCH.bit_length())
        row, size = np.nonzero(sizes < points["first"][:, None])
        layout, batch = np.unique([points["layout"][row], sizes[size]], axis=1)
        smaller = self.tree.candidates.at(layout, batch)
        return smaller.compress(keeps(without(limits, "demand"), smaller))

    def _at_occupancy(self, points: Columns, limits: Limits) -> Columns:
        """Each layout on its fewest replicas, at the batch that the users then make.

        More replicas would only answer sooner, and so need more prefill too.
        """
        ranks = np.ceil(replicas_for_demand(limits, points)) * points["dp"]
        batch = np.ceil((limits.users or 0) / ranks).astype(np.int64)
        points = self.tree.candidates.at(points["layout"], batch)
        points["spares"] = limits.spares
        return points.compress(keeps(limits, points))

    def _curve(self, layout: int, most: int, rate: float) -> Columns:
        if (layout, most) not in self._curves:
            batches = np.arange(1, most + 1)
            self._curves[layout, most] = self.tree.candidates.at(batches * 0 + layout, batches)
        points = self._curves[layout, most].copy()
        points["rate"] = rate
        return points


def cap_of(points: Columns, question: Question, limits: Limits, batch: int) -> int:
    """Of one layout's rising batches, the largest that keeps the SLOs. At the plan's own `batch`,
    a burst would queue although they leave room for it."""
    points = points.compress(keeps(without(limits, "demand", *SHARED), points))
    workload = question.service.workload
    if len(points) and workload.role == "both" and reuse_of(workload):
        # A batch that evicts so many prefixes that it serves less would feed its own queue.
        points = points[: (points["first"] / points["cycle"]).argmax() + 1]
    return int(points["first"].max(initial=batch))


def _measured(layouts: Layouts, question: Question, timing: Timing) -> Layouts:
    """The layouts that the tables have times for."""
    known = ~np.isnan(serve(timing(layouts), requests_on(layouts, question), 1.0).cycle)
    if not known.any():
        # The plainest layout shows best what the tables lack.
        rank = layouts.tp * layouts.pp * layouts.expert_tp
        plain = layouts.take(np.argsort(rank, kind="stable")[:1])
        serve(operators := timing(plain), requests_on(plain, question), 1.0)
        cause = f"no layout of {question.model.title} is in the tables: {operators.gaps[0]}."
        raise InputError(cause, option="kernels")
    return layouts.take(known)
