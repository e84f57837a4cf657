"""The kernel-table method: decode over GPU count, TP, microbatch and overlap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from planner import engines
from planner.physics.arrays import BoolArray, FloatArray
from planner.physics.attention import attention_shard
from planner.physics.cache import sequence_bytes
from planner.physics.layouts import Layouts
from planner.physics.matrices import VALUE_BYTES, Matrix
from planner.physics.operators import Timing
from planner.physics.overlap import microbatches
from planner.physics.serving import Requests, serve, tokens_per_gpu
from planner.physics.weights import feed_forward_shard, parameters
from planner.spec.answer import Answer
from planner.spec.base import Spec
from planner.spec.choices import Dtype, KvDtype, Overlap
from planner.spec.deployment import Deployment
from planner.spec.errors import InputError, listed
from planner.spec.gpu import Gpu
from planner.spec.layers import Experts
from planner.spec.model import Model
from planner.spec.units import MILLISECOND, TERA

Best = Literal["online", "offline"]


class SweepRow(Spec):
    """One configuration. `best` marks its KV dtype's highest throughput, at the SLO or at all."""

    gpus: int
    tp: int
    dp: int
    overlap: Overlap
    microbatch: int
    batch: int
    kv_dtype: KvDtype
    tpot_ms: float
    tokens_per_s_per_gpu: float
    best: tuple[Best, ...] = ()


class SweepLimit(Spec):
    """The batch of one DP rank that memory allows, and that peak compute allows at the speed."""

    gpus: int
    tp: int
    kv_dtype: KvDtype
    largest_batch: int
    compute_ceiling: int
    kv_usable: float
    """The share of the cache that can be filled before the ceiling is reached."""


class Sweep(Answer):
    """Decode of one model on one GPU type."""

    model: str
    model_title: str
    gpu: str
    gpu_title: str
    context: int
    speed: float
    memory_gib: float
    redundant_experts: int
    rows: tuple[SweepRow, ...]
    limits: tuple[SweepLimit, ...]
    reason: str | None = None
    """Why there are no rows."""
    assumptions: tuple[str, ...]


FILL = 0.9
"""Rows keep their batch within this share of the largest, which leaves room for activations."""

_MICROBATCHES = 2 ** np.arange(3, 11)
_ARTICLE_EXPERTS, _ARTICLE_REDUNDANT = 256, 32
_TP = (1, 2, 4, 8)
_OVERLAPS: tuple[Overlap, ...] = ("two-microbatch", "single-batch")


@dataclass(frozen=True)
class Setup:
    """What a sweep holds fixed."""

    model: Model
    gpu: Gpu
    weights: Dtype
    kv_dtypes: Sequence[KvDtype]
    context: int
    speed: float
    memory: float
    redundant_experts: int


class Table(NamedTuple):
    """The rows, the limits on their batch, remarks on their times, and why there are no rows."""

    rows: Sequence[SweepRow] = ()
    limits: Sequence[SweepLimit] = ()
    remarks: Sequence[str] = ()
    reason: str | None = None


def usual_redundant_experts(model: Model, gpu: Gpu) -> int:
    """The article's 32 for 256 experts, and otherwise just enough to fill a node.

    More would rule out the GPU counts that divide the experts themselves.
    """
    experts = _experts(model)
    if experts == _ARTICLE_EXPERTS:
        return _ARTICLE_REDUNDANT
    node = gpu.gpus_per_node
    return 0 if node % experts == 0 else -experts % node


def sweep(setup: Setup, timing: Timing) -> Table:
    deployments = list(_deployments(setup))
    if not deployments:
        return Table(reason=_indivisible(setup))
    layouts = Layouts.of(setup.model, [setup.gpu], deployments)
    accepted = engines.accepted(layouts, "decode")
    if not accepted.any():
        return Table(reason=str(engines.first_refusal(layouts, "decode")))
    no_room = _no_room(setup, layouts, accepted)
    layouts = layouts.take(accepted)
    largest = _largest_batch(setup, layouts)
    layouts, largest = layouts.take(largest > 0), largest[largest > 0]
    ceiling = _compute_ceiling(setup, layouts)
    limits = [
        SweepLimit(
            gpus=layouts.size[row],
            tp=layouts.tp[row],
            kv_dtype=layouts.deployment(row, "decode", 1).kv_dtype,
            largest_batch=largest[row],
            compute_ceiling=ceiling[row],
            kv_usable=min(ceiling[row] / largest[row], 1),
        )
        for row in np.flatnonzero(layouts.overlaps(_OVERLAPS[0])).tolist()
    ]
    rows, remarks = _rows(setup, layouts, largest, timing)
    return Table(_marked(rows, setup.speed), limits, remarks, None if rows else no_room)


def _experts(model: Model) -> int:
    return max(layer.experts for layer in model.expert_layers)


def _indivisible(setup: Setup) -> str:
    experts, usual = _experts(setup.model), usual_redundant_experts(setup.model, setup.gpu)
    reason = (
        f"{experts} experts and {setup.redundant_experts} redundant make "
        f"{experts + setup.redundant_experts}, which no number of GPUs divides in whole nodes of "
        f"{setup.gpu.gpus_per_node} or in an even part of one."
    )
    if usual != setup.redundant_experts:
        reason += f" Try --redundant-experts {usual}."
    return reason


