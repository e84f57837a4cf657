"""The problem statement: one linear model of which pools to run, and what to pay for.

A column is a pool that might run. One aggregated pool is the smallest case; disaggregation, mixed
GPU types and more services are more columns and rows. `objectives.py` minimises over this model.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from planner.solve import constraints
from planner.solve.columns import Columns, is_disaggregated
from planner.solve.cpsat import Program, Solution, Sum, plus
from planner.solve.limits import SLACK, TOLERANCE, Limits
from planner.solve.problem import SECONDS_FOR_FIRST_PLAN, Allocation, Problem
from planner.solve.purchases import DisaggregatedGpus, Purchases
from planner.solve.spares import SparedPool, choose_slot, slot_sizes
from planner.spec.choices import ROLES

Label = Callable[[np.void], str]
"""Names a column's variables, for people who read an export."""

_PHASES = ("prefill", "decode")


class Model:
    def __init__(
        self,
        problem: Problem,
        columns: Columns,
        label: Label | None = None,
        program: Program | None = None,
    ) -> None:
        """With a `program`, this is one hour of it."""
        self.program, self._problem, self._columns = program or Program(), problem, columns
        self._max_replicas = self._bound_replicas()

        # Variables
        self._is_used, self._replicas = self._choose_pools(label)
        self._spared = self._choose_slots()
        self.purchases = Purchases(self.program)

        # Constraints
        for service, rows in self._group_by("service", range(len(columns))).items():
            self._serve_each_phase(problem.services[service], rows)
            self._meet_slos(problem.services[service], problem.limits[service], rows)
        gpus_by_offer = self._rent_instances()
        self._stay_within_caps(gpus_by_offer)

        # What an objective can minimise
        self.bill: Sum = self.purchases.cost
        self.gpus: Sum = plus(*gpus_by_offer.values())

    def _choose_pools(self, label: Label | None) -> tuple[list[int], list[Sum]]:
        """For each column: whether it is used, and its replicas, which are 0 unless it is."""
        program, is_used = self.program, []
        replicas: list[Sum] = []
        for row, is_fixed in enumerate((self._columns["replicas"] > 0).tolist()):
            name, most = label(self._columns[row]) if label else "", self._max_replicas[row]
            is_used.append(used := program.variable(f"use {name}"))
            if is_fixed or most == 1:
                replicas.append({used: most})
                continue
            replicas.append({(count := program.variable(f"replicas {name}", most)): 1})
            program.add(f"min replicas {name}", {count: 1, used: -1}, ">=", 0)
            program.add(f"max replicas {name}", {count: 1, used: -most}, "<=", 0)
        return is_used, replicas

    def _serve_each_phase(self, service: str, rows: list[int]) -> None:
        """A service is aggregated, or has prefill and decode pools with one `pair_key`. Each phase
        is then one pool, or a mix of pools on several GPU types."""
        program, arrangements = self.program, []
        for key, with_key in self._group_by("pair_key", rows).items():
            arrangements.append(chosen := program.variable(f"arrangement {service} {key}"))
            by_role = self._group_by("role", with_key)
            for role in map(ROLES.index, _PHASES) if key else by_role:
                phase = f"{service} {ROLES[role]} {key}"
                by_mixing = self._group_by("mixed", by_role[role])
                options = [self._is_used[row] for row in by_mixing[0]]
                if by_mixing[1]:
                    options.append(self._mix_gpu_types(phase, by_mixing[1]))
                program.add(f"pools {phase}", {chosen: -1, **dict.fromkeys(options, 1)}, "==", 0)
        program.add(f"served {service}", dict.fromkeys(arrangements, 1), "==", 1)

    def _mix_gpu_types(self, phase: str, rows: list[int]) -> int:
        """The variable for a phase that two or more GPU types of one cloud serve together."""
        program, is_used = self.program, self._is_used
        mixed = program.variable(f"mixed {phase}")
        program.add(f"demand {phase} mixed", self._capacity(rows) | {mixed: -1}, ">=", 0)
        program.add(f"several {phase}", {is_used[row]: 1 for row in rows} | {mixed: -2}, ">=", 0)
        for on_gpu in self._group_by("gpu", rows).values():
            pools = {is_used[row]: 1 for row in on_gpu}
            program.add(f"one each {phase}", pools | {mixed: -1}, "<=", 0)
        clouds = {row: self._problem.offers[self._columns["gpu"][row]].gpu.cloud for row in rows}
        if len(names := dict.fromkeys(clouds.values())) > 1:
            in_cloud = {cloud: program.variable(f"cloud {phase} {cloud}") for cloud in names}
            program.add(f"one cloud {phase}", dict.fromkeys(in_cloud.values(), 1), "<=", 1)
            for row, cloud in clouds.items():
                program.add(f"in cloud {phase}", {is_used[row]: 1, in_cloud[cloud]: -1}, "<=", 0)
        return mixed

    def _meet_slos(self, service: str, limits: Limits, rows: list[int]) -> None:
        """The rows `memory`, `speed`, `first_token`, `bandwidth` and `demand` of `constraints.py`.

        Columns that exclude each other share a row: Σ amount × used is the chosen pool's amount.
        """
        columns, is_used = self._columns.take(rows), [self._is_used[row] for row in rows]
        exclusive: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for at, (role, mixed, gpu) in enumerate(columns[["role", "mixed", "gpu"]].tolist()):
            exclusive[ROLES[role]][gpu if mixed else -1].append(at)
        for constraint, inequalities in constraints.on_pools(limits, columns):
            name = f"{constraint.name} {service}"
            # `first_token` has one for each end of the KV transfer, which aggregated pools lack.
            for amounts, limit in inequalities[: None if is_disaggregated(columns).any() else 1]:
                amount = amounts.tolist()
                by_role = {
                    role: [{is_used[at]: amount[at] for at in group} for group in groups.values()]
                    for role, groups in exclusive.items()
                }
                if constraint.sums_phases:
                    worst = (self._max_of(f"{name} {r}", by_role[r], limit) for r in by_role)
                    self.program.add(name, plus(*worst), "<=", limit * SLACK)
                    continue
                for role, sums in by_role.items():
                    for terms in sums:
                        self.program.add(f"{name} {role}", terms, "<=", limit * SLACK)

    def _rent_instances(self) -> dict[int, Sum]:
        """What is paid for must hold the pools. Returns the GPUs in use of each offer."""
        problem, columns = self._problem, self._columns
        sizes, spares, keys = (columns[name].tolist() for name in ("size", "spares", "pair_key"))
        nodes = [problem.offers[offer].gpu.gpus_per_node for offer in columns["gpu"].tolist()]

        def gpus(rows: Sequence[int]) -> Sum:
            replicas = (
                plus(self._replicas[row], {self._is_used[row]: spares[row]})
                for row in rows
                if row not in self._spared
            )
            whole = plus(*replicas, times=tuple(sizes[r] for r in rows if r not in self._spared))
            return plus(whole, in_slots(rows))

        def spared(rows: Sequence[int]) -> list[SparedPool]:
            return [*{id(p): p for row in rows if (p := self._spared.get(row))}.values()]

        def in_slots(rows: Sequence[int]) -> Sum:
            return plus(*(plus(pool.working, pool.spare_gpus) for pool in spared(rows)))

        def max_gpus(rows: Iterable[int]) -> int:
            return sum(
                self._max_replicas[row] * sizes[row] + spares[row] * max(sizes[row], nodes[row])
                for row in rows
            )

        disaggregated = self._group_by("service", np.flatnonzero(keys).tolist())
        on_all_types = {
            service: (gpus(rows), min(max_gpus(rows), problem.max_gpus))
            for service, rows in disaggregated.items()
        }
        gpus_by_offer = {}
        for offer, rows in self._group_by("gpu", range(len(columns))).items():
            by_size = self._group_by(
                "size", (r for r in rows if not (keys[r] or r in self._spared))
            )
            by_service = self._group_by("service", (row for row in rows if keys[row]))
            self.purchases.buy(
                problem.offers[offer],
                {size: gpus(pools) for size, pools in by_size.items()},
                [
                    DisaggregatedGpus(problem.services[s], gpus(of), *on_all_types[s], in_slots(of))
                    for s, of in by_service.items()
                ],
                spared(rows),
                min(max_gpus(rows), int(problem.gpus_allowed[offer])),
            )
            gpus_by_offer[offer] = gpus(rows)
        return gpus_by_offer

    def _choose_slots(self) -> dict[int, SparedPool]:
        """By column, the pool whose spares must survive a machine. Of a service's columns with one
        role and GPU type at most one is used, so they are one such pool."""
        problem, groups = self._problem, defaultdict(list)
        for row in np.flatnonzero(self._columns["spares"]).tolist():
            service, role, offer, size = self._columns[["service", "role", "gpu", "size"]][row]
            if size <= problem.offers[offer].gpu.gpus_per_node:
                groups[int(service), int(role), int(offer)].append(row)
        spared: dict[int, SparedPool] = {}
        for (service, role, offer), rows in groups.items():
            gpu, by_size = problem.offers[offer].gpu, self._group_by("size", rows)
            name = f"{problem.services[service]} {ROLES[role]} {gpu.name} {gpu.cloud or ''}"
            is_used = {size: {self._is_used[row]: 1 for row in of} for size, of in by_size.items()}
            sizes = tuple(self._columns["size"][rows].tolist())
            pool = SparedPool(
                name,
                plus(*(self._replicas[row] for row in rows), times=sizes),
                problem.limits[service].spares,
                choose_slot(self.program, name, is_used, slot_sizes(gpu, by_size)),
                needs_fabric=bool(self._columns["pair_key"][rows[0]]),
            )
            spared |= dict.fromkeys(rows, pool)
        return spared

    def _stay_within_caps(self, gpus_by_offer: dict[int, Sum]) -> None:
        """The rows `stock`, `budget` and `power` of `constraints.py`, which all services share."""
        self.program.add(
            "search space gpus", plus(*gpus_by_offer.values()), "<=", self._problem.max_gpus
        )
        for name, cap in self._problem.caps:
            if cap.per_rental:
                total = self.purchases.total(cap.per_rental)
            else:
                per_gpu = tuple(cap.per_gpu[offer] for offer in gpus_by_offer)
                total = plus(*gpus_by_offer.values(), times=per_gpu)
            self.program.add(f"{name} {cap.label}", total, "<=", cap.limit * SLACK)

    def choices(self) -> dict[Hashable, Sum]:
        """For each layout at a batch, and each size of slot, the sum that is 1 if it is chosen."""
        sums: dict[Hashable, dict[int, float]] = defaultdict(dict)
        for used, point in zip(
            self._is_used, self._columns[["role", "layout", "first"]].tolist(), strict=True
        ):
            sums[point][used] = 1
        for pool in self._spared.values():
            sums |= {(pool.name, slot): {chosen: 1} for slot, chosen in pool.has_slot.items()}
        return dict(sums)

    def throughputs(self) -> list[Sum]:
        """With no demand: the requests a second that are prefilled, and those that are decoded."""
        roles, aggregated = self._columns["role"], ~is_disaggregated(self._columns)
        serving = (aggregated | (roles == ROLES.index(phase)) for phase in _PHASES)
        return [self._capacity(np.flatnonzero(rows).tolist()) for rows in serving]

    def limit_cost_per_request(self, dollars: float) -> None:
        """bill / throughput ≤ dollars, for each phase. Multiplied out, the ratio is linear."""
        for phase, throughput in zip(_PHASES, self.throughputs(), strict=True):
            excess = plus(self.bill, throughput, times=(1, -dollars * SLACK))
            self.program.add(f"cost per token {phase}", excess, "<=", 0)

    def per_pool(self, amounts: Iterable[float]) -> Sum:
        """The sum of one amount for each column, over the columns that are used."""
        return dict(zip(self._is_used, amounts, strict=True))

    def minimize(
        self, objective: Sum, *, needs_plan: bool = True, **settings: Any
    ) -> tuple[Allocation, Solution] | None:
        """None if there is no plan. `needs_plan` allows a few seconds past the time limit."""
        clock = self._problem.clock
        seconds = max(clock.seconds, SECONDS_FOR_FIRST_PLAN if needs_plan else 0)
        with clock.running():
            solution = self.program.solve(objective, seconds, **settings)
        if solution is None:
            return None
        bill = round(solution.of(self.bill), 10)
        return Allocation(self.pools_in(solution), bill, solution.bound, solution.proven), solution

    def pools_in(self, solution: Solution) -> Columns:
        """The columns that are used, with their replicas and spares."""
        rows = [row for row, used in enumerate(self._is_used) if solution.values[used]]
        pools = self._columns.take(rows)
        pools["replicas"] = [solution.of(self._replicas[row]) for row in rows]
        for at, row in enumerate(rows):
            if row in self._spared:
                pools["spares"][at] = solution.of(self._spared[row].spare_gpus) / pools["size"][at]
        return pools

    def _bound_replicas(self) -> list[int]:
        columns = self._columns
        most = self._problem.gpus_allowed[columns["gpu"]] // columns["size"] - columns["spares"]
        # A pool that could serve the whole demand without mixing is another column.
        most = np.where(columns["mixed"], np.minimum(most, np.ceil(columns["need"]) - 1), most)
        if not self._problem.has_demand:
            # Once aggregated replicas fill their instances, more cost the same for each token.
            orders = np.array([offer.largest_order for offer in self._problem.offers])
            filling = np.lcm(orders[columns["gpu"]], columns["size"]) // columns["size"]
            most = np.where(is_disaggregated(columns), most, np.minimum(most, filling))
        return list(map(int, np.where(columns["replicas"], columns["replicas"], most.clip(1))))

    def _capacity(self, rows: list[int]) -> dict[int, float]:
        """What these pools serve: a share of the demand, or with none, requests a second."""
        per_replica = (1 / self._columns["need"][rows]).tolist()
        return plus(*(self._replicas[row] for row in rows), times=tuple(per_replica))

    def _max_of(self, name: str, sums: Sequence[Sum], limit: float) -> Sum:
        """An expression that is no less than any of the sums."""
        if len(sums) == 1:
            return sums[0]
        worst = {self.program.continuous(f"worst {name}", 2 * limit, limit * TOLERANCE / 4): 1}
        for terms in sums:
            self.program.add(name, plus(terms, worst, times=(1, -1)), "<=", 0)
        return worst

    def _group_by(self, field: str, rows: Iterable[int]) -> dict[int, list[int]]:
        values, grouped = self._columns[field], defaultdict(list)
        for row in rows:
            grouped[values.item(row)].append(row)
        return grouped
