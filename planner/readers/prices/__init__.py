"""Price files, each recognised by its content as a user's own CSV or a SkyPilot catalogue."""

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

from planner.readers.prices.listing import Listing, Names, PriceList
from planner.readers.prices.skypilot import in_region, is_skypilot, read_skypilot
from planner.readers.prices.table import read_table
from planner.spec.errors import InputError, listed, unknown
from planner.spec.files import read_lines
from planner.spec.gpu import Gpu
from planner.spec.units import MIB

__all__ = ["Listing", "PriceList", "read_prices"]

_MAX_BYTES = 64 * MIB
_MAX_LINES = 500_000


def read_prices(
    files: Mapping[str, Path],
    gpus: Iterable[Gpu],
    *,
    spot: bool = False,
    regions: tuple[str, ...] = (),
) -> PriceList:
    """What the files ask for `gpus`. `files` are by the names that a report gives them."""
    names, prices, seen = Names(gpus), PriceList(spot), set[str]()
    for file, path in files.items():
        lines = list(islice(read_lines(path, limit=_MAX_BYTES), _MAX_LINES + 1))
        if len(lines) > _MAX_LINES:
            raise InputError(f"has more than {_MAX_LINES:,} lines.", place=str(path))
        if is_skypilot(lines):
            seen |= read_skypilot(path, lines, file, names, regions, prices)
        else:
            read_table(path, lines, file, names, prices)
    for region in regions:
        if not seen:
            cause = "applies to SkyPilot's files, and no price file has a GPU with a region."
            raise InputError(cause, option="region")
        if not any(in_region(known, region) for known in seen):
            raise InputError(unknown("region", region, sorted(seen)), option="region")
    if not prices.cheapest:
        where = f" in {listed(regions, 'or')}" if regions else ""
        skipped = f" Skipped {summary}." if (summary := prices.skipped()) else ""
        cause = f"no row gives a {prices.kind} for a known GPU{where}.{skipped}"
        raise InputError(cause, place=listed(map(str, files.values())))
    return prices
