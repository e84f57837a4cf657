"""A pool under its traffic: what its users get, and how many replicas that takes."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from planner.features.audit.curve import Curve
from planner.features.audit.running import Running
from planner.physics.datasheet import Datasheet
from planner.solve.limits import SLACK
from planner.solve.rentals import Use, bill, rentals_for
from planner.solve.space import MAX_BATCH
from planner.spec.pool import Pool
from planner.spec.question import Offer, Question
from planner.spec.units import HOURS_A_MONTH

UNNOTICED_TTFT = 1.0
"""Seconds. Advice must keep today's TTFT, or this if it is longer."""


class Demand(NamedTuple):
    """A whole service's demand. `ttft` is the SLO or the observed one, in seconds."""

    rate: float | None = None
    users: int | None = None
    ttft: float | None = None

    @property
    def is_known(self) -> bool:
        return bool(self.rate or self.users)


@dataclass(frozen=True)
class Loaded:
    """`pool` has the figures of `running` when it is full."""

    running: Running
    pool: Pool
    question: Question
    timing: Datasheet
    demand: Demand

    @cached_property
    def curve(self) -> Curve:
        return self.running.curve(self.question, self.timing)

    @cached_property
    def uncapped(self) -> "Loaded":
        return self.capped_at(MAX_BATCH)

    def capped_at(self, batch: int) -> "Loaded":
        """A copy with another maximum batch. Its `pool` keeps today's figures."""
        return replace(self, running=self.running.changed(batch=batch))

    @property
    def is_overloaded(self) -> bool:
        return self.demand.is_known and not self._batch_on(self.curve, self.pool.replicas)

    def speed_on(self, replicas: int) -> float | None:
        """The speed per user at the demand. None with no demand, or if `replicas` are too few."""
        batch = self._batch_on(self.curve, replicas)
        return self.curve.speed(batch) if batch else None

    def ttft_on(self, replicas: int) -> float:
        """The TTFT in seconds, with queueing. Infinite if `replicas` cannot serve the demand."""
        if not (batch := self._batch_on(self.curve, replicas)):
            return math.inf
        return self.curve.ttft(batch, replicas / self.pool.share, self.demand.rate or 0)

    def replicas_at(
        self, speed: float, changed: Running | None = None, *, is_slo: bool = False
    ) -> int | None:
        """The fewest replicas that serve the demand at `speed`, or None if no number does.

        With no demand, match the pool's present throughput. Replicas are removed only while the
        TTFT and the headroom hold. A speed SLO must hold within the headroom too, but today's speed
        need not. A count that serves today's load is never raised.
        """
        curve = changed.curve(self.question, self.timing) if changed else self.curve
        present, (rate, batch) = self.pool.gpus // curve.size, curve.most_at(speed)
        if not rate:
            return None
        if not self.demand.is_known:
            return _whole(self.curve.most_at(speed)[0] * self.pool.replicas / rate) or present
        if self.demand.users:
            # A count of users sets decode's load, and says nothing of how busy prefill is.
            needed = self.demand.users * self.pool.share / (curve.dp * batch)
            return present if self.pool.role == "prefill" else _whole(needed)
        needed = (self.demand.rate or 0) * self.pool.share / rate
        targets = self.question.service.targets
        full = rate if is_slo or targets.speed else float(curve.rates.max())
        roomy = _whole(needed * max(rate / full / (1 - targets.headroom), 1))
        if _whole(needed) > present:
            return roomy
        fewer = range(min(roomy, present), present)
        return fewer.start + bisect_left(fewer, True, key=lambda n: self._holds_up(curve, n))

    def _holds_up(self, curve: Curve, replicas: int) -> bool:
        """Whether the TTFT and the link load stay within their limits, with the headroom."""
        targets = self.question.service.targets
        if not (batch := self._batch_on(curve, replicas * (1 - targets.headroom))):
            return False
        limit = self.demand.ttft or max(UNNOTICED_TTFT, self.ttft_on(self.pool.replicas))
        ttft = curve.ttft(batch, replicas / self.pool.share, self.demand.rate or 0)
        return ttft <= limit and curve.link_load(batch) <= targets.link_load

    def _batch_on(self, curve: Curve, replicas: float) -> int:
        """The mean batch at the demand, rounded up; 0 if it is unknown or cannot be served."""
        if not self.demand.is_known:
            return 0
        held = curve.rates if self.demand.rate else curve.batches * curve.dp
        each = (self.demand.rate or self.demand.users or 0) * self.pool.share / replicas
        enough = np.flatnonzero(held * SLACK >= each)
        return int(enough[0]) + 1 if len(enough) else 0

    @property
    def offer(self) -> Offer:
        return self.question.offer_of(self.pool)


def saving(changes: Sequence[tuple[Loaded, int, int]]) -> float | None:
    """Dollars saved a month, given each pool with its GPU counts before and after.

    Only whole machines can be released. None if there is no price, or nothing is saved.
    """
    saved = 0.0
    for key, offer in {loaded.pool.gpu_key: loaded.offer for loaded, _, _ in changes}.items():
        counts = [(now, then) for loaded, now, then in changes if loaded.pool.gpu_key == key]
        now, then = map(sum, zip(*counts, strict=True))
        if offer.price:
            saved += min(_rent(offer, now) - _rent(offer, then), offer.price * (now - then))
    return saved * HOURS_A_MONTH if saved > 0 else None


def _rent(offer: Offer, gpus: int) -> float:
    return bill(rentals_for([offer], [Use("", 0, 1, gpus, False)], {}).rentals)


def _whole(replicas: float) -> int:
    return math.ceil(replicas / SLACK)
