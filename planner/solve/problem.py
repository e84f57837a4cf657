"""What the model is asked, and what it answers."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.solve.columns import Columns, gpus_of
from planner.solve.constraints import Cap, caps
from planner.solve.limits import SLACK, Limits
from planner.solve.presolve.least_bills import LeastBills
from planner.solve.space import MAX_REPLICA_GPUS
from planner.spec.choices import Constraint
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS

Presolve = Literal["off", "dominance", "cost bounds"]
"""How much is dropped before CP-SAT runs. The optimum is the same at each level.

- "off": nothing. Every layout and batch is a column.
- "dominance": the pools that break a constraint, or that another pool provably replaces.
- "cost bounds": also those whose least cost is above that of a known plan. This is for the many
  side questions of one answer: its alternatives, and the points of a frontier.
"""

SECONDS_FOR_FIRST_PLAN = 3.0
"""Whatever the time limit, there is this long to find some plan."""


@dataclass
class Clock:
    """What is left of the time limit."""

    seconds: float

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds -= time.monotonic() - started


@dataclass(frozen=True)
class Problem:
    """The services by name, each one's limits (the shared ones included), and the GPUs on offer."""

    services: Sequence[str]
    limits: Sequence[Limits]
    offers: Sequence[Offer]
    least_bills: LeastBills
    clock: Clock
    presolve: Presolve

    @property
    def has_demand(self) -> bool:
        return self.limits[0].has_demand

    @property
    def max_gpus(self) -> int:
        """The size of the search space. Only a limit that the user sets is a constraint."""
        usual = MAX_GPUS if self.has_demand or self.limits[0].requests else MAX_REPLICA_GPUS
        return max(self.limits[0].max_gpus or 0, usual)

    @property
    def prices(self) -> FloatArray:
        """The least that one GPU of each offer costs an hour."""
        return np.array([offer.least_price for offer in self.offers])

    @cached_property
    def caps(self) -> list[tuple[Constraint, Cap]]:
        return list(caps(self.limits[0], self.offers))

    @cached_property
    def gpus_allowed(self) -> IntArray:
        """For each offer, the most GPUs that the stock, the budget and the power limit allow."""
        most = np.full(len(self.offers), float(self.max_gpus))
        for _, cap in self.caps:
            per_gpu = np.array(cap.per_gpu)
            counts = per_gpu > 0
            most[counts] = np.minimum(most[counts], cap.limit * SLACK / per_gpu[counts])
        return most.astype(np.int64)


class Allocation(NamedTuple):
    """The chosen columns with their replicas, and their bill in dollars an hour.

    No plan has a lower objective than `bound`. `proven` says that this one is optimal.
    """

    pools: Columns
    cost: float
    bound: float
    proven: bool
    model_columns: Columns | None = None
    """Where phases could mix GPU types, the columns of the last model that was solved."""

    @property
    def gpus(self) -> int:
        return int(gpus_of(self.pools).sum())

    @property
    def rate(self) -> float:
        """With no demand given: the requests a second that the slower phase serves."""
        return float((self.pools["replicas"] / self.pools["need"]).min())

    @property
    def per_request(self) -> float:
        """With no demand given: dollars an hour for each request a second."""
        return self.cost / self.rate
