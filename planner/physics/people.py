"""A closed population: each person sends a request, waits for the reply, and thinks."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray, IntArray, Number


class People(NamedTuple):
    number: int
    think_time: float

    def rate(self, latency: Number) -> Number:
        """Requests a second, by the interactive response time law."""
        return self.number / (latency + self.think_time)

    def cycle_on(
        self, ranks: FloatArray, most: IntArray, cycle_at: Callable[[IntArray], FloatArray]
    ) -> FloatArray:
        """A request's time in pools of so many DP ranks, at the batch that the people make there:
        the least, up to `most`, that holds those who are not thinking.

        No cycle falls as the batch grows, so the steps up from 1 never pass that batch.
        """
        batch = np.ones(len(ranks), dtype=np.int64)
        while True:
            cycle = cycle_at(batch)
            waiting = self.number / ranks * (cycle / (cycle + self.think_time))
            needed = np.clip(np.ceil(waiting), batch, most).astype(np.int64)
            if (needed == batch).all():
                return cycle
            batch = needed
