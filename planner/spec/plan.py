"""What the solver answers: a plan or the reason that there is none, and a frontier of plans."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, computed_field, model_validator

from planner.spec.answer import Answer
from planner.spec.api_cost import ApiCost
from planner.spec.base import FormatVersion, FrozenDict, Map, Spec
from planner.spec.calibration import Calibration
from planner.spec.choices import Constraint, Fabric, Space
from planner.spec.deployment import Range, Replica
from planner.spec.gpu import Gpu
from planner.spec.invocation import Invocation
from planner.spec.model import Model
from planner.spec.notes import NoteText, Notice, is_warning
from planner.spec.replay import Latencies, Timeline
from planner.spec.scenario import MAX_REQUESTS, MAX_SERVICES, MAX_SPARES, MAX_USERS
from planner.spec.traffic import Traffic
from planner.spec.units import MAX_GPUS, Count, Figure, Gpus, Positive, Signed, loaded
from planner.spec.workload import Conversation, Workload

MAX_POOLS = 10_000
# An empty record has an error for each key, so a list stops at its first.
_BOUNDED = Field(max_length=MAX_POOLS, fail_fast=True)

Axis = Literal["speed", "ttft"]
SLOW_FIRST_TOKEN_MS = 5000.0
MIXED = "several types"
"""The series of a frontier's points that are on more than one GPU type."""
Status = Literal["optimal", "feasible", "infeasible", "unknown"]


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


class Assured(Spec):
    """A pool's figures as bounds at the requested confidence; with none, the predictions."""

    tpot_ms: Figure | None
    ttft_ms: Figure | None
    requests_per_s_per_replica: Positive


class Pool(Replica):
    """Identical replicas. `ttft_ms` includes `waiting_ms`, the queue at the planned rate.

    If disaggregated, the prefill pool has the whole `ttft_ms`, with KV transfer (`handover_ms`).
    """

    service: str
    replicas: Annotated[int, loaded(0, MAX_GPUS)]
    spare_replicas: Count = 0
    """How many of the replicas are spare: the SLOs hold with them down."""
    share: Annotated[float, loaded(1e-12, 1)] = 1.0
    """Of its service's requests. It is below 1 where other GPU types serve the same phase."""
    gpus: Count
    price: Annotated[float, loaded(0, 1e9)] | None
    """Dollars per GPU-hour: the mean of what the plan pays for this type."""
    cost_per_hour: Figure | None = None
    batch_limit: Annotated[int, loaded(1, 1_000_000)] | None = None
    """The cap that is launched: the largest batch that keeps the SLOs and fits."""
    waiting_ms: Figure
    handover_ms: Figure = 0.0
    needs_fabric: bool = False
    """Whether its replicas span machines, or its service's KV cache crosses between them."""
    assured: Assured
    untested: tuple[str, ...] = ()
    """What it has that no run, recipe or published deployment shows."""

    @property
    def at_limit(self) -> Self:
        """The pool with `batch_limit` as its batch, as it is launched. Its figures are
        unchanged."""
        return self.model_copy(update={"batch": max(self.batch, self.batch_limit or 0)})


def capacity(pools: Sequence[Pool], *, assured: bool = False) -> float:
    """Requests a second of one service's pools at full load. The slower phase sets the pace."""
    by_role: dict[str, float] = defaultdict(float)
    for pool in pools:
        by_role[pool.role] += (
            pool.replicas * (pool.assured if assured else pool).requests_per_s_per_replica
        )
    return min(by_role.values())


def rate_of_users(users: int, pools: Sequence[Pool], pause: float = 0.0) -> float:
    """Requests a second, if each user sends the next `pause` seconds after leaving a slot."""
    replying = (pool for pool in pools if pool.role != "prefill")
    cycles = ((p.share, p.dp * p.batch / p.requests_per_s_per_replica) for p in replying)
    return users * sum(share / (cycle + pause) for share, cycle in cycles)


class Rental(Spec):
    """A line of the bill: `count` units of `gpus` GPUs each."""

    gpu: str
    kind: str
    """The name of an instance; or "owned" or "rented", for GPUs that come in any count."""
    gpus: Gpus
    count: Annotated[int, loaded(0, MAX_GPUS)]
    usd_per_hour: Annotated[float, loaded(0, 1e9)]
    """For each unit."""
    cloud: str | None = None
    fabric: Fabric | None = None
    """What can join its machines, whether or not the plan needs that."""
    is_named: bool = False
    """Whether `kind` is a cloud's name for the instance."""
    terms: str | None = None
    """What it takes to rent it, where that is more than an account."""

    @property
    def gpu_key(self) -> tuple[str, str | None]:
        return self.gpu, self.cloud

    @property
    def is_instance(self) -> bool:
        return self.kind not in ("owned", "rented")


