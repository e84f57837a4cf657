"""The problem statement of a schedule. Each rate has the rows of `solve/model.py`, and these join
them: one layout, reservations that last all day, and machines that start before their hour."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from planner.solve.columns import NO_COLUMNS, Columns, is_disaggregated, joined
from planner.solve.constraints import without
from planner.solve.cpsat import OutOfTimeError, Program, Solution, Sum, plus
from planner.solve.limits import SLACK
from planner.solve.lots import SPANNING, Lot, LotKey
from planner.solve.model import Model
from planner.solve.problem import SECONDS_FOR_FIRST_PLAN, Problem
from planner.solve.schedule.tariffs import tariff_of, without_larger_instances
from planner.solve.schedule.week import Week
from planner.spec.scenario import HOURS

# The smallest saving that the rounding of coefficients cannot fake.
CHEAPER = 1 - 1e-7


class Booking(NamedTuple):
    """Each period's pools and its units that are paid for by the hour, and the units that are
    reserved. `cost` is of a mean day, and no schedule on these pools costs less than `bound`."""

    pools: list[Columns]
    rented: list[dict[LotKey, int]]
    reserved: dict[LotKey, int]
    cost: float
    bound: float
    proven: bool


class ScheduleModel:
    def __init__(self, problem: Problem, week: Week, pools: Mapping[float, Columns]) -> None:
        """`pools` are the columns for each of the week's levels of demand."""
        self.program, self._problem, self._week = Program(), problem, week
        # An hour's bill depends on what is reserved, so the budget is a row of this model.
        hourly = replace(problem, limits=[without(problem.limits[0], "budget")])
        peak = pools[week.peak]
        # A disaggregated service needs a fabric, which only the largest instances have.
        blocks = np.where(is_disaggregated(peak), SPANNING, peak["size"])
        offers = [
            without_larger_instances(offer, blocks.max(initial=0, where=peak["gpu"] == gpu))
            for gpu, offer in enumerate(problem.offers)
        ]
        hourly = replace(hourly, offers=offers)
        self._levels = [Model(hourly, pools[rate], program=self.program) for rate in week.levels]
        by_rate = dict(zip(week.levels, self._levels, strict=True))
        self._hours = {period: by_rate[rate] for period, rate in enumerate(week.rates) if rate}
        self._keep_one_layout()
        self._keep_machines_as_load_rises()
        self._lots, self._reserved, self._rented = self._reserve_or_rent()
        self._starting = self._start_early()
        self._stay_within_caps()
        prices = {key: self._price(key) for key in self._lots}
        self.bill: Sum = plus(
            self._reserved_bill(),
            *({n: prices[key] for key, n in rented.items()} for rented in self._rented),
            *({n: prices[key] for key, n in starting.items()} for starting in self._starting),
            times=(HOURS, *week.hours, *(step.times * week.startup_hours for step in week.steps)),
        )

    def _keep_one_layout(self) -> None:
        """Each phase has one layout, one batch and one size of slot in every hour."""
        choices = [model.choices() for model in self._levels]
        for key in dict.fromkeys(key for of_hour in choices for key in of_hour):
            first, *others = (of_hour.get(key, {}) for of_hour in choices)
            for other in others:
                self.program.add("one layout", plus(first, other, times=(1, -1)), "==", 0)

    def _keep_machines_as_load_rises(self) -> None:
        """An autoscaler adds and removes machines. It does not swap one size for another."""
        counts = ({lot.key: n for n, lot in m.purchases.lots.items()} for m in self._levels)
        for quieter, busier in pairwise(counts):
            for key, count in quieter.items():
                more = {busier[key]: -1} if key in busier else {}
                self.program.add(f"kept {key}", {count: 1} | more, "<=", 0)

    def _reserve_or_rent(
        self,
    ) -> tuple[dict[LotKey, Lot], dict[LotKey, int], list[dict[LotKey, int]]]:
        """In each hour, the machines that hold the pools ≤ those reserved + those rented."""
        program = self.program
        used: dict[LotKey, dict[int, int]] = defaultdict(dict)
        lots = {}
        for period, model in self._hours.items():
            for variable, lot in model.purchases.lots.items():
                lots[lot.key], used[lot.key][period] = lot, variable
        offers = {offer.gpu.key: offer for offer in self._problem.offers}
        self._tariffs = {
            k: tariff_of(offers[lot.rental.gpu_key], lot.rental) for k, lot in lots.items()
        }
        reserved: dict[LotKey, int] = {}
        rented: list[dict[LotKey, int]] = [{} for _ in self._week.rates]
        for key, by_period in used.items():
            on_demand, reserved_price = self._tariffs[key]
            if reserved_price:
                most = max(program.most[variable] for variable in by_period.values())
                reserved[key] = program.variable(f"reserved {key}", most)
            by_the_hour = {} if reserved_price else {n: n for n in by_period.values()}
            for in_use in dict.fromkeys(by_period.values()) if reserved_price else ():
                held = {in_use: -1, reserved[key]: 1}
                if on_demand:
                    by_the_hour[in_use] = program.variable(f"rented {key}", program.most[in_use])
                    held[by_the_hour[in_use]] = 1
                program.add(f"reserved or rented {key}", held, ">=", 0)
            for period, in_use in by_period.items():
                rented[period] |= {key: by_the_hour[in_use]} if in_use in by_the_hour else {}
        return lots, reserved, rented

    def _start_early(self) -> list[dict[LotKey, int]]:
        """For each step, the machines that start ≥ those rented after it − those before."""
        program, starting = self.program, []
        for before, after, _ in self._week.steps:
            counts = {}
            for key, rented in self._rented[after].items():
                if rented == self._rented[before].get(key):
                    continue
                counts[key] = program.variable(f"starting {key}", program.most[rented])
                earlier = {self._rented[before][key]: 1} if key in self._rented[before] else {}
                program.add(f"starts {key}", plus({counts[key]: 1, rented: -1}, earlier), ">=", 0)
            starting.append(counts)
        return starting

    def _stay_within_caps(self) -> None:
        """The stock and the budget also count idle reserved machines, and those that start."""
        limits, week = self._problem.limits[0], self._week
        ends: list[tuple[int, Mapping[LotKey, int]]]
        ends = [(step.before, n) for step, n in zip(week.steps, self._starting, strict=True)]
        for period, starting in ends or [(0, {})]:
            rented = self._rented[period]
            for name, cap in self._problem.caps:
                if name == "stock" and cap.per_rental:
                    paid = {
                        count: cap.per_rental(self._lots[key].rental)
                        for counts in (self._reserved, rented, starting)
                        for key, count in counts.items()
                    }
                    self.program.add(f"stock {cap.label}", paid, "<=", cap.limit)
            if limits.budget:
                bill = plus(
                    self._reserved_bill(),
                    {count: self._price(key) for key, count in rented.items()},
                    {
                        count: self._price(key) * week.startup_hours
                        for key, count in starting.items()
                    },
                )
                self.program.add("budget", bill, "<=", limits.budget * SLACK)

    def _price(self, key: LotKey) -> float:
        return self._tariffs[key].on_demand or 0.0

    def _reserved_bill(self) -> Sum:
        return {count: self._tariffs[key].reserved or 0.0 for key, count in self._reserved.items()}

    def minimize(self, below: float | None = None) -> Booking | None:
        clock = self._problem.clock
        if below is not None:
            self.program.add("cheaper", self.bill, "<=", below * CHEAPER if below else -1)
        with clock.running():
            seconds = max(clock.seconds, SECONDS_FOR_FIRST_PLAN if below is None else 0)
            solution = self.program.solve(self.bill, seconds)
        return solution and self._booking(solution)

    def _booking(self, solution: Solution) -> Booking:
        def counts(variables: Mapping[LotKey, int]) -> dict[LotKey, int]:
            return {
                key: n for key, variable in variables.items() if (n := solution.values[variable])
            }

        hours = map(self._hours.get, range(len(self._week.rates)))
        return Booking(
            [model.pools_in(solution) if model else NO_COLUMNS for model in hours],
            list(map(counts, self._rented)),
            counts(self._reserved),
            round(solution.of(self.bill), 8),
            solution.bound,
            solution.proven,
        )


def cheapest_booking(
    problem: Problem, week: Week, pools: Mapping[float, Columns], below: float | None = None
) -> Booking | None:
    """The cheapest schedule on these pools, if one costs less than `below`."""
    booking = ScheduleModel(problem, week, pools).minimize(below)
    if booking is None or len(np.unique(pools[week.peak][["pair_key", "size"]])) == 1:
        return booking
    # Solved again on the chosen pools alone, it has no instance that only another design needed.
    rates = np.array(week.rates)
    chosen = {rate: joined(*compress(booking.pools, rates == rate)) for rate in week.levels}
    for columns in chosen.values():
        columns["spares"] = problem.limits[0].spares
    with suppress(OutOfTimeError):
        if (again := ScheduleModel(problem, week, chosen).minimize()) and again.proven:
            return again._replace(proven=booking.proven)
    return booking
