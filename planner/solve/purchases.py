"""The variables and rows for what is paid for: owned GPUs, GPUs in any count, whole instances.

A block is GPUs that must be in one machine, or else on machines with a fabric: one aggregated
replica, or all the pools of a disaggregated service.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from planner.solve.cpsat import Program, Sum, plus
from planner.solve.limits import SLACK
from planner.spec.pool import Rental
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS

SPANNING = MAX_GPUS
"""As the size of a block of GPUs: one that spans machines, and so needs a fabric."""


class Lot(NamedTuple):
    """One way to pay for a GPU type. `rental.count` is how many are available."""

    rental: Rental
    largest_block: int
    minimum: int = 1
    multiple: int = 1


class DisaggregatedGpus(NamedTuple):
    """A disaggregated service's GPUs of one type, its GPUs of all types, and a bound on those."""

    service: str
    gpus: Sum
    all_gpus: Sum
    most: int


class Purchases:
    """Variables for what is paid for, with rows that make it hold what is in use."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.bought: dict[int, Rental] = {}
        self.on_fabric: dict[int, str] = {}
        """Variables for the GPUs that a disaggregated service has on instances with a fabric."""

    def buy(
        self,
        offer: Offer,
        replicas: Mapping[int, Sum],
        services: Sequence[DisaggregatedGpus],
        most: int,
    ) -> None:
        """`replicas` are the GPUs of aggregated pools, by the size of a replica. With those of the
        disaggregated `services`, at most `most` are in use."""
        program, gpu = self._program, offer.gpu
        name = f"{gpu.name} {gpu.cloud or ''}"
        lots = {self._count(lot, name, most): lot for lot in lots_of(offer)}
        for service in () if gpu.nic_gb_s else services:
            program.add(f"one machine {service.service} {name}", service.gpus, "<=", gpu.island)
        if not offer.instances:
            used = plus(*replicas.values(), *(service.gpus for service in services))
            program.add(
                f"paid for {name}", plus(dict.fromkeys(lots, 1), used, times=(1, -1)), "==", 0
            )
            return
        blocks = [
            (size if size <= gpu.gpus_per_node else SPANNING, n) for size, n in replicas.items()
        ]
        blocks += [block for service in services for block in self._blocks(offer, service)]
        # Sizes divide each other, so blocks pack if there is room for those from each size up.
        for least in sorted({size for size, _ in blocks}):
            room = {v: lot.rental.gpus for v, lot in lots.items() if lot.largest_block >= least}
            used = plus(*(gpus for size, gpus in blocks if size >= least))
            label = "fabric" if least == SPANNING else "paid for"
            program.add(f"{label} {name}", plus(room, used, times=(1, -1)), ">=", 0)

    def total(self, per_rental: Callable[[Rental], float]) -> Sum:
        return {v: weight for v, rental in self.bought.items() if (weight := per_rental(rental))}

    @property
    def cost(self) -> Sum:
        return self.total(lambda rental: rental.usd_per_hour)

    def _count(self, lot: Lot, name: str, gpus: int) -> int:
        program, label = self._program, f"{lot.rental.kind} {name}"
        # A block may be up to twice the GPUs that it holds.
        enough = max(math.ceil(2 * gpus / lot.rental.gpus), lot.minimum) + lot.multiple - 1
        count = program.variable(label, most := min(lot.rental.count, enough))
        self.bought[count] = lot.rental
        if lot.multiple > 1:
            racks = program.variable(f"racks {label}", most // lot.multiple)
            program.add(f"whole racks {label}", {count: 1, racks: -lot.multiple}, "==", 0)
        if lot.minimum > lot.multiple:
            any_ = program.variable(f"any {label}")
            program.add(f"minimum {label}", {count: 1, any_: -lot.minimum}, ">=", 0)
            program.add(f"none {label}", {count: 1, any_: -most}, "<=", 0)
        return count

    def _blocks(self, offer: Offer, service: DisaggregatedGpus) -> list[tuple[int, Sum]]:
        """Either one block of a machine holds both phases, or the KV cache crosses a fabric."""
        program, label = self._program, f"{service.service} {offer.gpu.name}"
        on_fabric = program.variable(f"on fabric {label}", service.most)
        self.on_fabric[on_fabric] = service.service
        blocks: list[tuple[int, Sum]] = [(SPANNING, {on_fabric: 1})]
        for size in offer.gpu.tiling_sizes[1:]:
            local = program.variable(f"in a block of {size} {label}")
            within = plus(service.all_gpus, {local: max(service.most - size, 0)})
            program.add(f"one machine {label}", within, "<=", max(service.most, size))
            blocks.append((size, {local: size}))
        held = plus(*(gpus for _, gpus in blocks))
        program.add(f"KV transfer {label}", plus(held, service.gpus, times=(1, -1)), ">=", 0)
        return blocks


def lots_of(offer: Offer) -> list[Lot]:
    gpu = offer.gpu

    def in_any_count(kind: str, price: float, count: int) -> Lot:
        place = {"gpu": gpu.name, "cloud": gpu.cloud, "fabric": gpu.node_fabric}
        rental = Rental(**place, kind=kind, gpus=1, count=count, usd_per_hour=price)
        return Lot(rental, SPANNING if rental.fabric else gpu.gpus_per_node)

    lots = [in_any_count("owned", offer.owned_price, offer.owned)] if offer.owned else []
    if not offer.instances:
        return [
            *lots,
            in_any_count("rented", 1.0 if offer.price is None else offer.price, MAX_GPUS),
        ]
    for instance in offer.instances:
        rental = Rental(
            gpu=gpu.name,
            cloud=gpu.cloud,
            fabric=instance.fabric,
            kind=instance.name,
            is_named=instance.is_named,
            terms=instance.terms,
            gpus=instance.gpus,
            count=MAX_GPUS,
            usd_per_hour=instance.usd_per_hour,
        )
        largest = SPANNING if instance.fabric else instance.gpus
        lots.append(Lot(rental, largest, instance.minimum, instance.multiple))
    return lots


class Use(NamedTuple):
    """What billing needs to know of a pool. `offer` is a position among the offers."""

    service: str
    offer: int
    size: int
    replicas: int
    is_disaggregated: bool


class Rented(NamedTuple):
    """`crossing` are the services whose KV cache crosses between machines."""

    rentals: tuple[Rental, ...]
    crossing: frozenset[str]


def cheapest_rentals(
    offers: Sequence[Offer], uses: Sequence[Use], stock: Mapping[str, int]
) -> Rented | None:
    """Of equal bills, the one that needs a fabric least and rents the fewest units. None if
    nothing within the stock holds the pools."""
    by_offer: dict[int, list[Use]] = defaultdict(list)
    for use in sorted(uses, key=lambda use: use.offer):
        by_offer[use.offer].append(use)
    crossing = {
        use.service
        for use in uses
        if use.is_disaggregated
        and not offers[use.offer].instances
        and _spans_machines(offers, [other for other in uses if other.service == use.service])
    }
    if all(offers[offer].is_plain for offer in by_offer):
        lines = (
            _times(lots_of(offers[at])[0].rental, _gpus(pools)) for at, pools in by_offer.items()
        )
        return Rented(tuple(lines), frozenset(crossing))

    purchases = Purchases(program := Program())
    program.add("in use", {(one := program.variable("in use")): 1}, "==", 1)
    for offer, pools in by_offer.items():
        replicas: dict[int, Sum] = defaultdict(dict)
        for use in (use for use in pools if not use.is_disaggregated):
            replicas[use.size] = plus(replicas[use.size], {one: _gpus([use])})
        services = []
        for name in dict.fromkeys(use.service for use in pools if use.is_disaggregated):
            here, everywhere = (_gpus(u for u in of if u.service == name) for of in (pools, uses))
            services.append(DisaggregatedGpus(name, {one: here}, {one: everywhere}, everywhere))
        purchases.buy(offers[offer], replicas, services, _gpus(pools))
    for gpu, most in stock.items():
        paid = {v: rental.gpus for v, rental in purchases.bought.items() if rental.gpu == gpu}
        program.add("stock", paid, "<=", most)
    if (cheapest := program.solve(purchases.cost, math.inf)) is None:
        return None
    program.add("tied", purchases.cost, "<=", cheapest.of(purchases.cost) * SLACK)
    machines = purchases.total(lambda rental: rental.kind != "owned")
    simplest = plus(machines, dict.fromkeys(purchases.on_fabric, _gpus(uses)))
    values = (program.solve(simplest, math.inf, hint=cheapest) or cheapest).values
    crossing |= {service for v, service in purchases.on_fabric.items() if values[v]}
    lines = (_times(rental, values[v]) for v, rental in purchases.bought.items() if values[v])
    return Rented(tuple(lines), frozenset(crossing))


def rentals_for(offers: Sequence[Offer], uses: Sequence[Use], stock: Mapping[str, int]) -> Rented:
    """A deployment that was fixed beforehand has a bill even where it cannot be rented. The check
    then finds that its lines do not hold it."""
    rented = cheapest_rentals(offers, uses, stock) or cheapest_rentals(offers, uses, {})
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


def _spans_machines(offers: Sequence[Offer], pools: Sequence[Use]) -> bool:
    first, *others = {use.offer for use in pools}
    return bool(others) or _gpus(pools) > offers[first].gpu.gpus_per_node


def _gpus(uses: Iterable[Use]) -> int:
    return sum(use.size * use.replicas for use in uses)


def _times(rental: Rental, count: int) -> Rental:
    return rental.model_copy(update={"count": count})
