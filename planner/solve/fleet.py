"""The CP-SAT model of several pools: replicas of each column, under what the services share."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from planner.physics.arrays import FloatArray, IntArray
from planner.solve import cpsat
from planner.solve.bounds import SLACK
from planner.solve.limits import Limits
from planner.solve.menu import Menu, carried, groups
from planner.solve.purchases import Purchases
from planner.spec.choices import ROLES
from planner.spec.question import Offer
from planner.spec.units import KILO, MAX_GPUS

_Sum = cp_model.LinearExpr
_RATE_SCALE = 2**32
_SMALL = 300


@dataclass(frozen=True)
class Allocation:
    """The columns in use with their replicas, spares apart. No plan costs less than `bound`."""

    menu: Menu
    replicas: IntArray
    cost: float
    bound: float
    proven: bool

    @property
    def gpus(self) -> int:
        return int(((self.replicas + self.menu["spares"]) * self.menu["size"]).sum())

    @property
    def rate(self) -> float:
        """With no demand given, the requests a second of the slower phase."""
        return float((self.replicas / self.menu["need"]).min())


def kilowatts(offers: Sequence[Offer]) -> FloatArray:
    return np.array([(offer.gpu.tdp_w or 0) / KILO for offer in offers])


class FleetModel:
    """A phase of a service is one pool, or with `mixed` one for each GPU type."""

    def __init__(
        self, menu: Menu, offers: Sequence[Offer], limits: Limits, *, mixed: bool, sized: bool
    ) -> None:
        """Where not `sized` by a demand, a pool has as many replicas as the limits allow."""
        self.model = model = cp_model.CpModel()
        self._menu = menu
        most_gpus = np.array([min(limits.most_gpus(o.gpu.name), MAX_GPUS) for o in offers])
        most = most_gpus.astype(np.int64)[menu["gpu"]] // menu["size"] - menu["spares"]
        most = np.minimum(most, menu["enough"]) if sized else most
        self._used = [model.new_bool_var("") for _ in menu]
        self._replicas = [
            self._count(used, int(n), free=mixed or not sized)
            for used, n in zip(self._used, most, strict=True)
        ]
        self._demand(mixed)

        uses: dict[int, dict[int, list[cp_model.LinearExprT]]] = defaultdict(
            lambda: defaultdict(list)
        )
        fields = (menu[name].tolist() for name in ("gpu", "size", "spares"))
        for n, used, gpu, size, spares in zip(self._replicas, self._used, *fields, strict=True):
            uses[gpu][size].append(size * (n + spares * used) if spares else size * n)
        self._purchases = Purchases(model, offers)
        in_use = {}
        for gpu, own in uses.items():
            by_size = {size: _Sum.sum(terms) for size, terms in own.items()}
            could = ((most + menu["spares"]) * menu["size"])[menu["gpu"] == gpu].sum()
            paid = self._purchases.buy(offers[gpu], by_size, int(min(could, most_gpus[gpu])))
            in_use[gpu] = _Sum.sum(list(by_size.values())) if offers[gpu].instances else paid
            if (name := offers[gpu].gpu.name) in limits.stock:
                model.add(paid <= limits.stock[name])
        self.gpus = _Sum.sum(list(in_use.values()))
        self.cost = self._purchases.cost

        model.add(self.gpus <= (limits.max_gpus or MAX_GPUS))
        if limits.budget:
            self.costs_at_most(limits.budget)
        if limits.power_kw:
            milliwatts = np.ceil(kilowatts(offers) * KILO**2 / SLACK).astype(int).tolist()
            drawn = _Sum.sum([milliwatts[gpu] * gpus for gpu, gpus in in_use.items()])
            model.add(drawn <= int(limits.power_kw * KILO**2 * SLACK))

    def costs_at_most(self, dollars: float) -> None:
        self.model.add(self.cost <= int(min(dollars * SLACK * self._purchases.per_dollar, 2**61)))

    def excess_over(self, known: Allocation) -> cp_model.LinearExprT:
        """For one service with no demand: below 0 where a request costs less than in `known`."""
        menu, each = self._menu, 1 / (self._menu["need"] * known.rate)
        rate = self.model.new_int_var(0, 2**56, "rate")
        weights = np.minimum(each * _RATE_SCALE, 2**42).astype(np.int64)
        for role in ("prefill", "decode"):
            rows = np.flatnonzero((menu["role"] == ROLES.index(role)) | (menu["kind"] == 0))
            carries = _Sum.weighted_sum([self._replicas[i] for i in rows], weights[rows].tolist())
            self.model.add(rate <= carries)
        cost = known.cost * self._purchases.per_dollar
        return self.cost * (_RATE_SCALE / max(cost, 1)) - rate * float(cost > 0)

    def start_from(self, known: Allocation) -> None:
        self.model.clear_hints()  # type: ignore[no-untyped-call]
        keys = ["service", "role", "layout"]
        counts = dict(zip(known.menu[keys].tolist(), known.replicas.tolist(), strict=True))
        for key, used, n in zip(self._menu[keys].tolist(), self._used, self._replicas, strict=True):
            self.model.add_hint(used, key in counts)
            if isinstance(n, cp_model.IntVar) and n is not used:
                self.model.add_hint(n, counts.get(key, 0))

    def solve(self, objective: cp_model.LinearExprT | None, seconds: float) -> Allocation | None:
        """`bound` means something where the objective is the cost."""
        if objective is not None:
            self.model.minimize(objective)
        solver, proven = cpsat.solve(self.model, seconds, small=len(self._menu) < _SMALL)
        if solver is None:
            return None
        replicas = np.array([solver.value(n) for n in self._replicas])
        unit = self._purchases.per_dollar
        cost, bound = solver.value(self.cost) / unit, solver.best_objective_bound / unit
        return Allocation(self._menu[replicas > 0], replicas[replicas > 0], cost, bound, proven)

    def _count(self, used: cp_model.IntVar, most: int, *, free: bool) -> cp_model.LinearExprT:
        if not free or most == 1:
            return most * used
        count = self.model.new_int_var(0, most, "")
        self.model.add(count <= most * used)
        self.model.add(count >= used)
        return count

    def _demand(self, mixed: bool) -> None:
        """Each service picks a kind, and each phase of that kind carries the whole demand."""
        menu, model = self._menu, self.model
        kind, count = groups(menu, "service", "kind")
        picks = [model.new_bool_var("") for _ in range(count)]
        for rows in _rows_by(menu, "service"):
            model.add_exactly_one(picks[k] for k in np.unique(kind[rows]))
        each = carried(menu)
        for rows in _rows_by(menu, "service", "kind", "role"):
            pick = picks[kind[rows[0]]]
            if not mixed:
                model.add_exactly_one([~pick, *(self._used[i] for i in rows)])
                continue
            carries = _Sum.weighted_sum([self._replicas[i] for i in rows], each[rows].tolist())
            model.add(carries >= int(menu["whole"][rows[0]]) * pick)
            for gpu in np.unique(menu["gpu"][rows]):
                on_type = (self._used[i] for i in rows[menu["gpu"][rows] == gpu])
                model.add_at_most_one([~pick, *on_type])


def _rows_by(menu: Menu, *fields: str) -> list[IntArray]:
    group, count = groups(menu, *fields)
    order = np.argsort(group, kind="stable")
    return np.split(order, np.searchsorted(group[order], np.arange(1, count)))
