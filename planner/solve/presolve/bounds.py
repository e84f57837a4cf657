"""Lower bounds on what any plan with a given column takes: GPUs, power, dollars."""

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.solve.columns import Columns, gpus_of, groups, has_role, is_disaggregated
from planner.solve.constraints import satisfies, without
from planner.solve.limits import SLACK
from planner.solve.presolve.pairing import pairs
from planner.solve.problem import Problem
from planner.spec.units import MAX_GPUS

# The best plan is nearly always among this many columns, and those this close to the lower bound.
_FIRST_COLUMNS, _PROMISING = 32, 1.001
_COUNTS_AT_ONCE = 50_000


def least_total(columns: Columns, amounts: FloatArray | IntArray) -> FloatArray:
    """For each column, the least sum of `amounts` over a plan that has it: its own amount, its
    partner's, and every other service's. It is infinite if the column has no partner."""
    if not len(columns):
        return np.zeros(0)
    pair, is_prefill = groups(columns["service"], columns["pair_key"]), has_role(columns, "prefill")
    least = np.full((pair.max() + 1, 2), np.inf)
    np.minimum.at(least, (pair, is_prefill.astype(int)), amounts)
    of_service = amounts + np.where(columns["pair_key"], least[pair, (~is_prefill).astype(int)], 0)
    service = groups(columns["service"])
    best = np.full(service.max() + 1, np.inf)
    np.minimum.at(best, service, of_service)
    if np.isinf(best).any():
        return np.full(len(columns), np.inf)
    return np.asarray(of_service - best[service] + best.sum())


def within_caps(problem: Problem, columns: Columns) -> Columns:
    """The columns that leave room under every cap for the least that the rest of a plan takes."""
    if problem.presolve == "off":
        return columns
    columns = columns.compress(gpus_of(columns) <= problem.gpus_allowed[columns["gpu"]])
    # Whatever shares it, some instance must hold a replica and be paid for whole.
    alone = problem.least_bills.of_pool(columns["gpu"], columns["size"], columns["size"])
    columns = columns.compress(np.isfinite(alone) & (alone <= _budget(problem)))
    columns = columns.compress(np.isfinite(least_total(columns, np.zeros(len(columns)))))
    for _, cap in problem.caps:
        amounts = gpus_of(columns) * np.take(cap.per_gpu, columns["gpu"])
        columns = columns.compress(least_total(columns, amounts) <= cap.limit * SLACK)
    return columns


def least_bill(problem: Problem, columns: Columns) -> FloatArray:
    return least_total(columns, gpus_of(columns) * problem.prices[columns["gpu"]])


def first_ceiling(least_bills: FloatArray) -> float:
    """The bound up to which columns are worth a first, small solve."""
    ceiling = max(np.sort(least_bills)[:_FIRST_COLUMNS][-1], least_bills.min() * _PROMISING)
    return float(ceiling * SLACK)


def least_per_request_unrounded(problem: Problem, columns: Columns) -> FloatArray:
    """For each column, the least cost of a request with it, if replicas came in fractions."""
    costs = _replica_prices(problem, columns) * columns["need"]
    if problem.presolve == "off":
        costs[~satisfies(without(problem.limits[0], "demand"), columns)] = np.inf
    return least_total(columns, costs)


def least_per_request(problem: Problem, columns: Columns) -> FloatArray:
    """The same bound, tightened to whole replicas and instances for the columns that might win."""
    least = least_per_request_unrounded(problem, columns)
    order = np.argsort(least, kind="stable")[: np.isfinite(least).sum()]
    count = _FIRST_COLUMNS
    while len(order):
        exact, rest = _in_whole_replicas(problem, columns.take(order[:count])), order[count:]
        if not len(rest) or exact.min() * SLACK < least[rest[0]]:
            least[order[:count]] = np.minimum(exact, least[rest].min(initial=np.inf))
            break
        count = min(4 * count, int(np.searchsorted(least[order], exact.min() * SLACK, "right")))
    return least


def _in_whole_replicas(problem: Problem, columns: Columns) -> FloatArray:
    """Each column's least cost of a request with the best partner among these. Pairs that cannot
    beat the best so far keep their unrounded cost."""
    limits, size = problem.limits[0], columns["size"]
    unrounded = _replica_prices(problem, columns) * columns["need"]
    max_gpus = 2 * int(problem.gpus_allowed[columns["gpu"]].max())
    max_gpus = min(max(max_gpus, 1), limits.max_gpus or MAX_GPUS, problem.max_gpus)
    prefill, decode = pairs(columns, limits)
    is_small = size[prefill] + size[decode] <= max_gpus
    prefill, decode = prefill[is_small], decode[is_small]
    least = np.where(is_disaggregated(columns), np.inf, unrounded)
    cost = unrounded[prefill] + unrounded[decode]
    order, best, step = np.argsort(cost), least.min(), max(_COUNTS_AT_ONCE // max_gpus, 1)
    for some in (order[start : start + step] for start in range(0, len(order), step)):
        if not len(some := some[cost[some] <= best * SLACK]):
            break
        one, other = columns.take(prefill[some])[:, None], columns.take(decode[some])[:, None]
        cost[some] = np.minimum(
            _rate_matched(problem, one, other, max_gpus),
            _rate_matched(problem, other, one, max_gpus),
        )
        best = min(best, cost[some].min())
    np.minimum.at(least, prefill, cost)
    np.minimum.at(least, decode, cost)
    return least


def _rate_matched(problem: Problem, slower: Columns, faster: Columns, max_gpus: int) -> FloatArray:
    """Each pair's least cost of a request, where the faster pool just keeps up with the slower."""
    replicas = np.arange(1, max_gpus // slower["size"].min() + 1)
    rate = replicas / slower["need"]
    gpus = replicas * slower["size"], np.ceil(rate * faster["need"] / SLACK) * faster["size"]
    bills = problem.least_bills.of_pair(slower["gpu"], gpus[0], faster["gpu"], gpus[1])
    is_allowed = (gpus[0] + gpus[1] <= max_gpus) & (bills <= _budget(problem))
    return np.asarray(np.where(is_allowed, bills / rate, np.inf).min(axis=1))


def _replica_prices(problem: Problem, columns: Columns) -> FloatArray:
    return np.asarray(problem.least_bills.price(columns["gpu"], columns["size"]) * columns["size"])


def _budget(problem: Problem) -> float:
    budget = problem.limits[0].budget
    return np.inf if budget is None else budget * SLACK
