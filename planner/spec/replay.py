"""What the requests of a trace saw when they were played through a deployment."""

from typing import Annotated, Literal

from planner.spec.answer import Answer
from planner.spec.base import Spec
from planner.spec.notes import NoteText
from planner.spec.pool import Costed
from planner.spec.service import ServiceSummary
from planner.spec.units import percentile

Percentile = Annotated[float, percentile()]
MEDIAN = 50.0
OF_A_LOG = 90.0
"""The default percentile for a plan from a request log."""


class Percentiles(Spec):
    """Milliseconds. None where no request has the figure, or that many were never served."""

    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    judged: float | None = None
    """At the percentile at which the SLOs must hold."""


class Latencies(Spec):
    """A request that is too long for the cache is refused, and misses the SLOs."""

    requests: int
    completed: int
    ttft_ms: Percentiles
    tpot_ms: Percentiles
    percentile: float
    share_meeting_targets: float
    missed: tuple[Literal["speed", "first_token", "demand"], ...]
    passes: bool
    preemptions: int
    prefix_hit: float = 0.0
    """The share of prompt tokens that were found cached."""
    share_error: float | None = None
    """Of random requests: how far another draw may move `share_meeting_targets`, at 95%."""


class Timeline(Spec):
    """The whole service in equal steps of time, which end at `seconds`. Counts are their peaks."""

    seconds: tuple[float, ...]
    arrivals_per_s: tuple[float, ...]
    waiting: tuple[int, ...]
    running: tuple[int, ...]
    kv_use: tuple[float, ...]
    """The share of its room that the fullest rank holds."""


class Replay(Latencies, Answer):
    """One service's pools under a trace or random arrivals."""

    service: ServiceSummary
    deployment: Costed
    source: str
    """Where the requests are from."""
    duration_s: float
    rate: float
    timeline: Timeline
    assumptions: tuple[NoteText, ...]