def _no_room(setup: Setup, layouts: Layouts, accepted: BoolArray) -> str:
    most = layouts.size[accepted].max()
    larger = np.flatnonzero(layouts.size > most)
    limit = (
        engines.first_refusal(layouts, "decode", int(larger[0]))
        if len(larger)
        else f"No larger count divides the {_experts(setup.model) + setup.redundant_experts} "
        "experts (--redundant-experts)."
    )
    return f"on up to {most} GPUs, memory has no room for a batch of {_MICROBATCHES[0]}. {limit}"


def _deployments(setup: Setup) -> Iterator[Deployment]:
    """Every GPU count over which the experts divide evenly."""
    slots = _experts(setup.model) + setup.redundant_experts
    node = setup.gpu.gpus_per_node
    counts = [n for n in range(2, slots + 1) if slots % n == 0 and (n % node == 0 or node % n == 0)]
    for kv, overlap, tp, gpus in product(setup.kv_dtypes, _OVERLAPS, _TP, counts):
        if gpus % tp == 0 and gpus > tp and tp <= setup.gpu.island:
            yield Deployment(
                gpu=setup.gpu.name,
                engine="custom",
                tp=tp,
                dp=gpus // tp,
                ep=gpus,
                weight_dtype=setup.weights,
                kv_dtype=kv,
                overlap=overlap,
                redundant_experts=setup.redundant_experts,
            )


def _size(matrices: Sequence[Matrix]) -> FloatArray:
    return np.asarray(sum(matrix.parameters for matrix in matrices))


def _largest_batch(setup: Setup, layouts: Layouts) -> FloatArray:
    """The batch that fits beside one GPU's weights: the model, less what TP and EP shard off."""
    model = setup.model
    held = np.full(len(layouts), float(parameters(model)))
    for group in model.layers:
        whole, shard = (attention_shard(group.attention, model.hidden, n) for n in (1, layouts.tp))
        shed = _size(whole.inputs + whole.outputs) - _size(shard.inputs + shard.outputs)
        if isinstance(layer := group.feed_forward, Experts):
            local = feed_forward_shard(
                layer, model.hidden, 1, layouts.ep, 1, setup.redundant_experts
            )
            shed = shed + (layer.experts - local.slots) * _size(local.expert)
        held -= group.count * shed
    room = setup.memory - held * VALUE_BYTES[setup.weights]
    return np.asarray(np.floor(room / sequence_bytes(layouts, setup.context)))


def _compute_ceiling(setup: Setup, layouts: Layouts) -> FloatArray:
    """The batch that peak compute allows at the speed.

    Attention runs in BF16, and GEMMs at the weights' rate, with the feed-forward unsharded.
    """
    model, tflops = setup.model, setup.gpu.tflops
    product_rate = getattr(tflops, setup.gpu.math_dtype(setup.weights)) * TERA
    seconds = np.zeros(len(layouts))
    for group in model.layers:
        attention = attention_shard(group.attention, model.hidden, layouts.tp)
        whole = feed_forward_shard(group.feed_forward, model.hidden)
        routed = getattr(group.feed_forward, "top_k", 0) * _size(whole.expert)
        used = _size(attention.inputs + attention.outputs + whole.unrouted) + routed
        core = attention.decode_flops(setup.context) / (tflops.bf16 * TERA)
        seconds += group.count * (core + 2 * used / product_rate)
    return np.asarray(np.floor(1 / (setup.speed * seconds)))


def _rows(
    setup: Setup, layouts: Layouts, largest: FloatArray, timing: Timing
) -> tuple[list[SweepRow], list[str]]:
    batches = np.outer(microbatches(layouts), _MICROBATCHES)
    row, column = np.nonzero(batches <= FILL * largest[:, None])
    if not len(row):
        return [], []
    layouts, batch = layouts.take(row), batches[row, column]
    requests = Requests("decode", input=0, output=1, context=setup.context)
    operators = timing(layouts)
    serving = serve(operators, requests, batch.astype(float))
    tpot = np.asarray(serving.tpot)
    throughput = np.asarray(tokens_per_gpu(layouts, requests, batch, serving.cycle))
    if np.isnan(tpot).all():
        cause = f"no row is in the tables: {listed(operators.gaps[:3])}."
        raise InputError(cause, option="kernels")
    left_out = ["Rows with sizes that were not measured are left out."] if operators.gaps else []
    rows = [
        SweepRow(
            **layouts.deployment(i, "decode", batch[i]).model_dump(
                include={"tp", "dp", "overlap", "batch", "kv_dtype"}
            ),
            gpus=layouts.size[i],
            microbatch=_MICROBATCHES[column[i]],
            tpot_ms=tpot[i] / MILLISECOND,
            tokens_per_s_per_gpu=throughput[i],
        )
        for i in np.flatnonzero(~np.isnan(tpot)).tolist()
    ]
    return rows, [*operators.remarks, *left_out]


def _marked(rows: list[SweepRow], speed: float) -> list[SweepRow]:
    """Mark the best rows of each KV dtype. A tie goes to the fewest GPUs."""
    marks: dict[SweepRow, list[Best]] = {}
    for kv in {row.kv_dtype for row in rows}:
        candidates = [row for row in rows if row.kv_dtype == kv]
        online = [row for row in candidates if row.tpot_ms * MILLISECOND * speed <= 1]
        contests: dict[Best, list[SweepRow]] = {"online": online, "offline": candidates}
        for name, entrants in contests.items():
            if entrants:
                best = max(entrants, key=lambda r: (round(r.tokens_per_s_per_gpu, 6), -r.gpus))
                marks.setdefault(best, []).append(name)
    return [row.model_copy(update={"best": tuple(marks.get(row, ()))}) for row in rows]
