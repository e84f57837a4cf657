"""What a page shows with a plan: the frontier of its question, or the replay that sized it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import planner
from planner.question.demand import log_of
from planner.question.options import PLAN
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.plan import Frontier, Plan
from planner.spec.replay import Replay
from planner.spec.traffic import Traffic


class Backdrop(NamedTuple):
    frontier: Frontier | None = None
    replay: Replay | None = None


def backdrop_of(
    plan: Plan, model: Reference, options: Mapping[str, Any], progress: Progress | None = None
) -> Backdrop:
    """`model` and `options` are those that `plan` was given."""
    service, *others = plan.services
    if plan.tail:
        return Backdrop(replay=planner.replay(plan, progress=progress))
    if service.workload.role == "prefill" or others:
        return Backdrop()
    same = {name: value for name, value in options.items() if name in PLAN}
    same |= _demand(plan.max_rate, service.traffic) if plan.max_rate else {}
    found = {"users": plan.max_users, "people": plan.max_people, "speed": plan.max_speed}
    same |= {name: most for name, most in found.items() if most}
    return Backdrop(frontier=planner.frontier(model, progress=progress, **same))


def _demand(rate: float, traffic: Traffic | None) -> dict[str, float]:
    """The option that asks for this rate."""
    if traffic and traffic.trace:
        return {"scale": rate / log_of(traffic).rate}
    return {"rate": rate}
