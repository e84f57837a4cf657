"""Each constraint, declared once. Presolve, the model and the diagnosis all read `CONSTRAINTS`.

A constraint on pools gives each pool's amount and the limit on it: presolve drops a pool that is
over the limit by itself, and the model has a row of the amounts. A constraint on GPUs gives caps on
sums over the whole plan.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray
from planner.solve.columns import Columns, has_role, replicas_for_demand
from planner.solve.limits import SLACK, Limits
from planner.spec.choices import Constraint
from planner.spec.pool import Rental
from planner.spec.question import Offer
from planner.spec.scenario import MIN_RATE
from planner.spec.units import HOUR, KILO, MAX_GPUS, YEAR

Inequalities = Sequence[tuple[FloatArray, float]]
"""Each is every pool's amount, and the limit on it."""


class Cap(NamedTuple):
    """A limit on a sum over GPUs. `per_gpu` is the least that one GPU in use adds, by offer. If
    there is a `per_rental`, the sum is over what is paid for, used or not."""

    label: str
    limit: float
    per_gpu: Sequence[float]
    per_rental: Callable[[Rental], float] | None = None


def memory(limits: Limits, pools: Columns) -> Inequalities:
    """In bytes: weights + engine overhead + the batch's KV cache − the GPU's memory ≤ 0."""
    return [(pools["overflow"], 0)]


def speed(limits: Limits, pools: Columns) -> Inequalities:
    """In seconds: TPOT, with exposed link time and stalls for prefill ≤ 1 / speed."""
    return [(pools["tpot"], limits.tpot or 0)]


def first_token(limits: Limits, pools: Columns) -> Inequalities:
    """In seconds: Σ over phases of (service time + queueing) − the shorter KV transfer ≤ TTFT.

    A cache is received while it is sent, so the sum must hold with either end left out.
    """
    time = pools["ttft"] + pools["wait"]
    ends = (pools["kv_transfer"] * has_role(pools, role) for role in ("decode", "prefill"))
    return [(time - end, limits.ttft or 0) for end in ends]


def bandwidth(limits: Limits, pools: Columns) -> Inequalities:
    """The share of the time that the busier link carries bytes, hidden or not ≤ the link load."""
    return [(pools["link"] / pools["longest_cycle"], limits.link_load or 0)]


def demand(limits: Limits, pools: Columns) -> Inequalities:
    """Users, or by Little's law rate × latency / (1 − headroom) ≤ replicas × DP × batch.

    The rate of people is their number / (latency + think time), so each pool has its own.
    A job's deadline is a demand too, which `jobs.py` turns into each pool's fewest replicas.
    """
    return [(replicas_for_demand(limits, pools) / pools["need"], 1)]


def stock(limits: Limits, offers: Sequence[Offer]) -> Iterator[Cap]:
    """GPUs in use ≤ --max-gpus. Of each type, those paid for ≤ its stock, and those rented ≤ the
    part of the stock that is not owned."""

    def of_type(name: str, most: int) -> Iterator[Cap]:
        per_gpu = [float(offer.gpu.name == name) for offer in offers]
        yield Cap(name, most, per_gpu, lambda r: r.gpus * (r.gpu == name))
        if owned := sum(offer.owned for offer in offers if offer.gpu.name == name):
            yield Cap(
                f"{name} rented",
                max(most - owned, 0),
                [0.0] * len(offers),
                lambda r: r.gpus if r.gpu == name and r.kind != "owned" else 0,
            )

    if limits.max_gpus:
        yield Cap("", limits.max_gpus, [1] * len(offers))
    for name, most in limits.stock.items():
        yield from of_type(name, most)


def budget(limits: Limits, offers: Sequence[Offer]) -> Iterator[Cap]:
    """Σ what is paid for × its price ≤ dollars an hour."""
    prices = [offer.least_price for offer in offers]
    yield Cap("", limits.budget or 0, prices, lambda rental: rental.usd_per_hour)


def power(limits: Limits, offers: Sequence[Offer]) -> Iterator[Cap]:
    """Σ GPUs in use × their rated power ≤ kilowatts."""
    yield Cap("", limits.power_kw or 0, [(offer.gpu.tdp_w or 0) / KILO for offer in offers])


@dataclass(frozen=True)
class Declaration:
    """`lifted` has the values of `Limits` with which the constraint does not apply."""

    name: Constraint
    lifted: Mapping[str, Any]
    on_pools: Callable[[Limits, Columns], Inequalities] | None = None
    on_gpus: Callable[[Limits, Sequence[Offer]], Iterator[Cap]] | None = None
    sums_phases: bool = False
    """Whether the amounts of a service's prefill and decode pools add up."""

    def applies(self, limits: Limits) -> bool:
        return any(getattr(limits, field) != value for field, value in self.lifted.items())


