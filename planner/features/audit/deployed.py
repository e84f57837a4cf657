"""What the pools cost and serve as they are deployed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from planner.features.audit.findings import findings_of
from planner.features.audit.keeping import held_speed
from planner.features.audit.loaded import Demand, Loaded
from planner.features.audit.running import Running
from planner.features.audit.services import Service
from planner.physics.datasheet import Datasheet
from planner.solve.evaluate.costing import costed
from planner.spec.plan import Plan
from planner.spec.pool import Costed, capacity
from planner.spec.question import Question


def loaded_pools(
    services: Sequence[Service],
    questions: Sequence[Sequence[Question]],
    timing: Datasheet,
    demand: Demand,
) -> tuple[Plan, list[list[Loaded]]]:
    """The whole deployment with its bill, and each service's pools."""
    each = [
        service.pools(asked[1:], timing) for service, asked in zip(services, questions, strict=True)
    ]
    offers = tuple(
        {o.gpu.key: o.in_any_count() for asked in questions for o in asked[0].offers}.values()
    )
    wholes = [whole.model_copy(update={"offers": offers}) for whole, *_ in questions]
    plan = costed(wholes, [pool for pools in each for pool in pools], {}, "feasible")
    billed = iter(plan.pools)
    return plan, [
        [
            Loaded(running, next(billed), question, timing, demand)
            for running, question in zip(service.running, asked[1:], strict=True)
        ]
        for service, asked in zip(services, questions, strict=True)
    ]


def deployed(plan: Plan, services: Sequence[Sequence[Loaded]]) -> dict[str, Any]:
    speeds = [held_speed(pools) for pools in services]
    parts = [
        (loaded, speed) for pools, speed in zip(services, speeds, strict=True) for loaded in pools
    ]
    running = [loaded.running for loaded, _ in parts]
    held: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for loaded, speed in parts:
        held[loaded.pool.service][loaded.pool.role] += (
            loaded.curve.most_at(speed)[0] * loaded.pool.replicas
        )
    each = [[loaded.pool for loaded in pools] for pools in services]
    warnings = (w for loaded, _ in parts for w in (*loaded.running.warnings, *_misfits(loaded)))
    return _with_idle(plan, running) | {
        "services": plan.services,
        "max_rate": sum(capacity(pools) for pools in each if all(pool.fits for pool in pools)),
        "held_speed": min(speeds),
        "held_rate": sum(min(roles.values()) for roles in held.values()),
        "findings": tuple(f for at, part in enumerate(parts) for f in findings_of(at, *part)),
        "unknown_flags": tuple(
            dict.fromkeys(f for pool in running for f in pool.arguments.unknown)
        ),
        "warnings": tuple(dict.fromkeys(warnings)),
    }


def _misfits(loaded: Loaded) -> Iterator[str]:
    running, pool = loaded.running, loaded.pool
    request = f"request of {pool.workload.longest:,} tokens"
    if not pool.fits:
        yield f"On {pool.gpu_title}, no {request} fits beside the weights. Check --gpu, --weights."
    if pool.workload.longest > (running.max_length or math.inf):
        yield f"Its context limit is {running.max_length:,}, so it would refuse a {request}."


def _with_idle(plan: Plan, running: Sequence[Running]) -> dict[str, Any]:
    """The bill, with GPUs that are reserved but idle added: they are paid for too."""
    idle = [pool.idle_gpus for pool in running]
    paid = sum(count * (pool.price or 0) for count, pool in zip(idle, plan.pools, strict=True))
    figures = {name: getattr(plan, name) for name in Costed.model_fields}
    for name in figures if paid and plan.cost_per_hour else ():
        if name.startswith("cost_per_") and figures[name]:
            figures[name] *= 1 + paid / (plan.cost_per_hour or 1)
    return figures | {"gpus": (plan.gpus or 0) + sum(idle), "idle_gpus": sum(idle)}
