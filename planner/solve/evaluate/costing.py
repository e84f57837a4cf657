"""From pools to a plan with its bill."""

import math
from collections.abc import Mapping, Sequence

from planner.physics.jobs import conversation_time, job_time
from planner.solve.evaluate.bill_range import bill_range
from planner.solve.lots import LotKey
from planner.solve.rentals import Placed, Use, bill, rentals_for
from planner.spec.plan import Plan, Status
from planner.spec.pool import Pool, capacity, rate_of_people, rate_of_users
from planner.spec.question import Question
from planner.spec.service import ServiceSummary
from planner.spec.units import HOUR, HOURS_A_MONTH, KILO, MILLION, MILLISECOND
from planner.spec.workload import Workload


def empty_plan(questions: Sequence[Question], status: Status) -> Plan:
    targets = questions[0].service.targets
    return Plan(
        status=status,
        layouts="all" if any(question.layouts == "all" for question in questions) else "tested",
        services=tuple(question.service for question in questions),
        objective="total_cost"
        if targets.requests
        else "cost_per_hour"
        if targets.has_traffic
        else "cost_per_million_tokens",
    )


def costed(
    questions: Sequence[Question],
    pools: Sequence[Pool],
    stock: dict[str, int],
    status: Status,
    *,
    sizes_slots: bool = False,
    among: Mapping[LotKey, int] | None = None,
) -> Plan:
    """With `sizes_slots`, a pool with spares gets as many of them as makes its bill least.
    `among` are the machines to choose from, if those are already rented."""
    plan, offers = empty_plan(questions, status), questions[0].offers
    position = {offer.gpu.key: at for at, offer in enumerate(offers)}
    priced = offers[0].price is not None
    roles = {(pool.service, pool.role) for pool in pools}
    split = {name for name, _ in roles if {(name, "prefill"), (name, "decode")} <= roles}
    lost = {service.name: service.targets.spares for service in plan.services}

    def use_of(pool: Pool) -> Use:
        offer, size = position[pool.gpu_key], pool.gpus_per_replica
        use = Use(pool.service, offer, size, pool.replicas, pool.service in split)
        each = pool.spare_replicas // (lost[pool.service] or math.inf)
        if not each or size > offers[offer].gpu.gpus_per_node:
            return use
        slot = None if sizes_slots else int(each) * size
        working = pool.replicas - pool.spare_replicas
        return use._replace(replicas=working, lost=lost[pool.service], slot=slot)

    rentals, crossing, placed = rentals_for(offers, list(map(use_of, pools)), stock, among)
    pools = [
        _on_machines(pool, placed[at], lost[pool.service]) if at in placed else pool
        for at, pool in enumerate(pools)
    ]
    by_service = {name: [pool for pool in pools if pool.service == name] for name in lost}
    served = [
        (service.workload, served_rate(service, by_service[service.name]))
        for service in plan.services
    ]
    sold = sum(rate * _tokens(workload) for workload, rate in served)
    full = sum(capacity(by_service[s.name]) * _tokens(s.workload) for s in plan.services)
    gpus, millions = sum(pool.gpus for pool in pools), sold * HOUR / MILLION
    costs = {
        "cost_per_hour": bill(rentals) if priced else None,
        "cost_per_million_tokens": bill(rentals) / millions if priced else None,
        "gpu_hours_per_million_tokens": gpus / millions,
    }
    least, most = _spread(pools)
    hours, soonest, latest = (
        _hours(plan.services[0], pools, times) for times in (None, least, most)
    )
    totals = {"hours": (soonest, latest)} if hours else {}
    if hours and priced:
        costs["total_cost"] = bill(rentals) * hours
        totals["total_cost"] = bill(rentals) * soonest, bill(rentals) * latest
    if priced and plan.objective == "cost_per_hour":
        low, high = totals["cost_per_hour"] = bill_range(pools, rentals)
        totals["cost_per_month"] = low * HOURS_A_MONTH, high * HOURS_A_MONTH
        totals["cost_per_million_tokens"] = low / millions, high / millions
    traffic = {}
    if plan.objective == "cost_per_hour":
        traffic["requests_per_s"] = sum(rate for _, rate in served)
        traffic["concurrency"] = sum(concurrency(s, by_service[s.name]) for s in plan.services)
    ranged = ("cost_per_million_tokens", "gpu_hours_per_million_tokens")
    slowest = max(pool.assured.tpot_ms or 0 for pool in pools)
    watts = [(offers[position[pool.gpu_key]].gpu.tdp_w or 0) * pool.gpus for pool in pools]

    def billed(pool: Pool) -> Pool:
        spans = pool.gpus_per_replica > offers[position[pool.gpu_key]].gpu.gpus_per_node
        changes: dict[str, object] = {"needs_fabric": spans or pool.service in crossing}
        if priced:
            in_use = sum(other.gpus for other in pools if other.gpu_key == pool.gpu_key)
            price = bill(rental for rental in rentals if rental.gpu_key == pool.gpu_key) / in_use
            changes |= {"price": round(price, 10), "cost_per_hour": round(price * pool.gpus, 10)}
        return pool.model_copy(update=changes)

    pools = tuple(map(billed, pools))
    if hours:
        # A job's requests pay for its start-up too.
        served = [(served[0][0], (plan.services[0].targets.requests or 0) / (hours * HOUR))]
    return plan.model_copy(
        update={
            **costs,
            **traffic,
            **(_unit_costs(bill(rentals), pools, served, bool(hours)) if priced else {}),
            "gpus": gpus,
            "hours": hours or None,
            "speed": 1 / (slowest * MILLISECOND) if slowest else None,
            "ttft_ms": max(pool.assured.ttft_ms or 0 for pool in pools) or None,
            "tokens_per_s_per_gpu": full / gpus,
            "power_kw": sum(watts) / KILO if all(watts) else None,
            "ranges": {
                name: (cost * least, cost * most)
                for name, cost in costs.items()
                if cost is not None and name in ranged
            }
            | {"tokens_per_s_per_gpu": (full / gpus / most, full / gpus / least)}
            | totals,
            "pools": pools,
            "rentals": rentals if priced else (),
        }
    )


