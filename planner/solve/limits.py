"""The limits that a plan must keep, in seconds, requests a second, dollars an hour and GPUs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from planner.physics.people import People
from planner.spec.choices import Engine, Evidence, KvDtype
from planner.spec.question import Question
from planner.spec.units import MILLISECOND
from planner.spec.workload import Conversation

TOLERANCE = 1e-9
"""Figures this close, as a share, are equal: a limit that is met exactly is met."""
SLACK = 1 + TOLERANCE

Arrivals = float | People | None
"""What comes to a service at random: requests a second, or people. None is full load."""


@dataclass(frozen=True)
class Limits:
    """None is no limit."""

    memory: bool = True
    tpot: float | None = None
    ttft: float | None = None
    link_load: float | None = None
    rate: float | None = None
    users: int | None = None
    people: int | None = None
    think_time: float = 0.0
    requests: int | None = None
    deadline: float | None = None
    startup: float = 0.0
    conversation: Conversation | None = None
    """These four are of a batch job, whose pools run at full load, as with no demand."""
    headroom: float = 0.0
    max_gpus: int | None = None
    stock: Mapping[str, int] = field(default_factory=dict)
    budget: float | None = None
    power_kw: float | None = None
    spares: int = 0

    @classmethod
    def of(cls, question: Question) -> Self:
        targets = question.service.targets
        return cls(
            tpot=targets.speed and 1 / targets.speed,
            ttft=targets.ttft_ms and targets.ttft_ms * MILLISECOND,
            link_load=targets.link_load,
            rate=targets.rate,
            users=targets.users,
            people=targets.people,
            think_time=targets.think_time or 0.0,
            requests=targets.requests,
            deadline=targets.deadline,
            startup=question.service.startup_s or 0.0,
            conversation=question.service.job_conversation,
            headroom=targets.headroom,
            max_gpus=targets.max_gpus,
            stock={o.gpu.name: o.stock for o in question.offers if o.stock is not None},
            budget=targets.budget,
            power_kw=targets.power_kw,
            spares=targets.spares,
        )

    @property
    def has_demand(self) -> bool:
        return self.rate is not None or self.is_closed

    @property
    def is_closed(self) -> bool:
        """Whether requests wait for earlier replies, so that a faster plan is asked more."""
        return self.users is not None or self.people is not None

    @property
    def queues(self) -> bool:
        """Whether requests arrive at random at every pool."""
        return bool(self.rate or self.people)

    @property
    def population(self) -> People | None:
        return People(self.people, self.think_time) if self.people else None

    @property
    def arrivals(self) -> Arrivals:
        return self.population or self.rate

    def busier(self, times: float) -> Self:
        """With so many times the rate, or the people."""
        people = self.people and math.ceil(self.people * times)
        return replace(self, rate=self.rate and self.rate * times, people=people)


@dataclass(frozen=True)
class Only:
    """Restricts the search space, to find an alternative to the plan. None is no restriction."""

    gpus: frozenset[str] | None = None
    kv_dtype: KvDtype | None = None
    engine: Engine | None = None
    split: bool | None = None
    tested: bool = False
    evidence: Evidence | None = None
    """The least that a layout must have."""


ANY = Only()
