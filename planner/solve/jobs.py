"""The least total bill of a batch job: dollars an hour × (start-up + requests / throughput).

The last term is at least one conversation's time.

That is a product, which no linear model holds. So each pool, or pair of pools, gets a lower bound,
and those whose bound beats the best plan so far are tried at every count of replicas that could.
"""

import math
import time
from collections.abc import Iterator
from functools import cache

import numpy as np

from planner.physics.arrays import FloatArray, IntArray, Number
from planner.physics.jobs import conversation_time, job_time
from planner.solve.columns import Columns
from planner.solve.cpsat import OutOfTimeError
from planner.solve.limits import SLACK, Limits
from planner.solve.presolve.bounds import within_caps
from planner.solve.presolve.pairing import fewest_gpus, pairs
from planner.solve.problem import SECONDS_FOR_FIRST_PLAN, Allocation, Problem
from planner.solve.rentals import Use, bill, cheapest_rentals
from planner.spec.units import HOUR, MAX_GPUS

_FEW = 1000


def cheapest_job(
    problem: Problem, columns: Columns, *, any_plan: bool = False
) -> Allocation | None:
    """Of one service's columns at full load. The result's `bound` is on the job's total."""
    job, limits = _Job(problem), problem.limits[0]
    if math.isinf(job.least_rate):
        return None
    columns = columns.compress(job.least_rate * columns["need"] * columns["size"] <= MAX_GPUS)
    columns["replicas"] = np.maximum(_enough(job.least_rate * columns["need"]), 1)
    columns = within_caps(problem, columns)
    # The fewest GPUs may be too slow for a conversation to end by the deadline.
    if any_plan and not limits.conversation:
        columns = fewest_gpus(columns, problem.offers, limits)
    best, least, started, seconds = None, math.inf, time.monotonic(), problem.clock.seconds
    with problem.clock.running():
        for bound, rows in job.arrangements(columns):
            if bound * SLACK >= least or (any_plan and best):
                break
            elapsed = time.monotonic() - started
            if best and elapsed > seconds:
                return best._replace(bound=bound, proven=False)
            if elapsed > max(seconds, SECONDS_FOR_FIRST_PLAN):
                raise OutOfTimeError(bound)
            for pools, hourly, total in job.counts(columns.take(rows), least):
                best, least = Allocation(pools, hourly, total, proven=True), total
    return best


def total_cost(found: Allocation, limits: Limits) -> float:
    floor = conversation_time(limits.conversation, found.pools["cycle"].sum())
    seconds = job_time(limits.requests or 0, found.rate, limits.startup, floor)
    return found.cost * float(seconds) / HOUR


def _enough(replicas: Number) -> FloatArray:
    return np.asarray(np.ceil(replicas / SLACK))


def _of_both(values: FloatArray, first: IntArray, second: IntArray) -> FloatArray:
    """The sum over a pair of rows. An aggregated pool is paired with itself, and counts once."""
    return np.asarray(values[first] + values[second] * (first != second))