class Costed(Spec):
    """Pools with their bill. Costs are None for a GPU that has no price."""

    gpus: Count | None = None
    cost_per_hour: Figure | None = None
    cost_per_million_tokens: Figure | None = None
    cost_per_month: Figure | None = None
    cost_per_thousand_requests: Figure | None = None
    cost_per_million_input_tokens: Figure | None = None
    cost_per_million_output_tokens: Figure | None = None
    """These two share the bill by the GPU time of each phase. `cost_per_million_tokens` has all."""
    gpu_hours_per_million_tokens: Figure | None = None
    total_cost: Figure | None = None
    hours: Figure | None = None
    """These two are of a batch job, with its start-up."""
    speed: Figure | None = None
    ttft_ms: Figure | None = None
    """The worst of the pools' speeds and TTFTs, at the confidence if one was asked for."""
    tokens_per_s_per_gpu: Figure | None = None
    """At full load, over all the pools' GPUs."""
    power_kw: Figure | None = None
    """The rated power of the GPUs alone."""
    ranges: Map[str, Range] = Field(default_factory=FrozenDict)
    """For the throughput, and each cost that depends on it."""
    pools: Annotated[tuple[Pool, ...], _BOUNDED] = ()
    rentals: Annotated[tuple[Rental, ...], _BOUNDED] = ()

    @property
    def is_split(self) -> bool:
        return any(pool.handover_ms for pool in self.pools)

    @property
    def paid_gpus(self) -> int:
        """The GPUs on the bill, which include the idle ones of an instance."""
        return sum(line.gpus * line.count for line in self.rentals)

    @property
    def untested(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(phrase for pool in self.pools for phrase in pool.untested))

    @property
    def entry(self) -> Pool:
        """The pool with the highest TTFT."""
        return max(self.pools, key=lambda pool: pool.ttft_ms or 0)

    @property
    def lead(self) -> Pool:
        """The pool that represents the plan: the largest of those that decode."""
        return max(self.pools, key=lambda pool: (pool.role != "prefill", pool.gpus))


class Alternative(Costed):
    """The best plan if one thing were otherwise. `extra_cost` is 0.06 for 6% more."""

    flags: str | None = None
    """What to add to the command, to ask for it."""
    extra_cost: Signed | None = None
    within_error: bool = False
    """Whether the difference is smaller than the error of the plan's own cost."""


class Rung(Costed):
    """A row of the ladder: a plan at full load."""

    rate: Figure
    """The requests a second that it serves at full load."""


class Relaxation(Spec):
    """The nearest value of one limit that gives a plan; None if no value does."""

    constraint: Constraint
    value: Figure | None
    unit: str
    option: str | None
    """The option that takes the value; None where it is that of one GPU type or service."""
    advice: str | None
    """What to type."""
    service: str | None = None
    """In a fleet, the service whose own limit it is, if that service has no plan even alone."""


class Inputs(Spec):
    """With a plan's services and pools, all that is needed to evaluate it again."""

    models: Annotated[tuple[Model, ...], _BOUNDED]
    gpus: Annotated[tuple[Gpu, ...], _BOUNDED]
    calibration: Calibration | None
    from_kernel_tables: bool
    service_models: Map[str, int] = Field(default_factory=FrozenDict)
    """Each service's place in `models`, where checkpoints of one shape share a name."""

    def model_of(self, pool: Pool) -> Model:
        named = {i: model for i, model in enumerate(self.models) if model.name == pool.model}
        return named.get(self.service_models.get(pool.service, -1)) or named[min(named)]

    def gpu_of(self, pool: Pool) -> Gpu:
        return next(gpu for gpu in self.gpus if gpu.key == pool.gpu_key)


class Scarcity(Spec):
    """What more GPUs of a type that has run out would save, in dollars an hour."""

    gpu: str
    gpu_title: str
    one_more_saves: Signed
    node_gpus: Count
    node_more_saves: Signed
    """Replicas take several GPUs, so a node often saves where one GPU does not."""
    proven: bool


class Tail(Spec):
    """What replays showed of a plan that was sized for a percentile."""

    replayed: Latencies
    replays: Count
    for_mean: Alternative | None
    """The plan for the mean rate and lengths."""
    mean_replayed: Latencies | None
    extra_cost: Signed | None
    """Of the plan over that for the mean."""


