"""How each constraint is worded, in every report and diagnosis."""

import math
from typing import NamedTuple

from planner.spec.choices import Constraint
from planner.spec.periods import each, hours_in
from planner.spec.plan import Plan
from planner.spec.service import Targets
from planner.spec.units import MILLISECOND, time_text


class _Wording(NamedTuple):
    """In the phrases, `{limit}` is the constraint's limit with its `unit`."""

    name: str
    unit: str
    goal: str
    """Follows "no deployment"."""
    breach: str
    """Follows "batch 213 would" or "fewer GPUs would"."""
    miss: str
    """How a given deployment breaks it. `{value}` is what that deployment has."""


_WORDINGS = {
    "memory": _Wording(
        name="GPU memory",
        unit="{:.4g} GiB",
        goal="fits in memory",
        breach="run out of memory for the KV cache",
        miss="it needs {value:.4g} of {limit}",
    ),
    "speed": _Wording(
        name="the speed SLO",
        unit="{:,.7g} tok/s",
        goal="reaches {limit} per user",
        breach="miss {limit}",
        miss="its speed is {value:.4g} tok/s, under {limit}",
    ),
    "first_token": _Wording(
        name="the TTFT SLO",
        unit="{:,.7g} s",
        goal="has a TTFT within {limit}",
        breach="miss a TTFT of {limit}",
        miss="its TTFT is {value:,.4g} s, over {limit}",
    ),
    "bandwidth": _Wording(
        name="link bandwidth",
        unit="{:.1%}",
        goal="keeps its links at most {limit} busy",
        breach="keep a link over {limit} busy",
        miss="a link is {value:.1%} busy, over {limit}",
    ),
    "demand": _Wording(
        name="the demand",
        unit="{:,.7g} req/s",
        goal="serves {limit}",
        breach="not keep up",
        miss="it serves only {value:.4g} req/s",
    ),
    "stock": _Wording(
        name="the GPU limit",
        unit="{:,.0f} GPUs",
        goal="keeps within {limit}",
        breach="need more GPUs than you allow",
        miss="its {value:,.0f} GPUs are more than there are",
    ),
    "budget": _Wording(
        name="the budget",
        unit="${:,.2f}",
        goal="costs at most {limit}",
        breach="cost over {limit}",
        miss="it costs ${value:,.2f} {period}, over the budget",
    ),
    "power": _Wording(
        name="the power limit",
        unit="{:,.7g} kW",
        goal="draws at most {limit}",
        breach="draw over {limit}",
        miss="it draws {value:,.4g} kW, over {limit}",
    ),
}


def name_of(constraint: Constraint, targets: Targets | None = None) -> str:
    """As in "limited by the speed SLO". A batch job's demand is its deadline."""
    is_deadline = constraint == "demand" and targets and targets.deadline
    return "the deadline" if is_deadline else _WORDINGS[constraint].name


def people(count: int) -> str:
    return f"{count:,} {'person' if count == 1 else 'people'}"


def goal(constraint: Constraint, targets: Targets, *, has_stock: bool = False) -> str:
    """What a plan must do, as in "no deployment reaches 20 tok/s per user"."""
    if constraint == "demand" and targets.deadline:
        return (
            f"ends {targets.requests:,} requests within {time_text(targets.deadline)} (--deadline)"
        )
    if constraint == "demand" and targets.users:
        return f"serves {targets.users:,} users"
    if constraint == "demand" and targets.people:
        return f"serves {people(targets.people)}"
    if constraint == "demand" and (written := targets.as_written) and written.period != "second":
        noun = "requests" if written.option == "rate" else written.option
        return f"serves {written.count} {noun} {each(written.period)}"
    if constraint == "stock" and has_stock:
        in_all = f", at most {targets.max_gpus:,} in all" if targets.max_gpus else ""
        return f"keeps within the GPUs in stock{in_all}"
    return _WORDINGS[constraint].goal.format(limit=_limit(constraint, targets))


def breach(constraint: Constraint, targets: Targets) -> str:
    """What a cheaper plan would do wrong, as in "batch 213 would miss 20 tok/s"."""
    if constraint == "demand" and targets.deadline:
        return f"take over {time_text(targets.deadline)}"
    return _WORDINGS[constraint].breach.format(limit=_limit(constraint, targets))


def miss(constraint: Constraint, plan: Plan) -> str:
    """How one service's deployment breaks a constraint, with its own figure."""
    wording, targets = _WORDINGS[constraint], plan.services[0].targets
    if constraint == "demand":
        return _unserved(plan, targets)
    if constraint == "first_token" and plan.ttft_ms == math.inf:
        if targets.people:
            return "its batches are full, so people wait for their first token"
        return "its TTFT has no bound, as the queue keeps growing"
    memory = max((pool.memory for pool in plan.pools), key=lambda m: m.used_gib / m.total_gib)
    values = {
        "memory": memory.used_gib,
        "speed": plan.speed,
        "first_token": plan.ttft_ms and plan.ttft_ms * MILLISECOND,
        "bandwidth": max(load for pool in plan.pools for load in pool.link_load.values()),
        "stock": plan.gpus,
        "budget": (plan.cost_per_hour or 0) * hours_in(targets.budget_period),
        "power": plan.power_kw,
    }
    limit = _limit(constraint, targets, memory.total_gib)
    return wording.miss.format(
        value=values[constraint] or 0, limit=limit, period=each(targets.budget_period)
    )


def _limit(constraint: Constraint, targets: Targets, memory_gib: float = 0) -> str:
    if constraint == "budget":
        period = targets.budget_period
        amount = _WORDINGS[constraint].unit.format((targets.budget or 0) * hours_in(period))
        return f"{amount if period == 'hour' else amount.removesuffix('.00')} {each(period)}"
    limits = {
        "memory": memory_gib,
        "speed": targets.speed,
        "first_token": targets.ttft_ms and targets.ttft_ms * MILLISECOND,
        "bandwidth": targets.link_load,
        "demand": targets.rate,
        "stock": targets.max_gpus,
        "power": targets.power_kw,
    }
    return _WORDINGS[constraint].unit.format(limits[constraint] or 0)


def _unserved(plan: Plan, targets: Targets) -> str:
    working = [((pool.replicas - pool.spare_replicas) / pool.share, pool) for pool in plan.pools]
    rate = min(n * pool.assured.requests_per_s_per_replica for n, pool in working)
    only = _WORDINGS["demand"].miss.format
    if targets.requests:
        return f"{only(value=rate)}, and ends after {plan.hours:.4g} h"
    served = only(value=rate * (1 - targets.headroom))
    if targets.people:
        # A full pool holds its batches, and as many more as think while it answers them.
        held = min(
            n * (p.dp * p.batch + p.assured.requests_per_s_per_replica * (targets.think_time or 0))
            for n, p in working
            if p.role != "prefill"
        )
        if (most := int(held * (1 - targets.headroom))) < targets.people:
            return f"it serves only {people(most)} with its headroom"
        return f"{served} of their prompts"
    if targets.users:
        users = min(n * pool.dp * pool.batch for n, pool in working if pool.role != "prefill")
        if users < targets.users:
            return f"it serves only {users:,.0f} users"
        return f"{served} of their prompts"
    if targets.rate and targets.rate <= rate:
        spare = 1 - targets.rate / rate
        return f"its headroom is {spare:.0%}, under {targets.headroom:.0%}: with that, {served}"
    return f"{served} with its headroom, and {rate:.4g} with none"
