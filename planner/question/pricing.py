"""What one GPU type costs: from the catalogue, clouds or price files, under the user's terms."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from planner.question.clouds import Clouds
from planner.question.options import GpuTerms
from planner.readers.prices import Listing, PriceList, read_prices
from planner.spec import catalogue
from planner.spec.choices import BASES, Basis
from planner.spec.errors import InputError, listed, unknown
from planner.spec.gpu import Gpu, Quote
from planner.spec.question import CloudPrices, Instance, Offer, PriceFiles, PriceSource


class Market:
    """Where prices come from. An error names the setting at fault as its option."""

    def __init__(
        self,
        prices: Iterable[str],
        folder: Path,
        gpus: Iterable[Gpu],
        *,
        spot: bool,
        regions: tuple[str, ...],
        clouds: Sequence[str],
        named: Collection[str],
    ) -> None:
        """`named` are the GPU types and instances that the user picked."""
        self.basis: PriceSource
        files = {name: folder / os.path.expanduser(name) for name in prices}  # noqa: PTH111
        basis, self._list = _basis(files), PriceList()
        self._clouds = Clouds(clouds, named, reserved=basis == "reserved")
        if titles := tuple(cloud.title for cloud in self._clouds.all):
            if basis not in ("on-demand", "reserved"):
                cause = (
                    f"the instances of {listed(titles)} come at their on-demand or reserved "
                    "prices. Leave out --prices, and give yours with --price."
                )
                raise InputError(cause, option="prices")
            self.basis = CloudPrices(titles=titles, reserved=basis == "reserved")
        elif basis:
            self.basis = basis
        else:
            self._list = read_prices(files, gpus, spot=spot, regions=regions)
            skipped = self._list.skipped()
            self.basis = PriceFiles(names=tuple(files), spot=spot, regions=regions, skipped=skipped)
        for name, is_asked in (("spot", spot), ("region", regions)):
            if is_asked and titles:
                cause = (
                    f"the table of {listed(titles)} has no spot prices, and one region for each "
                    "instance. Give your own with --price, or a price file in place of the cloud."
                )
                raise InputError(cause, option=name)
            if is_asked and basis:
                cause = f"needs a price file: the catalogue has no {name} prices. Set --prices."
                raise InputError(cause, option=name)

    def lacks(self, names: Sequence[str]) -> str:
        """Why these GPU types have no price, and what to do."""
        if isinstance(self.basis, CloudPrices):
            return self._clouds.lacks(names[0])
        cause = f"no {self.basis} price is known for {listed(names)}"
        if isinstance(self.basis, PriceFiles):
            where = f" ({listed(self.basis.regions, 'or')})" if self.basis.regions else ""
            kind = "spot price" if self.basis.spot else "price"
            cause = f"no {kind} for {listed(names)} is in {listed(self.basis.names, 'or')}{where}"
        return f"{cause}, so there is nothing to compare. Give one with --price {names[0]}=2.50."

    def offers(self, gpu: Gpu, terms: GpuTerms) -> list[Offer]:
        """An offer per named cloud that sells this GPU; otherwise one, which may have no price."""
        if terms.get("owned") and len(self._clouds.all) > 1:
            cause = "owned GPUs count as part of the cloud that is named, so name only one."
            raise InputError(cause, option="owned")
        stock = self._list.stock.get(gpu.name) if terms.get("stock") is None else terms.get("stock")
        changes: dict[str, object] = {"stock": stock}
        if reserved := terms.get("reserved_price"):
            changes["reserved"] = reserved
        if gpu.fabric_sizes == ():
            gpu = gpu.model_copy(update={"nic_gb_s": None})
        rented = self._rented(gpu, terms.get("price"), terms.get("instance_gpus"))
        return [with_owned(offer.model_copy(update=changes), terms) for offer in rented]

    def _rented(self, gpu: Gpu, typed: float | None, size: int | None) -> list[Offer]:
        if isinstance(self.basis, CloudPrices):
            return list(self._clouds.offers(gpu, typed, size)) or [Offer(gpu=gpu, price=None)]
        if size and size not in gpu.tiling_sizes:
            sizes = listed(map(str, gpu.tiling_sizes), "or")
            cause = f"an instance of {gpu.name} has {sizes} GPUs, not {size}."
            raise InputError(cause, option="instance_gpus")
        quote = reserved = None
        if not isinstance(self.basis, PriceFiles):
            quote, reserved = (
                None if typed else gpu.prices.get(self.basis),
                gpu.prices.get("reserved"),
            )
        elif gpu.name in self._list.cheapest:
            offer = _listed_offer(gpu, self._list.cheapest[gpu.name], size)
            return [at_price(offer, typed) if typed else offer]
        price = quote.usd_per_hour if quote else typed
        # The cost of ownership is for GPUs that are bought, and those come in any count.
        sold = () if self.basis == "owned" else gpu.instance_sizes
        instances = tuple(_instance(gpu, n, price) for n in ([size] if size else sold) if price)
        return [Offer(gpu=gpu, price=price, quote=quote, instances=instances, reserved=reserved)]


def at_price(offer: Offer, price: float) -> Offer:
    """The offer at the user's price per GPU-hour, with the same instance sizes."""
    instances = tuple(
        instance.model_copy(update={"usd_per_hour": round(price * instance.gpus, 10)})
        for instance in offer.instances
    )
    return offer.model_copy(update={"price": price, "quote": None, "instances": instances})


