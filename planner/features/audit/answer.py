"""The types of `audit`'s answer."""

from typing import Literal

from planner.spec.answer import Answer
from planner.spec.base import FormatVersion, Spec
from planner.spec.plan import Plan
from planner.spec.pool import Costed
from planner.spec.service import ServiceSummary


class Change(Spec):
    """A flag's value `now` and `then`. None means absent, and "" a flag that takes no value."""

    flag: str
    now: str | None
    then: str | None


class Finding(Spec):
    """One change to one pool, and what it gains alone, at the same speed per user."""

    pool: int
    flag: str
    changes: tuple[Change, ...]
    text: str
    capacity_change: float | None
    """0.2 for a fifth more requests on the same GPUs. None where it would not start as it is."""
    saving_per_month: float | None
    """The rent of the machines that it frees, beyond those that `keep` frees."""
    replicas: int | None = None
    """The replicas that the pool then needs, if that saves money."""
    stops_start: bool = False
    """Whether the server is expected to stop at start-up without it."""


class Keep(Spec):
    """How many of the present replicas the traffic needs, with no flag changed."""

    replicas: tuple[int, ...]
    """For each pool. It may be more than there are."""
    gpus: int
    speed: float | None
    ttft_ms: float | None
    """`speed` and `ttft_ms` are what users get with that many replicas."""
    saving_per_month: float | None


class KeepIfRaised(Keep):
    """The replicas needed once each maximum batch that is too low for the traffic is raised."""

    caps: tuple[Change | None, ...]
    """Each pool's new maximum batch, or None where it stays."""


class Observed(Spec):
    """Means of the finished requests of one metrics page, or of those between two."""

    engine: str
    model_name: str | None
    requests: int
    input_tokens: float | None
    output_tokens: float | None
    ttft_ms: float | None
    tpot_ms: float | None
    queue_ms: float | None
    prefix_hit: float | None
    host_hit: float | None = None
    """The part of `prefix_hit` that came from offloaded KV cache."""
    is_decode: bool = False
    """True for a decode server, whose `ttft_ms` leaves out the prefill."""
    accepted: float | None
    """The mean acceptance length of speculative decoding, in tokens a step."""
    seconds: float | None
    rate: float | None
    arrival_rate: float | None = None
    """Between two pages: `rate` plus the requests that were aborted or lengthened the queue."""
    running: float | None
    waiting: float | None
    kv_usage: float | None
    kv_tokens: int | None
    """The KV cache size of one DP rank."""
    preemptions: int | None


class Predicted(Spec):
    """The predicted figures at the observed lengths and load, with no correction."""

    batch: int
    tpot_ms: float | None
    ttft_ms: float | None
    kv_tokens: int


class Cheaper(Plan):
    """The cheapest plan for the same traffic. The saving is 0 if it costs no less."""

    saving_per_month: float | None = None
    changes: tuple[Change, ...] = ()


class Audit(Costed, Answer):
    """A deployment at full load. `max_rate` is what it serves then, in requests a second."""

    format: FormatVersion = 1
    services: tuple[ServiceSummary, ...]
    max_rate: float
    findings: tuple[Finding, ...]
    unknown_flags: tuple[str, ...]
    observed: Observed | None = None
    predicted: Predicted | None = None
    idle_gpus: int = 0
    """GPUs that are reserved and unused. They count in `gpus` and in the costs."""
    held_speed: float = 0.0
    held_rate: float = 0.0
    """The requests a second served at `held_speed`, the speed that all advice must keep."""
    load: float | None = None
    load_of: Literal["held_rate", "slots"] = "held_rate"
    """What `load` is a share of. With no rate it is concurrent requests over batch slots."""
    strain: tuple[Literal["queues", "pre-empts"], ...] = ()
    correction: float | None = None
    """Observed TPOT over predicted TPOT, if the figures were corrected by it."""
    keep: Keep | None = None
    """At `held_speed`. None where no demand is known, or no number of replicas reaches it."""
    keep_if_slower: Keep | None = None
    """The replicas needed at 20 tok/s, if no speed was asked for and that saves more."""
    keep_if_raised: KeepIfRaised | None = None
    """Set if a low maximum batch is why the traffic is not served. It is then the first advice."""
    cheaper: Cheaper | None = None
    cheaper_on_same_gpu: Cheaper | None = None
    """Set if `cheaper` is on another GPU type."""
    withheld: str | None = None
    """Why there is no `cheaper`."""
    warnings: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
