"""Which plan to give when there is no demand to size for.

The least cost per token often takes hundreds of GPUs for its last percent. So the plan is the
lowest bill whose cost per token is near the least.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from planner.solve import objectives
from planner.solve.limits import ANY, SLACK, Limits, Only
from planner.solve.problem import Allocation, Presolve
from planner.spec.scenario import USUAL_ERROR

if TYPE_CHECKING:
    from planner.solve.solver import Solver

RENTABLE_GPUS = 72
"""One NVLink rack, the most that is rented as a unit."""

NEGLIGIBLE = 0.03
"""A saving per token that is not worth a higher bill."""


def lowest_bill_near_best(
    solver: "Solver",
    best: Allocation,
    limits: Limits,
    only: Only,
    within: float | None,
    presolve: Presolve,
) -> Allocation:
    """`best` has the least cost per token. Unless the user gave --within, the plan also keeps to a
    rack wherever one meets the SLOs."""
    question = solver.question
    keeps_it_small = within is None and question.keeps_it_small
    tolerance = USUAL_ERROR if keeps_it_small else question.within if within is None else within

    def lowest_bill_at(limits: Limits, known: Allocation, dollars: float) -> Allocation:
        """The lowest bill at which a request costs at most `dollars`; `known` is one such plan."""
        problem, columns = solver.presolved(replace(limits, budget=known.cost), only, presolve)
        found = objectives.min_bill_within(problem, columns, dollars)
        if found is None or found.cost * SLACK >= known.cost:
            return known
        return solver.optimum(replace(limits, budget=found.cost), only, presolve) or found

    def near(best: Allocation, limits: Limits) -> Allocation:
        if not (tolerance and best.cost):
            return best
        lowest, threshold = (
            lowest_bill(solver, limits, only, presolve) or best,
            best.per_request * (1 + tolerance),
        )
        if lowest.per_request <= threshold * SLACK:
            return lowest
        # A higher bill than the lowest must buy a clearly cheaper token.
        clearly_cheaper = lowest.per_request * (1 - min(tolerance, USUAL_ERROR))
        found = lowest_bill_at(limits, best, min(threshold, clearly_cheaper))
        # A plan that only just gets under the threshold gives way to a lower bill just over it.
        relaxed = min(found.per_request * (1 + NEGLIGIBLE), clearly_cheaper)
        if keeps_it_small and relaxed > threshold:
            return lowest_bill_at(limits, found, relaxed)
        return found

    found = near(best, limits)
    if keeps_it_small and found.gpus > RENTABLE_GPUS:
        # Within the same bill: fewer GPUs of a more expensive type would be no easier to rent.
        in_a_rack = replace(limits, max_gpus=RENTABLE_GPUS, budget=found.cost)
        if best_in_a_rack := solver.optimum(in_a_rack, only, presolve):
            return near(best_in_a_rack, in_a_rack)
    return found


def lowest_bill(
    solver: "Solver", limits: Limits, only: Only = ANY, presolve: Presolve = "cost bounds"
) -> Allocation | None:
    """Of the plans with the lowest bill, the cheapest per token."""
    problem, columns = solver.presolved(limits, only, presolve)
    found = objectives.min_bill(problem, objectives.single_replicas(columns), ties=False)
    return found and solver.optimum(replace(limits, budget=found.cost), only, presolve)


def fewest_gpus(solver: "Solver", limits: Limits) -> Allocation | None:
    """Of the plans on the fewest GPUs with the lowest bill, the cheapest per token."""
    problem, columns = solver.presolved(limits)
    found = objectives.min_gpus(problem, objectives.single_replicas(columns))
    return found and solver.optimum(replace(limits, max_gpus=found.gpus, budget=found.cost))
