"""Hypothesis strategies for your own properties of a scenario."""

from collections.abc import Mapping
from typing import Unpack

from hypothesis.strategies import SearchStrategy

from planner.api.options import PlanOptions
from planner.api.question import question_of
from planner.api.timing import timing_of
from planner.api.varying import Settings, ranges_of
from planner.solve.plan import cheapest_plan
from planner.spec.catalogue import Reference
from planner.spec.plan import Plan
from planner.whatifs.inputs import canonical, varied
from planner.whatifs.search import values_in

__all__ = ["cases", "plan_for"]


def cases(
    model: Reference, ranges: Settings, **options: Unpack[PlanOptions]
) -> SearchStrategy[dict[str, float]]:
    """Values within `ranges`, such as `{"rate": "20..200"}`, as `whatif` draws them."""
    return values_in(ranges_of(question_of(model, options), ranges))


def plan_for(model: Reference, case: Mapping[str, float], **options: Unpack[PlanOptions]) -> Plan:
    """The cheapest plan of a model or scenario with the values of one case."""
    base = question_of(model, options)
    question = varied(base, {canonical(base, name): value for name, value in case.items()})
    gpus = [offer.gpu for offer in question.offers]
    return cheapest_plan(
        question, timing_of(options.get("kernels"), gpus, options.get("calibration"))
    )
