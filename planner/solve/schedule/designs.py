"""Presolve for a schedule. A design is an aggregated point, or a prefill and a decode point, that
holds all day. Those whose least bill is no lower than that of a known schedule are dropped."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.solve.columns import (
    Columns,
    groups,
    is_disaggregated,
    joined,
    replicas_for_demand,
    replicas_needed,
    sized,
)
from planner.solve.limits import SLACK, Limits
from planner.solve.lots import lots_of
from planner.solve.presolve.pairing import pairs
from planner.solve.problem import Problem
from planner.solve.schedule.tariffs import tariff_of
from planner.solve.schedule.week import Week
from planner.spec.question import Offer
from planner.spec.scenario import HOURS
from planner.spec.units import MAX_GPUS


class Designs(NamedTuple):
    """A row for each design: its aggregated or decode point, and any prefill point."""

    lead: Columns
    prefill: Columns | None = None

    def take(self, rows: IntArray) -> "Designs":
        return Designs(
            self.lead.take(rows), None if self.prefill is None else self.prefill.take(rows)
        )


def designs_of(points: Columns, limits: Limits) -> Iterator[Designs]:
    """The aggregated ones first, so that they win a tie."""
    points = points.copy()
    points["wait"] = 0
    if len(alone := points.compress(~is_disaggregated(points))):
        yield Designs(alone)
    prefill, decode = pairs(points, limits)
    if len(decode):
        yield Designs(points.take(decode), points.take(prefill))


def replicas_at(designs: Designs, limits: Limits, rate: float) -> list[FloatArray]:
    """The ways to serve a rate, each as every design's replicas of its lead and of its prefill
    pool. More decode replicas shorten their queue, which may let prefill do with fewer."""
    lead = _at_rate(designs.lead, rate)
    if designs.prefill is None:
        return [_whole(replicas_needed(limits, lead, limits.ttft))[None]]
    prefill = _at_rate(designs.prefill, rate)
    if not limits.ttft:
        return [np.array([_whole(replicas_for_demand(limits, p)) for p in (lead, prefill)])]
    # The cache is received while it is sent.
    ttft = limits.ttft + np.minimum(lead["kv_transfer"], prefill["kv_transfer"])
    decoders = _whole(replicas_needed(limits, lead, ttft - prefill["ttft"]))
    fewest = _whole(replicas_needed(limits, prefill, ttft - lead["ttft"]))
    ways, rows = [], np.arange(len(lead))
    senders = np.full(len(lead), np.inf)
    while len(rows):
        left = ttft[rows] - lead["ttft"][rows] - sized(lead.take(rows), decoders[rows])["wait"]
        senders[rows] = _whole(replicas_needed(limits, prefill.take(rows), left))
        ways.append(np.array([decoders, senders]))
        rows = rows[(senders[rows] > fewest[rows]) & (decoders[rows] <= MAX_GPUS)]
        decoders[rows] += 1
    return ways


def pools_of(designs: Designs, limits: Limits, rate: float) -> Columns:
    """The model's columns for one rate."""
    tables = []
    for way in replicas_at(designs, limits, rate):
        for points, replicas in zip(designs, way, strict=False):
            assert points is not None
            pools = sized(_at_rate(points, rate), replicas)
            pools["replicas"], pools["spares"] = replicas, limits.spares
            tables.append(pools.compress(replicas * pools["size"] <= MAX_GPUS))
    pools = joined(*tables)
    fields = (pools[name] for name in ("role", "layout", "first", "replicas"))
    return pools.take(np.unique(groups(*fields), return_index=True)[1])


def _at_rate(points: Columns, rate: float) -> Columns:
    points = points.copy()
    points["rate"] = rate
    return points


def _whole(need: FloatArray) -> FloatArray:
    return np.ceil(np.minimum(need, MAX_GPUS + 1))


