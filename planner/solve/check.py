"""The independent check: a pool re-evaluated by the exact equations, apart from the solver."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planner import engines
from planner.engines.memory import budget_of
from planner.physics.arrays import FloatArray, one
from planner.physics.budget import CacheLoad
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.people import People
from planner.physics.prefix_cache import serve_cached
from planner.physics.queueing import waiting_time
from planner.physics.serving import kv_transfer_time, receiving_delay
from planner.physics.uncertainty import Margins
from planner.solve.evaluate.confidence import margins_for
from planner.solve.evaluate.estimate import estimate
from planner.solve.limits import Arrivals, Limits
from planner.solve.space import requests_on
from planner.solve.tested import untested_in
from planner.spec.choices import Constraint, Role
from planner.spec.deployment import Deployment, Replica
from planner.spec.plan import Plan
from planner.spec.pool import Assured, Machine, Pool, Rental, rate_of_people, rate_of_users
from planner.spec.question import Question
from planner.spec.service import ServiceSummary
from planner.spec.units import HOUR, MAX_GPUS, MILLISECOND

_SLACK = 1 + 1e-6


class Sizing(NamedTuple):
    """The replicas that serve `share` of a service's demand, and the spares beside them."""

    replicas: int
    spares: int = 0
    share: float = 1.0


def evaluate(
    question: Question, deployment: Deployment, sizing: Sizing, load: Arrivals, timing: Timing
) -> Pool:
    """The figures of a pool while its spares are down. `load` is that of the whole service."""
    layouts = Layouts.of(question.model, [question.offer_of(deployment).gpu], [deployment])
    if refusal := engines.first_refusal(layouts, question.service.workload.role):
        raise RuntimeError(f"the solver chose a layout that would not start: {refusal}")
    return pool_of(question, deployment, sizing, load, timing)


def pool_of(
    question: Question,
    deployment: Deployment,
    sizing: Sizing,
    load: Arrivals,
    timing: Timing,
    memory_fraction: float | None = None,
) -> Pool:
    """The figures of a pool, whether or not its engine is known to start it."""
    offer = question.offer_of(deployment)
    workload = question.service.workload
    layouts = Layouts.of(question.model, [offer.gpu], [deployment])
    requests = requests_on(layouts, question)
    replica = estimate(
        *(question.model, offer.gpu, deployment, workload, timing),
        accepted=one(requests.accepted),
        transfers_kv=requests.transfers_kv,
        memory_fraction=memory_fraction,
    )

    # The pools of a phase share one queue, so each waits as if it served the whole demand.
    ranks = sizing.replicas / sizing.share * deployment.dp

    def waiting_ms(margin: Margins) -> float:
        if not (load and replica.ttft_ms):
            return 0.0
        cycle = deployment.dp * deployment.batch / replica.requests_per_s_per_replica * margin.cycle
        rate = load.rate(cycle) if isinstance(load, People) else load
        prefill = replica.prefill_ms * MILLISECOND * margin.of_prefill(workload.role)
        queue = ranks, deployment.batch, deployment.pp, prefill, cycle
        return one(waiting_time(rate, *queue)) / MILLISECOND

    waiting, margin = waiting_ms(Margins()), margins_for(question, layouts, timing)
    reply_ms = None
    if isinstance(load, People):
        cycles = _cycles(question, deployment, layouts, timing) * margin.cycle
        most = np.array([deployment.batch])
        reply = load.cycle_on(np.array([ranks]), most, lambda batch: cycles[batch - 1])
        reply_ms = one(reply) / MILLISECOND
    replicas = sizing.replicas + sizing.spares
    return Pool(
        **dict(replica) | _later(replica, waiting),
        service=question.service.name,
        replicas=replicas,
        spare_replicas=sizing.spares,
        share=sizing.share,
        gpus=replicas * replica.gpus_per_replica,
        price=offer.price,
        waiting_ms=waiting,
        reply_ms=reply_ms,
        untested=untested_in(layouts, workload.role, workload.input),
        handover_ms=one(kv_transfer_time(timing(layouts), workload.input)) / MILLISECOND
        if requests.transfers_kv
        else 0.0,
        assured=Assured(
            tpot_ms=replica.tpot_ms and replica.tpot_ms * one(margin.tpot),
            ttft_ms=replica.ttft_ms and replica.ttft_ms * one(margin.ttft) + waiting_ms(margin),
            requests_per_s_per_replica=replica.requests_per_s_per_replica / one(margin.cycle),
        ),
    )


