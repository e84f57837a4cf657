"""Branch and bound over batches, which keeps the points that no other point dominates.

A point is a layout at one batch. No time falls as the batch grows, so a span of batches can do no
better than the times of its first batch with the concurrency of its last. A span is dropped if that
best case breaks a constraint, or is dominated by a known point. The other spans are halved.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.physics.queueing import prompt_slot
from planner.solve.columns import (
    NO_COLUMNS,
    Columns,
    joined,
    replicas_for_demand,
    replicas_needed,
    sized,
    wait_with,
    with_rates,
)
from planner.solve.constraints import satisfies
from planner.solve.limits import SLACK, Limits
from planner.solve.presolve.spans import SpanTree
from planner.spec.choices import Role

# Above every index of a GPU type, every replica's size, and its TP and PP together.
_RADIX = 1024


class Dominance(Protocol):
    """A rule for when one point makes another useless."""

    @property
    def limits(self) -> Limits: ...

    def may_improve(self, spans: Columns, known: Columns) -> BoolArray:
        """Whether the best case of each span escapes being dominated by a known point."""

    def keep_best(self, known: Columns, points: Columns) -> Columns:
        """The undominated points of both."""


def best_points(tree: SpanTree, layouts: BoolArray, rule: Dominance) -> Columns:
    """The points of these layouts that meet the rule's limits and are not dominated."""
    return best_points_of_each(tree, layouts, [rule])[0]


def best_points_of_each(
    tree: SpanTree, layouts: BoolArray, rules: Sequence[Dominance]
) -> list[Columns]:
    """The searches go in step, so that each level of all of them takes one call of the physics."""
    searches = [(tree.roots[layouts], NO_COLUMNS) for _ in rules]
    while any(len(nodes) for nodes, _ in searches):
        if len(rules) > 1:
            wanted = np.unique(np.concatenate([nodes for nodes, _ in searches]))
            tree.timed(wanted, fitting=all(rule.limits.memory for rule in rules))
        searches = [
            _next_level(tree, rule, nodes, known) if len(nodes) else (nodes, known)
            for rule, (nodes, known) in zip(rules, searches, strict=True)
        ]
    return [known for _, known in searches]


def _next_level(
    tree: SpanTree, rule: Dominance, nodes: IntArray, known: Columns
) -> tuple[IntArray, Columns]:
    limits = rule.limits
    nodes, spans = tree.timed(nodes, fitting=limits.memory)
    spans = with_rates(limits, spans)
    alive = satisfies(limits, spans) & rule.may_improve(spans, known)
    nodes, spans = nodes[alive], spans.compress(alive)
    points = with_rates(limits, tree.at_first(spans))
    points = points.compress(satisfies(limits, points) & rule.may_improve(points, known))
    if len(points):
        known = rule.keep_best(known, points)
    is_open = (spans["first"] < spans["last"]) & rule.may_improve(spans, known)
    return tree.narrower(nodes[is_open]), known


def best_dominator(
    group: IntArray,
    key: FloatArray,
    value: FloatArray,
    query_group: IntArray,
    query_key: FloatArray,
) -> IntArray:
    """For each query, the row of least value among those of its group whose key is no greater than
    its own; or -1. Ties go to the smaller key, and then to the earlier row."""
    if not (count := len(group)):
        return np.full(len(query_group), -1)
    # Numbered from 0, groups stay exact as floats and when multiplied.
    names, group = np.unique(group, return_inverse=True)
    number = np.searchsorted(names, query_group).clip(max=len(names) - 1)
    query_group = np.where(names[number] == query_group, number, -1)
    by_key, by_value = np.lexsort((key, group)), np.lexsort((key, value))
    rank = np.empty(count, dtype=np.int64)
    rank[by_value] = np.arange(count)
    # Each group starts below all earlier ones, so the running minimum starts anew.
    best = by_value[np.minimum.accumulate(rank[by_key] - group[by_key] * count) % count]
    # Complex numbers sort by their real part first, so this searches by group and then by key.
    at = np.searchsorted((group + 1j * key)[by_key], query_group + 1j * query_key, "right") - 1
    return np.where((at >= 0) & (group[by_key[at]] == query_group), best[at], -1)


def undominated(
    group: IntArray, key: FloatArray, value: FloatArray, *others: FloatArray
) -> BoolArray:
    """False for a row if its best dominator is no greater in the `others` either."""
    dominator = best_dominator(group, key, value, group, key)
    kept = dominator == np.arange(len(group))
    for figure in others:
        kept |= figure[dominator] > figure
    return np.asarray(kept)


