"""The best allocation of columns: bound them, solve the model, and break ties."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.solve import constraints
from planner.solve.columns import Columns, gpus_of, groups, has_role
from planner.solve.cpsat import OutOfTimeError, Solution, Sum, plus
from planner.solve.limits import SLACK
from planner.solve.model import Allocation, Model, Problem
from planner.solve.space import MAX_REPLICA_GPUS
from planner.spec.units import MAX_GPUS

SECONDS_FOR_ANY = 3.0
"""Whatever the time limit, there is this long to find a first plan."""

# The best plan is nearly always among this many columns, and those this close to the lower bound.
_FIRST_COLUMNS, _PROMISING = 32, 1.001
_EFFORT_FOR_TIES = 0.05
_MATCHES_AT_ONCE = 50_000


@dataclass
class Clock:
    """What is left of the time limit."""

    seconds: float


@dataclass(frozen=True)
class Search:
    problem: Problem
    clock: Clock

    def cheapest(
        self, columns: Columns, *, first: bool = False, ties: bool = True
    ) -> Allocation | None:
        """In dollars an hour, of pools whose replicas are given; with `first`, any plan."""
        if not len(columns := self.usable(columns)):
            return None
        bounds = least_with(columns, gpus_of(columns) * self.problem.prices[columns["gpu"]])
        ceiling = max(np.sort(bounds)[:_FIRST_COLUMNS][-1], bounds.min() * _PROMISING) * SLACK
        found = self.least_cost(columns.compress(bounds <= ceiling), first=first, ties=ties)
        if ceiling >= bounds.max() or (found and (first or found.cost * SLACK <= ceiling)):
            return found and found._replace(bound=float(bounds.min()))
        within = bounds <= (found.cost * SLACK if found else np.inf)
        better = self.least_cost(columns.compress(within), first=first, ties=ties)
        return better if better and (not found or better.cost <= found.cost) else found

    def least_cost(
        self, columns: Columns, below: float | None = None, *, ties: bool = True, **how: Any
    ) -> Allocation | None:
        """Of the plans that cost less than `below`. A tie is worth little time, and no proof."""
        if (model := self._model(columns)) is None:
            return None
        if below is not None:
            model.program.add("cheaper", model.cost, "<=", below / SLACK if below else -1)
        if (solved := self._solve(model, model.cost, patient=below is None, **how)) is None:
            return None
        found, solution = solved
        if not (ties and solution.proven) or how.get("first"):
            return found
        model.program.add("tied", model.cost, "<=", found.cost * SLACK)
        with suppress(OutOfTimeError):
            simplest = self._simplicity(model, columns, MAX_GPUS)
            tied = self._solve(model, simplest, effort=_EFFORT_FOR_TIES, hint=solution)
            if tied and tied[1].of(simplest) <= solution.of(simplest):
                return tied[0]._replace(bound=found.bound, proven=True)
        return found

    def fewest_gpus(self, columns: Columns) -> Allocation | None:
        """The cheapest of those."""
        model = self._model(columns := self.usable(columns))
        if model is None or (solved := self._solve(model, model.gpus)) is None:
            return None
        return self.cheapest(
            columns.compress(least_with(columns, gpus_of(columns)) <= solved[0].gpus)
        )

    def cheapest_per_request(self, columns: Columns) -> Allocation | None:
        """For one service with no demand. `bound` is for a request."""
        if not len(columns := self.usable(columns)):
            return None
        bounds = self._least_per_request(columns)
        # With no stock and no owned GPUs, the bound is that of a plan.
        if found := self._smallest(columns, bounds, float(bounds.min())):
            return found
        single = columns.copy()
        single["replicas"] = 1
        if (known := self.cheapest(single, first=True)) is None:
            return None
        known, proven = self._least_ratio(columns, bounds, known)
        found = self._smallest(columns, bounds, known.per_request) if proven else None
        return found or known._replace(bound=float(bounds.min()), proven=False)

    def lowest_bill_within(self, columns: Columns, dollars: float) -> Allocation | None:
        """The fewest dollars an hour at which a request costs no more than `dollars`."""
        columns = self.usable(columns)
        model = self._model(columns.compress(self._ideal_per_request(columns) <= dollars * SLACK))
        if model is None:
            return None
        model.cost_of_a_request_at_most(dollars)
        solved = self._solve(model, model.cost)
        return solved and solved[0]

    def usable(self, columns: Columns) -> Columns:
        """Those that leave room under every cap for the least that the rest of a plan takes."""
        problem = self.problem
        columns = columns.compress(gpus_of(columns) <= problem.room()[columns["gpu"]])
        # Whatever shares it, some instance must hold a replica and be paid for whole.
        alone = problem.least_bills.of_pool(columns["gpu"], columns["size"], columns["size"])
        columns = columns.compress(np.isfinite(alone) & (alone <= self._budget))
        # A phase is of no use without a partner.
        columns = columns.compress(np.isfinite(least_with(columns, np.zeros(len(columns)))))
        for _, cap in constraints.caps(problem.limits[0], problem.offers):
            taken = gpus_of(columns) * np.take(cap.per_gpu, columns["gpu"])
            columns = columns.compress(least_with(columns, taken) <= cap.limit * SLACK)
        return columns

    def _model(self, columns: Columns) -> Model | None:
        served = len(np.unique(columns["service"])) == len(self.problem.names)
        return Model(self.problem, columns) if served else None

    def _solve(
        self, model: Model, objective: Sum, *, patient: bool = True, **how: Any
    ) -> tuple[Allocation, Solution] | None:
        seconds, started = self.clock.seconds, time.monotonic()
        try:
            return model.solve(objective, max(seconds, SECONDS_FOR_ANY * patient), **how)
        finally:
            self.clock.seconds -= time.monotonic() - started

    def _simplicity(self, model: Model, columns: Columns, gpus_for_a_split: float) -> Sum:
        """Fewer GPUs, then smaller replicas. Separate pools are more to run, and count as GPUs."""
        if len(self.problem.names) > 1:
            return model.gpus
        unit = 4 * MAX_REPLICA_GPUS
        is_split = has_role(columns, "decode") & (columns["kind"] > 0)
        pools = model.per_pool((columns["size"] + is_split * unit * gpus_for_a_split).tolist())
        return plus(model.gpus, pools, times=(unit, 1))

    def _smallest(self, columns: Columns, bounds: FloatArray, dollars: float) -> Allocation | None:
        model = self._model(columns := columns.compress(bounds <= dollars * SLACK))
        if model is None or np.isinf(dollars):
            return None
        model.cost_of_a_request_at_most(dollars)
        solved = self._solve(model, self._simplicity(model, columns, 1 / 2))
        return solved and solved[0]._replace(bound=dollars, proven=True)

    def _least_ratio(
        self, columns: Columns, bounds: FloatArray, known: Allocation
    ) -> tuple[Allocation, bool]:
        """Dinkelbach's method: look for a plan that beats the known one's cost of a request.

        Each phase in turn sets the pace. A variable for the pace would do for both, but CP-SAT can
        take minutes to step through its values.
        """
        slower, proven = [0, 1] if columns["kind"].any() else [0], True
        while slower and known.cost:
            dollars = known.per_request
            model = Model(self.problem, columns.compress(bounds <= dollars * SLACK))
            paces = model.paces()
            slow, fast = paces[slower[0]], paces[1 - slower[0]]
            model.program.add("slower", plus(slow, fast, times=(1, -SLACK)), "<=", 0)
            try:
                solved = self._solve(model, plus(model.cost, slow, times=(1, -dollars)))
            except OutOfTimeError:
                return known, False
            if solved and solved[0].per_request * SLACK < dollars:
                known = solved[0]
            else:
                proven &= solved is None or solved[0].proven
                slower.pop(0)
        return known, proven

    def _ideal_per_request(self, columns: Columns) -> FloatArray:
        """For each column, the least cost of a request with it, were replicas not whole."""
        return least_with(columns, self._replica_prices(columns) * columns["need"])

    def _replica_prices(self, columns: Columns) -> FloatArray:
        return np.asarray(
            self.problem.least_bills.price(columns["gpu"], columns["size"]) * columns["size"]
        )

    def _least_per_request(self, columns: Columns) -> FloatArray:
        """The same, but in whole replicas for the columns that might win."""
        ideal = self._ideal_per_request(columns)
        order, count = np.argsort(ideal, kind="stable"), _FIRST_COLUMNS
        while True:
            exact, rest = self._matched(columns.take(order[:count])), order[count:]
            if not len(rest) or exact.min() * SLACK < ideal[rest[0]]:
                ideal[order[:count]] = np.minimum(exact, ideal[rest].min(initial=np.inf))
                return ideal
            count = min(4 * count, int(np.searchsorted(ideal[order], exact.min() * SLACK, "right")))

    def _matched(self, columns: Columns) -> FloatArray:
        """Each column's least cost of a request beside the others; a bound if it cannot win."""
        limits, size, each = self.problem.limits[0], columns["size"], 1 / columns["need"]
        price, most = self._replica_prices(columns), int(self.problem.room()[columns["gpu"]].max())
        most = min(2 * most, limits.max_gpus or MAX_GPUS, self.problem.most_gpus)
        least, prefills = (
            np.where(columns["kind"], np.inf, price / each),
            has_role(columns, "prefill"),
        )
        pairs = (columns["kind"][:, None] == columns["kind"]) & (columns["kind"] > 0)
        pairs &= prefills[:, None] & ~prefills & (size[:, None] + size <= most)
        for constraint, inequalities in constraints.on_pools(limits, columns):
            for amounts, limit in inequalities if constraint.adds_up else ():
                pairs &= amounts[:, None] + amounts <= limit * SLACK
        first, second = np.nonzero(pairs)
        cost = price[first] / each[first] + price[second] / each[second]
        order, best, step = np.argsort(cost), least.min(), max(_MATCHES_AT_ONCE // most, 1)
        for some in (order[start : start + step] for start in range(0, len(order), step)):
            if not len(some := some[cost[some] <= best * SLACK]):
                break
            pair = columns.take(first[some])[:, None], columns.take(second[some])[:, None]
            cost[some] = np.minimum(self._paced(*pair, most), self._paced(*pair[::-1], most))
            best = min(best, cost[some].min())
        np.minimum.at(least, first, cost)
        np.minimum.at(least, second, cost)
        return least

    def _paced(self, slower: Columns, faster: Columns, most: int) -> FloatArray:
        """Each pair's least cost of a request, where the faster pool just keeps up."""
        replicas = np.arange(1, most // slower["size"].min() + 1)
        rate = replicas / slower["need"]
        gpus = replicas * slower["size"], np.ceil(rate * faster["need"] / SLACK) * faster["size"]
        bills = self.problem.least_bills.of_pair(slower["gpu"], gpus[0], faster["gpu"], gpus[1])
        fits = (gpus[0] + gpus[1] <= most) & (bills <= self._budget)
        return np.asarray(np.where(fits, bills / rate, np.inf).min(axis=1))

    @property
    def _budget(self) -> float:
        budget = self.problem.limits[0].budget
        return np.inf if budget is None else budget * SLACK


def least_with(columns: Columns, amounts: FloatArray | IntArray) -> FloatArray:
    """For each column, the least total of a plan that has it."""
    if not len(columns):
        return np.zeros(0)
    kind, prefills = groups(columns["service"], columns["kind"]), has_role(columns, "prefill") + 0
    least = np.full((kind.max() + 1, 2), np.inf)
    np.minimum.at(least, (kind, prefills), amounts)
    own = amounts + np.where(columns["kind"], least[kind, 1 - prefills], 0)
    service = groups(columns["service"])
    best = np.full(service.max() + 1, np.inf)
    np.minimum.at(best, service, own)
    if np.isinf(best).any():
        return np.full(len(columns), np.inf)
    return np.asarray(own - best[service] + best.sum())
