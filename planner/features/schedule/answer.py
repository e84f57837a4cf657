"""A day's deployment: what is reserved, what is rented in each hour, and what that saves."""

from typing import Literal

from planner.spec.answer import Answer
from planner.spec.api_cost import ApiCost
from planner.spec.base import FormatVersion, Spec
from planner.spec.choices import Role
from planner.spec.notes import NoteText
from planner.spec.plan import Plan
from planner.spec.pool import Pool
from planner.spec.service import ServiceSummary


class Holding(Spec):
    """The GPUs of one type in one hour. Reserved ones are paid for even while `idle`."""

    gpu: str
    owned: int
    reserved: int
    rented: int
    idle: int


class Shift(Spec):
    """One pool in one hour. `replicas` includes spares, and `batch` is what it runs at."""

    role: Role
    replicas: int
    gpus: int
    batch: int
    tpot_ms: float | None
    ttft_ms: float | None


class Hour(Spec):
    """An hour with no demand has no pools."""

    hour: int
    rate: float
    pools: tuple[Shift, ...]
    gpus: tuple[Holding, ...]
    cost: float


class Purchase(Spec):
    """One GPU type over the day. Prices are dollars per GPU-hour."""

    gpu: str
    gpu_title: str
    reserved: int
    reserved_price: float | None
    most_rented: int
    rented_gpu_hours: int
    hourly_price: float
    most_owned: int
    owned_price: float | None
    cost_per_day: float


class Baseline(Spec):
    """The cheapest plan for the peak, held all day."""

    cost_per_day: float
    pools: tuple[Pool, ...]
    purchases: tuple[Purchase, ...]


class Schedule(Answer):
    """A day's GPUs. `optimal` means among the `layouts_compared`. `service` has the peak's rate."""

    format: FormatVersion = 1
    status: Literal["optimal", "infeasible", "unknown"]
    service: ServiceSummary
    rates: tuple[float, ...]
    cost_per_day: float | None = None
    cost_per_month: float | None = None
    cost_per_million_tokens: float | None = None
    api: ApiCost | None = None
    """At the mean of `rates`."""
    purchases: tuple[Purchase, ...] = ()
    pools: tuple[Pool, ...] = ()
    """As they run at the peak."""
    rests_on: str | None = None
    hours: tuple[Hour, ...] = ()
    peak_rented: Baseline | None = None
    """None where renting the peak is over the budget."""
    peak_reserved: Baseline | None = None
    """None where reserving makes the peak no cheaper."""
    saving_per_day: float | None = None
    saving: float | None = None
    """As a share of the cheaper baseline."""
    layouts_compared: int = 0
    searched_rates: tuple[float, ...] = ()
    """The rates whose best layouts were compared."""
    no_plan: Plan | None = None
    """The diagnosis, where the peak has no plan."""
    assumptions: tuple[NoteText, ...] = ()
