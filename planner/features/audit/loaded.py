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
from planner.solve.purchases import Use, bill, rentals_for
from planner.solve.space import MAX_BATCH
from planner.spec.plan import Pool
from planner.spec.question import Offer, Question
from planner.spec.units import HOURS_A_MONTH

UNNOTICED_TTFT = 1.0
"""Seconds. Today's TTFT is kept only where it is longer."""


class Demand(NamedTuple):
    """That of a whole service. `ttft` is the one asked for or observed, in seconds."""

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
        """`pool` keeps today's figures."""
        return replace(self, running=self.running.changed(batch=batch))

    @property
    def is_overloaded(self) -> bool:
        return self.demand.is_known and not self._batch_on(self.curve, self.pool.replicas)

    def speed_on(self, replicas: int) -> float | None:
        """What users get at the demand. None if there is none, or so many cannot carry it."""
        batch = self._batch_on(self.curve, replicas)
        return self.curve.speed(batch) if batch else None

    def ttft_on(self, replicas: int) -> float:
        """In seconds, with the queue. It is endless where so many cannot carry the demand."""
        if not (batch := self._batch_on(self.curve, replicas)):
            return math.inf
        return self.curve.ttft(batch, replicas / self.pool.share, self.demand.rate or 0)

    def replicas_at(
        self, speed: float, changed: Running | None = None, *, is_slo: bool = False
    ) -> int | None:
        """The fewest that carry the demand at `speed`; None if no number does. With no demand,
        the fewest that carry what the pool does now.

        What is given back must leave the TTFT and the headroom. An SLO holds within the headroom
        too. Today's speed is that at today's load, and need not. What is enough today stays so.
        """
        curve = changed.curve(self.question, self.timing) if changed else self.curve
        present, (rate, batch) = self.pool.gpus // curve.size, curve.most_at(speed)
        if not rate:
            return None
        if not self.demand.is_known:
            return _whole(self.curve.most_at(speed)[0] * self.pool.replicas / rate) or present
        if self.demand.users:
            # The users' pace is decode's, and says nothing of what prefill could spare.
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
        """Whether the TTFT and the links do, at the batch that a plan would size for."""
        targets = self.question.service.targets
        if not (batch := self._batch_on(curve, replicas * (1 - targets.headroom))):
            return False
        limit = self.demand.ttft or max(UNNOTICED_TTFT, self.ttft_on(self.pool.replicas))
        ttft = curve.ttft(batch, replicas / self.pool.share, self.demand.rate or 0)
        return ttft <= limit and curve.link_load(batch) <= targets.link_load

    def _batch_on(self, curve: Curve, replicas: float) -> int:
        """The mean batch at the demand, rounded up; or 0."""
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
    """Dollars a month, if each pool goes from so many GPUs to so many. Only a whole machine can
    be given back. None where there is no price, or nothing is saved."""
    saved = 0.0
    for key, offer in {own.pool.gpu_key: own.offer for own, _, _ in changes}.items():
        counts = [(now, then) for own, now, then in changes if own.pool.gpu_key == key]
        now, then = map(sum, zip(*counts, strict=True))
        if offer.price:
            saved += min(_rent(offer, now) - _rent(offer, then), offer.price * (now - then))
    return saved * HOURS_A_MONTH if saved > 0 else None


def _rent(offer: Offer, gpus: int) -> float:
    return bill(rentals_for([offer], [Use("", 0, 1, gpus, False)], {}).rentals)


def _whole(replicas: float) -> int:
    return math.ceil(replicas / SLACK)
