"""The one linear model: which columns to build, with how many replicas, and what to pay for.

One pool is its smallest case. Separate pools, mixed GPU types and more services are more columns
and rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.solve import constraints
from planner.solve.columns import Columns
from planner.solve.cpsat import Program, Solution, Sum, plus
from planner.solve.limits import SLACK, TOLERANCE, Limits
from planner.solve.presolve.least_bills import LeastBills
from planner.solve.purchases import Purchases, Transfers
from planner.solve.space import MAX_REPLICA_GPUS
from planner.spec.choices import ROLES
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS


@dataclass(frozen=True)
class Problem:
    """`limits` are each service's, with those that they share."""

    names: Sequence[str]
    limits: Sequence[Limits]
    offers: Sequence[Offer]

    @property
    def has_demand(self) -> bool:
        return self.limits[0].has_demand

    @property
    def most_gpus(self) -> int:
        """The size of the space. Only a limit that the user sets is a constraint."""
        usual = MAX_GPUS if self.has_demand or self.limits[0].requests else MAX_REPLICA_GPUS
        return max(self.limits[0].max_gpus or 0, usual)

    @property
    def prices(self) -> FloatArray:
        return np.array([offer.least_price for offer in self.offers])

    @cached_property
    def least_bills(self) -> LeastBills:
        return LeastBills(self.offers)

    def room(self) -> IntArray:
        """The most GPUs of each type that any plan has."""
        most = np.full(len(self.offers), float(self.most_gpus))
        for _, cap in constraints.caps(self.limits[0], self.offers):
            each = np.array(cap.per_gpu)
            most[each > 0] = np.minimum(most[each > 0], cap.limit * SLACK / each[each > 0])
        return most.astype(np.int64)


class Allocation(NamedTuple):
    """The columns in use, with their replicas. No plan costs less than `bound`."""

    pools: Columns
    cost: float
    bound: float
    proven: bool
    among: Columns
    """Those that the model had."""

    @property
    def gpus(self) -> int:
        return int(((self.pools["replicas"] + self.pools["spares"]) * self.pools["size"]).sum())

    @property
    def rate(self) -> float:
        """With no demand given, the requests a second of the slower phase."""
        return float((self.pools["replicas"] / self.pools["need"]).min())

    @property
    def per_request(self) -> float:
        """With no demand given, dollars an hour for each request a second."""
        return self.cost / self.rate


