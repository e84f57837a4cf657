"""One replica's figures at each batch that it admits."""

from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import FloatArray, IntArray, one
from planner.physics.queueing import waiting_time
from planner.solve.columns import Columns
from planner.solve.limits import SLACK


@dataclass(frozen=True)
class Curve:
    """`points` has a row for each batch from 1. It is empty if no request fits."""

    points: Columns
    dp: int
    size: int

    @property
    def batches(self) -> IntArray:
        return np.arange(1, len(self.points) + 1)

    @property
    def rates(self) -> FloatArray:
        """Requests a second."""
        return np.asarray(self.batches * self.dp / self.points["cycle"])

    def speed(self, batch: int) -> float | None:
        tpot = float(self.points["tpot"][batch - 1])
        return 1 / tpot if tpot else None

    def link_load(self, batch: int) -> float:
        return float(self.points["link"][batch - 1] / self.points["cycle"][batch - 1])

    def most_at(self, speed: float) -> tuple[float, int]:
        """The most requests a second at `speed`, and the batch that gives them; or zeros."""
        rates = self.rates * (self.points["tpot"] * speed <= SLACK)
        return (float(rates.max()), int(rates.argmax()) + 1) if rates.any() else (0.0, 0)

    def ttft(self, batch: int, replicas: float, rate: float) -> float:
        """The TTFT in seconds at a mean `batch`, with queueing. A burst may fill every slot."""
        usual, full = self.points[batch - 1], self.points[-1]
        queue = replicas * self.dp, len(self.points), int(full["pp"])
        waiting = waiting_time(rate, *queue, usual["prefill"], full["cycle"]) if rate else 0
        return float(usual["ttft"]) + one(waiting)
