"""Which GPU types a question may use, and the user's terms for each."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, cast

from planner.question.options import GPU_TERMS, Amount, GpuTerms
from planner.question.pricing import Market
from planner.spec import catalogue
from planner.spec.base import split_commas
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, in_table, located, unknown
from planner.spec.gpu import Gpu
from planner.spec.question import CloudPrices, Offer, PriceFiles, PriceSource


def offers_of(
    gpu_tables: Mapping[str, GpuTerms],
    file: Path | None,
    named: Reference | Sequence[Reference] | None,
    layers: Sequence[Mapping[str, Any]],
    market_of: Callable[[Collection[Gpu], tuple[str, ...]], Market],
    *,
    allows_unused: bool,
) -> tuple[tuple[Offer, ...], bool, PriceSource]:
    """The offers, whether they are an open search, and where their prices are from.

    Each layer of options overrides the terms of the file's `gpu_tables` and of earlier layers.
    """
    folder = file.parent if file else Path()
    with located(place=f"{file}, gpu"):
        in_file = [gpu_of(name, folder) for name in gpu_tables]
        from_file = _distinct(in_file)
    terms: dict[str, GpuTerms] = {}
    for gpu, table in zip(in_file, gpu_tables.values(), strict=True):
        stated = cast(GpuTerms, {key: value for key, value in table.items() if value is not None})
        terms[gpu.name] = terms.get(gpu.name, GpuTerms()) | stated
    with located(option="gpu"):
        names = list(gpu_tables) if named is None else _names(named)
        picked = from_file if named is None else _named(names, from_file)
    gpus = picked or catalogue.gpus()
    known = {**catalogue.gpus(), **from_file, **gpus}
    typed = terms_by_gpu(layers, known, known if allows_unused else gpus)

    market = market_of(known.values(), tuple(map(catalogue.name_of, names)))
    offers: list[Offer] = []
    for name, gpu in gpus.items():
        changes = typed.get(name, {})
        with in_table(f"{file}, gpu, {name}" if file else None, changes):
            offers += market.offers(gpu, terms.get(name, GpuTerms()) | changes)

    priced = [offer for offer in offers if offer.price is not None]
    # An open search drops unpriced types, but not one that the user has given terms for.
    given = ("stock", "price", "reserved_price")
    wanted = picked or [name for name in typed if any(map(typed[name].get, given))]
    missing = [o.gpu.name for o in offers if o.price is None and o.gpu.name in wanted]
    # With no price at all, GPUs are counted. But a cloud that lists none does not sell the type.
    if missing and (priced or isinstance(market.basis, CloudPrices)):
        raise InputError(market.lacks(missing))
    if not picked and not isinstance(market.basis, PriceFiles):
        priced = [o for o in priced if not (o.gpu.consumer or o.gpu.retired) or o.gpu.name in typed]
    if not (picked or priced):
        cause = "none is known for these clouds. Leave it out, or give yours with --price."
        raise InputError(cause, option="prices")
    return tuple(offers if picked else priced), not picked, market.basis


def _names(named: Reference | Sequence[Reference]) -> list[Reference]:
    names = [named] if isinstance(named, os.PathLike) else split_commas(named)
    if not isinstance(names, Collection) or not names:
        raise InputError("name at least one GPU, such as h100.")
    return list(names)


def _named(names: Sequence[Reference], known: Mapping[str, Gpu]) -> dict[str, Gpu]:
    return _distinct([known.get(catalogue.name_of(name)) or gpu_of(name) for name in names])


def gpu_of(reference: Reference, folder: Path = Path()) -> Gpu:
    """A GPU type, or that of a cloud's instance."""
    instance = catalogue.find_instance(reference)
    return catalogue.find_gpu(instance.gpu if instance else reference, folder)


def _distinct(gpus: Sequence[Gpu]) -> dict[str, Gpu]:
    by_name = {gpu.name: gpu for gpu in gpus}
    for gpu in gpus:
        if by_name[gpu.name] != gpu:
            raise InputError(f'two different GPUs are called "{gpu.name}". Rename the file.')
    return by_name


def terms_by_gpu(
    layers: Sequence[Mapping[str, Any]], known: Collection[str], used: Collection[str]
) -> dict[str, GpuTerms]:
    """By GPU name, the terms that options set."""
    typed: dict[str, Any] = {}
    for options, (option, row) in product(layers, GPU_TERMS.items()):
        with located(option=option):
            example = "64" if row.is_whole else "3.20"
            for given, value in pairs_in(options.get(option) or {}, example):
                name = _known_name(given, known)
                if name not in used:
                    raise InputError(f"{name} is not among the GPUs to use. Add it to --gpu.")
                typed.setdefault(name, {})[option] = row.parse(option, value)
    return typed


def gpus_in(values: Mapping[str, Amount] | str) -> list[str]:
    """The names in an option that is by GPU type, once it is known to be sound."""
    names = (given for given, _ in pairs_in(values or {}, ""))
    return [
        catalogue.find_gpu(name).name.casefold()
        if catalogue.is_path(name)
        else catalogue.name_of(name)
        for name in names
    ]


def pairs_in(values: Mapping[str, Amount] | str, example: str) -> Iterator[tuple[str, Amount]]:
    if isinstance(values, Mapping):
        yield from values.items()
        return
    for pair in str(values).split(","):
        name, equals, value = pair.rpartition("=")
        if not equals:
            has_decimal_comma = pair.strip().isdigit() and "=" in str(values)
            point = ", with a point for decimals" if has_decimal_comma else ""
            raise InputError(f'"{pair}" names no GPU. Write it like h200={example}{point}.')
        yield name, value


def _known_name(given: str, known: Collection[str]) -> str:
    names = {name.casefold(): name for name in known}
    name = catalogue.name_of(given)
    if name not in names and catalogue.is_path(given):
        name = catalogue.find_gpu(given).name.casefold()
    if name not in names and (instance := catalogue.find_instance(given)):
        raise InputError(f"goes by GPU type, not by instance. For {given}, name {instance.gpu}.")
    if name not in names:
        raise InputError(unknown("GPU", given, names, see=catalogue.SEE_LIST))
    return names[name]
