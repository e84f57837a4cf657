"""The cheapest machines for pools that are already chosen."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from planner.solve import constraints
from planner.solve.cpsat import Program, Sum, plus
from planner.solve.limits import SLACK, Limits
from planner.solve.lots import LotKey, lots_of
from planner.solve.purchases import DisaggregatedGpus, Purchases
from planner.solve.spares import Slots, SparedPool, choose_slot, slot_sizes
from planner.spec.base import FrozenDict
from planner.spec.pool import Machine, Rental
from planner.spec.question import Offer


class Use(NamedTuple):
    """What billing needs to know of a pool. `offer` is a position among the offers."""

    service: str
    offer: int
    size: int
    replicas: int
    is_disaggregated: bool
    lost: int = 0
    """The machines that it must be able to lose, if its replicas fit in one. `replicas` are then
    only those that the demand needs."""
    slot: int | None = None
    """Its GPUs on each machine; None for whichever is cheapest."""


class Placed(NamedTuple):
    """The machines of a pool with spares, and its GPUs on each."""

    slot: int
    machines: tuple[Machine, ...]


class Rented(NamedTuple):
    """`crossing` are the services whose KV cache crosses between machines. `placed` is by the
    position of each use that has spares."""

    rentals: tuple[Rental, ...]
    crossing: frozenset[str]
    placed: Mapping[int, Placed] = FrozenDict()


def cheapest_rentals(
    offers: Sequence[Offer],
    uses: Sequence[Use],
    stock: Mapping[str, int],
    among: Mapping[LotKey, int] | None = None,
) -> Rented | None:
    """Of equal bills, the one that needs a fabric least and rents the fewest units. None if
    nothing within the stock holds the pools. With `among`, no more of each lot are taken."""
    used = sorted({use.offer for use in uses})
    crossing = {
        use.service
        for use in uses
        if use.is_disaggregated and (use.lost or _spans_machines(offers, use, uses))
    }
    if all(offers[offer].is_plain for offer in used) and not any(use.lost for use in uses):
        gpus = (_gpus(use for use in uses if use.offer == offer) for offer in used)
        plain = (lots_of(offers[offer])[0].rental for offer in used)
        return Rented(tuple(map(_times, plain, gpus)), frozenset(crossing))

    purchases = Purchases(program := Program())
    program.add("in use", {(one := program.variable("in use")): 1}, "==", 1)
    spared = {at: _spared(program, one, offers[u.offer], u) for at, u in enumerate(uses) if u.lost}
    slots = {offer: _buy(purchases, one, offers, offer, uses, spared) for offer in used}
    for cap in constraints.stock(Limits(stock=stock), offers):
        if cap.per_rental:
            program.add("stock", purchases.total(cap.per_rental), "<=", cap.limit)
    for variable, lot in purchases.lots.items() if among is not None else ():
        program.add("held", {variable: 1}, "<=", (among or {}).get(lot.key, 0))
    if (cheapest := program.solve(purchases.cost, math.inf)) is None:
        return None
    program.add("tied", purchases.cost, "<=", cheapest.of(purchases.cost) * SLACK)
    machines = purchases.total(lambda rental: rental.kind != "owned")
    simplest = plus(machines, dict.fromkeys(purchases.on_fabric, _gpus(uses)))
    # Owned GPUs may cost nothing, and still only those that are needed are listed.
    owned = purchases.total(lambda rental: rental.kind == "owned")
    spares = (pool.spare_gpus for pool in spared.values())
    simplest = plus(simplest, plus(owned, *spares), times=(2 * _gpus(uses), 1))
    values = (program.solve(simplest, math.inf, hint=cheapest) or cheapest).values
    crossing |= {service for v, service in purchases.on_fabric.items() if values[v]}
    lines = (_times(lot.rental, values[v]) for v, lot in purchases.lots.items() if values[v])
    of_offer = {offer: iter(slots[offer].machines_in(values)) for offer in used}
    placed = {}
    for at, pool in spared.items():
        slot, use = pool.slot_in(values), uses[at]
        needed = math.ceil(use.size * use.replicas / slot) + use.lost
        placed[at] = Placed(slot, next(of_offer[use.offer])[:needed])
    return Rented(tuple(lines), frozenset(crossing), placed)


def _spared(program: Program, one: int, offer: Offer, use: Use) -> SparedPool:
    sizes = [use.slot] if use.slot else slot_sizes(offer.gpu, [use.size])
    has_slot = choose_slot(program, use.service, {use.size: {one: 1}}, sizes)
    working = {one: use.size * use.replicas}
    return SparedPool(use.service, working, use.lost, has_slot, use.is_disaggregated)


def _buy(
    purchases: Purchases,
    one: int,
    offers: Sequence[Offer],
    offer: int,
    uses: Sequence[Use],
    spared: Mapping[int, SparedPool],
) -> Slots:
    """`one` is a variable that is 1, and so stands for a constant."""
    pools = [use for use in uses if use.offer == offer]
    replicas: dict[int, Sum] = defaultdict(dict)
    for use in (use for use in pools if not (use.is_disaggregated or use.lost)):
        replicas[use.size] = plus(replicas[use.size], {one: _gpus([use])})
    services = []
    for name in dict.fromkeys(use.service for use in pools if use.is_disaggregated):
        here, everywhere = (_gpus(u for u in of if u.service == name) for of in (pools, uses))
        in_slots = {one: _gpus(use for use in pools if use.service == name and use.lost)}
        services.append(
            DisaggregatedGpus(name, {one: here}, {one: everywhere}, everywhere, in_slots)
        )
    own = [pool for at, pool in spared.items() if uses[at].offer == offer]
    most = _gpus(pools) + sum(pool.lost * max(pool.has_slot) for pool in own)
    return purchases.buy(offers[offer], replicas, services, own, most)


def rentals_for(
    offers: Sequence[Offer],
    uses: Sequence[Use],
    stock: Mapping[str, int],
    among: Mapping[LotKey, int] | None = None,
) -> Rented:
    """A deployment that was fixed beforehand has a bill even where it cannot be rented. The check
    then finds that its lines do not hold it."""
    rented = cheapest_rentals(offers, uses, stock, among) or cheapest_rentals(offers, uses, {})
    if rented:
        return rented
    lines = []
    for offer in sorted({use.offer for use in uses}):
        largest = max(lots_of(offers[offer]), key=lambda lot: lot.rental.gpus).rental
        gpus = _gpus(use for use in uses if use.offer == offer)
        lines.append(_times(largest, math.ceil(gpus / largest.gpus)))
    return Rented(tuple(lines), frozenset(use.service for use in uses if use.is_disaggregated))


def bill(rentals: Iterable[Rental]) -> float:
    return round(sum(rental.count * rental.usd_per_hour for rental in rentals), 10)


def _spans_machines(offers: Sequence[Offer], use: Use, uses: Sequence[Use]) -> bool:
    """For GPUs in any count. With instances, the solve decides."""
    pools, gpu = [other for other in uses if other.service == use.service], offers[use.offer].gpu
    is_apart = any(pool.offer != use.offer for pool in pools) or _gpus(pools) > gpu.gpus_per_node
    return is_apart and not offers[use.offer].instances


def _gpus(uses: Iterable[Use]) -> int:
    return sum(use.size * use.replicas + use.lost * (use.slot or use.size) for use in uses)


def _times(rental: Rental, count: int) -> Rental:
    return rental.model_copy(update={"count": count})
