"""One service of a question: its model, its traffic and its SLOs."""

from typing import Annotated, Literal

from planner.spec.base import Spec
from planner.spec.scenario import MAX_REQUESTS, MAX_SPARES, MAX_USERS
from planner.spec.traffic import Traffic
from planner.spec.units import Figure, Gpus, Positive, loaded
from planner.spec.workload import Conversation, Workload


class Targets(Spec):
    """The SLOs, demand and limits that a plan was held to. None is no limit."""

    speed: Positive | None = None
    ttft_ms: Positive | None = None
    rate: Positive | None = None
    users: Annotated[int, loaded(1, MAX_USERS)] | None = None
    requests: Annotated[int, loaded(1, MAX_REQUESTS)] | None = None
    deadline: Positive | None = None
    """These two are of a batch job. The deadline is in seconds."""
    max_gpus: Gpus | None = None
    budget: Positive | None = None
    """In dollars an hour, whatever period it was given for."""
    budget_period: Literal["hour", "day", "month"] = "hour"
    power_kw: Positive | None = None
    spares: Annotated[int, loaded(0, MAX_SPARES)] = 0
    percentile: Annotated[float, loaded(1, 100)] | None = None
    """The percentile of requests at which the SLOs hold in a replay."""
    confidence: Annotated[float, loaded(0.5, 0.99)] | None = None
    link_load: Annotated[float, loaded(0.001, 1)]
    headroom: Annotated[float, loaded(0.01, 0.99)]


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
