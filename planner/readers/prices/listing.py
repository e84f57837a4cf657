"""What price files offer, and what in them could not be used."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from planner.spec.errors import InputError, listed
from planner.spec.gpu import Gpu

_MOST_NAMES = 5


class Listing(NamedTuple):
    """A price of a GPU type. With `gpus`, it is that of an instance of so many, rented whole."""

    usd_per_hour: float
    gpus: int | None
    file: str
    instance: str | None = None
    region: str | None = None

    @property
    def per_gpu(self) -> float:
        return round(self.usd_per_hour / (self.gpus or 1), 10)


@dataclass
class PriceList:
    """By GPU name: the cheapest listing of each instance size, and the stock."""

    spot: bool = False
    cheapest: dict[str, dict[int | None, Listing]] = field(default_factory=dict)
    stock: dict[str, int] = field(default_factory=dict)
    unread_columns: list[str] = field(default_factory=list)
    _skipped: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, gpu: Gpu, listing: Listing) -> None:
        sizes = self.cheapest.setdefault(gpu.name, {})
        if listing.usd_per_hour < sizes.setdefault(listing.gpus, listing).usd_per_hour:
            sizes[listing.gpus] = listing

    def add_stock(self, gpu: Gpu, stock: int, file: str) -> None:
        # A sum would offer the dearer row's GPUs at the cheaper row's price.
        if (known := self.stock.setdefault(gpu.name, stock)) != stock:
            cause = f"{gpu.name} has a stock of {known:,} and of {stock:,}. Give a type one stock."
            raise InputError(cause, place=file)

    def skip(self, reason: str, name: str) -> None:
        """Count a row. `reason` follows the word "rows"."""
        self._skipped[reason][name] += 1

    def skip_unpriced(self, name: str) -> None:
        self.skip(f"with no {'spot ' * self.spot}price", name)

    def skipped(self) -> str | None:
        parts = [
            f"{names.total():,} row{'s' * (names.total() > 1)} {reason} ({_some(sorted(names))})"
            for reason, names in self._skipped.items()
        ]
        if columns := [f'"{name}"' for name in dict.fromkeys(self.unread_columns)]:
            parts.append(f"the column{'s' * (len(columns) > 1)} {_some(columns)}")
        return "; ".join(parts) or None


def _some(names: list[str]) -> str:
    # They are a file's own text, on its way to a terminal.
    names = ["".join(c if c.isprintable() else " " for c in name[:40]) for name in names]
    more = len(names) - _MOST_NAMES
    return listed([*names[:_MOST_NAMES], f"{more:,} more"] if more > 1 else names)