class Plan(Costed, Answer):
    """The cheapest deployment, or the constraints that conflict."""

    format: FormatVersion = 1
    status: Status
    services: Annotated[tuple[ServiceSummary, ...], Field(max_length=MAX_SERVICES, fail_fast=True)]
    objective: Literal["cost_per_hour", "cost_per_million_tokens", "total_cost"]
    lower_bound: Signed | None = None
    """For a plan that is not proven optimal: none costs less than this."""
    tail: Tail | None = None
    api: ApiCost | None = None
    max_rate: Figure | None = None
    max_users: Count | None = None
    max_speed: Figure | None = None
    """With `maximize`, the most requests a second, users or tok/s that the limits allow."""
    scarce: Annotated[tuple[Scarcity, ...], _BOUNDED] = ()
    binds: Annotated[tuple[Constraint, ...], _BOUNDED] = ()
    largest_batch: Count | None = None
    """The largest batch of the chosen layout that keeps within every limit."""
    batch_for_hits: Count | None = None
    """The batch that serves most, if `largest_batch` evicts prefixes and so serves less."""
    context_limits: Map[str, Count] = Field(default_factory=FrozenDict)
    """For each service, the most tokens of a request, as launched."""
    layouts: Space = "all"
    """Those that were searched. It is "all" too where no tested one holds the model."""
    rests_on: str | None = None
    """Who has run such layouts, or what nobody has."""
    tested: Alternative | None = None
    """Where all layouts were asked for, the plan among the tested ones."""
    with_all_layouts: Alternative | None = None
    with_unreleased_engine: Alternative | None = None
    with_mixed_gpus: Alternative | None = None
    with_any_count: Alternative | None = None
    """These four each widen the search, and are given where that saves over the usual error."""
    with_fp8_weights: Alternative | None = None
    with_fp4_weights: Alternative | None = None
    """On a published checkpoint that is smaller than the plan's."""
    ladder: Annotated[tuple[Rung, ...], _BOUNDED] = ()
    """With no demand: from the lowest bill to the lowest cost per token, which is this plan."""
    cheapest_to_rent: Alternative | None = None
    cheapest_per_token: Alternative | None = None
    """These two are for a question with no demand."""
    quicker: Alternative | None = None
    """Where the TTFT is slow and has no SLO, the plan that holds it to 5 s."""
    next_best: Alternative | None = None
    with_better_evidence: Alternative | None = None
    """Where the plan is not measured, the best one whose every pool has more evidence."""
    smallest: Alternative | None = None
    compact: Alternative | None = None
    """With no demand, a disaggregated plan on fewer GPUs that is nearly as cheap per token."""
    with_16_bit_kv: Alternative | None = None
    without_confidence: Alternative | None = None
    one_pool: Alternative | None = None
    split_pools: Alternative | None = None
    """The best aggregated or disaggregated plan, whichever was not chosen."""
    with_draft_tokens: Alternative | None = None
    conflict: Annotated[tuple[Constraint, ...], _BOUNDED] = ()
    conflicting_services: tuple[str, ...] = ()
    reason: str | None = None
    relaxations: Annotated[tuple[Relaxation, ...], _BOUNDED] = ()
    combined_relaxation: Annotated[tuple[Relaxation, ...], _BOUNDED] = ()
    """Values that give a plan together, where some limit gives none by itself."""
    allowances: tuple[str, ...] = ()
    """Options that were not given, or were too narrow, and that would give a plan."""
    assumptions: tuple[NoteText, ...] = ()
    inputs: Inputs | None = None
    """None for a point of a frontier."""
    asked: Invocation | None = None
    """The model and options that `plan` or `launch` was given."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def warnings(self) -> tuple[NoteText, ...]:
        """Those of the `assumptions` that are probably not what the user meant."""
        return tuple(filter(is_warning, self.assumptions))

    @model_validator(mode="before")
    @classmethod
    def _marks_warnings(cls, data: Any) -> Any:
        """In JSON a note is only text, so `warnings` gives the kind back to its assumptions."""
        if not (isinstance(data, dict) and "warnings" in data):
            return data
        data = dict(data)
        marked, notes = data.pop("warnings"), data.get("assumptions")
        if isinstance(marked, list | tuple) and isinstance(notes, list | tuple):
            texts = {note for note in marked if isinstance(note, str)}
            data["assumptions"] = [
                Notice(note, "warning") if isinstance(note, str) and note in texts else note
                for note in notes
            ]
        return data

    @property
    def cost(self) -> float:
        """What the plan minimised, in dollars or, for a GPU with no price, in GPUs."""
        costs = self.cost_per_million_tokens, self.gpu_hours_per_million_tokens
        if self.objective == "cost_per_hour":
            costs = self.cost_per_hour, self.gpus
        elif self.objective == "total_cost":
            costs = self.total_cost, self.hours and self.hours * (self.gpus or 0)
        return next((cost for cost in costs if cost is not None), math.inf)


class Frontier(Answer):
    """Optimal plans in rising speed, over all GPU types (`points`) and for each (`series`)."""

    services: tuple[ServiceSummary, ...]
    axis: Literal["speed", "ttft"] = "speed"
    points: tuple[Plan, ...]
    series: Map[str, tuple[Plan, ...]]
    at_target: Plan | None = None
    """The point for the question's own speed, if it has one that can be reached."""
    no_plan: Plan | None = None
    """The diagnosis, where no speed or the question's own has no plan."""
    assumptions: tuple[NoteText, ...] = ()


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
