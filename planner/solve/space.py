"""The layouts among which a plan is optimal."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np

from planner import engines
from planner.physics.arrays import IntArray
from planner.physics.layouts import NAMED, Layouts
from planner.physics.routing import REDUNDANT_SHARE
from planner.physics.serving import Requests, saturating_batch
from planner.spec.gpu import Gpu
from planner.spec.question import Question
from planner.spec.workload import Workload

MAX_REPLICA_GPUS = 320
MAX_BATCH = 1024
MAX_TP = 32
MAX_PP = 8

_SHAPE = ("tp", "dp", "ep", "pp", "redundant_experts")


def layouts_for(question: Question) -> Layouts:
    """Every layout on the question's GPUs that its engine accepts."""
    layouts = all_layouts(question)
    return layouts.take(np.flatnonzero(engines.accepted(layouts, question.service.workload.role)))


def all_layouts(question: Question) -> Layouts:
    """Every shape of replica with every choice that the question allows."""
    model = question.model
    gpus = tuple(offer.gpu for offer in question.offers)
    heads = math.gcd(*(attention.heads for attention in model.attentions))
    experts = max((layer.experts for layer in model.expert_layers), default=0)
    per_gpu = [_shapes(_replica_sizes(gpu), gpu.gpus_per_node, heads, experts) for gpu in gpus]
    shapes = np.concatenate(per_gpu)
    gpu = np.repeat(np.arange(len(gpus)), [len(rows) for rows in per_gpu])

    allowed = {
        "engine": question.engines,
        "weight_dtype": question.weight_dtypes,
        "kv_dtype": question.kv_dtypes,
        "overlap": question.overlaps,
    }
    codes = np.array(list(product(*(map(NAMED[c].index, names) for c, names in allowed.items()))))
    columns = {c: np.repeat(shapes[:, i], len(codes)) for i, c in enumerate(_SHAPE)}
    columns |= {c: np.tile(codes[:, i], len(shapes)) for i, c in enumerate(allowed)}
    gpu = np.repeat(gpu, len(codes))
    return Layouts(
        model,
        gpus,
        gpu=gpu,
        draft_tokens=np.zeros_like(gpu),
        chunk_tokens=np.zeros_like(gpu),
        **columns,
    )


def batch_limit(layouts: Layouts, workload: Workload) -> IntArray:
    """The largest batch searched: no more prompts than fill the steps' token budget."""
    most = np.full(len(layouts), float(MAX_BATCH))
    if workload.role == "prefill":
        most = np.maximum(layouts.step_tokens("prefill") // workload.input, 1) * layouts.pp
    elif workload.role == "both":
        most = saturating_batch(layouts, Requests.of(workload))
    return np.asarray(np.clip(most, 1, MAX_BATCH), dtype=np.int64)


def _replica_sizes(gpu: Gpu) -> tuple[int, ...]:
    """Replicas tile a node, or take whole nodes."""
    node = gpu.gpus_per_node
    most = MAX_REPLICA_GPUS if gpu.nic_gb_s else min(gpu.island, MAX_REPLICA_GPUS)
    return tuple(size for size in range(1, most + 1) if node % size == 0 or size % node == 0)


@cache
def _shapes(sizes: tuple[int, ...], node: int, heads: int, experts: int) -> IntArray:
    """Rows of `_SHAPE`. A pipeline's stages each lie within a node, or two small ones."""
    rows = [
        (tp, stage // tp, ep, pp, redundant)
        for stage in sizes
        for pp in range(1, (MAX_PP if stage <= max(node, 8) else 1) + 1)
        if stage * pp in sizes
        for tp in range(1, min(stage, MAX_TP) + 1)
        # DP ranks of a dense model share nothing: they are replicas.
        if stage % tp == 0 and heads % tp == 0 and (experts or tp == stage)
        for ep, redundant in _expert_spreads(stage, experts)
    ]
    return np.array(rows)


def _expert_spreads(stage: int, experts: int) -> Iterator[tuple[int, int]]:
    """EP ways with their redundant experts: the fewest that divide, and enough to even the load."""
    if not experts:
        yield 1, 0
        return
    for ep in range(1, stage):
        if stage % ep == 0 and experts % ep == 0 and stage // ep <= MAX_TP:
            yield ep, 0
    enough = math.ceil(experts * REDUNDANT_SHARE) if stage > 1 else 0
    for redundant in sorted({more + (-experts - more) % stage for more in (0, enough)}):
        yield stage, redundant
