"""SkyPilot's `vms.csv`: a row for each instance type and zone, in dollars per instance-hour."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from planner.readers.decimals import decimal_mark, to_numbers
from planner.readers.delimited import LINES_BEFORE_HEADER, Table, as_text, in_blocks
from planner.readers.prices.listing import UNKNOWN, Listing, Names, PriceList, squashed
from planner.spec.errors import InputError, shortened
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
    """Add the rows of `regions`, or all rows, to `prices`. Return every region that has GPUs."""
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
    import pandas as pd

    source = Table(path, in_blocks(lines), _NEEDED, lambda titles: list(map(squashed, titles)))
    unread += source.unread({*_NEEDED, "spotprice", "region"})
    columns = ["instancetype", "acceleratorname", "acceleratorcount", price, "region"]
    table = pd.concat(list(source.frames(columns)) or [pd.DataFrame()])
    table = table.reindex(columns=columns, fill_value="")
    table = table[table["acceleratorname"] != ""]
    mark = decimal_mark({*table["acceleratorcount"], *table[price]}, source.delimiter)
    for name in ("acceleratorcount", price):
        cells = as_text(table[name]).str.lstrip("$ ").replace("(?i)^(nan)?$", "0", regex=True)
        numbers = to_numbers(cells, mark, partial(source.place, column=name))
        for line, cell in table[name][~((numbers >= 0) & (numbers <= _MOST))].items():
            cause = f'"{shortened(cell)}" is not a number from 0 to {_MOST:,.0f}.'
            raise InputError(cause, place=source.place(line, name))
        table[name] = numbers
    return map(_Row._make, table.itertuples(index=False))
