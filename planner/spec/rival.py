"""A GPU type that a plan could have used, and the price at which it would have."""

from typing import Literal

from planner.spec.base import Spec
from planner.spec.invocation import Changes
from planner.spec.plan import Plan

LOWEST_PRICE = 0.01
"""Dollars per GPU-hour. No lower price is tried."""

Obstacle = Literal["layout", "slo", "limits", "outdone", "time"]
"""Why no price wins: no layout holds the model, none meets the SLOs, none keeps the limits on
GPUs and power, or the plan is better even at the lowest price. Or the time ran out."""


class Rival(Spec):
    gpu: str
    gpu_title: str
    planned_price: float
    """Per GPU-hour. Where its instances differ, it is the lowest."""
    is_owned: bool = False
    """Whether its whole stock is owned, so that its prices are those of `--owned-price`."""
    alone: Plan | None = None
    """The best plan on this type alone, at the planned price."""
    winning_price: float | None = None
    """The highest price, to three digits, at which the solver's plan uses this type."""
    winning_plan: Plan | None = None
    changes: Changes | None = None
    """The options that ask for `winning_plan`."""
    obstacle: Obstacle | None = None