def _cycles(question: Question, pool: Deployment, layout: Layouts, timing: Timing) -> FloatArray:
    """At each batch from 1 to the pool's."""
    workload, rows = question.service.workload, np.zeros(pool.batch, dtype=np.int64)
    memory = budget_of(layout, CacheLoad.of(workload, pool.cache_split)).take(rows)
    layouts, batches = layout.take(rows), np.arange(1.0, pool.batch + 1)
    requests = requests_on(layouts, question)
    return np.asarray(serve_cached(timing(layouts), requests, workload, memory, batches)[0].cycle)


def limits_on(role: Role, limits: Limits, pools: Sequence[Pool]) -> Limits:
    """Those of one of a service's `pools`. For prefill, a closed demand is the rate at which the
    decode pools end its replies."""
    if role != "prefill" or not limits.is_closed:
        return limits
    rate = rate_of_users(limits.users or 0, pools)
    if limits.people:
        rate = rate_of_people(limits.people, pools, limits.think_time)
    return replace(limits, rate=rate, users=None, people=None)


def joined(pools: Sequence[Pool]) -> tuple[Pool, ...]:
    """One service's pools. If it is disaggregated, the whole TTFT is put on the prefill pools."""
    decoders = [pool for pool in pools if pool.role == "decode" and pool.ttft_ms]
    if not decoders:
        return tuple(pools)

    def with_whole_ttft(pool: Pool) -> Pool:
        def receiving(decoder: Pool) -> tuple[float, float]:
            """What a decode pool adds to the TTFT, and the KV transfer's part of that."""
            received = one(receiving_delay(pool.handover_ms, decoder.handover_ms))
            return (decoder.assured.ttft_ms or 0) - decoder.handover_ms + received, received

        last = max(decoders, key=receiving)
        sure, received = receiving(last)
        transfer = pool.time_ms["handover"] + received
        assured = pool.assured.model_copy(update={"ttft_ms": (pool.assured.ttft_ms or 0) + sure})
        changes = _later(pool, last.waiting_ms + received) | {
            "waiting_ms": pool.waiting_ms + last.waiting_ms,
            "handover_ms": transfer,
            "time_ms": pool.time_ms | {"handover": transfer},
        }
        return pool.model_copy(update=changes | {"assured": assured})

    def without_ttft(pool: Pool) -> Pool:
        ranges = {name: ends for name, ends in pool.ranges.items() if name != "ttft_ms"}
        assured = pool.assured.model_copy(update={"ttft_ms": None})
        changes = {"ttft_ms": None, "handover_ms": 0.0, "ranges": ranges, "assured": assured}
        return pool.model_copy(update=changes)

    return tuple(
        with_whole_ttft(pool) if pool.role == "prefill" else without_ttft(pool) for pool in pools
    )


def broken(pool: Pool, limits: Limits) -> tuple[Constraint, ...]:
    """The constraints that the pool breaks by itself."""
    as_whole = (pool.replicas - pool.spare_replicas) / pool.share
    capacity = as_whole * pool.assured.requests_per_s_per_replica * (1 - limits.headroom)
    concurrency, held = as_whole * pool.dp * pool.batch, pool.memory
    rate = limits.rate or 0
    if limits.people:
        latency = pool.dp * pool.batch / pool.assured.requests_per_s_per_replica
        rate = limits.people / (latency + limits.think_time)
    breaks: dict[Constraint, bool] = {
        "memory": limits.memory and _over(max(held.used_gib, held.loading_gib), held.total_gib),
        "speed": _over((pool.assured.tpot_ms or 0) * MILLISECOND, limits.tpot),
        "first_token": _over((pool.assured.ttft_ms or 0) * MILLISECOND, limits.ttft),
        "bandwidth": _over(max(pool.link_load.values()), limits.link_load),
        "demand": _over(rate, capacity) or _over(limits.users or 0, concurrency),
    }
    return tuple(name for name, is_broken in breaks.items() if is_broken)


def broken_by_plan(plan: Plan, limits: Mapping[str, Limits]) -> tuple[Constraint, ...]:
    """The constraints that a plan breaks. `limits` are by service, each with the shared ones."""
    shared = next(iter(limits.values()))
    names: list[Constraint] = []
    for pool in plan.pools:
        pools = [other for other in plan.pools if other.service == pool.service]
        names += broken(pool, limits_on(pool.role, limits[pool.service], pools))
    shares: dict[tuple[str, str], float] = defaultdict(float)
    taken: Counter[str] = Counter()
    for pool in plan.pools:
        shares[pool.service, pool.role] += pool.share
        taken[pool.gpu] += pool.gpus
    paid = {gpu: sum(r.gpus * r.count for r in plan.rentals if r.gpu == gpu) for gpu in taken}
    served = {service for service, _ in shares} == limits.keys()
    breaks: dict[Constraint, bool] = {
        "demand": not served
        or any(_over(1, share) for share in shares.values())
        or _over((plan.hours or 0) * HOUR, shared.deadline),
        "stock": taken.total() > (shared.max_gpus or math.inf)
        or any(max(n, paid[gpu]) > shared.stock.get(gpu, math.inf) for gpu, n in taken.items())
        or not _rentals_hold_pools(plan)
        or not all(_survives(pool, plan, limits[pool.service].spares) for pool in plan.pools),
        "budget": _over(plan.cost_per_hour or 0, shared.budget),
        "power": _over(plan.power_kw or 0, shared.power_kw),
    }
    return tuple(dict.fromkeys([*names, *(name for name, is_so in breaks.items() if is_so)]))


