"""The options of `audit`."""

from collections.abc import Sequence
from typing import Annotated, Generic, Never, TypedDict

from planner.question.options import ONE_GPU, ONE_WEIGHTS, PLAN, Amount
from planner.question.table import Number, Option, Text, rows
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.choices import Dtype
from planner.spec.units import MAX_GPUS, period, whole


class _Rows(TypedDict, Generic[Number, Text], total=False):
    gpu: Annotated[Reference | None, ONE_GPU.but(unset="the source's")]
    model: Annotated[
        Reference | None,
        Option(
            "MODEL",
            "The model, if the checkpoint's name does not tell.",
            complete=(catalogue.models,),
        ),
    ]
    weights: Annotated[Dtype | Text | None, ONE_WEIGHTS.but(section=None, unset="its checkpoint's")]
    replicas: Annotated[
        int | Number | None,
        whole(1, MAX_GPUS),
        Option("N", "How many of this server run.", unset="as the source has"),
    ]
    metrics: Annotated[
        Reference | Sequence[Reference] | None,
        Option("FILE|URL", "One server's Prometheus page; or twice, for a rate.", repeats=True),
    ]
    interval: Annotated[
        float | Number | None,
        period(),
        Option("TIME", "Between the two pages. A single URL is fetched twice."),
    ]
    out: Annotated[Reference | None, Option("FILE", "Write the traffic as a scenario.")]


class AuditOptions(_Rows[Amount | None, str | None], total=False):
    """Each is the command line's option of that name."""

    speed: Amount | None
    tpot: Amount | None
    ttft: Amount | None
    rate: Amount | None
    users: Amount | None
    input: Amount | None
    output: Amount | None
    prefix_hit: Amount | None
    accepted: Amount | None
    max_length: Amount | None
    kv: str | Sequence[str] | None
    role: str | None
    price: dict[str, Amount] | str | None
    prices: Reference | Sequence[Reference] | None
    layouts: str | None
    headroom: Amount | None
    calibration: Reference | None
    service: str | None


ASKED = tuple(name for name in AuditOptions.__annotations__ if name not in _Rows.__annotations__)
"""The options of `plan` that `audit` takes too. They override what is observed."""

Parsed = _Rows[Never, Never]
AUDIT = rows(_Rows) | {name: PLAN[name].but(section=None) for name in ASKED}
AUDIT |= {name: AUDIT[name].but(unset="today's") for name in ("speed", "ttft", "max_length", "kv")}
AUDIT["role"] = AUDIT["role"].but(
    help="both or split, for the cheaper plan; or decode or prefill, if the source is only that."
)
