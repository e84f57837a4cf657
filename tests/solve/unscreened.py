"""The model with the screen off: a column for every layout, batch and count of replicas."""

import numpy as np

from planner.physics.datasheet import Datasheet
from planner.solve import check
from planner.solve.columns import joined, replicas_for_demand, whole_pools
from planner.solve.evaluate.costing import costed
from planner.solve.model import Model, Problem
from planner.solve.presolve.candidates import points_of, spans_of
from planner.solve.solver import Solver

# A queue that never ends cannot be a coefficient. This is far over any limit.
ENDLESS = 1e3


def model_of(solver, replicas):
    limits, tables = solver.limits, []
    for phase in solver.services[0].phases:
        candidates, rows = phase.tree.candidates, np.arange(len(phase.layouts))
        spans, _ = points_of(spans_of(rows, np.ones_like(rows), candidates.batch_limit))
        points = candidates.at(spans["layout"], spans["first"], limits.rate or 0)
        points["spares"] = limits.spares
        if limits.has_demand:
            tables += [whole_pools(points, np.full(len(points), n)) for n in replicas]
        else:
            points["need"] = replicas_for_demand(limits, points)
            tables.append(points)
    columns = joined(*tables)
    columns["wait"] = np.minimum(columns["wait"], ENDLESS)
    return Model(Problem([solver.question.service.name], [limits], solver.question.offers), columns)


def cheapest(question, replicas):
    """Dollars an hour, and the constraints that the check finds broken; or None."""
    solver = Solver([question], Datasheet())
    model, (service,) = model_of(solver, replicas), solver.services
    if (solved := model.solve(model.cost, 60)) is None:
        return None
    pools = check.joined([service.phase_of(own).pool(own) for own in solved[0].pools[::-1]])
    plan = costed([question], pools, {}, "optimal")
    return solved[0].cost, check.broken_by_plan(plan, {question.service.name: solver.limits})
