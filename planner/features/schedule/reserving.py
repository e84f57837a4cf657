"""How many GPUs of a type to reserve, given how many are in use in each hour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.solve.limits import SLACK
from planner.spec.scenario import HOURS


@dataclass(frozen=True)
class Tariff:
    """Dollars per GPU-hour. Wherever `used` is given, its last axis is the hours."""

    hourly: float
    reserved: float | None = None
    owned: int = 0
    owned_price: float = 0.0

    @property
    def rewards_reserving(self) -> bool:
        return self.reserved is not None and self.reserved * SLACK < self.hourly

    def beyond_owned(self, used: IntArray) -> IntArray:
        return np.maximum(used - self.owned, 0)

    def bills(self, used: IntArray, reserved: IntArray | int) -> FloatArray:
        """Each hour's bill. Owned GPUs are used first, then reserved ones, and the rest are
        rented."""
        held = np.asarray(reserved)[..., None]
        rented = np.maximum(self.beyond_owned(used) - held, 0)
        owned = np.minimum(used, self.owned) * self.owned_price
        return np.asarray(owned + held * (self.reserved or 0.0) + rented * self.hourly)

    def best_reserved(self, used: IntArray) -> IntArray:
        """Reserve each GPU that is in use for more than reserved / hourly of the day
        (newsvendor)."""
        if self.reserved is None or not self.rewards_reserving:
            return np.zeros(used.shape[:-1], dtype=np.int64)
        hours = min(math.floor(HOURS * self.reserved * SLACK / self.hourly) + 1, HOURS)
        return np.asarray(np.sort(self.beyond_owned(used))[..., -hours])

    def most_reserved(self, used: IntArray) -> IntArray:
        """The count that makes the peak's bill least."""
        return np.asarray(self.beyond_owned(used).max(axis=-1) * self.rewards_reserving)


def reserved_within(
    tariffs: Sequence[Tariff], used: Sequence[IntArray], budget: float | None
) -> list[int] | None:
    """The cheapest counts for one or two types that keep the peak's bill within the budget.

    Each GPU reserved beyond the newsvendor's count costs more a day, and less at the peak.
    """
    pairs = list(zip(tariffs, used, strict=True))
    if budget is None:
        return [int(tariff.best_reserved(gpus)) for tariff, gpus in pairs]
    counts = [
        np.arange(int(t.best_reserved(gpus)), int(t.most_reserved(gpus)) + 1) for t, gpus in pairs
    ]
    bills = [tariff.bills(gpus, n) for (tariff, gpus), n in zip(pairs, counts, strict=True)]
    first, second = bills[0], bills[1] if len(bills) > 1 else np.zeros((1, HOURS))
    # For each count of the first type, the least count of the second that is within the budget.
    least = np.searchsorted(-second.max(axis=1), first.max(axis=1) - budget * SLACK)
    rows = np.flatnonzero(least < len(second))
    if not len(rows):
        return None
    best = rows[(first.sum(axis=1)[rows] + second.sum(axis=1)[least[rows]]).argmin()]
    return [int(n[row]) for n, row in zip(counts, (best, least[best]), strict=False)]