CONSTRAINTS = (
    Declaration("memory", {"memory": False}, on_pools=memory),
    Declaration("speed", {"tpot": None}, on_pools=speed),
    Declaration("first_token", {"ttft": None}, on_pools=first_token, sums_phases=True),
    Declaration("bandwidth", {"link_load": None}, on_pools=bandwidth),
    Declaration("demand", dict.fromkeys(["rate", "users", "people", "deadline"]), on_pools=demand),
    Declaration("stock", {"max_gpus": None, "stock": {}}, on_gpus=stock),
    Declaration("budget", {"budget": None}, on_gpus=budget),
    Declaration("power", {"power_kw": None}, on_gpus=power),
)
SHARED = tuple(constraint.name for constraint in CONSTRAINTS if constraint.on_gpus)
"""The constraints on a whole plan, as against those on each service."""


def in_force(limits: Limits) -> tuple[Constraint, ...]:
    return tuple(constraint.name for constraint in CONSTRAINTS if constraint.applies(limits))


def without(limits: Limits, *names: Constraint) -> Limits:
    return replace(limits, **_lifted(names))


def with_shared(limits: Limits, fleet: Limits) -> Limits:
    """A service's limits, with the fleet's stock, budget and power."""
    return replace(limits, **{field: getattr(fleet, field) for field in _lifted(SHARED)})


def _lifted(names: Collection[Constraint]) -> dict[str, Any]:
    return {k: v for c in CONSTRAINTS if c.name in names for k, v in c.lifted.items()}


def on_pools(limits: Limits, pools: Columns) -> Iterator[tuple[Declaration, Inequalities]]:
    for constraint in CONSTRAINTS:
        if constraint.on_pools and constraint.applies(limits):
            yield constraint, constraint.on_pools(limits, pools)


def summed_over_phases(limits: Limits, pools: Columns) -> Inequalities:
    """The inequalities that a prefill and a decode pool must meet together."""
    return [row for c, rows in on_pools(limits, pools) if c.sums_phases for row in rows]


def caps(limits: Limits, offers: Sequence[Offer]) -> Iterator[tuple[Constraint, Cap]]:
    for constraint in CONSTRAINTS:
        if constraint.on_gpus and constraint.applies(limits):
            yield from ((constraint.name, cap) for cap in constraint.on_gpus(limits, offers))


def satisfies(limits: Limits, pools: Columns) -> BoolArray:
    """Whether each pool meets the constraints by itself."""
    meets = np.ones(len(pools), dtype=bool)
    for _, inequalities in on_pools(limits, pools):
        for amounts, limit in inequalities:
            meets &= amounts <= limit * SLACK
    return meets


def excess(limits: Limits, pools: Columns, other_phase: Columns) -> FloatArray:
    """How far each pool is over the summed limits, beside the worst pool of the other phase."""
    over = np.full(len(pools), -np.inf)
    both = summed_over_phases(limits, pools), summed_over_phases(limits, other_phase)
    for (amounts, limit), (others, _) in zip(*both, strict=True):
        over = np.maximum(over, amounts + others.max(initial=0) - limit * SLACK)
    return over


@dataclass(frozen=True)
class LimitOption:
    """The option that sets a constraint's limit. `value` and `loosest` are in its `unit`."""

    name: str
    unit: str
    value: float
    set_to: Callable[[float], Limits]
    loosest: float
    is_whole: bool = False


def option_for(limits: Limits, constraint: Constraint) -> LimitOption:
    """Memory has none."""

    def option(name: str, unit: str, field: str, loosest: float, kind: type = float) -> LimitOption:
        def set_to(value: float) -> Limits:
            return replace(limits, **{field: kind(value)})

        return LimitOption(name, unit, getattr(limits, field), set_to, loosest, kind is int)

    def with_gpus(gpus: float) -> Limits:
        """Every limit on GPUs that is lower rises to this."""
        raised = {name: max(count, int(gpus)) for name, count in limits.stock.items()}
        max_gpus = limits.max_gpus and max(limits.max_gpus, int(gpus))
        return replace(limits, max_gpus=max_gpus, stock=raised)

    match constraint:
        case "speed":
            now = 1 / (limits.tpot or 1)
            return LimitOption("speed", "tok/s", now, lambda v: replace(limits, tpot=1 / v), 1e-6)
        case "first_token":
            return option("ttft", "s", "ttft", 1e6)
        case "bandwidth":
            return option("link_load", "share", "link_load", 1)
        case "demand" if limits.deadline:
            hours, most = limits.deadline / HOUR, YEAR / HOUR
            return LimitOption(
                "deadline", "h", hours, lambda v: replace(limits, deadline=v * HOUR), most
            )
        case "demand" if limits.users:
            return option("users", "users", "users", 1, int)
        case "demand" if limits.people:
            return option("people", "people", "people", 1, int)
        case "demand":
            return option("rate", "req/s", "rate", MIN_RATE)
        case "stock":
            lowest = min([limits.max_gpus or MAX_GPUS, *limits.stock.values()])
            return LimitOption("max_gpus", "GPUs", lowest, with_gpus, MAX_GPUS, is_whole=True)
        case "budget":
            return option("budget", "$/h", "budget", 1e9)
        case "power":
            return option("power", "kW", "power_kw", 1e7)
    raise ValueError(f"no option sets a limit on {constraint}")
