"""A user's own price list: a row for each GPU type, in dollars per GPU-hour."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, model_validator

from planner.readers.prices.listing import UNKNOWN, Listing, Names, PriceList, squashed
from planner.readers.table import read_rows
from planner.spec.base import Spec
from planner.spec.errors import listed, shortened
from planner.spec.units import MAX_GPUS, GpuCount, Price, whole

# No word for an instance, a month or another currency: such a column must not pass for a price.
_MONEY = r"price|cost|rate|usd|\$|dollars?|ondemand"
_UNIT = rf"({_MONEY}|per|gpu|hourly|hour|hr|h|in|an|list)*"
_TITLES = {
    "gpu": r"(gpu|accelerator|card|device|hardware)(type|name|model)?",
    "price": rf"(?=.*({_MONEY})){_UNIT}",
    "spot": rf"{_UNIT}(spot|preemptible){_UNIT}",
    "stock": r"(gpus?)?(in)?(stock|available|quota|quantity|qty)(gpus)?|maxgpus",
    "instance_gpus": r"gpus?(per)?(instance|node|machine|server|vm)|(instance|node)(gpus|size)",
    "currency": r"currency(code)?|ccy",
    "period": r"(price|billing|time)?(unit|period|interval)|per",
}
_DOLLARS = re.compile(r"usd|(us ?)?(\$|dollars?)", re.IGNORECASE)
_AN_HOUR = re.compile(
    r"(usd|\$|dollars?|per|an?|1|gpu|[ /-])*(hours?|hourly|hrs?|h)", re.IGNORECASE
)
_BLANK = re.compile(r"[-\u2013\u2014]|#?n/?a|nan|null|none", re.IGNORECASE)


class _Titles(dict[str, str]):
    """The field that a column's title stands for, by pattern."""

    def get(self, title: str, default: Any = None) -> Any:
        key = squashed(title)
        return next((name for name, form in _TITLES.items() if re.fullmatch(form, key)), default)


def _only(form: re.Pattern[str], meaning: str) -> AfterValidator:
    def check(cell: str) -> str:
        if not form.fullmatch(cell):
            raise ValueError(f'is "{shortened(cell)}", and prices must be {meaning}. Convert them.')
        return cell

    return AfterValidator(check)


class _Row(Spec):
    COLUMN_ALIASES: ClassVar[dict[str, str]] = _Titles()

    gpu: str
    price: Price | None
    spot: Price | None = None
    stock: Annotated[int, whole(0, MAX_GPUS)] | None = None
    instance_gpus: GpuCount | None = None
    currency: Annotated[str, _only(_DOLLARS, "in US dollars")] | None = None
    period: Annotated[str, _only(_AN_HOUR, "for a GPU-hour")] | None = None

    @model_validator(mode="before")
    @classmethod
    def _blanks(cls, cells: dict[str, str]) -> dict[str, str | None]:
        """The price column is needed, but its cells may be empty."""
        return {"price": None, **{k: v for k, v in cells.items() if not _BLANK.fullmatch(v)}}


def read_table(path: Path, lines: list[str], file: str, names: Names, prices: PriceList) -> None:
    for row in read_rows(path, _Row, unread=prices.unread_columns, lines=lines):
        price, size = row.spot if prices.spot else row.price, row.instance_gpus
        if not (gpus := names.of_user(row.gpu)):
            prices.skip(UNKNOWN, row.gpu)
        elif price is None:
            prices.skip_unpriced(row.gpu)
        for gpu in gpus:
            if row.stock is not None:
                prices.add_stock(gpu, row.stock, str(path))
            if price and size and size not in gpu.tiling_sizes:
                sizes = listed(map(str, gpu.tiling_sizes), "or")
                prices.skip(f"of instances that do not have {sizes} GPUs", row.gpu)
            elif price:
                prices.add(gpu, Listing(round(price * (size or 1), 10), size, file))
