"""What `capacity` gives."""

from typing import Literal

from planner.spec.answer import Answer
from planner.spec.base import Spec
from planner.spec.choices import Dtype, Engine, KvDtype
from planner.spec.invocation import Invocation
from planner.spec.notes import NoteText
from planner.spec.pool import Rental
from planner.spec.service import Targets
from planner.spec.workload import Workload

Outcome = Literal[
    "serves",
    "over_budget",
    "misses_target",
    "only_untested",
    "does_not_fit",
    "no_engine",
    "refused",
    "unknown",
]


class CapacityRow(Spec):
    """One model in one weight dtype. The layout and its figures are of the plan for `people`,
    or else for `users`. With a budget and a demand, they are of the plan for that demand."""

    model: str
    weight_dtype: Dtype
    parameters: int | None = None
    fits: bool = False
    """Whether an engine runs it in these GPUs' memory, at whatever speed."""
    users: int | None = 0
    rate: float | None = 0.0
    """The most users, and separately the highest rate, with a plan. The rate keeps headroom. They
    are None with a budget and a demand, where no most is sought."""
    people: int | None = None
    """The same for people, where given GPUs were asked to serve some."""
    status: Outcome
    reason: str | None = None
    meets: bool | None = None
    """Whether it serves the demand that was asked for."""
    cost_per_month: float | None = None
    rentals: tuple[Rental, ...] = ()
    gpu: str | None = None
    gpu_title: str | None = None
    """These four are given with a budget, also for a plan that is over it."""
    layout: str | None = None
    disaggregated: bool = False
    gpus: int | None = None
    engine: Engine | None = None
    kv_dtype: KvDtype | None = None
    speed: float | None = None
    ttft_ms: float | None = None
    untested: bool = False
    tested_users: int = 0
    """The most users on tested layouts, counting any untested setting that the user asked for."""
    tested_people: int = 0
    published: bool = True
    """False for a dtype from `weights` that the model has no known checkpoint in."""


class Capacity(Answer):
    """What so many GPUs of one type serve, or a budget, if it all goes to one model."""

    gpu: str | None
    gpu_title: str | None
    gpus: int | None
    """With a budget, these three are None unless they were given."""
    targets: Targets
    workload: Workload
    rows: tuple[CapacityRow, ...]
    assumptions: tuple[NoteText, ...]
    asked: Invocation
    """What `plan` takes for a row, once MODEL and W are its model and dtype."""
