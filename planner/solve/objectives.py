"""What CP-SAT minimises over the model: the bill, the cost per request, or the GPU count."""

from contextlib import suppress
from typing import Any

import numpy as np

from planner.physics.arrays import FloatArray
from planner.solve.columns import Columns, gpus_of, has_role, is_disaggregated
from planner.solve.cpsat import OutOfTimeError, Sum, plus
from planner.solve.limits import SLACK
from planner.solve.model import Model
from planner.solve.presolve import bounds
from planner.solve.problem import Allocation, Problem
from planner.solve.space import MAX_REPLICA_GPUS
from planner.spec.units import MAX_GPUS

_EFFORT_FOR_TIES = 0.05
# The smallest saving that the rounding of coefficients cannot fake.
_CHEAPER = 1 - 1e-7


def min_bill(problem: Problem, columns: Columns, **settings: Any) -> Allocation | None:
    """The fewest dollars an hour. Each column's replica count is already set."""
    columns = bounds.within_caps(problem, columns)
    if problem.presolve != "cost bounds" or not len(columns):
        return min_bill_below(problem, columns, None, **settings)
    # Solve on the most promising columns. Only those whose bound is below that bill can beat it.
    least = bounds.least_bill(problem, columns)
    ceiling = bounds.first_ceiling(least)
    found = min_bill_below(problem, columns.compress(least <= ceiling), None, **settings)
    is_settled = found and (settings.get("any_plan") or found.cost * SLACK <= ceiling)
    if is_settled or ceiling >= least.max():
        return found and found._replace(bound=float(least.min()))
    rivals = columns.compress(least <= found.cost * SLACK) if found else columns
    better = min_bill_below(problem, rivals, None, **settings)
    return better if better and (not found or better.cost <= found.cost) else found


def min_bill_below(
    problem: Problem, columns: Columns, below: float | None, *, ties: bool = True, **settings: Any
) -> Allocation | None:
    """The fewest dollars an hour, among the plans that cost less than `below`."""
    if (model := _model(problem, columns)) is None:
        return None
    if below is not None:
        model.program.add("cheaper", model.bill, "<=", below / SLACK if below else -1)
    if (solved := model.minimize(model.bill, needs_plan=below is None, **settings)) is None:
        return None
    found, solution = solved
    if not (ties and solution.proven) or settings.get("any_plan"):
        return found
    # Break ties in a second, time-limited solve.
    model.program.add("tied", model.bill, "<=", found.cost * SLACK)
    with suppress(OutOfTimeError):
        complexity = _complexity(problem, model, columns, disaggregation_gpus=MAX_GPUS)
        tied = model.minimize(complexity, effort=_EFFORT_FOR_TIES, hint=solution)
        if tied and tied[1].of(complexity) <= solution.of(complexity):
            return tied[0]._replace(bound=found.bound, proven=True)
    return found


def min_gpus(problem: Problem, columns: Columns) -> Allocation | None:
    """The cheapest of the plans on the fewest GPUs."""
    model = _model(problem, columns := bounds.within_caps(problem, columns))
    if model is None or (solved := model.minimize(model.gpus)) is None:
        return None
    is_small = bounds.least_total(columns, gpus_of(columns)) <= solved[0].gpus
    return min_bill(problem, columns.compress(is_small))


def min_cost_per_request(problem: Problem, columns: Columns) -> Allocation | None:
    """For one service with no demand. The result's `bound` is on the cost of a request."""
    if not len(columns := bounds.within_caps(problem, columns)):
        return None
    least = bounds.least_per_request(problem, columns)
    # With no stock and no owned GPUs, some plan reaches the lower bound.
    found = _simplest_at(problem, columns, least, float(least.min()))
    if found and (problem.presolve == "cost bounds" or _is_unbeaten(problem, columns, found)):
        return found
    if (known := found or min_bill(problem, single_replicas(columns), any_plan=True)) is None:
        return None
    best, proven = _dinkelbach(problem, columns, least, known)
    found = _simplest_at(problem, columns, least, best.per_request) if proven else None
    return found or best._replace(bound=float(least.min()), proven=False)