class Model:
    def __init__(
        self, problem: Problem, columns: Columns, label: Callable[[np.void], str] | None = None
    ) -> None:
        """`label` names a column's variables, for people to read."""
        self.program, self._problem, self._columns = Program(), problem, columns
        self._room = problem.room()
        self._purchases = Purchases(self.program)
        self._used: list[int] = []
        self._replicas: list[Sum] = []
        most = self._most_replicas()
        for row, replicas in enumerate(columns["replicas"].tolist()):
            self._add_column(label(columns[row]) if label else "", replicas, most[row])
        for service, rows in self._by("service", range(len(columns))).items():
            self._arrange(problem.names[service], rows)
            self._constrain_pools(problem.names[service], problem.limits[service], rows)

        in_use = self._pay(most)
        self.cost, self.gpus = self._purchases.cost, plus(*in_use.values())

        self.program.add("space", self.gpus, "<=", problem.most_gpus)
        for name, cap in constraints.caps(problem.limits[0], problem.offers):
            taken = plus(*in_use.values(), times=tuple(cap.per_gpu[gpu] for gpu in in_use))
            if cap.per_rental:
                taken = dict(self._purchases.total(cap.per_rental))
            self.program.add(f"{name} {cap.label}", taken, "<=", cap.limit * SLACK)

    def per_pool(self, amounts: Iterable[float]) -> Sum:
        return dict(zip(self._used, amounts, strict=True))

    def paces(self) -> tuple[Sum, Sum]:
        """With no demand, the requests a second that are prefilled, and those that are decoded."""
        need, role, kind = (self._columns[name].tolist() for name in ("need", "role", "kind"))

        def pace(phase: int) -> Sum:
            rows = [row for row, own in enumerate(role) if own == phase or not kind[row]]
            replicas = (self._replicas[row] for row in rows)
            return plus(*replicas, times=tuple(1 / need[row] for row in rows))

        return pace(ROLES.index("prefill")), pace(ROLES.index("decode"))

    def cost_of_a_request_at_most(self, dollars: float) -> None:
        for phase, pace in zip(("prefill", "decode"), self.paces(), strict=True):
            excess = plus(self.cost, pace, times=(1, -dollars * SLACK))
            self.program.add(f"cost per token {phase}", excess, "<=", 0)

    def solve(
        self, objective: Sum, seconds: float, **how: Any
    ) -> tuple[Allocation, Solution] | None:
        """`bound` means something where the objective is the cost."""
        if (solution := self.program.solve(objective, seconds, **how)) is None:
            return None
        rows = [row for row, used in enumerate(self._used) if solution.values[used]]
        pools = self._columns.take(rows)
        pools["replicas"] = [solution.of(self._replicas[row]) for row in rows]
        cost = round(solution.of(self.cost), 10)
        return Allocation(pools, cost, solution.bound, solution.proven, self._columns), solution

    def _most_replicas(self) -> list[int]:
        columns = self._columns
        most = self._room[columns["gpu"]] // columns["size"] - columns["spares"]
        # A part that could serve the whole demand is another column.
        most = np.where(columns["part"], np.minimum(most, np.ceil(columns["need"]) - 1), most)
        if not self._problem.has_demand:
            # Once copies of one pool fill their instances, more cost the same for each token.
            orders = np.array([offer.largest_order for offer in self._problem.offers])
            filling = np.lcm(orders[columns["gpu"]], columns["size"]) // columns["size"]
            most = np.where(columns["kind"], most, np.minimum(most, filling))
        return list(map(int, np.where(columns["replicas"], columns["replicas"], most.clip(1))))

    def _pay(self, most_replicas: list[int]) -> dict[int, Sum]:
        """Buys what holds the pools. Gives the GPUs in use of each type."""
        problem, columns = self._problem, self._columns
        sizes, spares, kinds = (columns[name].tolist() for name in ("size", "spares", "kind"))

        def gpus(rows: Sequence[int]) -> Sum:
            each = (plus(self._replicas[row], {self._used[row]: spares[row]}) for row in rows)
            return plus(*each, times=tuple(sizes[row] for row in rows))

        def most_gpus(rows: Iterable[int]) -> int:
            return sum((most_replicas[row] + spares[row]) * sizes[row] for row in rows)

        disaggregated = self._by("service", np.flatnonzero(columns["kind"]).tolist())
        whole = {
            service: (gpus(rows), min(most_gpus(rows), problem.most_gpus))
            for service, rows in disaggregated.items()
        }
        in_use = {}
        for gpu, rows in self._by("gpu", range(len(columns))).items():
            by_size = self._by("size", (row for row in rows if not kinds[row]))
            by_service = self._by("service", (row for row in rows if kinds[row]))
            self._purchases.buy(
                problem.offers[gpu],
                {size: gpus(own) for size, own in by_size.items()},
                [
                    Transfers(problem.names[s], gpus(own), *whole[s])
                    for s, own in by_service.items()
                ],
                min(most_gpus(rows), int(self._room[gpu])),
            )
            in_use[gpu] = gpus(rows)
        return in_use

    def _add_column(self, label: str, replicas: int, most: int) -> None:
        program = self.program
        self._used.append(used := program.variable(f"use {label}"))
        if replicas or most == 1:
            self._replicas.append({used: most})
            return
        self._replicas.append({(count := program.variable(f"replicas {label}", most)): 1})
        program.add(f"some {label}", {count: 1, used: -1}, ">=", 0)
        program.add(f"none {label}", {count: 1, used: -most}, "<=", 0)

    def _by(self, field: str, rows: Iterable[int]) -> dict[int, list[int]]:
        values, grouped = self._columns[field], defaultdict(list)
        for row in rows:
            grouped[values.item(row)].append(row)
        return grouped

    def _arrange(self, name: str, rows: list[int]) -> None:
        """A service picks a kind. Each of its phases is then one pool, or one on each GPU type."""
        program, picks = self.program, []
        for kind, of_kind in self._by("kind", rows).items():
            picks.append(pick := program.variable(f"kind {name} {kind}"))
            phases = self._by("role", of_kind)
            for role in map(ROLES.index, ("prefill", "decode")) if kind else phases:
                by_part, phase = self._by("part", phases[role]), f"{name} {ROLES[role]} {kind}"
                ways = [self._used[row] for row in by_part[0]]
                ways += [self._mix(phase, by_part[1])] if by_part[1] else []
                program.add(f"pools {phase}", {pick: -1, **dict.fromkeys(ways, 1)}, "==", 0)
        program.add(f"served {name}", dict.fromkeys(picks, 1), "==", 1)

    def _mix(self, phase: str, rows: list[int]) -> int:
        """Whether pools on two or more GPU types serve a phase together."""
        program = self.program
        mixed, shares = program.variable(f"mixed {phase}"), 1 / self._columns["need"][rows]
        carried = plus(*(self._replicas[row] for row in rows), times=tuple(shares.tolist()))
        program.add(f"demand {phase} mixed", carried | {mixed: -1}, ">=", 0)
        program.add(f"several {phase}", {self._used[r]: 1 for r in rows} | {mixed: -2}, ">=", 0)
        for own in self._by("gpu", rows).values():
            program.add(f"one each {phase}", {self._used[r]: 1 for r in own} | {mixed: -1}, "<=", 0)
        clouds = {row: self._problem.offers[self._columns["gpu"][row]].gpu.cloud for row in rows}
        if len(set(clouds.values())) > 1:
            picks = {
                c: program.variable(f"cloud {phase} {c}") for c in dict.fromkeys(clouds.values())
            }
            program.add(f"one cloud {phase}", dict.fromkeys(picks.values(), 1), "<=", 1)
            for row, cloud in clouds.items():
                program.add(f"in cloud {phase}", {self._used[row]: 1, picks[cloud]: -1}, "<=", 0)
        return mixed

    def _constrain_pools(self, name: str, limits: Limits, rows: list[int]) -> None:
        columns = self._columns.take(rows)
        # Of each set, at most one column is in use: those that serve a phase alone, or a part of
        # it on one GPU type.
        sets: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at, (role, part, gpu) in enumerate(columns[["role", "part", "gpu"]].tolist()):
            sets[role][gpu if part else -1].append(at)
        used = [self._used[row] for row in rows]
        for constraint, inequalities in constraints.on_pools(limits, columns):
            for amounts, limit in inequalities[: None if columns["kind"].any() else 1]:
                amount, label = amounts.tolist(), f"{constraint.name} {name}"
                phases = {
                    ROLES[role]: [{used[at]: amount[at] for at in own} for own in of_role.values()]
                    for role, of_role in sets.items()
                }
                if constraint.adds_up:
                    worst = (self._worst(f"{label} {r}", own, limit) for r, own in phases.items())
                    self.program.add(label, plus(*worst), "<=", limit * SLACK)
                    continue
                for role, sums in phases.items():
                    for terms in sums:
                        self.program.add(f"{label} {role}", terms, "<=", limit * SLACK)

    def _worst(self, label: str, sums: Sequence[Sum], limit: float) -> Sum:
        """No less than any of the sums."""
        if len(sums) == 1:
            return sums[0]
        worst = {self.program.continuous(f"worst {label}", 2 * limit, limit * TOLERANCE / 4): 1}
        for terms in sums:
            self.program.add(label, plus(terms, worst, times=(1, -1)), "<=", 0)
        return worst