def _on_machines(pool: Pool, placed: Placed, lost: int) -> Pool:
    spared = pool.with_spares(lost * placed.slot // pool.gpus_per_replica)
    return spared.model_copy(update={"machines": placed.machines})


def _hours(service: ServiceSummary, pools: Sequence[Pool], slowdown: float | None) -> float:
    """Of a batch job, or else 0. With no `slowdown`, they hold at the confidence."""
    if not (requests := service.targets.requests):
        return 0.0
    rate = capacity(pools) / slowdown if slowdown else capacity(pools, assured=True)
    # By Little's law, a request spends this long in each phase.
    latency = sum(
        pool.dp * pool.batch / (pool if slowdown else pool.assured).requests_per_s_per_replica
        for pool in pools
    )
    floor = conversation_time(service.job_conversation, latency * (slowdown or 1))
    return float(job_time(requests, rate, service.startup_s or 0, floor)) / HOUR


def _spread(pools: Sequence[Pool]) -> tuple[float, float]:
    """What the same work would cost, as a multiple, were throughput at either end of its range."""
    weights = [pool.gpus * (pool.price or 1) for pool in pools]
    most, least = (
        sum(
            weight * pool.tokens_per_s_per_gpu / pool.ranges["tokens_per_s_per_gpu"][end]
            for weight, pool in zip(weights, pools, strict=True)
        )
        / sum(weights)
        for end in (0, 1)
    )
    return least, most


def served_rate(service: ServiceSummary, pools: Sequence[Pool]) -> float:
    """The requests a second that are paid for: the demand, or else full load."""
    targets, full = service.targets, capacity(pools)
    if targets.people:
        pause = (targets.think_time or 0) + _prefilling(pools)
        return min(rate_of_people(targets.people, pools, pause) or full, full)
    if not targets.users:
        return service.mean_rate or full
    prefilling = max((p.ttft_ms or 0 for p in pools if p.role == "prefill"), default=0)
    # A prefill pool that cannot keep up sets the pace itself.
    return rate_of_users(targets.users, pools, prefilling * MILLISECOND) or full


def _prefilling(pools: Sequence[Pool]) -> float:
    """Seconds before a request reaches its decode pool, if nothing waits."""
    prefill = (pool for pool in pools if pool.role == "prefill")
    return max((p.prefill_ms + p.handover_ms for p in prefill), default=0) * MILLISECOND


def concurrency(service: ServiceSummary, pools: Sequence[Pool]) -> float:
    """The requests that are under way at once, by Little's law."""
    targets, rate = service.targets, served_rate(service, pools)
    if targets.people:
        return targets.people - rate * (targets.think_time or 0)
    replying = (pool for pool in pools if pool.role != "prefill")
    reply = sum(p.share * p.dp * p.batch / p.requests_per_s_per_replica for p in replying)
    return targets.users or rate * (_prefilling(pools) + reply)


def _tokens(workload: Workload) -> int:
    return workload.input if workload.role == "prefill" else workload.output


def _unit_costs(
    hourly: float, pools: Sequence[Pool], served: Sequence[tuple[Workload, float]], is_job: bool
) -> dict[str, float | None]:
    for_prompts = min(sum((p.cost_per_hour or 0) * _prompts_share(p) for p in pools), hourly)
    inputs = sum(rate * load.input for load, rate in served if load.role != "decode")
    outputs = sum(rate * load.output for load, rate in served if load.role != "prefill")

    def per(count: float, dollars: float, a_second: float) -> float | None:
        return dollars * count / (a_second * HOUR) if a_second else None

    return {
        "cost_per_month": None if is_job else hourly * HOURS_A_MONTH,
        "cost_per_thousand_requests": per(KILO, hourly, sum(rate for _, rate in served)),
        "cost_per_million_input_tokens": per(MILLION, for_prompts, inputs),
        "cost_per_million_output_tokens": per(MILLION, hourly - for_prompts, outputs),
    }


def _prompts_share(pool: Pool) -> float:
    """Of the pool's time at full load: all but what a slot spends in steps that write tokens."""
    if pool.role != "both":
        return float(pool.role == "prefill")
    writing = pool.workload.output * ((pool.tpot_ms or 0) - pool.time_ms.get("prompts", 0))
    cycle = pool.dp * pool.batch / pool.requests_per_s_per_replica
    return max(1 - writing * MILLISECOND / cycle, 0.0)
