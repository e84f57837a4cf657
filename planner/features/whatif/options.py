"""The options of `whatif`, beside those of `plan`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, TypedDict

from planner.question.options import SEED, Amount, PlanOptions
from planner.question.table import Option, rows
from planner.spec.catalogue import Reference
from planner.spec.units import whole

if TYPE_CHECKING:
    from planner.spec.plan import Plan

MAX_CASES = 10_000

ByInput = Mapping[str, Amount | Sequence[Amount]] | Sequence[str]
"""As `{"rate": [50, 100]}`, or as typed: `["rate=50,100"]`."""


class _Rows(TypedDict, total=False):
    vary: Annotated[
        ByInput,
        Option("INPUT=A,B", "Values to plan for: rate=50,100 or kv=bf16,fp8.", repeats=True),
    ]
    ranges: Annotated[
        ByInput, Option("INPUT=A..B", "A range to search: input=1k..8k.", repeats=True)
    ]
    require: Annotated[
        str | Sequence[str], Option("RULE", "Such as 'cost_per_month<=3000'.", repeats=True)
    ]
    keep: Annotated[
        "Reference | Plan | None", Option("PLAN.json", "Test this deployment; do not plan anew.")
    ]
    examples: Annotated[
        Amount | None,
        Option(
            "N", "Random cases of a search.", default=50, kind=Annotated[int, whole(1, MAX_CASES)]
        ),
    ]
    seed: Annotated[Amount | None, SEED]


class WhatIfOptions(_Rows, PlanOptions):
    """Each is the command line's option of that name; `ranges` is `--range`."""


WHATIF = rows(_Rows)
