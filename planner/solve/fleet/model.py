"""The CP-SAT model of several pools: replicas of each column, under what the services share."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from planner.physics.arrays import FloatArray, IntArray
from planner.solve import cpsat
from planner.solve.bounds import SLACK
from planner.solve.fleet.menu import RATE_SCALE, Menu, carried, groups
from planner.solve.fleet.purchases import LARGEST_SUM, Purchases
from planner.solve.limits import Limits
from planner.spec.choices import ROLES, Role
from planner.spec.question import Offer
from planner.spec.units import KILO, MAX_GPUS

_Sum = cp_model.LinearExpr
_SMALL = 100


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
    """A phase of a service is one pool; or, if the service `mixes`, one for each GPU type."""

    def __init__(
        self,
        menu: Menu,
        offers: Sequence[Offer],
        limits: Limits,
        *,
        mixes: Collection[int],
        sized: bool,
    ) -> None:
        """Where not `sized` by a demand, a pool has as many replicas as the limits allow."""
        self.model = model = cp_model.CpModel()
        self._menu = menu = _with_parts(menu, mixes)
        self._is_hard = bool(mixes) or len(menu) > _SMALL
        most_gpus = np.array([min(limits.most_gpus(o.gpu.name), MAX_GPUS) for o in offers])
        most = most_gpus.astype(np.int64)[menu["gpu"]] // menu["size"] - menu["spares"]
        self._most = most = np.minimum(most, menu["enough"] - menu["part"]) if sized else most
        self._used = [model.new_bool_var("") for _ in menu]
        self._replicas = [
            self._count(used, int(n), free=bool(part) or not sized)
            for used, n, part in zip(self._used, most, menu["part"], strict=True)
        ]
        self._demand()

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
            self._draw_at_most(limits.power_kw, kilowatts(offers), in_use)

    def costs_at_most(self, dollars: float) -> None:
        self.model.add(self.cost <= int(self._units(dollars * SLACK)))

    def costs_less_than(self, dollars: float) -> None:
        self.model.add(self.cost < round(self._units(dollars)))

    def excess_over(self, known: Allocation, slower: Role) -> cp_model.LinearExprT:
        """For one service with no demand: below 0 where a request costs less than in `known`.

        It holds the plan to those in which `slower` sets the pace. A variable for the pace would
        do for both phases, but CP-SAT can take minutes to step through its values.
        """
        menu = self._menu
        paces = 1 / (menu["need"] * known.rate)
        # A million quick prefill replicas beside slow decoding would overflow the usual scale.
        scale = min(RATE_SCALE, LARGEST_SUM / float(paces @ np.maximum(self._most, 1)))
        weights = (scale * paces).astype(np.int64)
        is_slower = (menu["role"] == ROLES.index(slower)) | (menu["kind"] == 0)
        slow, fast = (
            _Sum.weighted_sum(self._replicas, (weights * rows).tolist())
            for rows in (is_slower, ~is_slower | (menu["kind"] == 0))
        )
        self.model.add(slow <= fast)
        return self.cost * (scale / (known.cost * self._purchases.per_dollar)) - slow

    def start_from(self, known: Allocation) -> None:
        self.model.clear_hints()  # type: ignore[no-untyped-call]
        keys = ["service", "role", "layout", "part"]
        counts = dict(zip(known.menu[keys].tolist(), known.replicas.tolist(), strict=True))
        for key, used, n in zip(self._menu[keys].tolist(), self._used, self._replicas, strict=True):
            self.model.add_hint(used, key in counts)
            if isinstance(n, cp_model.IntVar) and n is not used:
                self.model.add_hint(n, counts.get(key, 0))

    def solve(
        self,
        objective: cp_model.LinearExprT,
        seconds: float,
        effort: float = math.inf,
        *,
        first: bool = False,
    ) -> Allocation | None:
        """`bound` means something where the objective is the cost."""
        self.model.minimize(objective)
        solver, proven = cpsat.solve(
            self.model, seconds, small=not self._is_hard, effort=effort, first=first
        )
        if solver is None:
            return None
        replicas = np.array([solver.value(n) for n in self._replicas])
        unit = self._purchases.per_dollar
        cost, bound = solver.value(self.cost) / unit, solver.best_objective_bound / unit
        return Allocation(self._menu[replicas > 0], replicas[replicas > 0], cost, bound, proven)

    def _units(self, dollars: float) -> float:
        return min(dollars * self._purchases.per_dollar, 2 * LARGEST_SUM)

    def _draw_at_most(
        self, limit: float, each: FloatArray, in_use: Mapping[int, cp_model.LinearExprT]
    ) -> None:
        """In kilowatts. Each type is first held to what the limit feeds, so no sum overflows."""
        milliwatts = np.ceil(each * KILO**2 / SLACK).astype(np.int64).tolist()
        most, drawn = int(limit * KILO**2 * SLACK), []
        for gpu, gpus in in_use.items():
            fed = self.model.new_int_var(0, min(most // max(milliwatts[gpu], 1), MAX_GPUS), "")
            self.model.add(fed == gpus)
            drawn.append(milliwatts[gpu] * fed)
        self.model.add(_Sum.sum(drawn) <= most)

    def _count(self, used: cp_model.IntVar, most: int, *, free: bool) -> cp_model.LinearExprT:
        if not free or most == 1:
            return most * used
        count = self.model.new_int_var(0, most, "")
        self.model.add(count <= most * used)
        self.model.add(count >= used)
        return count

    def _demand(self) -> None:
        """Each service picks a kind, and each phase of that kind carries the whole demand."""
        menu, model = self._menu, self.model
        kind, count = groups(menu, "service", "kind")
        picks = [model.new_bool_var("") for _ in range(count)]
        for rows in _rows_by(menu, "service"):
            model.add_exactly_one(picks[k] for k in np.unique(kind[rows]))
        for rows in _rows_by(menu, "service", "kind", "role"):
            whole, parts = rows[menu["part"][rows] == 0], rows[menu["part"][rows] == 1]
            for row in whole[menu["enough"][whole] > self._most[whole]]:
                model.add(self._used[row] == 0)
            ways = [self._used[row] for row in whole]
            if len(parts):
                ways.append(self._mix(parts))
            model.add_exactly_one([~picks[kind[rows[0]]], *ways])

    def _mix(self, rows: IntArray) -> cp_model.IntVar:
        """Whether pools on two or more GPU types carry a phase together."""
        menu, model = self._menu[rows], self.model
        mixed = model.new_bool_var("")
        carries = _Sum.weighted_sum([self._replicas[i] for i in rows], carried(menu).tolist())
        model.add(carries >= int(menu["whole"][0]) * mixed)
        model.add(_Sum.sum([self._used[i] for i in rows]) >= 2 * mixed)
        for gpu in np.unique(menu["gpu"]):
            model.add_at_most_one([~mixed, *(self._used[i] for i in rows[menu["gpu"] == gpu])])
        return mixed


def _with_parts(menu: Menu, mixes: Collection[int]) -> Menu:
    """A column that may be mixed is there twice: to carry the demand alone, or a part of it."""
    parts = menu.compress(np.isin(menu["service"], list(mixes)) & (menu["enough"] > 1))
    parts["part"] = 1
    return np.concatenate([menu, parts])


def _rows_by(menu: Menu, *fields: str) -> list[IntArray]:
    group, count = groups(menu, *fields)
    order = np.argsort(group, kind="stable")
    return np.split(order, np.searchsorted(group[order], np.arange(1, count)))
