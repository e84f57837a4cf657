"""Why a fleet has no plan: a service that has none alone, or services that cannot share."""

from collections.abc import Sequence

from planner.solve.cpsat import OutOfTimeError
from planner.solve.diagnosis import diagnose
from planner.solve.solver import Solver
from planner.spec.plan import Plan


def diagnose_fleet(solver: Solver) -> Plan:
    everyone = range(len(solver.questions))
    hopeless = [i for i in everyone if not solver.of_services([i]).has_plan(solver.limits)]
    if hopeless:
        question = solver.questions[hopeless[0]]
        plan = diagnose(Solver([question], solver.timing))
        others = [solver.questions[i].service.name for i in hopeless[1:]]
        reason = f'service "{question.service.name}" has none even alone: {plan.reason}'
        reason += f" Nor {'has' if len(others) == 1 else 'have'} {', '.join(others)}." * bool(
            others
        )
        changes: dict[str, object] = {"reason": reason}
        rivals = hopeless
    else:
        rivals = _needed(solver, [], list(everyone))
        # The limits that make room for these services may not be enough for all of them.
        plan = diagnose(solver, among=solver.of_services(rivals))
        changes = {}
    changes["services"] = tuple(question.service for question in solver.questions)
    changes["conflicting_services"] = tuple(solver.questions[i].service.name for i in rivals)
    return plan.model_copy(update=changes)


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
