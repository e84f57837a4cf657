"""The screen: of every layout and batch, those that no other provably does as well as.

No time falls as the batch grows, so a span of batches can do no better than the times of its
first with the concurrency of its last. A span whose best case breaks a constraint, or is beaten by
a known point, is dropped. The others are halved.
"""

from collections.abc import Iterator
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
)
from planner.solve.constraints import in_force, keeps
from planner.solve.limits import SLACK, Limits
from planner.solve.presolve.spans import SpanTree
from planner.spec.choices import Role

# Above every index of a GPU type, and every replica's size, and its TP and PP together.
_RADIX = 1024


class Contest(Protocol):
    def hopeful(self, spans: Columns, known: Columns) -> BoolArray:
        """Whether the best case of each span might do something that no known point does."""

    def winners(self, known: Columns, points: Columns) -> Columns:
        """Those of both that are worth keeping."""


def screened(tree: SpanTree, limits: Limits, among: BoolArray, contest: Contest) -> Columns:
    nodes, known, fitting = tree.roots[among], NO_COLUMNS, "memory" in in_force(limits)
    while len(nodes):
        nodes, spans = tree.timed(nodes, fitting)
        spans["rate"] = limits.rate or 0
        alive = keeps(limits, spans) & contest.hopeful(spans, known)
        nodes, spans = nodes[alive], spans.compress(alive)
        points = tree.at_first(spans)
        points = points.compress(keeps(limits, points) & contest.hopeful(points, known))
        if len(points):
            known = contest.winners(known, points)
        wide = (spans["first"] < spans["last"]) & contest.hopeful(spans, known)
        nodes = tree.narrower(nodes[wide])
    return known


def champions(
    group: IntArray, key: FloatArray, value: FloatArray, of_group: IntArray, of_key: FloatArray
) -> IntArray:
    """For each of the latter, the row of least value in its group whose key is no greater; or -1.

    Ties go to the smaller key, and then to the earlier row.
    """
    if not (count := len(group)):
        return np.full(len(of_group), -1)
    # Numbered from 0, groups stay exact as floats and when multiplied.
    names, group = np.unique(group, return_inverse=True)
    number = np.searchsorted(names, of_group).clip(max=len(names) - 1)
    of_group = np.where(names[number] == of_group, number, -1)
    by_key, by_value = np.lexsort((key, group)), np.lexsort((key, value))
    rank = np.empty(count, dtype=np.int64)
    rank[by_value] = np.arange(count)
    # Each group starts below all earlier ones, so the running minimum starts anew.
    best = by_value[np.minimum.accumulate(rank[by_key] - group[by_key] * count) % count]
    # Complex numbers sort by their real part first.
    at = np.searchsorted((group + 1j * key)[by_key], of_group + 1j * of_key, side="right") - 1
    return np.where((at >= 0) & (group[by_key[at]] == of_group), best[at], -1)


def undominated(
    group: IntArray, key: FloatArray, value: FloatArray, *others: FloatArray
) -> BoolArray:
    """False for rows whose champion is no greater in the `others` either."""
    champion = champions(group, key, value, group, key)
    kept = champion == np.arange(len(group))
    for figure in others:
        kept |= figure[champion] > figure
    return np.asarray(kept)


