"""What a machine costs by the hour, and what it costs reserved."""

from typing import NamedTuple

from planner.solve.limits import SLACK
from planner.solve.lots import lots_of
from planner.spec.pool import Rental
from planner.spec.question import Instance, Offer


class Tariff(NamedTuple):
    """Dollars an hour for one unit of a line of the bill. None is a way that it cannot be had."""

    on_demand: float | None
    reserved: float | None


def tariff_of(offer: Offer, rental: Rental) -> Tariff:
    if rental.kind == "owned":
        return Tariff(rental.usd_per_hour, None)
    instance = next((i for i in offer.instances if i.name == rental.kind), None)
    reserved = offer.reserved_price and offer.reserved_price * rental.gpus
    if reserved and instance and offer.gpu.cloud and not isinstance(offer.reserved, float):
        reserved = instance.reserved_usd_per_hour
    if instance and not instance.by_the_hour:
        return Tariff(None, min(reserved or rental.usd_per_hour, rental.usd_per_hour))
    is_cheaper = reserved and reserved < rental.usd_per_hour
    return Tariff(rental.usd_per_hour, reserved if is_cheaper else None)


def without_larger_instances(offer: Offer, block: int) -> Offer:
    """Drop each instance that smaller ones, which hold `block` GPUs, replace at no higher price.

    They follow the demand more closely, and an hour then has no arbitrary mix of sizes.
    """
    rentals = {lot.rental.kind: lot.rental for lot in lots_of(offer)}

    def replaces(small: Instance, large: Instance) -> bool:
        prices = zip(*(tariff_of(offer, rentals[i.name]) for i in (small, large)), strict=True)
        times = large.gpus / small.gpus
        is_no_dearer = all(b is None or (a and a * times <= b * SLACK) for a, b in prices)
        return block <= small.gpus < large.gpus and small.minimum == 1 and is_no_dearer

    kept = (i for i in offer.instances if not any(replaces(other, i) for other in offer.instances))
    return offer.model_copy(update={"instances": tuple(kept)})
