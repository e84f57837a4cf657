"""The layouts that one pool of a service may have: aggregated, prefill or decode."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from planner import engines
from planner.physics.arrays import BoolArray
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.people import People
from planner.physics.reuse import reuse_of
from planner.physics.serving import serve
from planner.solve import check
from planner.solve.columns import Columns, joined, replicas_for_demand, sized, with_rates
from planner.solve.constraints import SHARED, excess, satisfies, without
from planner.solve.limits import ANY, Arrivals, Limits, Only
from planner.solve.presolve.candidates import Candidates
from planner.solve.presolve.dominance import (
    FewestReplicas,
    LowestLatency,
    best_points,
    best_points_of_each,
    latency,
)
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
from planner.spec.pool import Pool
from planner.spec.question import Question

# Throughput also dips a little where a batch spills into another tile.
_NOTICEABLE = 0.98


class Ceiling(NamedTuple):
    """How far a pool's batch can grow, and what stops it. These are fields of `Plan`."""

    largest_batch: int
    binds: tuple[Constraint, ...] = ()
    batch_for_hits: int | None = None


class Phase:
    def __init__(self, question: Question, timing: Timing) -> None:
        self.question, self._timing = question, timing
        self.role = question.service.workload.role
        self.layouts = layouts_for(question)
        if timing.is_measured and len(self.layouts):
            self.layouts = _in_kernel_tables(self.layouts, question, timing)
        self._is_frozen = False
        self._points: dict[str, Columns] = {}
        self._curves: dict[int, Columns] = {}
        self._pools: dict[tuple[Deployment, check.Sizing, Arrivals], Pool] = {}

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.question, self.layouts, self._timing)

    @cached_property
    def tree(self) -> SpanTree:
        return SpanTree(self.candidates)

    def for_question(self, question: Question) -> "Phase":
        """It shares all that has been timed."""
        other = copy(self)
        other.tree, other.candidates = self.tree, self.candidates
        other.question = question.phase(self.role) if self.question.is_phase else question
        return other

    def among(self, only: Only) -> BoolArray:
        layouts = self.layouts
        allowed = layouts.per_gpu(lambda gpu: only.gpus is None or gpu.name in only.gpus)
        if only.kv_dtype:
            allowed &= layouts.has("kv_dtype", only.kv_dtype)
        if only.engine:
            allowed &= layouts.runs(only.engine)
        if only.evidence:
            allowed &= self._timing.uncertainty.levels(layouts) <= EVIDENCE.index(only.evidence)
        return allowed & self._is_tested if only.tested else allowed

    @cached_property
    def _is_tested(self) -> BoolArray:
        return count_as_tested(self.layouts, self.question)

    def points(self, limits: Limits, only: Only) -> Columns:
        """The layouts and batches that meet the limits and are not dominated."""
        rule = self._dominance(limits)
        # Points do not dominate across GPU types or pair keys, so those restrictions can be applied
        # afterwards, and several questions share one search.
        searched = replace(only, gpus=None, split=None)
        if self.question.is_phase:
            searched = replace(searched, kv_dtype=None)
        if repr((rule, searched)) not in self._points and only.gpus and len(only.gpus) == 1:
            searched = replace(searched, gpus=only.gpus)
        if (key := repr((rule, searched))) not in self._points:
            points = best_points(self.tree, self.among(searched), rule)
            self._points[key] = self.candidates.with_memory(points)
        points = self._points[key].compress(self.among(only)[self._points[key]["layout"]])
        if limits.conversation:
            points = joined(points, self._at_smaller_batches(points, limits))
        with_rates(limits, points)["spares"] = limits.spares
        if rule.per_layout and limits.users:
            points = self._at_occupancy(points, limits)
        if not limits.has_demand or (limits.users and not self.question.is_phase):
            points["need"] = replicas_for_demand(limits, points)
        return points

    def prepare(self, each: Sequence[Limits]) -> None:
        """Search for the points under several limits at once, which is quicker than in turn."""
        rules = {repr((rule, ANY)): rule for rule in map(self._dominance, each)}
        rules = {key: rule for key, rule in rules.items() if key not in self._points}
        found = best_points_of_each(self.tree, self.among(ANY), list(rules.values()))
        self._points.update(zip(rules, map(self.candidates.with_memory, found), strict=True))

    def least_time(self, time: str, limits: Limits, only: Only) -> float:
        _, spans = self.tree.timed(self.tree.roots[self.among(only)], fitting=True)
        return float(spans[time][satisfies(without(limits, "demand"), spans)].min(initial=np.inf))

    def freeze(self, limits: Limits) -> None:
        """Keep the points under these limits, and free the layouts that are in none of them."""
        self.points(limits, ANY)
        ((key, points),) = self._points.items()
        rows, points["layout"] = np.unique(points["layout"], return_inverse=True)
        self.layouts, self._points, self._is_frozen = self.layouts.take(rows), {key: points}, True
        del self.tree, self.candidates

    def fastest(
        self, pool: Columns, other_phase: Columns, limits: Limits, only: Only | None
    ) -> Columns:
        """The pool at the batch that finishes a request soonest on the same GPUs. An aggregated one
        may also take another layout that `only` allows, if that is given."""
        (need,), layouts = pool["need"], self.layouts
        if only is None or self._is_frozen or self.question.is_phase or pool["mixed"].any():
            points = self._curve(int(pool["layout"][0]), int(pool["first"][0]))
            points = points[: pool["first"][0]].copy()
            if self.role == "prefill":
                points["rate"] = pool["rate"]
            else:
                points = with_rates(limits, points)
            points = sized(points, need)
            meets = satisfies(limits, points) & (excess(limits, points, other_phase) <= 0)
            points = points.compress(meets)
        else:
            same_gpus = (layouts.gpu == pool["gpu"]) & (layouts.size == pool["size"])
            rule = LowestLatency(limits, need)
            points = best_points(self.tree, same_gpus & self.among(only), rule)
        if not len(points):
            return pool
        fastest = points.take([latency(points).argmin()])
        for field in ("service", "pair_key", "replicas", "spares", "mixed"):
            fastest[field] = pool[field]
        return fastest

    def with_replies(self, pools: Columns, limits: Limits) -> Columns:
        """Fills in `reply`, for decode pools whose replicas are known."""
        if (people := limits.population) and len(pools):
            pools["reply"] = people.cycle_on(
                pools["need"] * pools["dp"],
                pools["first"],
                lambda batch: self.candidates.at(pools["layout"], batch)["cycle"],
            )
        return pools

    def pool(self, column: np.void, share: float = 1.0, people: People | None = None) -> Pool:
        """A column's figures, from the independent check."""
        deployment = self.layouts.deployment(int(column["layout"]), self.role, int(column["first"]))
        sizing = check.Sizing(int(column["replicas"]), int(column["spares"]), share)
        load = people if people and self.role != "prefill" else float(column["rate"]) or None
        if (key := (deployment, sizing, load)) not in self._pools:
            self._pools[key] = check.evaluate(self.question, *key, self._timing)
        price = self.question.offers[column["gpu"]].price
        return self._pools[key].model_copy(update={"price": price})

    def batch_cap(self, column: np.void, limits: Limits) -> int:
        batch = int(column["first"])
        return batch_cap(self._curve(int(column["layout"]), batch), self.question, limits, batch)

    def load_at(self, column: np.void, cap: int) -> float:
        """A column's throughput, as a share of that at a batch of `cap`."""
        points = self._curve(int(column["layout"]), cap).take([int(column["first"]) - 1, cap - 1])
        planned, capped = points["first"] / points["cycle"]
        return min(float(planned / capped), 1.0)

    def ceiling(self, pool: np.void, limits: Limits) -> Ceiling:
        (column,), slos = np.array([pool]), without(limits, "demand", *SHARED)
        batch, searched = int(column["first"]), int(self.candidates.batch_limit[column["layout"]])
        points = self._curve(int(column["layout"]), batch)[batch - 1 : max(searched, batch)]
        points = points.compress(satisfies(slos, points))
        largest = int(points["first"].max(initial=batch))
        if best := self._best_for_hits(points):
            return Ceiling(largest, batch_for_hits=best)
        # A job that waits for its conversations takes a small batch by choice.
        if largest == searched or (limits.conversation and batch < largest):
            return Ceiling(largest)
        column["rate"], column["first"] = 0, largest
        if limits.has_demand:
            # A cap on the batch binds only where it is what keeps one replica from being saved.
            column["replicas"] -= 1
            if not column["replicas"] or "demand" not in check.broken(self.pool(column), limits):
                return Ceiling(largest)
        column["first"] += 1
        return Ceiling(largest, check.broken(self.pool(column), slos))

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
        rules = list(engines.refusals(layouts, self.role))
        row = int(np.argmin(sum(rule.broken.astype(int) for rule in rules)))
        if (why := engines.first_refusal(layouts, self.role, row)) is None:
            return "prefill and decode do not fit in one machine, and there is no fabric."
        first_broken = next(rule for rule in rules if rule.broken[row])
        if first_broken.is_the_engines and len(self.question.engines) > 1:
            return f"{why} No other engine runs it either. Another GPU, or --engine custom, may."
        return str(why)

    def _dominance(self, limits: Limits) -> FewestReplicas:
        """With only the limits that change which points win, so that questions share a search."""
        is_phase = self.question.is_phase
        limits = without(limits, *SHARED)
        limits = replace(limits, spares=0, requests=None, deadline=None, conversation=None)
        if self.role == "prefill":
            limits = without(limits, "speed")
        # Users scale every point's need alike, so one search serves any number of them.
        if is_phase and limits.users and self.role == "decode":
            return FewestReplicas(replace(limits, users=1), self.role, False, per_layout=True)
        if limits.people and self.role != "prefill":
            # So do people, unless their queue must fit the TTFT here.
            if is_phase or not limits.ttft:
                limits = replace(limits, people=1, headroom=0.0)
            return FewestReplicas(limits, self.role, is_phase and bool(limits.ttft), is_phase)
        if limits.users and not is_phase:
            limits = replace(limits, users=1)
        has_queue = limits.ttft and (limits.rate or (is_phase and limits.is_closed))
        if is_phase and has_queue:
            limits = replace(limits, rate=1.0, users=None, people=None, headroom=0.0)
        elif not has_queue and (is_phase or not limits.users):
            limits = replace(without(limits, "demand"), headroom=0.0)
        return FewestReplicas(limits, self.role, shares_ttft=is_phase and bool(limits.ttft))

    def _at_smaller_batches(self, points: Columns, limits: Limits) -> Columns:
        """Dominance keeps throughput, but a job that waits for its conversations gains more from a
        quick reply. So its layouts are also tried at each smaller power of two."""
        sizes = 2 ** np.arange(MAX_BATCH.bit_length())
        row, size = np.nonzero(sizes < points["first"][:, None])
        layout, batch = np.unique([points["layout"][row], sizes[size]], axis=1)
        smaller = self.candidates.at(layout, batch)
        return smaller.compress(satisfies(without(limits, "demand"), smaller))

    def _at_occupancy(self, points: Columns, limits: Limits) -> Columns:
        """Each decode layout on its fewest replicas, at the batch that the users then make.

        More replicas would only answer sooner, and so need more prefill too.
        """
        ranks = np.ceil(replicas_for_demand(limits, points)) * points["dp"]
        batch = np.ceil((limits.users or 0) / ranks).astype(np.int64)
        points = self.candidates.at(points["layout"], batch)
        points["spares"] = limits.spares
        return points.compress(satisfies(limits, points))

    def _curve(self, layout: int, at_least: int) -> Columns:
        """A layout at every batch from 1 that could be launched."""
        if len(self._curves.get(layout, ())) < at_least:
            self._curves[layout] = self.candidates.launchable(layout, at_least=at_least)
        return self._curves[layout]


