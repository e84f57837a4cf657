"""With no demand: the plans from the lowest bill to the lowest cost per token."""

from dataclasses import replace

from planner.solve.limits import SLACK
from planner.solve.solver import Solver
from planner.spec.plan import Plan, Rung
from planner.spec.pool import Costed, capacity
from planner.spec.scenario import USUAL_ERROR

_MOST_BETWEEN = 2
# Budgets to try, as shares of the way from the lowest bill to the plan's on a logarithmic scale.
_BUDGETS = (2 / 3, 1 / 3, 0.999)


def ladder(solver: Solver, lowest: Plan, plan: Plan) -> tuple[Rung, ...]:
    """Its last row is the plan, and a row between is the answer under some smaller budget."""
    least, most = _bill(lowest), _bill(plan)
    if not (least * SLACK < most and plan.cost * SLACK < lowest.cost):
        return (_rung(plan),)
    rows = [lowest, plan]
    for share in _BUDGETS:
        if len(rows) - 2 == _MOST_BETWEEN or plan.cost > lowest.cost * (1 - USUAL_ERROR) ** 2:
            break
        budget = least ** (1 - share) * most**share
        row = solver.plan(replace(solver.limits, budget=budget))
        if row and all(_are_steps(*sorted((row, other), key=_bill)) for other in rows):
            rows.append(row)
    return tuple(map(_rung, sorted(rows, key=_bill)))


def _are_steps(lower: Plan, higher: Plan) -> bool:
    return _bill(lower) < _bill(higher) and higher.cost <= lower.cost * (1 - USUAL_ERROR)


def _bill(plan: Plan) -> float:
    """A GPU with no price counts as a dollar an hour."""
    return (plan.gpus or 0) if plan.cost_per_hour is None else plan.cost_per_hour


def _rung(plan: Plan) -> Rung:
    figures = {name: getattr(plan, name) for name in Costed.model_fields}
    return Rung(**figures, rate=capacity(plan.pools))
