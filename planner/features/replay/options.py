"""The options of `replay`."""

from typing import Annotated, Generic, Never, TypedDict

from planner.question.options import PLAN, SEED, Amount
from planner.question.table import Number, Option
from planner.spec.catalogue import Reference
from planner.spec.replay import Percentile
from planner.spec.traffic import Scale
from planner.spec.units import whole


class _Rows(TypedDict, Generic[Number], total=False):
    trace: Annotated[
        Reference | None,
        PLAN["trace"].but(help="A request log.", unset="the plan's, or random arrivals"),
    ]
    trace_model: Annotated[str | None, PLAN["trace_model"].but(unset="as planned, or all")]
    scale: Annotated[Scale | Number | None, Option("N", "Multiply the load.", unset="as planned")]
    percentile: Annotated[
        Percentile | Number | None,
        Option("N", "The percentile for the SLOs.", unset="the plan's; 90 on its log, or 50"),
    ]
    service: Annotated[str | None, Option("NAME", "The service of a fleet to play.")]
    requests: Annotated[
        int | Number | None, whole(2, 10_000_000), Option("N", "How many random arrivals.")
    ]
    seed: Annotated[int | Number, SEED]


class ReplayOptions(_Rows[Amount | None]):
    """Each is the command line's option of that name."""


Parsed = _Rows[Never]