def _basis(files: Mapping[str, Path]) -> Basis | None:
    """The catalogue's basis, if that is what was named rather than files."""
    for name, path in files.items():
        for basis in BASES:
            if basis == name.strip().casefold().replace("_", "-"):
                if len(files) > 1:
                    cause = f'"{name}" is a price basis, and is never mixed with other prices.'
                    raise InputError(cause, option="prices")
                return basis
        if not any(mark in name for mark in "./\\") and not os.path.lexists(path):
            see = f"Choose from {listed(BASES, 'or')}, or give a CSV file."
            raise InputError(unknown("price basis", name, BASES, see=see), option="prices")
    return None


def _listed_offer(gpu: Gpu, cheapest: Mapping[int | None, Listing], only: int | None) -> Offer:
    """The cheapest listing at each instance size. A per-GPU price applies to every size sold."""
    any_size, best = cheapest.get(None), {}
    for size in [only] if only else gpu.tiling_sizes:
        is_sold = only or size in (gpu.instance_sizes or gpu.tiling_sizes)
        rivals = (any_size if is_sold else None, cheapest.get(size))
        if any(rivals):
            best[size] = min(filter(None, rivals), key=lambda listing: listing.per_gpu)
    if not best:
        sizes = listed(map(str, sorted(size for size in cheapest if size)), "or")
        cause = f"the price files have {gpu.name} in instances of {sizes} GPUs, not {only}."
        raise InputError(cause, option="instance_gpus")
    price = min(listing.per_gpu for listing in best.values())
    files = listed(dict.fromkeys(listing.file for listing in best.values()))
    quote = Quote(usd_per_hour=price, source=files)
    if not (only or gpu.instance_sizes) and all(listing is any_size for listing in best.values()):
        return Offer(gpu=gpu, price=price, quote=quote)
    # A price file states no fabric, but the table of clouds may know the instance.
    node = best.get(gpu.gpus_per_node)
    if node and node.instance and (known := catalogue.find_instance(node.instance)):
        gpu = known.with_its_fabric(gpu)
    instances = []
    for size, listing in best.items():
        named = {"name": listing.instance, "is_named": True, "usd_per_hour": listing.usd_per_hour}
        changes = named | {"region": listing.region} if listing.instance else {}
        instances.append(_instance(gpu, size, listing.per_gpu).model_copy(update=changes))
    return Offer(gpu=gpu, price=price, quote=quote, instances=tuple(instances))


def _instance(gpu: Gpu, size: int, price: float) -> Instance:
    return Instance(
        name=f"{size} × {gpu.title}",
        is_named=False,
        gpus=size,
        usd_per_hour=round(size * price, 10),
        fabric=gpu.node_fabric if size == gpu.gpus_per_node else None,
    )


def with_owned(offer: Offer, terms: GpuTerms) -> Offer:
    name, owned, cost = offer.gpu.name, terms.get("owned"), terms.get("owned_price")
    if owned is None and cost is not None:
        cause = f"needs the number of {name} that you own, as in --owned {name}=16."
        raise InputError(cause, option="owned_price")
    if not owned:
        return offer
    if offer.stock is not None and owned > offer.stock:
        cause = f"{owned:,} {name} are more than the stock of {offer.stock:,}, which includes them."
        raise InputError(cause, option="owned")
    if cost is None:
        if "owned" not in offer.gpu.prices:
            raise InputError(
                f"the cost of owning {name} is not known. Give it per GPU-hour, with "
                f"--owned-price {name}=0.50 or a scenario's owned_price; it may be 0.",
                option="owned",
            )
        cost = offer.gpu.prices["owned"].usd_per_hour
    changes = {"owned": owned, "owned_price": cost}
    if offer.price is None:
        changes |= {"price": cost, "stock": owned}
    return offer.model_copy(update=changes)
