"""The best allocation of a menu: prune it, solve the fleet model, and break ties."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from planner.physics.arrays import FloatArray
from planner.solve.bounds import SLACK
from planner.solve.cpsat import OutOfTimeError
from planner.solve.fleet import Allocation, FleetModel, kilowatts
from planner.solve.limits import Limits
from planner.solve.menu import Menu, gpus_alone, least_with, within_limits
from planner.solve.purchases import bill, rentals_for
from planner.solve.space import MAX_REPLICA_GPUS
from planner.spec.question import Offer

# Most best plans are made of columns that come this close to the lower bound.
_PROMISING = 1.02
_SECONDS_FOR_TIES = 1.0


@dataclass(frozen=True)
class Allocator:
    """`sized` is whether the services have demands. If not, the cost is that of a request."""

    offers: Sequence[Offer]
    limits: Limits
    services: int
    mixed: bool
    sized: bool
    seconds: float
    _started: float = field(default_factory=time.monotonic)

    def any(self, menu: Menu) -> Allocation | None:
        model = self._model(self._usable(menu))
        return model.solve(None, self._left) if model else None

    def cheapest(self, menu: Menu, known: Allocation | None = None) -> Allocation | None:
        menu = self._usable(menu)
        if self.mixed or not len(menu):
            return self._optimum(menu, known)
        gpus = gpus_alone(menu) if self.sized else menu["need"] * menu["size"]
        bounds = least_with(menu, gpus * self._prices[menu["gpu"]])
        ceiling = bounds.min() * _PROMISING
        found = self._optimum(menu.compress(bounds <= ceiling), known)
        if found and self._value(found) <= ceiling:
            return found
        ceiling = self._value(found) * SLACK if found else np.inf
        return self._optimum(menu.compress(bounds <= ceiling), found)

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
        least = (1 + menu["spares"]) * menu["size"] if self.mixed else gpus_alone(menu)
        menu = menu.compress(least <= most[menu["gpu"]])
        if not self.mixed:
            menu = within_limits(menu, self._shared, self._prices, kilowatts(self.offers))
        # A phase is of no use without a partner.
        return menu.compress(np.isfinite(least_with(menu, np.zeros(len(menu)))))

    def _model(self, menu: Menu) -> FleetModel | None:
        if len(np.unique(menu["service"])) < self.services:
            return None
        return FleetModel(menu, self.offers, self._shared, mixed=self.mixed, sized=self.sized)

    def _optimum(self, menu: Menu, known: Allocation | None) -> Allocation | None:
        model = self._model(menu)
        if model is None:
            return None
        if known:
            model.start_from(known)
        if self.sized or not known:
            try:
                known = model.solve(model.cost, self._left)
            except OutOfTimeError:
                if known is None:
                    raise
                known = replace(known, bound=0.0, proven=False)
        if known is None:
            return None
        return self._fewest_gpus(model, known) if self.sized else self._least_ratio(menu, known)

    def _fewest_gpus(self, model: FleetModel, found: Allocation) -> Allocation:
        """Among plans of the same cost. A tie is worth little time, and no proof."""
        if not found.proven:
            return found
        model.start_from(found)
        model.costs_at_most(found.cost)
        with suppress(OutOfTimeError):
            tied = model.solve(model.gpus, min(self._left, _SECONDS_FOR_TIES))
            if tied and tied.gpus < found.gpus:
                return replace(tied, bound=found.bound, proven=True)
        return found

    def _least_ratio(self, menu: Menu, known: Allocation) -> Allocation:
        """Dinkelbach's method: look for a plan that beats the known one's cost of a request."""
        while model := self._model(menu):
            try:
                found = model.solve(model.excess_over(known), self._left)
            except OutOfTimeError:
                return replace(known, bound=0.0, proven=False)
            if found is None or self._value(found) * SLACK >= self._value(known):
                known = replace(known, bound=0.0, proven=found is None or found.proven)
                break
            known = found
        return self._smallest_copy(known)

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
