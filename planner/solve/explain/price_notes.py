"""Where an answer's prices came from, and what was in stock or owned, in words."""

import math
from collections.abc import Iterable, Iterator, Sequence

from planner.spec.errors import listed
from planner.spec.gpu import Quote
from planner.spec.question import CloudPrices, Instance, Offer, PriceFiles, Question

_FEW_QUOTES = 2


def price_notes(question: Question, shown: Sequence[Offer]) -> Iterator[str]:
    """`shown` are the offers whose prices matter to the answer's reader."""
    basis, offers = question.basis, question.offers
    rented = [offer for offer in shown if not _all_owned(offer)]
    quoted = [offer for offer in rented if offer.quote]
    if any(offer.price is None for offer in offers):
        where = f"in {listed(basis.names, 'or')}" if isinstance(basis, PriceFiles) else "known"
        name = offers[0].gpu.name
        yield f"No price is {where}, so GPUs are counted. Set one with --price {name}=2.50."
    elif typed := [offer for offer in rented if not offer.quote]:
        yield f"Your prices per GPU-hour: {_price_list(typed)}."
    if isinstance(basis, PriceFiles):
        yield from _from_files(basis, quoted)
    elif isinstance(basis, CloudPrices):
        yield from _from_clouds(basis, quoted)
    elif quoted:
        yield from _from_catalogue(basis, quoted)
    yield from _sizes(rented)
    if stocks := dict.fromkeys(
        f"{o.stock:,} × {o.gpu.title}" for o in offers if o.stock is not None
    ):
        yield f"In stock: {listed(stocks)}."
    if owned := [_owned(offer) for offer in offers if offer.owned]:
        yield f"Owned: {'; '.join(owned)}."


def _from_catalogue(basis: str, offers: Sequence[Offer]) -> Iterator[str]:
    quotes = {offer.gpu.title: offer.quote for offer in offers if offer.quote}
    dated, prices = _dates(quotes.values()), _price_list(offers)
    yield f"{basis.capitalize()} prices per GPU-hour{dated}: {prices}. Set yours with --price."
    if thin := [title for title, q in quotes.items() if q.quotes and q.quotes <= _FEW_QUOTES]:
        yield f"Only one or two list prices stand behind {listed(thin)}; yours may be far off."


def _from_clouds(clouds: CloudPrices, offers: Sequence[Offer]) -> Iterator[str]:
    kind = "one-year" if clouds.reserved else "list"
    quotes = [offer.quote for offer in offers if offer.quote]
    for cloud in dict.fromkeys(quote.source for quote in quotes):
        dates = _dates(quote for quote in quotes if quote.source == cloud)
        yield f"{cloud}'s {kind} prices{dates}. A listing does not prove that any is in stock."


def _sizes(offers: Sequence[Offer]) -> Iterator[str]:
    """Instances that a cloud names are listed. Others differ only in their size."""
    unnamed: dict[str, list[str]] = {}
    for offer in (offer for offer in offers if offer.instances):
        if all(_is_unnamed(instance, offer) for instance in offer.instances):
            sizes = listed((str(instance.gpus) for instance in offer.instances), "or")
            unnamed.setdefault(sizes, []).append(offer.gpu.title)
        else:
            kinds = "; ".join(map(_instance, offer.instances))
            yield f"{offer.gpu.title} is rented in whole instances: {kinds}."
    for sizes, titles in unnamed.items():
        verb = "are" if len(titles) > 1 else "is"
        unit = "GPU" if sizes == "1" else "GPUs"
        yield f"{listed(titles)} {verb} rented in instances of {sizes} {unit}."


def _is_unnamed(instance: Instance, offer: Offer) -> bool:
    is_even = math.isclose(instance.usd_per_hour, instance.gpus * (offer.price or 0))
    return is_even and not instance.is_named


def _dates(quotes: Iterable[Quote]) -> str:
    days = sorted(day for quote in quotes for day in (quote.date or "").split(" to ") if day)
    return f", {' to '.join(dict.fromkeys([days[0], days[-1]]))}" if days else ""


def _from_files(files: PriceFiles, offers: Sequence[Offer]) -> Iterator[str]:
    by_source: dict[str | None, list[Offer]] = {}
    for offer in offers:
        by_source.setdefault(offer.quote.source if offer.quote else None, []).append(offer)
    kind = "Spot prices" if files.spot else "Prices"
    for source, of_source in by_source.items():
        where = ""
        if any(instance.region for offer in of_source for instance in offer.instances):
            regions = files.regions or ["the cheapest region (--region)"]
            where = f", in {listed(regions, 'or')}"
        yield f"{kind} per GPU-hour from {source}{where}: {_price_list(of_source)}."
    if files.spot and offers:
        yield "Spot instances can be taken away at short notice, and their prices change."
    if files.skipped:
        yield f"Skipped in {listed(files.names)}: {files.skipped}."


def _price_list(offers: Iterable[Offer]) -> str:
    return ", ".join(dict.fromkeys(f"{offer.gpu.title} ${offer.price:,.2f}" for offer in offers))


def _instance(instance: Instance) -> str:
    gpus = f"{instance.gpus} GPUs" if instance.gpus > 1 else "1 GPU"
    name = f"{instance.name}, {gpus}" if instance.is_named else gpus
    terms = f", which needs {instance.terms}" if instance.terms else ""
    where = f" in {instance.region}" if instance.region else ""
    return f"{name} at ${instance.usd_per_hour:,.2f} an hour{where}{terms}"


def _all_owned(offer: Offer) -> bool:
    return offer.owned > 0 and offer.owned == offer.stock


def _owned(offer: Offer) -> str:
    quote = offer.gpu.prices.get("owned")
    is_quoted = quote and quote.usd_per_hour == offer.owned_price
    source = " (the catalogue's cost of ownership)" if is_quoted else ""
    rest = ", and none to rent" if _all_owned(offer) else ""
    cost = f"${offer.owned_price:,.2f} per GPU-hour"
    return f"{offer.owned:,} × {offer.gpu.title} at {cost}{source}{rest}"
