"""The roofline method: what it takes, its equations, and what it gives."""

import re
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from planner.physics.arrays import one
from planner.physics.attention import attention_shard
from planner.physics.cache import unsharded_sequence_bytes
from planner.physics.matrices import ACTIVATION_BYTES, VALUE_BYTES, vocabulary_matrix
from planner.physics.routing import experts_hit
from planner.physics.weights import active_parameters, feed_forward_shard
from planner.spec.answer import Answer
from planner.spec.base import Spec, one_of
from planner.spec.choices import Dtype, KvDtype
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu
from planner.spec.layers import Experts
from planner.spec.model import Model
from planner.spec.units import (
    GIGA,
    MILLISECOND,
    TERA,
    Bytes,
    Parameters,
    Tokens,
    duration,
    number,
    share,
    whole,
)

_Phase = Literal["decode", "prefill"]
Phase = Annotated[_Phase, one_of("role", _Phase)]
Throughput = Annotated[float, number(1e-3, 1e9)]

_BARE = re.compile(r"(\d+\.?\d*|\.\d+)(e[+-]?\d+)?")


def _no_bare_microseconds(value: object) -> object:
    """Refuse a bare number that was meant as microseconds. A float may already be in seconds."""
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


class Roofline(Answer):
    """One step's compute, memory and network times. The step takes the largest over η."""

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


class RooflineScore(Answer):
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


GATE = 0.25

Measurement = tuple[Gpu, MeasuredPoint]


def roofline(model: Model, gpu: Gpu, point: OperatingPoint, eta: float) -> Roofline:
    is_prefill = point.role == "prefill"
    tokens = point.batch * (point.context if is_prefill else point.positions)
    weights = point.weights or model.weights.dtype
    active = point.active_parameters or multiplied_parameters(model)
    flops = tokens * (2 * active + _attention_flops(model, point))

    read = (
        point.weight_bytes or (active + _more_experts(model, point, tokens)) * VALUE_BYTES[weights]
    )
    # Each verified position scans the cache; a prompt writes it once.
    scans = point.batch * (1 if is_prefill else point.positions)
    read += scans * unsharded_sequence_bytes(model, point.context, VALUE_BYTES[point.kv])

    seconds: dict[Literal["compute", "memory", "network"], float] = {
        "compute": flops / (getattr(gpu.tflops, gpu.math_dtype(weights)) * TERA),
        "memory": read / (gpu.hbm_gb_s * GIGA),
        "network": _network_time(model, gpu, point, tokens),
    }
    roof = max(seconds, key=seconds.__getitem__)
    step = seconds[roof] / eta
    settings = point.model_dump(exclude={"measured"})
    settings["weights"] = weights
    return Roofline(
        model=model.name,
        model_title=model.title,
        gpu_title=gpu.title,
        point=OperatingPoint.model_construct(**settings),
        compute_ms=seconds["compute"] / MILLISECOND,
        memory_ms=seconds["memory"] / MILLISECOND,
        network_ms=seconds["network"] / MILLISECOND,
        roof=roof,
        eta=eta,
        step_ms=step / MILLISECOND,
        tokens_per_s_per_gpu=(tokens if is_prefill else point.batch * point.accepted) / step,
        tpot_ms=None if is_prefill else step / point.accepted / MILLISECOND,
    )


def multiplied_parameters(model: Model) -> float:
    """The active parameters less the embedding table, of which a token only looks up one row."""
    table = 0 if model.tied_embeddings else one(vocabulary_matrix(model, 1).parameters)
    return active_parameters(model) - table


def routed_parameters(model: Model) -> float:
    """The parameters of the routed experts that one token activates."""
    return sum(count * layer.top_k * expert for count, layer, expert in _expert_layers(model))


def fit_eta(model: Model, anchors: Sequence[Measurement]) -> float:
    """The η that makes the anchors' relative errors cancel."""
    return geometric_mean(
        point.measured / roofline(model, gpu, point, eta=1).tokens_per_s_per_gpu
        for gpu, point in anchors
    )


def score(
    model: Model, measurements: Sequence[Measurement], fitted_on: str, eta: float, margin: float
) -> tuple[list[ScoredPoint], list[Platform]]:
    """Cost goes as 1 / throughput, so an error e moves a predicted margin M by (1 − M) e."""
    rows = []
    errors: dict[str, list[float]] = {}
    for gpu, point in measurements:
        predicted = roofline(model, gpu, point, eta)
        error = predicted.tokens_per_s_per_gpu / point.measured - 1
        errors.setdefault(gpu.name, []).append(error)
        rows.append(
            ScoredPoint(
                **dict(predicted),
                platform=gpu.name,
                measured=point.measured,
                error=error,
                margin_points=100 * (1 - margin) * error,
                fitted=gpu.name == fitted_on,
            )
        )
    worst = {name: max(each, key=abs) for name, each in errors.items() if name != fitted_on}
    return rows, [Platform(gpu=n, worst_error=e, passes=abs(e) <= GATE) for n, e in worst.items()]


def _attention_flops(model: Model, point: OperatingPoint) -> float:
    """The method counts attention in its expanded form, in decode too."""
    total = 0.0
    for attention, count in model.attentions.items():
        shard = attention_shard(attention, model.hidden, 1)
        flops = shard.prefill_flops if point.role == "prefill" else shard.expanded_flops
        total += count * one(flops(point.context))
    return total


def _more_experts(model: Model, point: OperatingPoint, tokens: int) -> float:
    """Parameters of the distinct experts that one GPU reads, less those of a single token."""
    more = 0.0
    if gpus := point.distinct_experts:
        for count, layer, expert in _expert_layers(model):
            # On more GPUs than experts, each still reads a whole one.
            hit = max(one(experts_hit(layer.experts, layer.top_k, tokens * gpus)) / gpus, 1)
            more += count * expert * (hit - layer.top_k)
    return more


def _expert_layers(model: Model) -> Iterator[tuple[int, Experts, float]]:
    """Each group of MoE layers: its count, its layer, and the parameters of one expert."""
    for group in model.layers:
        if isinstance(layer := group.feed_forward, Experts):
            matrices = feed_forward_shard(layer, model.hidden).expert
            yield group.count, layer, sum(one(matrix.parameters) for matrix in matrices)


def _network_time(model: Model, gpu: Gpu, point: OperatingPoint, tokens: int) -> float:
    """Dispatch and combine in 16 bits, over the links' rates in both directions."""
    routed = [
        (g.count, g.feed_forward.top_k) for g in model.layers if isinstance(g.feed_forward, Experts)
    ]
    copies = tokens * sum(count * top_k for count, top_k in routed)
    sent = 2 * copies * model.hidden * ACTIVATION_BYTES * point.dispatch_scale
    per_byte = (1 - point.remote_share) / (2 * gpu.scale_up_gb_s * GIGA)
    if point.remote_share:
        if gpu.nic_gb_s is None:
            raise InputError(f"a remote share needs a NIC rate, and {gpu.name} has none.")
        per_byte += point.remote_share / (2 * gpu.nic_gb_s * GIGA)
    return sum(count for count, _ in routed) * (point.link_latency or 0) + sent * per_byte