def batch_cap(points: Columns, question: Question, limits: Limits, batch: int) -> int:
    """Of one layout's rising batches, the largest that meets the SLOs. A server capped at the
    planned `batch` would queue a burst that the SLOs leave room for."""
    points = points.compress(satisfies(without(limits, "demand", *SHARED), points))
    workload = question.service.workload
    if len(points) and workload.role == "both" and reuse_of(workload):
        # A batch that evicts so many prefixes that it serves less would feed its own queue.
        points = points[: (points["first"] / points["cycle"]).argmax() + 1]
    return int(points["first"].max(initial=batch))


def _in_kernel_tables(layouts: Layouts, question: Question, timing: Timing) -> Layouts:
    """The layouts that the measured tables have times for."""
    known = ~np.isnan(serve(timing(layouts), requests_on(layouts, question), 1.0).cycle)
    if not known.any():
        # The plainest layout shows best what the tables lack.
        rank = layouts.tp * layouts.pp * layouts.expert_tp
        plain = layouts.take(np.argsort(rank, kind="stable")[:1])
        serve(operators := timing(plain), requests_on(plain, question), 1.0)
        cause = f"no layout of {question.model.title} is in the tables: {operators.gaps[0]}."
        raise InputError(cause, option="kernels")
    return layouts.take(known)
