"""What the GPUs in use cost: those owned, those rented singly, and whole instances."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ortools.sat.python import cp_model

from planner.solve import cpsat
from planner.spec.plan import Rental
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS

Uses = Mapping[int, cp_model.LinearExprT]
"""The GPUs in use of one type, by the size of their replicas."""

LARGEST_SUM = 2**60
"""CP-SAT refuses a sum whose terms, each at its largest, could pass 2**62 together."""
# Beside a dear type, the cheapest keeps all but three of the digits that it would have alone.
_DIGITS_LOST = 1e3


@dataclass(frozen=True)
class _Lot:
    rental: Rental
    """Its count is the most that there are."""
    largest_replica: int = MAX_GPUS


class Purchases:
    """Variables for what is paid for, with constraints that it holds what is in use."""

    def __init__(self, model: cp_model.CpModel, offers: Sequence[Offer]) -> None:
        self._model, self._offers = model, offers
        self._bought: list[tuple[Rental, cp_model.IntVar]] = []
        self._largest_bill = 0.0

    @cached_property
    def per_dollar(self) -> float:
        """The units of `cost`. They depend on what can be bought, so ask after the last `buy`."""
        prices = [lot.rental.usd_per_hour for offer in self._offers for lot in _lots(offer)]
        cheapest = min(filter(None, prices), default=1.0)
        wanted = max(
            cpsat.units_per_dollar(max(prices)), cpsat.units_per_dollar(cheapest) / _DIGITS_LOST
        )
        room: float = 10.0 ** math.floor(math.log10(LARGEST_SUM / (self._largest_bill or 1)))
        return min(wanted, room)

    def buy(self, offer: Offer, uses: Uses, most: int) -> cp_model.LinearExprT:
        """The GPUs paid for, of which at most `most` are in use."""
        lots = _lots(offer)
        mosts = [min(lot.rental.count, most) for lot in lots]
        counts = [self._model.new_int_var(0, n, "") for n in mosts]
        self._largest_bill += sum(
            lot.rental.usd_per_hour * max(n, 1) for lot, n in zip(lots, mosts, strict=True)
        )
        self._bought += [(lot.rental, count) for lot, count in zip(lots, counts, strict=True)]

        def holding(size: int) -> cp_model.LinearExprT:
            pairs = zip(lots, counts, strict=True)
            return sum(lot.rental.gpus * n for lot, n in pairs if lot.largest_replica >= size)

        if not offer.instances:
            self._model.add(holding(1) == sum(uses.values()))
            return holding(1)
        # Sizes divide each other, so replicas pack if there is room for those from each size up.
        for size in uses:
            self._model.add(holding(size) >= sum(n for own, n in uses.items() if own >= size))
        return holding(1)

    @property
    def cost(self) -> cp_model.LinearExpr:
        prices = [round(rental.usd_per_hour * self.per_dollar) for rental, _ in self._bought]
        return cp_model.LinearExpr.weighted_sum([count for _, count in self._bought], prices)

    def rentals(self, solver: cp_model.CpSolver) -> tuple[Rental, ...]:
        counts = ((rental, solver.value(count)) for rental, count in self._bought)
        return tuple(rental.model_copy(update={"count": n}) for rental, n in counts if n)


def rentals_for(
    offers: Sequence[Offer], replicas: Sequence[tuple[str, int, int]], stock: Mapping[str, int]
) -> tuple[Rental, ...]:
    """The cheapest way to hold replicas, each a GPU type, a size and a count."""
    uses: dict[str, dict[int, int]] = {}
    for gpu, size, count in replicas:
        own = uses.setdefault(gpu, {})
        own[size] = own.get(size, 0) + size * count
    used = [offer for offer in offers if offer.gpu.name in uses]
    if all(offer.is_plain for offer in used):
        totals = ((_lots(o)[0].rental, sum(uses[o.gpu.name].values())) for o in used)
        return tuple(rental.model_copy(update={"count": count}) for rental, count in totals)

    model = cp_model.CpModel()
    purchases = Purchases(model, used)
    for offer in used:
        own = uses[offer.gpu.name]
        paid = purchases.buy(offer, own, sum(own.values()))
        if offer.gpu.name in stock:
            model.add(paid <= stock[offer.gpu.name])
    model.minimize(purchases.cost)
    solver, _ = cpsat.solve(model, cpsat.SECONDS_PER_SOLVE, small=True)
    if solver is None and not stock:
        raise RuntimeError(f"no instance holds the replicas: {uses}")
    # A deployment that was kept has a bill even where it is more than there is.
    return purchases.rentals(solver) if solver else rentals_for(offers, replicas, {})


def bill(rentals: Iterable[Rental]) -> float:
    return round(sum(rental.count * rental.usd_per_hour for rental in rentals), 10)


def _lots(offer: Offer) -> list[_Lot]:
    def rental(kind: str, gpus: int, price: float, count: int = MAX_GPUS) -> Rental:
        return Rental(gpu=offer.gpu.name, kind=kind, gpus=gpus, count=count, usd_per_hour=price)

    node = offer.gpu.gpus_per_node
    lots = [
        _Lot(
            rental(own.name, own.gpus, own.usd_per_hour), own.gpus if own.gpus < node else MAX_GPUS
        )
        for own in offer.instances
    ] or [_Lot(rental("rented", 1, 1.0 if offer.price is None else offer.price))]
    return [_Lot(rental("owned", 1, offer.owned_price, offer.owned))] * bool(offer.owned) + lots
