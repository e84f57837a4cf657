"""Plans under variations of a question."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from planner.spec.answer import Answer
from planner.spec.base import FrozenDict, Map, Spec
from planner.spec.choices import Constraint
from planner.spec.notes import NoteText
from planner.spec.periods import Period
from planner.spec.pool import Costed
from planner.spec.service import ServiceSummary

Value = float | str
"""A number or a name. Times and rates are by the second, a budget by the hour."""
Values = Map[str, Value]
"""Inputs by name, such as `rate` or `price.h200`."""
Periods = Mapping[str, Period]
"""For each rate or budget that was written like "3000/month", that period."""


class Outcome(Costed):
    """The plan of one case. It has no pools if there is none."""

    values: Values
    extra_cost: float | None = None
    """Over the base plan: 0.06 is 6% more expensive."""
    changes: tuple[str, ...] = ()
    broken: tuple[Constraint, ...] = ()
    """The constraints that a kept deployment misses."""
    failures: tuple[str, ...] = ()
    """The requirements that do not hold, in words."""
    is_infeasible: bool = False
    """Whether the search ended with no plan, rather than with an error or at the time limit."""


class BreakEven(Spec):
    """The value of one input, with the others at their base, at which the best plan flips."""

    input: str
    value: float
    below: str
    above: str


class OneGpu(Spec):
    """The GPU type that serves every case that has a plan, for the least extra cost in the worst
    of them. All is None if no one type serves them all."""

    gpu: str | None = None
    gpu_title: str | None = None
    extra_cost: float | None = None
    """The most over a case's own plan: 0.06 is 6% more. None if that plan costs nothing."""
    worst_case: Values | None = None


class Sensitivity(Spec):
    """The change in cost at 10% less and 10% more of an input; None where there is no plan."""

    input: str
    value: float
    lower: float | None
    higher: float | None


class WhatIf(Answer):
    """A grid of cases, a ranking of the inputs, or a search for a case that fails."""

    mode: Literal["grid", "ranking", "search"]
    services: tuple[ServiceSummary, ...]
    passes: bool
    base: Outcome
    requirements: tuple[str, ...] = ()
    periods: Map[str, Period] = Field(default_factory=FrozenDict)
    cases: tuple[Outcome, ...] = ()
    break_evens: tuple[BreakEven, ...] = ()
    one_gpu: OneGpu | None = None
    """Where a grid varies a number and the plans differ in their GPU types."""
    sensitivities: tuple[Sensitivity, ...] = ()
    ranges: Map[str, tuple[float, float]] | None = None
    tried: int = 0
    seed: int | None = None
    counterexample: Outcome | None = None
    assumptions: tuple[NoteText, ...] = ()