def _dealt(pool: Pool) -> Counter[Machine]:
    """The replicas on each of its machines, for a pool with spares."""
    return Counter(itertools.islice(itertools.cycle(pool.machines), pool.replicas))


def _survives(pool: Pool, plan: Plan, lost: int) -> bool:
    """Whether its spares make up for its fullest machines, or for as many whole replicas."""
    if pool.machines:
        return sum(count for _, count in _dealt(pool).most_common(lost)) <= pool.spare_replicas
    largest = max((r.gpus for r in plan.rentals if r.gpu_key == pool.gpu_key), default=1)
    spans = pool.needs_fabric and pool.gpus_per_replica > largest
    return not lost or (spans and pool.spare_replicas >= lost)


def as_survived(plan: Plan, service: ServiceSummary) -> ServiceSummary:
    """The service without its `spares` if they stand in for replicas and not for machines, as in
    a plan that was edited or saved by an earlier release."""
    pools = [pool for pool in plan.pools if pool.service == service.name]
    if all(_survives(pool, plan, service.targets.spares) for pool in pools):
        return service
    return service.model_copy(update={"targets": service.targets.model_copy(update={"spares": 0})})


def _left_of(line: Rental, pools: Sequence[Pool]) -> float:
    """The GPUs of a line of the bill beside the machines of pools with spares. It is below 0 if
    the line does not hold those."""
    load: Counter[int] = Counter()
    for pool in (pool for pool in pools if pool.gpu_key == line.gpu_key):
        for machine, replicas in _dealt(pool).items():
            if machine.kind == line.kind:
                load[machine.number] += replicas * pool.gpus_per_replica
                if pool.needs_fabric and not line.fabric:
                    return -1
    if not line.is_instance:
        return line.count - load.total()
    return -1 if max(load.values(), default=0) > line.gpus else (line.count - len(load)) * line.gpus


def _rentals_hold_pools(plan: Plan) -> bool:
    """Packs the pools into the rented machines: the largest block first, in the largest machine."""
    for key in {rental.gpu_key for rental in plan.rentals}:
        blocks: list[tuple[float, int]] = []
        in_one_machine: Counter[str] = Counter()
        for pool in (pool for pool in plan.pools if pool.gpu_key == key and not pool.machines):
            roles = {other.role for other in plan.pools if other.service == pool.service}
            if pool.needs_fabric:
                blocks.append((math.inf, pool.gpus))
            elif len(roles) > 1:
                in_one_machine[pool.service] += pool.gpus
            else:
                blocks.append((pool.gpus_per_replica, pool.gpus))
        blocks += [(gpus, gpus) for gpus in in_one_machine.values()]
        rooms = [
            [
                math.inf if r.fabric else r.gpus if r.is_instance else MAX_GPUS,
                _left_of(r, plan.pools),
            ]
            for r in plan.rentals
            if r.gpu_key == key
        ]
        kinds = {m.kind for pool in plan.pools if pool.gpu_key == key for m in pool.machines}
        if min(left for _, left in rooms) < 0 or kinds - {r.kind for r in plan.rentals}:
            return False
        for size, gpus in sorted(blocks, reverse=True):
            for room in sorted((room for room in rooms if room[0] >= size), reverse=True):
                taken = min(room[1], gpus)
                room[1], gpus = room[1] - taken, gpus - int(taken)
            if gpus:
                return False
    return True


def _later(replica: Replica, ms: float) -> dict[str, object]:
    """The fields to update if the TTFT is `ms` longer."""
    if not replica.ttft_ms:
        return {}
    low, high = (end * (1 + ms / replica.ttft_ms) for end in replica.ranges["ttft_ms"])
    return {"ttft_ms": replica.ttft_ms + ms, "ranges": replica.ranges | {"ttft_ms": (low, high)}}


def _over(value: float, limit: float | None) -> bool:
    return limit is not None and value > limit * _SLACK
