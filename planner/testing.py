"""Hypothesis strategies for your own properties of a scenario."""

from collections.abc import Mapping
from typing import Unpack

from hypothesis.strategies import SearchStrategy

from planner.features.whatif.inputs import Inputs
from planner.features.whatif.options import ByInput
from planner.features.whatif.search import values_in
from planner.question.options import Amount, PlanOptions
from planner.solve.explain.answer import cheapest_plan
from planner.spec.catalogue import Reference
from planner.spec.plan import Plan

__all__ = ["cases", "plan_for"]


def cases(
    model: Reference, ranges: ByInput, **options: Unpack[PlanOptions]
) -> SearchStrategy[dict[str, float]]:
    """Values within `ranges`, such as `{"rate": "20..200"}`, as `whatif` draws them."""
    return values_in(Inputs(model, options).ranges(ranges))


def plan_for(model: Reference, case: Mapping[str, Amount], **options: Unpack[PlanOptions]) -> Plan:
    """The cheapest plan of a model or scenario with the values of one case."""
    inputs = Inputs(model, options)
    question, timing = inputs.question(inputs.case(case))
    return cheapest_plan([question], timing)
