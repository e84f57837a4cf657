"""What the roofline diagnostic takes and gives."""

import re
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from planner.spec.base import Spec, one_of
from planner.spec.choices import Dtype, KvDtype
from planner.spec.units import Bytes, Parameters, Tokens, duration, number, share, whole

_Phase = Literal["decode", "prefill"]
Phase = Annotated[_Phase, one_of("role", _Phase)]
Throughput = Annotated[float, number(1e-3, 1e9)]

_BARE = re.compile(r"(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")


def _no_bare_microseconds(value: object) -> object:
    """A bare number is seconds, and no link takes a hundredth of one. A float may be parsed."""
    text = str(value).strip()
    if _BARE.fullmatch(text) and float(text) >= (1 if isinstance(value, float) else 0.01):
        raise ValueError(f'{text} has no unit. Write "{text}us".')
    return value


def _latency(value: object) -> object:
    if re.fullmatch(r"0+(\.0*)?\s*([uµm]?s)?", str(value).strip().lower()):
        return 0.0
    return duration(bare_below=1).func(_no_bare_microseconds(value))  # type: ignore[call-arg]


class OperatingPoint(Spec):
    """One GPU's load. In prefill, `batch` is prompts and `context` their length."""

    gpu: str
    role: Phase = "decode"
    batch: Annotated[int, whole(1, 1_000_000)]
    context: Tokens
    positions: Annotated[int, whole(1, 17)] = 1
    accepted: Annotated[float, number(1, 17)] = 1.0
    kv: KvDtype = "bf16"
    weights: Dtype | None = None
    active_parameters: Parameters | None = None
    weight_bytes: Bytes | None = None
    distinct_experts: Annotated[int, whole(1, 4096)] | None = None
    """Read the distinct experts hit, which are spread over this many GPUs."""
    dispatch_scale: Annotated[float, number(1e-3, 100)] = 1.0
    remote_share: Annotated[float, share(0, 1)] = 0.0
    link_latency: Annotated[float, BeforeValidator(_latency)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.role == "prefill" and max(self.positions, self.accepted) > 1:
            raise ValueError("prefill verifies no drafts. Leave out positions and accepted.")
        if self.accepted > self.positions:
            raise ValueError(
                f"a step of {self.positions} position(s) cannot yield {self.accepted:g} tokens."
            )
        if self.weight_bytes and self.distinct_experts:
            raise ValueError("give weight_bytes or distinct_experts, not both.")
        return self


class MeasuredPoint(OperatingPoint):
    """A point with its measured tokens a second per GPU."""

    COLUMN_ALIASES: ClassVar[dict[str, str]] = {"kv_dtype": "kv", "weight_dtype": "weights"}

    measured: Throughput


class Roofline(Spec):
    """The three least times of one step, and what the roof over η predicts."""

    model: str
    model_title: str
    gpu_title: str
    point: OperatingPoint
    compute_ms: float
    memory_ms: float
    network_ms: float
    roof: Literal["compute", "memory", "network"]
    eta: float
    step_ms: float
    tokens_per_s_per_gpu: float
    tpot_ms: float | None
    caution: str | None = None
    assumptions: tuple[str, ...] = ()


class ScoredPoint(Roofline):
    """`error` is predicted over measured, less 1."""

    platform: str
    measured: float
    error: float
    margin_points: float
    fitted: bool


class Platform(Spec):
    """A GPU type that was left out of the fit, scored by its worst point."""

    gpu: str
    worst_error: float
    passes: bool


class RooflineScore(Spec):
    """η fitted on one platform and tried on the others."""

    model: str
    model_title: str
    fitted_on: str
    eta: float
    gate: float
    margin: float
    passes: bool
    rows: tuple[ScoredPoint, ...]
    platforms: tuple[Platform, ...]
    caution: str | None = None
    assumptions: tuple[str, ...]
