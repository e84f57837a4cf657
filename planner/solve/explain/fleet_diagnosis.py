"""Why a fleet has no plan: a service that has none alone, or services that cannot share."""

from collections.abc import Sequence
from itertools import chain

from planner.solve.cpsat import OutOfTimeError
from planner.solve.explain.diagnosis import diagnose
from planner.solve.limits import SHARED
from planner.solve.solver import Solver
from planner.spec.plan import Plan, Relaxation

_MOST_DIAGNOSED = 10


def diagnose_fleet(solver: Solver) -> Plan:
    everyone, free = range(len(solver.questions)), solver.limits.without(SHARED)
    rivals = [i for i in everyone if not solver.of_services([i]).has_plan(free)]
    if rivals:
        plan = _alone(solver, rivals)
    else:
        rivals = _needed(solver, [], everyone)
        # The limits that make room for these services may not be enough for all of them.
        plan = diagnose(solver, among=solver.of_services(rivals))
    services = tuple(question.service for question in solver.questions)
    names = tuple(services[i].name for i in rivals)
    return plan.model_copy(update={"services": services, "conflicting_services": names})


def _alone(solver: Solver, hopeless: Sequence[int]) -> Plan:
    """Of services that have no plan even with nothing shared. Each gets advice of its own."""
    plans = [_without_shared(solver, service) for service in hopeless[:_MOST_DIAGNOSED]]
    reasons = (f'"{plan.services[0].name}" has none even alone: {plan.reason}' for plan in plans)
    changes: dict[str, object] = {"reason": " ".join(reasons)}
    if len(plans) > 1:
        remedies = [
            [r for r in p.relaxations if r.value][:1] or p.combined_relaxation for p in plans
        ]
        changes |= {"relaxations": (), "combined_relaxation": tuple(chain(*remedies))}
        changes["conflict"] = tuple(dict.fromkeys(name for p in plans for name in p.conflict))
    return plans[0].model_copy(update=changes)


def _without_shared(solver: Solver, service: int) -> Plan:
    alone = Solver([solver.questions[service]], solver.timing)
    alone.limits = alone.limits.without(SHARED)
    plan = diagnose(alone)

    def as_key(own: Relaxation) -> Relaxation:
        if not own.advice or own.constraint == "bandwidth":
            return own
        advice = f'{own.option} = {own.value:.15g} in service "{plan.services[0].name}"'
        return own.model_copy(update={"advice": advice, "option": None})

    fields = ("relaxations", "combined_relaxation")
    return plan.model_copy(
        update={name: tuple(map(as_key, getattr(plan, name))) for name in fields}
    )


def _needed(solver: Solver, kept: list[int], tried: Sequence[int]) -> list[int]:
    """A least part of `tried` that has no plan beside `kept`, by halving (QuickXplain)."""
    if kept and _has_no_plan(solver, kept):
        return []
    if len(tried) == 1:
        return list(tried)
    first, second = list(tried[: len(tried) // 2]), list(tried[len(tried) // 2 :])
    of_second = _needed(solver, kept + first, second)
    return _needed(solver, kept + of_second, first) + of_second


def _has_no_plan(solver: Solver, services: list[int]) -> bool:
    try:
        return not solver.of_services(sorted(services)).has_plan(solver.limits)
    except OutOfTimeError:
        # The set is then larger than it need be, and still has no plan.
        return False
