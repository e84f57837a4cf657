"""One service of a question: its model, its traffic and its SLOs."""

import math
from typing import Annotated, Literal

from planner.spec.base import Spec
from planner.spec.periods import BillingPeriod, Period
from planner.spec.scenario import MAX_REQUESTS, MAX_SPARES, MAX_USERS
from planner.spec.traffic import Traffic
from planner.spec.units import Figure, Gpus, Positive, loaded
from planner.spec.workload import Conversation, Workload


class WrittenRate(Spec):
    """A demand as it was asked for, such as 300k conversations a day."""

    option: Literal["rate", "conversations"]
    count: str
    period: Period
    per_second: Positive
    """The count in each second."""
    rate: Positive
    """The requests a second that it comes to when busiest."""
    peak: Positive = 1.0
    """That over their mean."""


class Targets(Spec):
    """The SLOs, demand and limits that a plan was held to. None is no limit."""

    speed: Positive | None = None
    ttft_ms: Positive | None = None
    rate: Positive | None = None
    written: WrittenRate | None = None
    """How the rate was given, if not as a bare number of requests a second."""
    users: Annotated[int, loaded(1, MAX_USERS)] | None = None
    people: Annotated[int, loaded(1, MAX_USERS)] | None = None
    think_time: Annotated[float, loaded(0, 1e6)] | None = None
    """Each of the people sends a request a mean of so many seconds after the last reply."""
    requests: Annotated[int, loaded(1, MAX_REQUESTS)] | None = None
    deadline: Positive | None = None
    """These two are of a batch job. The deadline is in seconds."""
    max_gpus: Gpus | None = None
    budget: Positive | None = None
    """In dollars an hour, whatever period it was given for."""
    budget_period: BillingPeriod = "hour"
    power_kw: Positive | None = None
    spares: Annotated[int, loaded(0, MAX_SPARES)] = 0
    percentile: Annotated[float, loaded(1, 100)] | None = None
    """The percentile of requests at which the SLOs hold in a replay."""
    confidence: Annotated[float, loaded(0.5, 0.99)] | None = None
    link_load: Annotated[float, loaded(0.001, 1)]
    headroom: Annotated[float, loaded(0.01, 0.99)]

    @property
    def has_traffic(self) -> bool:
        """Whether it has a demand that goes on, and so is sized for the lowest hourly bill."""
        return bool(self.rate or self.users or self.people)

    @property
    def as_written(self) -> WrittenRate | None:
        """`written`, unless a search has since put another rate in its place."""
        is_same = self.written and math.isclose(self.written.rate, self.rate or 0)
        return self.written if is_same else None


class ServiceSummary(Spec):
    """One service of the question, with every default filled in."""

    name: str
    model: str
    model_title: str
    workload: Workload
    targets: Targets
    traffic: Traffic | None = None
    """None where every request has the workload's lengths."""
    startup_s: Figure | None = None
    """Of a batch job, the time that is paid for before its first request."""
    job_conversation: Conversation | None = None
    """Of a batch job, the turns that must follow one another, whatever the hit rate."""

    @property
    def peak(self) -> float:
        return self.traffic.peak if self.traffic else 1.0

    @property
    def mean_rate(self) -> float | None:
        """The traffic that is served, where `targets.rate` is what the plan is sized for."""
        return self.targets.rate and self.targets.rate / self.peak
