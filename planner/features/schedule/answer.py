"""A day's deployment: what is reserved, what is rented in each hour, and what that saves."""

from typing import Annotated

from pydantic import Field

from planner.spec.answer import Answer
from planner.spec.api_cost import ApiCost
from planner.spec.base import FormatVersion, Spec
from planner.spec.choices import Role
from planner.spec.deployment import Range
from planner.spec.notes import NoteText
from planner.spec.plan import Plan, Status
from planner.spec.pool import Pool
from planner.spec.scenario import HOURS
from planner.spec.service import ServiceSummary
from planner.spec.units import HOUR, MAX_GPUS, Count, Figure, loaded


class Holding(Spec):
    """The GPUs of one type in one hour. The `idle` ones are paid for and hold no replica."""

    gpu: str
    owned: int
    reserved: int
    rented: int
    idle: int


class Shift(Spec):
    """One pool in one hour. `replicas` includes spares, and `batch` is what it runs at."""

    role: Role
    replicas: Annotated[int, loaded(1, MAX_GPUS)]
    spare_replicas: Count = 0
    gpus: int
    batch: int
    tpot_ms: float | None
    ttft_ms: float | None


class Machines(Spec):
    """One line of an hour's bill: machines of one kind, or GPUs that come in any count."""

    gpu: str
    cloud: str | None = None
    kind: str
    is_named: bool = False
    gpus: Count
    """These five are as in a plan's `rentals`."""
    reserved: Count
    """Paid for all day, whether in use or not."""
    rented: Count
    """Paid for by the hour, as owned GPUs are too."""
    starting: Count
    """More that start before the hour ends, so as to be up for the next."""
    usd_per_hour: Figure | None
    reserved_usd_per_hour: Figure | None
    cost: Figure


class Hour(Spec):
    """An hour with no demand has no pools. `cost` includes the machines that start in it."""

    hour: Annotated[int, loaded(0, HOURS - 1)]
    rate: Figure
    pools: Annotated[tuple[Shift, ...], Field(max_length=2)]
    """In the order of the schedule's pools."""
    gpus: tuple[Holding, ...]
    instances: tuple[Machines, ...] = ()
    cost: Figure


class Purchase(Spec):
    """One GPU type over the day. Prices are dollars per GPU-hour."""

    gpu: str
    gpu_title: str
    reserved: int
    reserved_price: float | None
    most_rented: int
    rented_gpu_hours: float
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
    """A day's GPUs. `service` has the peak's rate. Costs are means over the week."""

    format: FormatVersion = 1
    status: Status
    service: ServiceSummary
    rates: tuple[float, ...]
    weekend_rates: tuple[float, ...] = ()
    cost_per_day: float | None = None
    cost_per_month: float | None = None
    cost_per_month_range: Range | None = None
    cost_per_million_tokens: float | None = None
    api: ApiCost | None = None
    """At the mean rate."""
    purchases: tuple[Purchase, ...] = ()
    pools: tuple[Pool, ...] = ()
    """As they run at the peak."""
    rests_on: str | None = None
    hours: Annotated[tuple[Hour, ...], Field(max_length=HOURS)] = ()
    weekend_hours: Annotated[tuple[Hour, ...], Field(max_length=HOURS)] = ()
    """Of Saturday and Sunday, where they differ. `hours` are then those of Monday to Friday."""
    timezone: str | None = None
    """The IANA zone that the hours are in."""
    startup_s: Annotated[float, loaded(0, HOUR)] = 0.0
    """How long before its hour a machine is started."""
    peak: Plan | None = None
    """The busiest hour as a plan, which `launch` and `replay` take."""
    peak_rented: Baseline | None = None
    """None where renting the peak is over the budget."""
    peak_reserved: Baseline | None = None
    """None where reserving makes the peak no cheaper."""
    saving_per_day: float | None = None
    saving: float | None = None
    """As a share of the cheaper baseline."""
    layouts_compared: int = 0
    """Those that presolve left for CP-SAT, or that replays sized."""
    searched_rates: tuple[float, ...] = ()
    """The distinct rates that were sized."""
    no_plan: Plan | None = None
    """The diagnosis, where the peak has no plan."""
    assumptions: tuple[NoteText, ...] = ()
