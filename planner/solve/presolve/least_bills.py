"""Lower bounds on the bill of a pool, from the prices and sizes of instances."""

from collections.abc import Sequence

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.solve.lots import SPANNING, lots_of
from planner.spec.question import Offer

Counts = IntArray | FloatArray | int


class LeastBills:
    """Lower bounds on one service's bill in dollars an hour, for many pools at once.

    `gpu` is a position among the offers. `block` is how many GPUs must be in one machine or else on
    a fabric; where no instance holds that many, the bill is infinite.
    """

    def __init__(self, offers: Sequence[Offer]) -> None:
        self._owned = np.array([offer.owned for offer in offers])
        self._cheapest = np.array([offer.least_price for offer in offers])
        self._rented = np.array([1.0 if offer.price is None else offer.price for offer in offers])
        self._beyond = np.array([offer.gpu.gpus_per_node + 1 for offer in offers])
        # By GPU type and block: the least price of a GPU, smallest instance, and least order.
        shape = len(offers), self._beyond.max() + 1
        self._price, self._step, self._order = np.full((3, *shape), np.inf)
        for gpu, offer in enumerate(offers):
            for lot in lots_of(offer):
                held, rental = (gpu, slice(lot.largest_block + 1)), lot.rental
                price, order = rental.usd_per_hour / rental.gpus, rental.usd_per_hour * lot.minimum
                self._price[held] = np.minimum(self._price[held], price)
                self._step[held] = np.minimum(self._step[held], rental.gpus * lot.multiple)
                self._order[held] = np.minimum(self._order[held], order)
        self._step[np.isinf(self._step)] = 1

    def price(self, gpu: IntArray, block: Counts) -> FloatArray:
        """Of one GPU."""
        return np.asarray(self._price[self._at(gpu, block)])

    def in_any_count(self, gpu: IntArray | int, gpus: Counts) -> FloatArray:
        """Owned GPUs are taken first."""
        owned = np.minimum(gpus, self._owned[gpu])
        return np.asarray(owned * self._cheapest[gpu] + (gpus - owned) * self._rented[gpu])

    def of_pool(self, gpu: IntArray | int, gpus: Counts, block: Counts) -> FloatArray:
        at = self._at(gpu, block)
        paid = np.ceil(gpus / self._step[at]) * self._step[at]
        whole = np.maximum(paid * self._price[at], self._order[at])
        return np.asarray(np.maximum(whole, self.in_any_count(gpu, gpus)))

    def of_pair(
        self, one: IntArray | int, gpus: Counts, other: IntArray | int, other_gpus: Counts
    ) -> FloatArray:
        """A prefill and a decode pool. They are one block, unless their GPU types differ."""
        both = np.asarray(gpus + other_gpus)
        together = self.of_pool(one, both, both)
        if np.all(one == other):
            return together
        apart = self.of_pool(one, gpus, SPANNING) + self.of_pool(other, other_gpus, SPANNING)
        return np.where(one == other, together, apart)

    def _at(self, gpu: IntArray | int, block: Counts) -> tuple[IntArray | int, IntArray]:
        return gpu, np.minimum(block, self._beyond[gpu]).astype(np.int64)
