"""The cheapest plan when one phase may be shared among several GPU types.

The model gets a relaxation (see `presolve/mixing.py`). If its optimum misses the TTFT, the
relaxation is tightened and solved again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from planner.solve.columns import Columns, numbered_by_service
from planner.solve.cpsat import OutOfTimeError
from planner.solve.limits import SLACK, Only
from planner.solve.objectives import min_bill_below
from planner.solve.presolve import bounds
from planner.solve.presolve.mixing import FIRST_CUTS, cuts_for, with_shares
from planner.solve.presolve.service import Service
from planner.solve.problem import Allocation, Problem
from planner.spec.question import Question

MIXING_SERVICES = 3
"""How many of a fleet's services may mix GPU types. Each one more makes the proof much longer."""

_REFINEMENTS = 4


def mixing_counts(questions: Sequence[Question], problem: Problem) -> list[int]:
    """How many services to let mix, in turn. It is infeasible only if every count fails."""
    first, count = questions[0], len(questions)
    if not (first.mixes and problem.has_demand) or first.one_type_a_phase:
        return []
    return [count] if first.mix or count <= MIXING_SERVICES else [MIXING_SERVICES, count]


def min_bill_mixed(
    problem: Problem,
    services: Sequence[Service],
    only: Only,
    count: int,
    below: float | None = None,
    **settings: Any,
) -> Allocation | None:
    """The lowest bill under `below`, if the `count` most expensive services may mix GPU types."""
    limits = problem.limits
    unmixed = [service.columns(limits[i], only, problem) for i, service in enumerate(services)]
    cuts = dict.fromkeys(_most_expensive(problem, unmixed)[:count], FIRST_CUTS)

    def solved(relaxed: bool) -> Allocation | None:
        tables = list(unmixed)
        for i in cuts:
            tables[i] = services[i].mixable(limits[i], only, problem, cuts[i], relaxed)
        columns = bounds.within_caps(problem, numbered_by_service(tables))
        found = min_bill_below(problem, columns, below, **settings)
        return found and found._replace(model_columns=columns)

    for _ in range(_REFINEMENTS):
        if (found := solved(relaxed=True)) is None:
            return None
        pools, _ = with_shares(found.pools)
        more = {i: cuts_for(pools.compress(pools["service"] == i), limits[i]) for i in cuts}
        if not any(more.values()):
            return found
        cuts, bound = {i: (*cuts[i], *more[i]) for i in cuts}, found.bound
    if (found := solved(relaxed=False)) is None:
        raise OutOfTimeError(bound)
    return found._replace(bound=bound, proven=found.cost <= bound * SLACK)


def _most_expensive(problem: Problem, tables: Sequence[Columns]) -> list[int]:
    """The services, from the one that would cost most with no shared limits."""
    bills = [bounds.least_bill(problem, columns).min(initial=np.inf) for columns in tables]
    return sorted(range(len(tables)), key=lambda service: -bills[service])
