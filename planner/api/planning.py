"""`plan` and `frontier`. CP-SAT is imported only once the question is known to be sound."""

from collections.abc import Callable
from typing import Annotated, Unpack

from planner.api.options import PlanOptions
from planner.api.question import question_of
from planner.api.timing import timing_of
from planner.physics.operators import Timing
from planner.spec.base import Spec, one_of
from planner.spec.catalogue import Reference
from planner.spec.files import from_options
from planner.spec.plan import Axis, Frontier, Plan
from planner.spec.question import Question


class _Trade(Spec):
    axis: Annotated[Axis, one_of("axis", Axis)]


def plan(model: Reference, **options: Unpack[PlanOptions]) -> Plan:
    """The cheapest deployment of a model (a name or a file) or of a scenario file.

    Where nothing meets the targets, the plan's status is "infeasible" and it says why.
    """
    question = question_of(model, options)
    timing = timing_for(question, options)
    from planner.solve.plan import cheapest_plan

    return cheapest_plan(question, timing)


def frontier(
    model: Reference,
    *,
    axis: str = "speed",
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[PlanOptions],
) -> Frontier:
    """The cheapest plan at each of a range of speeds. A `speed` that is given is one of them.

    With `axis` "ttft" it is the time to the first token that varies. `progress` is told the steps
    that are done, and the steps in all.
    """
    question = question_of(model, options)
    timing = timing_for(question, options)
    against = from_options(_Trade, {"axis": axis}).axis
    from planner.solve.frontier import frontier as pareto_frontier

    return pareto_frontier(question, timing, progress, against)


def timing_for(question: Question, options: PlanOptions) -> Timing:
    gpus = [offer.gpu for offer in question.offers]
    return timing_of(options.get("kernels"), gpus, options.get("calibration"))