class _Job:
    def __init__(self, problem: Problem) -> None:
        self._limits = limits = problem.limits[0]
        self._offers = problem.offers
        self._requests = limits.requests or 0
        self._working = working = (limits.deadline or math.inf) - limits.startup
        self.least_rate = self._requests / working if working > self._floor(0.0) else math.inf
        self._caps = [cap for _, cap in problem.caps]
        self._least = problem.least_bills
        self._bill = cache(self._exact_bill)

    def arrangements(self, columns: Columns) -> Iterator[tuple[float, list[int]]]:
        """The rows of each aggregated pool and each pair, by the lower bound on their total."""
        gpus = columns["replicas"].astype(np.int64) * columns["size"]
        hourly = self._least.in_any_count(columns["gpu"], gpus)
        # Owned GPUs are taken first, so the mean price only rises with more.
        working = hourly / columns["replicas"] * columns["need"] * self._requests
        bounds = (hourly * self._limits.startup + working) / HOUR
        alone = np.flatnonzero(columns["pair_key"] == 0)
        prefill, decode = pairs(columns, self._limits)
        first, second = np.append(alone, prefill), np.append(alone, decode)
        for cap in self._caps:
            taken = _of_both(gpus * np.take(cap.per_gpu, columns["gpu"]), first, second)
            first, second = (rows[taken <= cap.limit * SLACK] for rows in (first, second))
        floor = np.asarray(self._floor(_of_both(columns["cycle"], first, second)))
        in_time = floor <= self._working * SLACK
        first, second, floor = first[in_time], second[in_time], floor[in_time]
        waiting = _of_both(hourly, first, second) * (self._limits.startup + floor) / HOUR
        least = np.maximum(_of_both(bounds, first, second), waiting)
        # The search seldom gets past the first few, so the rest are sorted only if it does.
        is_early = least <= (np.partition(least, _FEW)[_FEW] if len(least) > _FEW else np.inf)
        for rows in map(np.flatnonzero, (is_early, ~is_early)):
            one, other = first[rows], second[rows]
            # Ties go to an aggregated pool, and then to fewer GPUs.
            for at in rows[np.lexsort((gpus[one] + gpus[other], one != other, least[rows]))]:
                yield float(least[at]), [*dict.fromkeys([first[at], second[at]])]

    def counts(self, pools: Columns, least: float) -> Iterator[tuple[Columns, float, float]]:
        """Ever cheaper plans with a total below `least`: pools, dollars an hour, and total."""
        floor = float(self._floor(pools["cycle"].sum()))
        replicas = self._replicas(pools, least, floor)
        rate = (replicas / pools["need"]).min(axis=1)
        hours = np.asarray(job_time(self._requests, rate, self._limits.startup, floor)) / HOUR
        gpus, types = replicas * pools["size"], pools["gpu"]
        if len(pools) == 1:
            bounds = hours * self._least.of_pool(types[0], gpus[:, 0], pools["size"][0])
        else:
            bounds = hours * self._least.of_pair(types[0], gpus[:, 0], types[1], gpus[:, 1])
        bounds[gpus.sum(axis=1) > MAX_GPUS] = np.inf
        for cap in self._caps:
            bounds[gpus @ np.take(cap.per_gpu, types) > cap.limit * SLACK] = np.inf
        for at in np.argsort(bounds, kind="stable"):
            if bounds[at] * SLACK >= least:
                return
            uses = zip(types.tolist(), pools["size"].tolist(), replicas[at].tolist(), strict=True)
            hourly = self._bill(tuple(uses))
            if hourly * hours[at] * SLACK < least:
                chosen, least = pools.copy(), hourly * hours[at]
                chosen["replicas"] = replicas[at]
                yield chosen, hourly, least

    def _floor(self, latency: Number) -> Number:
        return conversation_time(self._limits.conversation, latency)

    def _replicas(self, pools: Columns, least: float, floor: float) -> IntArray:
        """Replica counts to try. Each pool in turn is the slower, and the other just keeps up."""
        fewest, need = pools["replicas"].astype(np.int64), pools["need"]
        hourly = self._least.in_any_count(pools["gpu"], fewest * pools["size"])
        # More replicas save nothing unless they fill an instance, or match a partner better.
        order = np.array([self._offers[gpu].largest_order for gpu in pools["gpu"]])
        is_packed = any(self._offers[gpu].instances for gpu in pools["gpu"])
        if len(pools) == 1:
            return np.asarray(fewest + np.arange(order[0])[:, None])
        slowest = float((fewest / need).min())
        per_request = float((hourly / fewest * need).sum())
        most = float(((fewest + order * is_packed) / need).max())
        if per_request:
            # At any higher rate, starting up alone costs more than could be saved.
            smallest = hourly.sum() * job_time(self._requests, slowest, self._limits.startup, floor)
            # Instances may cost more than their GPUs, so `smallest` is then no plan's cost.
            to_beat = (
                least * HOUR if is_packed and least < math.inf else min(least * HOUR, smallest)
            )
            worthwhile = (to_beat / per_request - self._requests) / self._limits.startup
            # Nor does a job end sooner at a rate that outruns its conversations.
            most = max(most, min(worthwhile, self._requests / floor if floor else math.inf))
        most = min(most, MAX_GPUS / float(need @ pools["size"]))
        rates = [
            np.arange(n, max(most * each, n) + 1) / each
            for n, each in zip(fewest, need, strict=True)
        ]
        paces = np.sort(np.concatenate(rates))
        return np.asarray(np.maximum(_enough(paces[:, None] * need), fewest), dtype=np.int64)

    def _exact_bill(self, uses: tuple[tuple[int, int, int], ...]) -> float:
        """The hourly bill of (offer, size, replicas) pools. It is infinite if it breaks a cap."""
        pools = [Use("job", *use, is_disaggregated=len(uses) > 1) for use in uses]
        if (rented := cheapest_rentals(self._offers, pools, self._limits.stock)) is None:
            return math.inf
        rentals = rented.rentals
        for cap in self._caps:
            if (
                cap.per_rental
                and sum(cap.per_rental(r) * r.count for r in rentals) > cap.limit * SLACK
            ):
                return math.inf
        return bill(rentals)