@dataclass(frozen=True)
class FewestReplicas:
    """A point dominates another with its `pair_key` and GPU type, if copies of it on no more GPUs
    serve as much. If the pool `shares_ttft` with a partner, the copies must also add no more to the
    TTFT, at any count of replicas. `per_layout` compares only batches of one layout."""

    limits: Limits
    role: Role
    shares_ttft: bool
    per_layout: bool = False

    def may_improve(self, spans: Columns, known: Columns) -> BoolArray:
        if not len(known):
            return np.ones(len(spans), dtype=bool)
        return ~self._is_dominated(spans, replicas_for_demand(self.limits, spans), known)

    def keep_best(self, known: Columns, points: Columns) -> Columns:
        points["need"] = replicas_needed(self.limits, points, self._whole_ttft)
        both = joined(known, points.compress(np.isfinite(points["need"])))
        both = both.take(np.lexsort((both["layout"], both["cycle"], both["size"])))
        return both.compress(~self._is_dominated(both, both["need"], both))

    @property
    def _whole_ttft(self) -> float | None:
        """The TTFT limit, if this pool has all of it and more replicas shorten its queue."""
        return self.limits.ttft if self.limits.queues and not self.shares_ttft else None

    def _is_dominated(self, spans: Columns, need: FloatArray, known: Columns) -> BoolArray:
        dominated, gpus_needed = np.zeros(len(spans), dtype=bool), known["need"] * known["size"]
        for among, query in zip(self._orderings(known), self._orderings(spans), strict=True):
            rival = best_dominator(*among, gpus_needed, *query)
            has_rival = (rival >= 0) & ~dominated & (known["size"][rival] <= spans["size"])
            if spans is known:
                has_rival &= rival != np.arange(len(spans))
            rows = np.flatnonzero(has_rival)
            rival = rival[rows]
            copies = spans["size"][rows] // known["size"][rival]
            rivals_need = known["need"][rival] / copies
            loses = need[rows] >= rivals_need
            if self._whole_ttft and spans is not known:
                rest = spans.take(rows[~loses])
                ttft = rest["ttft"] + wait_with(rest, rivals_need[~loses])
                loses[~loses] = ttft > self._whole_ttft * SLACK
            delays = zip(self._ttft_terms(known), self._ttft_terms(spans), strict=True)
            for (of_rival, is_divided), (of_span, _) in delays:
                loses &= of_rival[rival] / (copies if is_divided else 1) <= of_span[rows]
            dominated[rows[loses]] = True
        return dominated

    def _orderings(self, columns: Columns) -> Iterator[tuple[IntArray, FloatArray]]:
        """Groups and keys by which to look for a dominator. They affect only how many are found."""
        no_key = np.zeros(len(columns))
        if self.per_layout:
            yield columns["layout"].astype(np.int64), no_key
            return
        of_type = columns["pair_key"].astype(np.int64) * _RADIX + columns["gpu"]
        of_size = of_type * _RADIX + columns["size"]
        yield of_type, columns["size"].astype(float)
        if not self.shares_ttft:
            yield of_size, no_key
        elif self.role == "decode" and self.limits.rate:
            per_slot = 1 / (columns["dp"] * columns["last"])
            # Layouts that shard the cache alike take as long to receive it.
            yield of_size * _RADIX + columns["tp"] * 16 + columns["pp"], per_slot
            yield of_type, per_slot * columns["size"]
        else:
            yield of_size, columns["ttft"]
            yield of_type, columns["ttft"]

    def _ttft_terms(self, columns: Columns) -> Iterator[tuple[FloatArray, bool]]:
        """Everything but the load that the TTFT grows with, and whether copies divide it."""
        if not self.shares_ttft:
            return
        yield columns["ttft"], False
        yield columns["ttft"] - columns["kv_transfer"], False
        if self.limits.queues and self.role == "decode":
            yield 1 / (columns["dp"] * columns["last"]), True
            if self.limits.people:
                # At one rate for all, this would follow from the replicas needed.
                yield columns["cycle"] / (columns["dp"] * columns["last"]), True
        elif self.limits.rate:
            slot = prompt_slot(columns["last"], columns["pp"], columns["prefill"], columns["cycle"])
            yield slot / columns["dp"], True
            yield columns["prefill"], False


@dataclass(frozen=True)
class LowestLatency:
    """Keeps the one point at which this many replicas finish a request soonest."""

    limits: Limits
    replicas: float

    def may_improve(self, spans: Columns, known: Columns) -> BoolArray:
        pools = sized(spans, self.replicas)
        sooner = latency(pools) <= latency(known).min(initial=np.inf)
        return np.asarray(satisfies(self.limits, pools) & sooner)

    def keep_best(self, known: Columns, points: Columns) -> Columns:
        both = joined(known, sized(points, self.replicas))
        return both.take(np.lexsort((both["first"], both["layout"], latency(both)))[:1])


def latency(pools: Columns) -> FloatArray:
    """The time of a whole request, queueing included."""
    return np.asarray(pools["cycle"] + pools["wait"])
