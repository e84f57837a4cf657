"""Offers from the clouds that a question names, by `--cloud` or by an instance in `--gpu`."""

from collections.abc import Collection, Iterator, Sequence

from planner.spec import catalogue
from planner.spec.cloud import Cloud, CloudInstance
from planner.spec.errors import InputError, listed
from planner.spec.gpu import Gpu, Quote
from planner.spec.question import Instance, Offer
from planner.spec.units import GIB, GIGA


class Clouds:
    """The clouds of a question. `named` are the instances and GPU types given, in lower case."""

    def __init__(self, clouds: Sequence[str], named: Collection[str], *, reserved: bool) -> None:
        self._named, self._reserved = set(named), reserved
        implied = [catalogue.instance_names()[n] for n in named if catalogue.find_instance(n)]
        for cloud, instance in implied:
            if clouds and cloud.name not in clouds:
                cause = f"{instance} is sold by {cloud.title}. Add {cloud.name} to --cloud."
                raise InputError(cause, option="gpu")
        names = clouds or [cloud.name for cloud, _ in implied]
        self.all = [catalogue.find_cloud(name) for name in dict.fromkeys(names)]
        self._by_instance_only = {
            cloud.instances[instance].gpu for cloud, instance in implied
        } - self._named

    def offers(self, gpu: Gpu, price: float | None, size: int | None) -> Iterator[Offer]:
        """One for each cloud that sells the GPU. The user's `price` is for a GPU-hour."""
        for cloud in self.all:
            if instances := self._cheapest_of_each_size(cloud, gpu, price, size):
                yield self._offer(cloud, gpu, instances, price)

    def lacks(self, gpu: str) -> str:
        """Why there is no offer of this GPU type, and what to do."""
        sold = {n: i for cloud in self.all for n, i in cloud.instances.items() if i.gpu == gpu}
        where = listed((cloud.title for cloud in self.all), "or")
        if not sold:
            see = f'"planner show {self.all[0].name}" lists those that are.'
            return f"no {gpu} instance of {where} is known. {see}"
        if allowed := [name for name, instance in sold.items() if self._allows(name, instance)]:
            kind = "one-year price" if self._reserved else "price"
            return f"no {kind} is known for {listed(allowed)}. Give one with --price {gpu}=2.50."
        return (
            f"{gpu} comes only by reservation or by the rack at {where}. "
            f"To plan on it, name the instance: --gpu {next(iter(sold))}."
        )

    def _allows(self, name: str, instance: CloudInstance) -> bool:
        if name.casefold() in self._named:
            return True
        return not instance.must_be_named and instance.gpu not in self._by_instance_only

    def _listed_price(self, instance: CloudInstance) -> float | None:
        if self._reserved:
            return instance.reserved_price
        return instance.price or instance.reserved_price

    def _cheapest_of_each_size(
        self, cloud: Cloud, gpu: Gpu, price: float | None, size: int | None
    ) -> dict[str, CloudInstance]:
        """The cheapest instance of each size, once with an RDMA fabric and once without."""
        priced = [
            (self._listed_price(instance) or float("inf"), name, instance)
            for name, instance in cloud.instances.items()
            if instance.gpu == gpu.name
            and self._allows(name, instance)
            and (price or self._listed_price(instance))
        ]
        if priced and size and all(instance.gpus != size for *_, instance in priced):
            sizes = listed(map(str, sorted({instance.gpus for *_, instance in priced})), "or")
            cause = f"{cloud.title} has {gpu.name} in instances of {sizes} GPUs, not {size}."
            raise InputError(cause, option="instance_gpus")
        cheapest: dict[tuple[int, bool], str] = {}
        for _, name, instance in sorted(priced, key=lambda row: row[0]):
            if size in (None, instance.gpus):
                cheapest.setdefault((instance.gpus, bool(instance.fabric)), name)
        return {name: cloud.instances[name] for _, name in sorted(cheapest.items())}

    def _offer(
        self, cloud: Cloud, gpu: Gpu, sold: dict[str, CloudInstance], price: float | None
    ) -> Offer:
        instances = tuple(
            Instance(
                name=name,
                gpus=instance.gpus,
                usd_per_hour=round(price * instance.gpus, 10)
                if price
                else self._listed_price(instance),
                region=instance.region,
                fabric=instance.fabric,
                minimum=instance.minimum,
                multiple=instance.multiple,
                terms=_terms(instance),
                reserved_usd_per_hour=instance.reserved_price,
                by_the_hour=not instance.by_reservation,
            )
            for name, instance in sold.items()
        )
        least = min(round(instance.usd_per_hour / instance.gpus, 10) for instance in instances)
        days = sorted({instance.date for instance in sold.values() if instance.date})
        dates = " to ".join(dict.fromkeys([*days[:1], *days[-1:]])) or None
        yearly = [i.reserved_price / i.gpus for i in sold.values() if i.reserved_price]
        commitment = f"{cloud.title}, with a year's commitment"
        largest = list(sold.values())[-1]
        node = max(gpu.gpus_per_node, largest.gpus)
        changes: dict[str, object] = {"cloud": cloud.name, "gpus_per_node": node}
        changes["instance_sizes"] = tuple(dict.fromkeys(instance.gpus for instance in instances))
        changes["fabric_sizes"] = (largest.gpus,) if largest.fabric else ()
        if each := [i.host_memory_gib / i.gpus for i in sold.values() if i.host_memory_gib]:
            # A replica may land on any of the instances.
            changes["host_memory_gb"] = min(each) * node * GIB / GIGA
        return Offer(
            gpu=largest.with_its_fabric(gpu).model_copy(update=changes),
            price=least,
            quote=None if price else Quote(usd_per_hour=least, date=dates, source=cloud.title),
            instances=instances,
            reserved=Quote(usd_per_hour=min(yearly), date=dates, source=commitment)
            if yearly
            else None,
        )


def _terms(instance: CloudInstance) -> str | None:
    needs = []
    if instance.by_reservation:
        is_yearly = instance.reserved_price and not instance.price
        needs.append("a year's commitment" if is_yearly else "a reservation")
    if instance.minimum > 1:
        more = ", in multiples of that" if instance.multiple > 1 else ""
        needs.append(f"at least {instance.minimum} instances{more}")
    if instance.by_rack:
        needs.append("a place in a rack, whose minimum order is not known")
    return listed(needs) if needs else None
