"""A plan with its alternatives or the reason that there is none, and a frontier of plans."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, computed_field, model_validator

from planner.spec.answer import Answer
from planner.spec.api_cost import ApiCost
from planner.spec.base import FormatVersion, FrozenDict, Map, Spec
from planner.spec.calibration import Calibration
from planner.spec.choices import Constraint, Space
from planner.spec.gpu import Gpu
from planner.spec.invocation import AdviceText, Invocation
from planner.spec.migration import migrated
from planner.spec.model import Model
from planner.spec.notes import NoteText, Notice, is_warning
from planner.spec.pool import BOUNDED, Costed, Pool
from planner.spec.replay import Latencies
from planner.spec.scenario import MAX_SERVICES
from planner.spec.service import ServiceSummary
from planner.spec.units import Count, Figure, Signed

Axis = Literal["speed", "ttft"]
SLOW_FIRST_TOKEN_MS = 5000.0
MIXED = "several types"
"""The series of a frontier's points that are on more than one GPU type."""
Status = Literal["optimal", "feasible", "infeasible", "unknown"]


class Alternative(Costed):
    """The best plan if one thing were otherwise. `extra_cost` is 0.06 for 6% more."""

    flags: AdviceText | None = None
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
    advice: AdviceText | None
    """What to type."""
    service: str | None = None
    """In a fleet, the service whose own limit it is, if that service has no plan even alone."""


class Inputs(Spec):
    """With a plan's services and pools, all that is needed to evaluate it again."""

    models: Annotated[tuple[Model, ...], BOUNDED]
    gpus: Annotated[tuple[Gpu, ...], BOUNDED]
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
    max_people: Count | None = None
    max_speed: Figure | None = None
    """With `maximize`, the most requests a second, users, people or tok/s that the limits allow."""
    scarce: Annotated[tuple[Scarcity, ...], BOUNDED] = ()
    binds: Annotated[tuple[Constraint, ...], BOUNDED] = ()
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
    ladder: Annotated[tuple[Rung, ...], BOUNDED] = ()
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
    conflict: Annotated[tuple[Constraint, ...], BOUNDED] = ()
    conflicting_services: tuple[str, ...] = ()
    reason: str | None = None
    relaxations: Annotated[tuple[Relaxation, ...], BOUNDED] = ()
    combined_relaxation: Annotated[tuple[Relaxation, ...], BOUNDED] = ()
    """Values that give a plan together, where some limit gives none by itself."""
    allowances: tuple[AdviceText, ...] = ()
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
    def _from_json(cls, data: Any) -> Any:
        """In JSON a note is only text, so `warnings` gives the kind back to its assumptions."""
        if not isinstance(data, dict):
            return data
        data = dict(migrated(data))
        marked, notes = data.pop("warnings", None), data.get("assumptions")
        if isinstance(marked, list | tuple) and isinstance(notes, list | tuple):
            texts = {note for note in marked if isinstance(note, str)}
            data["assumptions"] = [
                Notice(note, "warning") if isinstance(note, str) and note in texts else note
                for note in notes
            ]
        return data

    @property
    def maximum(self) -> float | None:
        """The figure that was maximised, if any was."""
        return self.max_rate or self.max_users or self.max_people or self.max_speed

    @property
    def can_launch(self) -> bool:
        return bool(self.pools) and all(pool.engine != "custom" for pool in self.pools)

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
    axis: Axis = "speed"
    points: tuple[Plan, ...]
    series: Map[str, tuple[Plan, ...]]
    at_target: Plan | None = None
    """What `plan` gives at the question's own speed, if it has one that can be reached."""
    cheapest: Plan | None = None
    """What `plan` gives if it has none. Neither is a point where a faster plan costs no more."""
    no_plan: Plan | None = None
    """The diagnosis, where no speed or the question's own has no plan."""
    assumptions: tuple[NoteText, ...] = ()
    asked: Invocation | None = None
    """The model and options that `frontier` was given, without its axis."""
    needs_replay: bool = False
    """Whether `plan` sizes these options by replay, and so may give another plan."""

    @property
    def chosen(self) -> Plan | None:
        """The plan that answers the question."""
        return None if self.no_plan else self.at_target or self.cheapest
