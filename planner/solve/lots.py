"""The ways to pay for a GPU type: owned GPUs, GPUs in any count, and whole instances."""

from typing import NamedTuple

from planner.spec.pool import Rental
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS

SPANNING = MAX_GPUS
"""As the size of a block of GPUs: one that spans machines, and so needs a fabric."""


class LotKey(NamedTuple):
    gpu: str
    cloud: str | None
    kind: str

    @classmethod
    def of(cls, rental: Rental) -> "LotKey":
        return cls(rental.gpu, rental.cloud, rental.kind)


class Lot(NamedTuple):
    """One way to pay for a GPU type. `rental.count` is how many are available."""

    rental: Rental
    largest_block: int
    minimum: int = 1
    multiple: int = 1

    @property
    def key(self) -> LotKey:
        return LotKey.of(self.rental)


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
