"""What price files offer, which GPUs they mean by a name, and what could not be used."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

from planner.readers.delimited import named_columns
from planner.spec.errors import InputError, listed
from planner.spec.gpu import Alias, Gpu

_MOST_NAMES = 5

UNKNOWN = "of GPUs not in the catalogue"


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

    @property
    def kind(self) -> str:
        return "spot price" if self.spot else "price"

    def add(self, gpu: Gpu, listing: Listing) -> None:
        sizes = self.cheapest.setdefault(gpu.name, {})
        if listing.usd_per_hour < sizes.setdefault(listing.gpus, listing).usd_per_hour:
            sizes[listing.gpus] = listing

    def add_stock(self, gpu: Gpu, stock: int, file: str) -> None:
        # A sum would offer the expensive row's GPUs at the cheap row's price.
        if (known := self.stock.setdefault(gpu.name, stock)) != stock:
            cause = f"{gpu.name} has a stock of {known:,} and of {stock:,}. Give a type one stock."
            raise InputError(cause, place=file)

    def skip(self, reason: str, name: str) -> None:
        """Count a row. `reason` follows the word "rows"."""
        self._skipped[reason][name] += 1

    def skip_unpriced(self, name: str) -> None:
        self.skip(f"with no {self.kind}", name)

    def skipped(self) -> str | None:
        """The rows and columns that were not used, as a phrase."""
        parts = []
        for reason, names in self._skipped.items():
            rows = "rows" if names.total() > 1 else "row"
            parts.append(f"{names.total():,} {rows} {reason} ({_some(sorted(names))})")
        if columns := [f'"{name}"' for name in dict.fromkeys(self.unread_columns)]:
            parts.append(
                f"the {'columns' if len(columns) > 1 else 'column'} {named_columns(columns)}"
            )
        return "; ".join(parts) or None


def _some(names: list[str]) -> str:
    # They are a file's own text, on its way to a terminal.
    names = ["".join(c if c.isprintable() else " " for c in name[:40]) for name in names]
    more = len(names) - _MOST_NAMES
    return listed([*names[:_MOST_NAMES], f"{more:,} more"] if more > 1 else names)


def squashed(text: str) -> str:
    """Without letter case, spaces and punctuation, in which lists differ."""
    return re.sub(r"[^\w$€£¥]|_", "", text.casefold())


class Names:
    """A name may mean several GPUs: a user's copy of a catalogue file keeps its aliases."""

    def __init__(self, gpus: Iterable[Gpu]) -> None:
        self._by_name: dict[str, list[Gpu]] = {}
        self._aliases: dict[str, list[tuple[Alias, Gpu]]] = {}
        for gpu in gpus:
            for key in _keys(gpu.name, gpu) | _keys(gpu.title, gpu):
                self._by_name.setdefault(key, []).append(gpu)
            for alias in gpu.aliases:
                for key in _keys(alias.name, gpu):
                    self._aliases.setdefault(key, []).append((alias, gpu))

    def of_user(self, name: str) -> list[Gpu]:
        """Catalogue names come before aliases, so that a row means what `--gpu` means."""
        return self._by_name.get(squashed(name)) or self.of_cloud(name, "")

    def of_cloud(self, name: str, instance: str) -> list[Gpu]:
        """By aliases alone: a cloud may use one of our names for another card."""
        return [
            gpu
            for alias, gpu in self._aliases.get(squashed(name), ())
            if _matches(instance, alias.instances) and not _matches(instance, alias.unless)
        ]

    def is_alias(self, name: str) -> bool:
        return squashed(name) in self._aliases


def _keys(name: str, gpu: Gpu) -> set[str]:
    return {squashed(name), squashed(gpu.vendor + name)} - {""}


def _matches(instance: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(instance.casefold(), pattern.casefold()) for pattern in patterns)
