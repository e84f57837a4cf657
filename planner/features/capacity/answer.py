"""What `capacity` gives."""

from typing import Literal

from planner.spec.answer import Answer
from planner.spec.base import Spec
from planner.spec.choices import Dtype, Engine, KvDtype
from planner.spec.notes import NoteText
from planner.spec.service import Targets
from planner.spec.workload import Workload

Outcome = Literal[
    "serves", "misses_target", "only_untested", "does_not_fit", "no_engine", "refused", "unknown"
]


class CapacityRow(Spec):
    """One model in one weight dtype. The layout and its figures are of the plan for `users`."""

    model: str
    weight_dtype: Dtype
    fits: bool = False
    """Whether an engine runs it in these GPUs' memory, at whatever speed."""
    users: int = 0
    rate: float = 0.0
    """The most users, and separately the highest rate, with a plan. The rate keeps headroom."""
    status: Outcome
    reason: str | None = None
    meets: bool | None = None
    """Whether it serves the users or the rate that were asked for."""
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
    published: bool = True
    """False for a dtype from `weights` that the model has no known checkpoint in."""


class Capacity(Answer):
    """What so many GPUs of one type serve, if they all go to one model."""

    gpu: str
    gpu_title: str
    gpus: int
    targets: Targets
    workload: Workload
    rows: tuple[CapacityRow, ...]
    assumptions: tuple[NoteText, ...]