class LeastDays:
    """Lower bounds on the bill of a mean day, for many designs at once."""

    def __init__(self, problem: Problem, week: Week) -> None:
        self._problem, self._week, self._limits = problem, week, problem.limits[0]
        self._discount = np.array(list(map(_best_discount, problem.offers)))
        self._machine = np.array(list(map(_cheapest_machine, problem.offers)))

    def roughly(self, designs: Designs) -> FloatArray:
        """From the peak alone: a lower rate needs no fewer replicas for each request a second."""
        shares = np.array(self._week.levels) / self._week.peak
        needs = (
            replicas_needed(self._limits, _at_rate(points, self._week.peak), self._limits.ttft)
            if designs.prefill is None
            else replicas_for_demand(self._limits, points, self._week.peak)
            for points in designs
            if points is not None
        )
        return self._of(
            designs, np.array([_whole(need[:, None] * shares / SLACK) for need in needs])
        )

    def closely(self, designs: Designs) -> tuple[FloatArray, BoolArray]:
        """From each level's own replicas; and whether no earlier design takes the same GPUs."""
        ways = [replicas_at(designs, self._limits, rate) for rate in self._week.levels]
        least = np.stack([np.min(of_level, axis=0) for of_level in ways], axis=-1)
        facts = [p[name] for p in designs if p is not None for name in ("gpu", "size")]
        table = np.vstack([*facts, *(way for of_level in ways for way in of_level)])
        is_first = np.zeros(len(designs.lead), dtype=bool)
        is_first[np.unique(table, axis=1, return_index=True)[1]] = True
        return self._of(designs, least), is_first

    def _of(self, designs: Designs, replicas: FloatArray) -> FloatArray:
        """`replicas` are by pool, design and level. Each step up of the hourly bill is paid for
        the hours that need it or, if that is cheaper, at the reserved price all day."""
        problem, lost = self._problem, self._limits.spares
        points = [p[:, None] for p in designs if p is not None]
        gpus = [(n + lost) * p["size"] for n, p in zip(replicas, points, strict=True)]
        gpu, size, bills = points[0]["gpu"], points[0]["size"], problem.least_bills
        if designs.prefill is None:
            surviving = bills.of_pool(gpu, gpus[0] - lost * size, size) + lost * self._machine[gpu]
            hourly = bills.of_pool(gpu, gpus[0], size)
            hourly = np.where(self._machine[gpu], np.maximum(hourly, surviving), hourly)
        else:
            hourly = bills.of_pair(gpu, gpus[0], points[1]["gpu"], gpus[1])
        discount = np.min([self._discount[p["gpu"]] for p in points], axis=0)
        fits = np.isfinite(hourly).all(axis=1)
        fits &= hourly[:, -1] * discount[:, 0] <= (self._limits.budget or np.inf) * SLACK
        fits &= sum(gpus)[:, -1] <= problem.max_gpus  # type: ignore[index]
        for name, cap in problem.caps:
            per_gpu = np.array(cap.per_gpu)
            taken = sum(
                per_gpu[p["gpu"][:, 0]] * n[:, -1] for p, n in zip(points, gpus, strict=True)
            )
            fits &= name == "budget" or taken <= cap.limit * SLACK
        # The steps must not be negative, so a bound above that of a higher rate is lowered to it.
        rising = np.minimum.accumulate(np.where(fits[:, None], hourly, 0)[:, ::-1], axis=1)[:, ::-1]
        hours = np.minimum(self._week.rented_hours, discount * HOURS)
        return np.where(fits, (np.diff(rising, prepend=0) * hours).sum(axis=1), np.inf)


def _best_discount(offer: Offer) -> float:
    """The least that a reserved machine costs, as a share of its price in a plan."""
    rentals = (lot.rental for lot in lots_of(offer))
    shares = (price / r.usd_per_hour for r in rentals if (price := tariff_of(offer, r).reserved))
    return min(shares, default=1.0)


def _cheapest_machine(offer: Offer) -> float:
    """What each machine that may be lost adds at least; 0 if owned GPUs or a minimum order could
    already hold it."""
    is_plain = not offer.owned and all(i.minimum == i.multiple == 1 for i in offer.instances)
    return min((i.usd_per_hour for i in offer.instances), default=0.0) if is_plain else 0.0


@dataclass(frozen=True)
class CheaperDay:
    """For `best_points`: keeps every aggregated point whose day could cost less than `ceiling`.

    With a TTFT SLO, a point that another dominates at the peak may be the better one at night.
    """

    limits: Limits
    least_days: LeastDays
    ceiling: float

    def may_improve(self, spans: Columns, known: Columns) -> BoolArray:
        return np.asarray(self.least_days.roughly(Designs(spans)) < self.ceiling)

    def keep_best(self, known: Columns, points: Columns) -> Columns:
        both = joined(known, points)
        return both.take(np.unique(groups(both["layout"], both["first"]), return_index=True)[1])
