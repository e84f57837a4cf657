"""The figures of one row within a budget: the plan that `plan` gives, or what stands in its way."""

from typing import Any

from planner.features.capacity.sizing import layout_figures, most_served, why_none
from planner.physics.operators import Timing
from planner.report.words import dollars
from planner.solve.explain.answer import best_evidence_of_ties
from planner.solve.presolve.service import NoLayoutError
from planner.solve.searches import maximized, with_target
from planner.solve.solver import Solver
from planner.spec.plan import Plan
from planner.spec.question import Question


def figures(question: Question, timing: Timing) -> dict[str, Any]:
    """With no demand, a row is the most that the budget serves."""
    has_demand = question.service.targets.has_traffic
    least = question if has_demand else with_target(question, "users", None)
    try:
        solver = Solver([least], timing)
    except NoLayoutError:
        return why_none(least, timing)
    if not has_demand and solver.has_plan():
        solver, users = maximized(question, "users", timing)
        assert users is not None
        found = most_served(solver, question, users)
        return found | _of(_plan(Solver([with_target(question, "users", users)], timing)))
    if has_demand and (plan := _plan(solver)):
        return {"status": "serves", "fits": True} | _of(plan)
    unlimited = solver.for_question(least.with_targets(budget=None))
    if plan := _plan(unlimited):
        reason = f"costs {dollars(plan.cost_per_month or 0)} a month"
        return {"status": "over_budget", "fits": True, "reason": reason} | _of(plan)
    return why_none(unlimited.question, timing, unlimited)


def _plan(solver: Solver) -> Plan | None:
    return best_evidence_of_ties(solver, solver.answer())


def _of(plan: Plan | None) -> dict[str, Any]:
    assert plan is not None
    bill = {"cost_per_month": plan.cost_per_month, "rentals": plan.rentals}
    return layout_figures(plan) | bill | {"gpu": plan.lead.gpu, "gpu_title": plan.lead.gpu_title}
