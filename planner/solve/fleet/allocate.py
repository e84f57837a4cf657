"""The best allocation of a menu: prune it, solve the fleet model, and break ties."""

import math
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from planner.physics.arrays import FloatArray
from planner.solve.bounds import SLACK
from planner.solve.cpsat import OutOfTimeError
from planner.solve.fleet.menu import Menu, gpus_alone, least_per_request, least_with, within_limits
from planner.solve.fleet.model import Allocation, FleetModel, kilowatts
from planner.solve.fleet.purchases import bill, rentals_for
from planner.solve.limits import Limits
from planner.solve.space import MAX_REPLICA_GPUS
from planner.spec.choices import Role
from planner.spec.question import Offer

# Most best plans are made of columns that come this close to the lower bound.
_PROMISING = 1.001
# Whatever the time limit, there is this long to find a first plan.
_SECONDS_FOR_ANY = 3.0
_EFFORT_FOR_TIES = 0.05
_EFFORT_FOR_SAVINGS = 0.2


@dataclass(frozen=True)
class Allocator:
    """`sized` is whether the services have demands. If not, the cost is that of a request."""

    offers: Sequence[Offer]
    limits: Limits
    services: int
    mixes: Collection[int]
    sized: bool
    seconds: float
    _started: float = field(default_factory=time.monotonic)

    def any(self, menu: Menu) -> Allocation | None:
        model = self._model(self._usable(menu))
        # The cost gives the search a direction, and the first plan ends it.
        return (
            model.solve(model.cost, max(self._left, _SECONDS_FOR_ANY), first=True)
            if model
            else None
        )

    def cheapest(self, menu: Menu) -> Allocation | None:
        # A plan that mixes nothing is quick to find, and stands if the time runs out.
        found = replace(self, mixes=(), seconds=max(self.seconds, _SECONDS_FOR_ANY))._bounded(menu)
        if self.mixes:
            with_time = (
                self if found else replace(self, seconds=max(self.seconds, _SECONDS_FOR_ANY))
            )
            found = with_time._optimum(self._usable(menu), found)
        if found is None or found.proven:
            return found
        ideal = least_with(menu, menu["need"] * menu["size"] * self._prices[menu["gpu"]]).min()
        return replace(found, bound=max(found.bound, float(ideal)))

    def cheaper(self, menu: Menu, dollars: float) -> tuple[float, bool]:
        """The least cost up to `dollars` that a short search finds, and whether it is proven."""
        if (model := self._model(self._usable(menu))) is None:
            return dollars, True
        model.costs_less_than(dollars)
        try:
            found = model.solve(model.cost, self._left, _EFFORT_FOR_SAVINGS)
        except OutOfTimeError:
            return dollars, False
        return (found.cost, found.proven) if found else (dollars, True)

    def _bounded(self, menu: Menu) -> Allocation | None:
        """Where nothing mixes, a column's own cost bounds that of any plan that has it."""
        if not len(menu := self._usable(menu)):
            return None
        bounds = self._bounds(menu)
        ceiling = bounds.min() * _PROMISING
        found = self._optimum(menu.compress(bounds <= ceiling), None)
        if found and self._value(found) <= ceiling:
            return replace(found, bound=float(bounds.min()))
        ceiling = self._value(found) * SLACK if found else np.inf
        return self._optimum(menu.compress(bounds <= ceiling), found)

    def _bounds(self, menu: Menu) -> FloatArray:
        if self.sized:
            return least_with(menu, gpus_alone(menu) * self._prices[menu["gpu"]])
        return least_per_request(menu, self._prices, self._shared.max_gpus or MAX_REPLICA_GPUS)

    @property
    def _prices(self) -> FloatArray:
        return np.array([offer.least_price for offer in self.offers])

    @property
    def _left(self) -> float:
        return self._started + self.seconds - time.monotonic()

    @property
    def _shared(self) -> Limits:
        if self.sized:
            return self.limits
        return replace(self.limits, max_gpus=self.limits.max_gpus or MAX_REPLICA_GPUS)

    def _value(self, found: Allocation) -> float:
        return found.cost if self.sized else found.cost / found.rate

    def _usable(self, menu: Menu) -> Menu:
        most = np.array([self._shared.most_gpus(offer.gpu.name) for offer in self.offers])
        mixes = np.isin(menu["service"], list(self.mixes))
        least = np.where(mixes, (1 + menu["spares"]) * menu["size"], gpus_alone(menu))
        menu = menu.compress(least <= most[menu["gpu"]])
        if not self.mixes:
            menu = within_limits(menu, self._shared, self._prices, kilowatts(self.offers))
        # A phase is of no use without a partner.
        return menu.compress(np.isfinite(least_with(menu, np.zeros(len(menu)))))

    def _model(self, menu: Menu) -> FleetModel | None:
        if len(np.unique(menu["service"])) < self.services:
            return None
        return FleetModel(menu, self.offers, self._shared, mixes=self.mixes, sized=self.sized)

    def _optimum(self, menu: Menu, known: Allocation | None) -> Allocation | None:
        model = self._model(menu)
        if model is None:
            return None
        if known:
            model.start_from(known)
        if self.sized or not known:
            try:
                found = model.solve(model.cost, self._left)
                if found and known and known.cost < found.cost:
                    found = replace(known, bound=found.bound, proven=False)
                known = found
            except OutOfTimeError:
                if known is None:
                    raise
                known = replace(known, bound=0.0, proven=False)
        if known is None:
            return None
        if self.sized or not known.cost:
            return self._fewest_gpus(model, known)
        return self._least_ratio(menu, known)

    def _fewest_gpus(self, model: FleetModel, found: Allocation) -> Allocation:
        """Among plans of the same cost. A tie is worth little time, and no proof."""
        if not found.proven:
            return found
        model.start_from(found)
        model.costs_at_most(found.cost)
        with suppress(OutOfTimeError):
            tied = model.solve(model.gpus, self._left, _EFFORT_FOR_TIES)
            if tied and tied.gpus < found.gpus:
                return replace(tied, bound=found.bound, proven=True)
        return found

    def _least_ratio(self, menu: Menu, known: Allocation) -> Allocation:
        """Dinkelbach's method: look for a plan that beats the known one's cost of a request."""
        phases: list[Role] = ["prefill", "decode"] if menu["kind"].any() else ["prefill"]
        proven = True
        while phases and (model := self._model(menu)):
            try:
                found = model.solve(model.excess_over(known, phases[0]), self._left)
            except OutOfTimeError:
                proven = False
                break
            if found and self._value(found) * SLACK < self._value(known):
                known = found
            else:
                proven &= found is None or found.proven
                phases.pop(0)
        return self._smallest_copy(replace(known, bound=0.0, proven=proven))

    def _smallest_copy(self, found: Allocation) -> Allocation:
        """Copies of a plan tie with it, unless it takes several to fill an instance."""
        copies = math.gcd(*found.replicas.tolist())
        names = [self.offers[gpu].gpu.name for gpu in found.menu["gpu"]]
        for parts in (n for n in range(copies, 1, -1) if copies % n == 0):
            replicas = found.replicas // parts
            pools = list(zip(names, found.menu["size"].tolist(), replicas.tolist(), strict=True))
            cost = bill(rentals_for(self.offers, pools, self.limits.stock))
            if cost * parts <= found.cost * SLACK:
                return replace(found, replicas=replicas, cost=cost)
        return found
