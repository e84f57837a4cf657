"""SkyPilot's `vms.csv`: a row for each instance type and zone, in dollars per instance-hour."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from planner.readers.prices.listing import Listing, PriceList
from planner.readers.prices.names import UNKNOWN, Names, squashed

# `read_rows` validates every row of at most 4 MiB, so these files go through its steps instead.
from planner.readers.table import _LINES_BEFORE_HEADER, _cells, _decimal_mark, _header, _plain
from planner.spec.base import Spec
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu

_LEAST_PRICE, _MOST = 1e-4, 1e5


class _Titles(dict[str, str]):
    def get(self, title: str, default: Any = None) -> Any:
        return squashed(title)


class _Columns(Spec):
    COLUMN_ALIASES: ClassVar[dict[str, str]] = _Titles()

    instancetype: str
    acceleratorname: str
    acceleratorcount: str
    price: str
    spotprice: str = ""
    region: str = ""


class _Row(NamedTuple):
    instance: str
    accelerator: str
    gpus: float
    price: float
    region: str


def is_skypilot(lines: list[str]) -> bool:
    return any("acceleratorcount" in squashed(line) for line in lines[:_LINES_BEFORE_HEADER])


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
    for row in _rows(path, lines, "spotprice" if prices.spot else "price"):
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
    fitting = [gpu for gpu in gpus if row.gpus in gpu.instance_sizes]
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


def _rows(path: Path, lines: list[str], price: str) -> Iterator[_Row]:
    """The rows that have an accelerator. An empty number is 0, as some clouds write it."""
    start, delimiter, header = _header(path, lines, _Columns, ())
    column = header.index("acceleratorname")
    lines = lines[:start] + ["" if _has_none(x, delimiter, column) else x for x in lines[start:]]
    table = list(_cells(path, lines, start, delimiter, header, set(_Columns.model_fields)))
    numeric = ("acceleratorcount", price)
    written = {cells.get(name, "") for _, cells in table for name in numeric}
    mark = _decimal_mark(list(written), delimiter)
    numbers = {"": 0.0}
    for line, cells in table:
        if "acceleratorname" not in cells:
            continue
        count, dollars = (cells.get(name, "") for name in numeric)
        for name, cell in zip(numeric, (count, dollars), strict=True):
            if cell not in numbers:
                numbers[cell] = _number(cell, mark, f"{path}, line {line}, {name}")
        instance, region = cells.get("instancetype", ""), cells.get("region", "")
        yield _Row(instance, cells["acceleratorname"], numbers[count], numbers[dollars], region)


def _has_none(line: str, delimiter: str, column: int) -> bool:
    """Most rows are of machines with no accelerator, which shows without parsing them."""
    cells = line.split(delimiter, column + 1)[: column + 1]
    return len(cells) > column and not cells[column] and '"' not in line


def _number(cell: str, mark: str | None, place: str) -> float:
    plain = _plain(cell.removeprefix("$").strip(), mark, place)
    try:
        number = float(plain)
    except ValueError:
        number = math.inf
    if number < 0 or number > _MOST:
        raise InputError(f'"{cell}" is not a number from 0 to {_MOST:,.0f}.', place=place)
    return 0.0 if math.isnan(number) else number
