"""Which GPU types a question may use, and at what price."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from planner.api.options import Amount
from planner.spec import catalogue
from planner.spec.base import split_commas
from planner.spec.catalogue import Reference
from planner.spec.choices import Basis
from planner.spec.errors import InputError, listed, unknown
from planner.spec.files import from_options
from planner.spec.gpu import Gpu
from planner.spec.question import Offer
from planner.spec.scenario import GpuTerms


@contextmanager
def blaming(*, place: str | None = None, option: str | None = None) -> Iterator[None]:
    """Give a place to the errors that have none."""
    try:
        yield
    except InputError as error:
        if error.place or error.option:
            raise
        raise InputError(error.cause, place=place, option=option) from None


def offers_of(
    listed_in_file: Mapping[str, GpuTerms],
    file: Path | None,
    named: Reference | Sequence[Reference] | None,
    prices: Mapping[str, Amount] | str,
    basis: Basis,
) -> tuple[tuple[Offer, ...], bool]:
    """The offers, and whether they are an open search. Options override the file."""
    with blaming(place=f"{file}, gpu"):
        folder = file.parent if file else Path()
        from_file = _distinct([catalogue.find_gpu(name, folder) for name in listed_in_file])
    terms = dict(zip(from_file, listed_in_file.values(), strict=False))
    with blaming(option="gpu"):
        picked = from_file if named is None else _named(named, from_file)

    gpus = picked or catalogue.gpus()
    for name, price in _own_prices(prices, {**catalogue.gpus(), **from_file, **gpus}).items():
        if name not in gpus:
            raise InputError(
                f"{name} is not among the GPUs to use. Add it to --gpu.", option="price"
            )
        terms[name] = terms.get(name, GpuTerms()).model_copy(update={"price": price})

    offers = [_offer(gpu, terms.get(name, GpuTerms()), basis) for name, gpu in gpus.items()]
    priced = [offer for offer in offers if offer.price]
    if picked and priced and len(priced) < len(offers):
        missing = [offer.gpu.name for offer in offers if not offer.price]
        raise InputError(
            f"no {basis} price is known for {listed(missing)}, so there is nothing to compare. "
            f"Give one with --price {missing[0]}=2.50."
        )
    return (tuple(offers), False) if picked else (tuple(priced), True)


def _named(named: Reference | Sequence[Reference], known: Mapping[str, Gpu]) -> dict[str, Gpu]:
    names = [named] if isinstance(named, os.PathLike) else split_commas(named)
    if not isinstance(names, Collection) or not names:
        raise InputError("name at least one GPU, such as h100.")
    return _distinct([known.get(catalogue.name_of(n)) or catalogue.find_gpu(n) for n in names])


def _distinct(gpus: Sequence[Gpu]) -> dict[str, Gpu]:
    by_name = {gpu.name: gpu for gpu in gpus}
    for gpu in gpus:
        if by_name[gpu.name] != gpu:
            raise InputError(f'two different GPUs are called "{gpu.name}". Rename the file.')
    return by_name


def _pairs(prices: Mapping[str, Amount] | str) -> Iterator[tuple[str, Amount]]:
    if isinstance(prices, Mapping):
        yield from prices.items()
        return
    for pair in str(prices).split(","):
        name, equals, price = pair.rpartition("=")
        if not equals:
            raise InputError(f'"{pair}" names no GPU. Write it like h200=3.20.', option="price")
        yield name, price


def _own_prices(
    prices: Mapping[str, Amount] | str, known: Mapping[str, Gpu]
) -> dict[str, float | None]:
    names = {name.casefold(): name for name in known}
    own = {}
    for given, price in _pairs(prices):
        name = catalogue.name_of(given)
        if name not in names and catalogue.is_path(given):
            name = catalogue.find_gpu(given).name.casefold()
        if name not in names:
            raise InputError(unknown("GPU", given, names, see=catalogue.SEE_LIST), option="price")
        own[names[name]] = from_options(GpuTerms, {"price": price}).price
    return own


def _offer(gpu: Gpu, terms: GpuTerms, basis: Basis) -> Offer:
    quote = None if terms.price else gpu.prices.get(basis)
    price = quote.usd_per_hour if quote else terms.price
    return Offer(gpu=gpu, price=price, quote=quote, stock=terms.stock)