@dataclass(frozen=True)
class FewestReplicas:
    """A point beats another of its kind and GPU type if copies of it on no more GPUs serve as much.

    Where the first token is `shared` with another pool, the copies must also be no slower to it,
    whatever their number.
    """

    limits: Limits
    role: Role
    shared: bool
    by_layout: bool = False

    def hopeful(self, spans: Columns, known: Columns) -> BoolArray:
        if not len(known):
            return np.ones(len(spans), dtype=bool)
        return ~self._beaten(spans, replicas_for_demand(self.limits, spans), known)

    def winners(self, known: Columns, points: Columns) -> Columns:
        points["need"] = replicas_needed(self.limits, points, self._own_ttft)
        both = joined(known, points.compress(np.isfinite(points["need"])))
        both = both.take(np.lexsort((both["layout"], both["cycle"], both["size"])))
        return both.compress(~self._beaten(both, both["need"], both))

    @property
    def _own_ttft(self) -> float | None:
        """The first token, where it is this pool's alone and more replicas shorten it."""
        return self.limits.ttft if self.limits.rate and not self.shared else None

    def _beaten(self, spans: Columns, need: FloatArray, known: Columns) -> BoolArray:
        beaten, per_gpu = np.zeros(len(spans), dtype=bool), known["need"] * known["size"]
        for theirs, ours in zip(self._rivalries(known), self._rivalries(spans), strict=True):
            champion = champions(*theirs, per_gpu, *ours)
            has_rival = (champion >= 0) & ~beaten & (known["size"][champion] <= spans["size"])
            if spans is known:
                has_rival &= champion != np.arange(len(spans))
            rows = np.flatnonzero(has_rival)
            champion = champion[rows]
            copies = spans["size"][rows] // known["size"][champion]
            enough = known["need"][champion] / copies
            loses = need[rows] >= enough
            if self._own_ttft and spans is not known:
                rest = spans.take(rows[~loses])
                time = rest["ttft"] + wait_with(rest, enough[~loses])
                loses[~loses] = time > self._own_ttft * SLACK
            for (its, pooled), (own, _) in zip(
                self._delays(known), self._delays(spans), strict=True
            ):
                loses &= its[champion] / (copies if pooled else 1) <= own[rows]
            beaten[rows[loses]] = True
        return beaten

    def _rivalries(self, columns: Columns) -> Iterator[tuple[IntArray, FloatArray]]:
        """Groups and keys by which to look for a champion. Any choice of them is sound."""
        same = np.zeros(len(columns))
        if self.by_layout:
            yield columns["layout"].astype(np.int64), same
            return
        of_type = columns["kind"].astype(np.int64) * _RADIX + columns["gpu"]
        of_size = of_type * _RADIX + columns["size"]
        yield of_type, columns["size"] + same
        if not self.shared:
            yield of_size, same
            return
        queues = self.role == "decode" and bool(self.limits.rate)
        key = 1 / (columns["dp"] * columns["last"]) if queues else columns["ttft"]
        # A cache is received as soon by layouts that cut it alike.
        yield of_size * _RADIX + (columns["tp"] * 16 + columns["pp"]) * queues, key
        yield of_type, key * (columns["size"] if queues else 1)

    def _delays(self, columns: Columns) -> Iterator[tuple[FloatArray, bool]]:
        """All that the first token grows with, besides the load; and whether copies divide it."""
        if not self.shared:
            return
        yield columns["ttft"], False
        yield columns["ttft"] - columns["kv_transfer"], False
        if self.limits.rate and self.role == "decode":
            yield 1 / (columns["dp"] * columns["last"]), True
        elif self.limits.rate:
            slot = prompt_slot(columns["last"], columns["pp"], columns["prefill"], columns["cycle"])
            yield slot / columns["dp"], True
            yield columns["prefill"], False


@dataclass(frozen=True)
class Quickest:
    """The point at which so many replicas finish a request soonest, waiting included."""

    limits: Limits
    replicas: float

    def hopeful(self, spans: Columns, known: Columns) -> BoolArray:
        pools = sized(spans, self.replicas)
        sooner = latency(pools) <= latency(known).min(initial=np.inf)
        return np.asarray(keeps(self.limits, pools) & sooner)

    def winners(self, known: Columns, points: Columns) -> Columns:
        both = joined(known, sized(points, self.replicas))
        return both.take(np.lexsort((both["first"], both["layout"], latency(both)))[:1])


def latency(pools: Columns) -> FloatArray:
    return np.asarray(pools["cycle"] + pools["wait"])
