"""What the solver answers: a plan or the reason that there is none, and a frontier of plans."""

import math
from typing import Literal

from pydantic import Field

from planner.spec.base import FormatVersion, Spec
from planner.spec.calibration import Calibration
from planner.spec.choices import Constraint
from planner.spec.deployment import Range, Replica
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.workload import Workload

Axis = Literal["speed", "ttft"]
Status = Literal["optimal", "feasible", "infeasible", "unknown"]


class Targets(Spec):
    """The limits that a plan was held to. None is no limit."""

    speed: float | None = None
    ttft_ms: float | None = None
    rate: float | None = None
    users: int | None = None
    max_gpus: int | None = None
    budget: float | None = None
    confidence: float | None = None
    link_load: float
    headroom: float


class ServiceSummary(Spec):
    """One service of the question, with every default filled in."""

    name: str
    model: str
    model_title: str
    workload: Workload
    targets: Targets


class Assured(Spec):
    """A pool's figures at the edge that the confidence sets; with none, the predictions."""

    tpot_ms: float | None
    ttft_ms: float | None
    requests_per_s_per_replica: float


class Pool(Replica):
    """Identical replicas. `ttft_ms` includes `waiting_ms`, the queue at the planned rate."""

    service: str
    replicas: int
    gpus: int
    price: float | None
    waiting_ms: float
    assured: Assured


class Costed(Spec):
    """Pools with their bill. Costs are None for a GPU that has no price."""

    gpus: int | None = None
    cost_per_hour: float | None = None
    cost_per_million_tokens: float | None = None
    gpu_hours_per_million_tokens: float | None = None
    speed: float | None = None
    """The speed reached, at the confidence if one was asked for."""
    ranges: dict[str, Range] = Field(default_factory=dict)
    """For each cost that depends on the predicted throughput."""
    pools: tuple[Pool, ...] = ()


class Alternative(Costed):
    """The best plan under one more restriction. `extra_cost` is 0.06 for 6% dearer."""

    extra_cost: float | None = None
    within_error: bool = False
    """Whether the difference is smaller than the error of the plan's own cost."""


class Relaxation(Spec):
    """The nearest value of one limit that gives a plan; None if no value does."""

    constraint: Constraint
    value: float | None
    unit: str
    option: str | None
    """The option that takes the value; None for a GPU type's stock, which a scenario sets."""
    advice: str | None
    """What to type."""


class Inputs(Spec):
    """With a plan's services and pools, all that is needed to evaluate it again."""

    model: Model
    gpus: tuple[Gpu, ...]
    calibration: Calibration | None
    from_kernel_tables: bool


class Plan(Costed):
    """The cheapest deployment, or the constraints that conflict."""

    format: FormatVersion = 1
    status: Status
    services: tuple[ServiceSummary, ...]
    objective: Literal["cost_per_hour", "cost_per_million_tokens"]
    binds: tuple[Constraint, ...] = ()
    largest_batch: int | None = None
    """The largest batch of the chosen layout that keeps within every limit."""
    next_best: Alternative | None = None
    smallest: Alternative | None = None
    with_16_bit_kv: Alternative | None = None
    without_confidence: Alternative | None = None
    conflict: tuple[Constraint, ...] = ()
    reason: str | None = None
    relaxations: tuple[Relaxation, ...] = ()
    combined_relaxation: tuple[Relaxation, ...] = ()
    """Values that give a plan together, where some limit gives none by itself."""
    assumptions: tuple[str, ...] = ()
    inputs: Inputs | None = None
    """None for a point of a frontier."""

    @property
    def cost(self) -> float:
        """What the plan minimised, in dollars or, for a GPU with no price, in GPUs."""
        if self.objective == "cost_per_hour":
            return self.cost_per_hour or self.gpus or math.inf
        return self.cost_per_million_tokens or self.gpu_hours_per_million_tokens or math.inf


class Frontier(Spec):
    """Optimal plans in rising speed, over all GPU types (`points`) and for each (`series`)."""

    services: tuple[ServiceSummary, ...]
    axis: Literal["speed", "ttft"] = "speed"
    points: tuple[Plan, ...]
    series: dict[str, tuple[Plan, ...]]
    at_target: Plan | None = None
    """The point for the question's own speed, if it has one that can be reached."""
    no_plan: Plan | None = None
    """The diagnosis, where no speed or the question's own has no plan."""
    assumptions: tuple[str, ...] = ()
