"""What `audit` gives."""

from typing import Literal

from planner.spec.answer import Answer
from planner.spec.base import FormatVersion, Spec
from planner.spec.plan import Costed, Plan, ServiceSummary


class Change(Spec):
    """None is a flag that is left out, and "" one that takes no value."""

    flag: str
    now: str | None
    then: str | None


class Finding(Spec):
    """One change to one pool, and what it is worth by itself at the same speed."""

    pool: int
    flag: str
    changes: tuple[Change, ...]
    text: str
    capacity_change: float | None
    """0.2 for a fifth more requests on the same GPUs. None where it would not start as it is."""
    saving_per_month: float | None
    """That of the machines which it lets go, beyond those that `keep` does."""
    replicas: int | None = None
    """Those that the pool then needs, where that saves anything."""
    stops_start: bool = False
    """Whether the server is expected to stop at start-up without it."""


class Keep(Spec):
    """How many of the present replicas the traffic needs, with no flag changed."""

    replicas: tuple[int, ...]
    """For each pool. It may be more than there are."""
    gpus: int
    speed: float | None
    ttft_ms: float | None
    """These two are what users then get."""
    saving_per_month: float | None


class KeepIfRaised(Keep):
    """The same, once the caps that are too low for the traffic are raised."""

    caps: tuple[Change | None, ...]
    """For each pool. None where its cap stays."""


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
    """The part of `prefix_hit` that came from outside the GPU."""
    is_decode: bool = False
    """Whether the prompts were computed elsewhere, so that `ttft_ms` leaves that out."""
    accepted: float | None
    """The tokens that a step yields with drafts."""
    seconds: float | None
    rate: float | None
    arrival_rate: float | None = None
    """Between two pages: with the requests that were aborted, or that lengthened the queue."""
    running: float | None
    waiting: float | None
    kv_usage: float | None
    kv_tokens: int | None
    """Of one DP rank."""
    preemptions: int | None


class Predicted(Spec):
    """The equations' figures at the observed lengths and load, with no correction."""

    batch: int
    tpot_ms: float | None
    ttft_ms: float | None
    kv_tokens: int


class Cheaper(Plan):
    """The cheapest plan for the same traffic. The saving is 0 if it costs no less."""

    saving_per_month: float | None = None
    changes: tuple[Change, ...] = ()


class Audit(Costed, Answer):
    """A deployment at full load. `max_rate` is what it carries then, in requests a second."""

    format: FormatVersion = 1
    services: tuple[ServiceSummary, ...]
    max_rate: float
    findings: tuple[Finding, ...]
    unknown_flags: tuple[str, ...]
    observed: Observed | None = None
    predicted: Predicted | None = None
    idle_gpus: int = 0
    """Those that it holds and does not use. They are in `gpus` and in the costs."""
    held_speed: float = 0.0
    held_rate: float = 0.0
    """The requests a second that it carries at that speed, at which findings are judged too."""
    load: float | None = None
    load_of: Literal["held_rate", "slots"] = "held_rate"
    """What the traffic is that share of. With no rate, it is the requests under way."""
    strain: tuple[Literal["queues", "pre-empts"], ...] = ()
    correction: float | None = None
    """The observed time of a token over the predicted, where the figures were corrected by it."""
    keep: Keep | None = None
    """At `held_speed`. None where no demand is known, or no number of replicas reaches it."""
    keep_if_slower: Keep | None = None
    """At 20 tok/s, where no speed was asked for and that saves more."""
    keep_if_raised: KeepIfRaised | None = None
    """Where a low cap is why the traffic is not carried. It is then the first advice."""
    cheaper: Cheaper | None = None
    cheaper_on_same_gpu: Cheaper | None = None
    """Where `cheaper` is on another type."""
    withheld: str | None = None
    """Why there is no `cheaper`."""
    warnings: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
