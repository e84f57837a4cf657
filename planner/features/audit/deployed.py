"""What the pools cost and carry as they are."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from planner.features.audit.answer import Observed
from planner.features.audit.findings import findings_of
from planner.features.audit.running import Running
from planner.features.audit.services import Service
from planner.physics.datasheet import Datasheet
from planner.solve.costing import costed
from planner.spec.plan import Costed, Plan, Pool, capacity
from planner.spec.question import Question
from planner.spec.units import MILLISECOND

_READABLE_SPEED = 20.0


def deployed(
    services: Sequence[Service],
    questions: Sequence[Sequence[Question]],
    timing: Datasheet,
    observed: Observed | None,
) -> dict[str, Any]:
    each = [own.pools(asked[1:], timing) for own, asked in zip(services, questions, strict=True)]
    offers = tuple(
        {o.gpu.key: o.in_any_count() for asked in questions for o in asked[0].offers}.values()
    )
    wholes = [own[0].model_copy(update={"offers": offers}) for own in questions]
    plan = costed(wholes, [pool for own in each for pool in own], {}, "feasible")
    running = [own for service in services for own in service.running]
    asked = [question for own in questions for question in own[1:]]
    parts = list(zip(running, plan.pools, asked, strict=True))
    speed = _held_speed(parts, timing, observed)
    held: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for own, pool, question in parts:
        held[pool.service][pool.role] += own.capacity(question, timing, speed)[0] * pool.gpus
    findings = (f for at, own in enumerate(parts) for f in findings_of(at, *own, timing, speed))
    warnings = (text for own, pool, _ in parts for text in (*own.warnings, *_misfits(own, pool)))
    return _with_idle(plan, running) | {
        "services": plan.services,
        "max_rate": sum(capacity(own) for own in each if all(pool.fits for pool in own)),
        "held_speed": speed,
        "held_rate": sum(min(roles.values()) for roles in held.values()),
        "findings": tuple(findings),
        "unknown_flags": tuple(dict.fromkeys(f for own in running for f in own.arguments.unknown)),
        "warnings": tuple(dict.fromkeys(warnings)),
    }


def _held_speed(
    parts: Sequence[tuple[Running, Pool, Question]], timing: Datasheet, observed: Observed | None
) -> float:
    """The target; or else a readable speed, unless the users get less or it is out of reach."""
    if target := parts[0][2].service.targets.speed:
        return target
    tpot_ms = observed and observed.tpot_ms
    speed = min(1 / (tpot_ms * MILLISECOND), _READABLE_SPEED) if tpot_ms else _READABLE_SPEED
    slow = (pool for own, pool, asked in parts if not own.capacity(asked, timing, speed)[0])
    return min([speed, *(pool.speed for pool in slow if pool.speed and pool.fits)])


def _misfits(running: Running, pool: Pool) -> Iterator[str]:
    request = f"request of {pool.workload.longest:,} tokens"
    if not pool.fits:
        yield f"On {pool.gpu_title}, no {request} fits beside the weights. Check --gpu, --weights."
    if pool.workload.longest > (running.max_length or math.inf):
        yield f"Its context limit is {running.max_length:,}, so it would refuse a {request}."


def _with_idle(plan: Plan, running: Sequence[Running]) -> dict[str, Any]:
    """GPUs that are held are paid for."""
    idle = [own.idle_gpus * own.replicas for own in running]
    paid = sum(count * (pool.price or 0) for count, pool in zip(idle, plan.pools, strict=True))
    figures = {name: getattr(plan, name) for name in Costed.model_fields}
    for name in figures if paid and plan.cost_per_hour else ():
        if name.startswith("cost_per_") and figures[name]:
            figures[name] *= 1 + paid / (plan.cost_per_hour or 1)
    return figures | {"gpus": (plan.gpus or 0) + sum(idle), "idle_gpus": sum(idle)}
