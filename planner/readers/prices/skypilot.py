"""SkyPilot's `vms.csv`: a row for each instance type and zone, in dollars per instance-hour."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from planner.readers.delimited import LINES_BEFORE_HEADER, Table, decimal_mark, plain
from planner.readers.prices.listing import UNKNOWN, Listing, Names, PriceList, squashed
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu

_LEAST_PRICE, _MOST = 1e-4, 1e5
_NEEDED = ("instancetype", "acceleratorname", "acceleratorcount", "price")


class _Row(NamedTuple):
    instance: str
    accelerator: str
    gpus: float
    price: float
    region: str


def is_skypilot(lines: list[str]) -> bool:
    return any("acceleratorcount" in squashed(line) for line in lines[:LINES_BEFORE_HEADER])


def in_region(region: str, wanted: str) -> bool:
    """Both "us" and "us-east" hold us-east-1. Some clouds write "Texas, US, NA"."""
    parts = (part.strip() for part in region.casefold().split(","))
    return any(f"{part}-".startswith(f"{wanted.casefold()}-") for part in parts)


def read_skypilot(
    path: Path,
    lines: list[str],
    file: str,
    names: Names,
    regions: tuple[str, ...],
    prices: PriceList,
) -> set[str]:
    """Adds the rows of `regions`, or all, to `prices`. Gives every region that has GPUs."""
    gpus_of, is_alias = cache(names.of_cloud), cache(names.is_alias)
    is_wanted = cache(lambda region: not regions or any(in_region(region, r) for r in regions))
    seen = set()
    for row in _rows(path, lines, "spotprice" if prices.spot else "price", prices.unread_columns):
        seen.add(row.region)
        if not is_wanted(row.region):
            continue
        if not is_alias(row.accelerator):
            prices.skip(UNKNOWN, row.accelerator)
        elif not row.instance:
            # Google Cloud lists GPUs apart from the machines that they need.
            prices.skip("pricing a GPU without its machine", row.accelerator)
        elif not (gpus := gpus_of(row.accelerator, row.instance)):
            prices.skip("that may be another variant of the card", row.accelerator)
        else:
            _add(row, gpus, file, prices)
    return seen - {""}


def _add(row: _Row, gpus: list[Gpu], file: str, prices: PriceList) -> None:
    fitting = [gpu for gpu in gpus if row.gpus in gpu.tiling_sizes]
    if row.gpus % 1:
        prices.skip("with a fraction of a GPU", row.accelerator)
    elif not fitting:
        prices.skip("of sizes that do not tile a node", f"{row.gpus:g} × {row.accelerator}")
    elif row.price < _LEAST_PRICE * row.gpus:
        prices.skip_unpriced(row.accelerator)
    else:
        listing = Listing(row.price, int(row.gpus), file, row.instance, row.region or None)
        for gpu in fitting:
            prices.add(gpu, listing)


def _rows(path: Path, lines: list[str], price: str, unread: list[str]) -> Iterator[_Row]:
    """The rows that have an accelerator. An empty number is 0, as some clouds write it."""
    source = Table(path, lines, _NEEDED, lambda titles: list(map(squashed, titles)))
    unread += source.unread({*_NEEDED, "spotprice", "region"})
    table = [row for row in source.rows({*_NEEDED, price, "region"}) if "acceleratorname" in row[1]]
    numeric = ("acceleratorcount", price)
    written = {cells.get(name, "") for _, cells in table for name in numeric}
    mark = decimal_mark(written, source.delimiter)
    numbers = {"": 0.0}
    for line, cells in table:
        count, dollars = (cells.get(name, "") for name in numeric)
        for name, cell in zip(numeric, (count, dollars), strict=True):
            if cell not in numbers:
                numbers[cell] = _number(cell, mark, f"{path}, line {line}, {name}")
        instance, region = cells.get("instancetype", ""), cells.get("region", "")
        yield _Row(instance, cells["acceleratorname"], numbers[count], numbers[dollars], region)


def _number(cell: str, mark: str | None, place: str) -> float:
    text = plain(cell.removeprefix("$").strip(), mark, place)
    try:
        number = float(text)
    except ValueError:
        number = math.inf
    if number < 0 or number > _MOST:
        raise InputError(f'"{cell}" is not a number from 0 to {_MOST:,.0f}.', place=place)
    return 0.0 if math.isnan(number) else number