def min_bill_within(problem: Problem, columns: Columns, dollars: float) -> Allocation | None:
    """The fewest dollars an hour at which a request costs no more than `dollars`."""
    columns = bounds.within_caps(problem, columns)
    least = bounds.least_per_request_unrounded(problem, columns)
    if (model := _model(problem, _may_reach(problem, columns, least, dollars))) is None:
        return None
    model.limit_cost_per_request(dollars)
    solved = model.minimize(model.bill)
    return solved and solved[0]


def single_replicas(columns: Columns) -> Columns:
    """With one replica wherever the count was left to the model: the least that a pool can be."""
    columns = columns.copy()
    columns["replicas"] = np.maximum(columns["replicas"], 1)
    return columns


def _is_unbeaten(problem: Problem, columns: Columns, found: Allocation) -> bool:
    """Whether CP-SAT proves that no plan has a lower cost per request."""
    model = Model(problem, columns)
    model.limit_cost_per_request(found.per_request * _CHEAPER)
    with suppress(OutOfTimeError):
        return not found.cost or model.minimize(model.bill, any_plan=True) is None
    return False


def _dinkelbach(
    problem: Problem, columns: Columns, least: FloatArray, known: Allocation
) -> tuple[Allocation, bool]:
    """The least cost per request, and whether it is proven, by Dinkelbach's method: minimise
    bill − known cost × throughput, until that finds nothing cheaper.

    Each phase in turn is taken to be the slower one. A variable for the lesser throughput would do
    for both, but CP-SAT can take minutes to step through its values.
    """
    slower_phases, proven = [0, 1] if is_disaggregated(columns).any() else [0], True
    while slower_phases and known.cost:
        dollars = known.per_request
        model = Model(problem, _may_reach(problem, columns, least, dollars))
        throughputs = model.throughputs()
        slow, fast = throughputs[slower_phases[0]], throughputs[1 - slower_phases[0]]
        model.program.add("slower", plus(slow, fast, times=(1, -SLACK)), "<=", 0)
        try:
            solved = model.minimize(plus(model.bill, slow, times=(1, -dollars)))
        except OutOfTimeError:
            return known, False
        if solved and solved[0].per_request * SLACK < dollars:
            known = solved[0]
        else:
            proven &= solved is None or solved[0].proven
            slower_phases.pop(0)
    return known, proven


def _simplest_at(
    problem: Problem, columns: Columns, least: FloatArray, dollars: float
) -> Allocation | None:
    """Of the plans at which a request costs no more than `dollars`, the simplest."""
    columns = _may_reach(problem, columns, least, dollars)
    if np.isinf(dollars) or (model := _model(problem, columns)) is None:
        return None
    model.limit_cost_per_request(dollars)
    solved = model.minimize(_complexity(problem, model, columns, disaggregation_gpus=1 / 2))
    return solved and solved[0]._replace(bound=dollars, proven=True)


def _complexity(
    problem: Problem, model: Model, columns: Columns, disaggregation_gpus: float
) -> Sum:
    """The tie-breaker: the GPU count, and then the size of a replica. Disaggregation is more to
    operate, and counts as `disaggregation_gpus` more GPUs."""
    if len(problem.services) > 1:
        return model.gpus
    per_gpu = 4 * MAX_REPLICA_GPUS
    is_second_pool = has_role(columns, "decode") & is_disaggregated(columns)
    pools = model.per_pool(
        (columns["size"] + is_second_pool * per_gpu * disaggregation_gpus).tolist()
    )
    return plus(model.gpus, pools, times=(per_gpu, 1))


def _may_reach(problem: Problem, columns: Columns, least: FloatArray, dollars: float) -> Columns:
    if problem.presolve == "cost bounds":
        return columns.compress(least <= dollars * SLACK)
    return columns


def _model(problem: Problem, columns: Columns) -> Model | None:
    """None if some service has no column, and so there is no plan."""
    has_all = len(np.unique(columns["service"])) == len(problem.services)
    return Model(problem, columns) if has_all else None
