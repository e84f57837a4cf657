"""Predictions beside measured runs."""

from typing import Literal

from planner.spec.answer import Answer
from planner.spec.base import Map, Spec
from planner.spec.choices import Evidence
from planner.spec.runs import Run

HoldOut = Literal["layout", "build", "gpu", "model", "source"]


class Prediction(Spec):
    """The predictions for one `run`. `tpot_low_ms` to `tpot_high_ms` is the 80% range."""

    tpot_ms: float
    tpot_low_ms: float
    tpot_high_ms: float
    ttft_ms: float
    output_tok_s: float
    queues_for_memory: bool
    evidence: Evidence
    run: Run


class Errors(Spec):
    """Relative errors: `bias` is their median, and `median` and `p90` are of their size."""

    runs: int
    bias: float
    median: float
    p90: float


class GroupErrors(Spec):
    """Errors of a group. `ttft` covers only aggregated runs that never wait for KV cache."""

    tpot: Errors | None
    ttft: Errors | None
    throughput: Errors | None
    inside_range: float | None


class Validation(Answer):
    """`rows` are in the file's order. `groups` is by evidence, GPU, model, engine, MTP, pools
    and source."""

    hold_out: HoldOut | None
    overall: GroupErrors
    groups: Map[str, Map[str, GroupErrors]]
    rows: tuple[Prediction, ...]
    assumptions: tuple[str, ...]
