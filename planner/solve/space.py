"""The search space: every layout that a plan may have."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from planner import engines
from planner.engines.rules import can_transfer_kv, pairs_freely
from planner.engines.support import engines_for
from planner.physics.arrays import BoolArray, IntArray
from planner.physics.coefficients import default_coefficients
from planner.physics.drafts import expected_yield, usual_yield
from planner.physics.layouts import NAMED, Layouts
from planner.physics.reuse import reuse_of
from planner.physics.routing import REDUNDANT_SHARE
from planner.physics.serving import Requests, saturating_batch
from planner.solve.tested import is_tested
from planner.spec.choices import ENGINES, OVERLAPS
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.question import Question
from planner.spec.support import released_engines
from planner.spec.tested import Lever, tested_rules

MAX_REPLICA_GPUS = 320
MAX_BATCH = 1024
MAX_TP = 32
MAX_PP = 8
DRAFT_TOKENS = (0, 1, 2, 3)
CHUNKS = (2048, 8192)
LONG_CHUNK = 16_384

_KEPT = 6
_AT_ONCE = 32_768
_RECENT: dict[str, Layouts] = {}
_SHAPE = ("tp", "dp", "ep", "pp", "redundant_experts")


def layouts_for(question: Question) -> Layouts:
    """Every layout on the question's GPUs that its engine accepts.

    The last few are kept, as a what-if asks for the same ones at other lengths.
    """
    q, role = question, question.service.workload.role
    choices = q.engines, q.weight_dtypes, q.kv_dtypes, q.overlaps, q.draft_tokens, _chunks(q)
    prompt = q.service.workload.input
    rules = q.layouts == "tested" and sum(rule.prompt <= prompt for rule in tested_rules())
    kinds = rules, q.tp, q.dp, q.ep, q.pp, q.largest_replica
    key = repr((q.model, [offer.gpu for offer in q.offers], role, q.is_phase, choices, kinds))
    layouts = _RECENT.pop(key, None) or _accepted(question)
    _RECENT[key] = layouts
    for old in list(_RECENT)[:-_KEPT]:
        del _RECENT[old]
    return layouts


def _accepted(question: Question) -> Layouts:
    workload, drafts = question.service.workload, question.draft_tokens
    # Whether a layout is tested does not turn on its draft tokens, so they join after that test.
    layouts = all_layouts(question.model_copy(update={"draft_tokens": drafts[:1]}))
    if question.layouts == "tested":
        layouts = layouts.take(count_as_tested(layouts, question))
    layouts = _at_each(layouts, "draft_tokens", drafts)

    def valid(start: int) -> BoolArray:
        some = layouts.take(slice(start, start + _AT_ONCE))
        accepted = engines.accepted(some, workload.role) & pairs_freely(some, workload.role)
        return accepted & can_transfer_kv(some) if question.is_phase else accepted

    rows = np.flatnonzero(np.concatenate([*map(valid, range(0, len(layouts) + 1, _AT_ONCE))]))
    # No rule turns on the chunk budget, so it joins the layouts last.
    return _at_each(layouts.take(rows), "chunk_tokens", _chunks(question))


def _at_each(layouts: Layouts, column: str, values: Sequence[int]) -> Layouts:
    """Every layout once for each of the column's values."""
    changes: dict[str, Any] = {column: np.tile(values, len(layouts))}
    return replace(layouts.take(np.repeat(np.arange(len(layouts)), len(values))), **changes)


def count_as_tested(layouts: Layouts, question: Question) -> BoolArray:
    workload = question.service.workload
    return is_tested(layouts, workload.role, workload.input, [*_named(question)])


def _named(question: Question) -> Iterator[Lever]:
    """The parallelism and overlap settings that the user has asked for, which need no evidence."""
    pinned: tuple[Lever, ...] = ("tp", "dp", "ep", "pp")
    yield from (ways for ways in pinned if max(getattr(question, ways), default=1) > 1)
    if max(question.ep, default=1) > 1:
        yield "expert_tp"
    if question.overlaps != OVERLAPS:
        yield from (overlap for overlap in question.overlaps if overlap != "none")


def all_layouts(question: Question) -> Layouts:
    """Every shape of replica with every choice that the question allows, at one chunk budget."""
    model = question.model
    gpus = tuple(offer.gpu for offer in question.offers)
    heads = shared_heads(model)
    experts = max((layer.experts for layer in model.expert_layers), default=0)
    per_gpu = [_shapes(_replica_sizes(gpu), gpu.gpus_per_node, heads, experts) for gpu in gpus]
    per_gpu = [rows[_keeps_pins(rows, question)] for rows in per_gpu]
    shapes = np.concatenate(per_gpu)
    gpu = np.repeat(np.arange(len(gpus)), [len(rows) for rows in per_gpu])

    allowed = {
        "engine": question.engines,
        "weight_dtype": question.weight_dtypes,
        "kv_dtype": question.kv_dtypes,
        "overlap": question.overlaps,
    }
    values = {c: [NAMED[c].index(name) for name in names] for c, names in allowed.items()}
    values |= {"draft_tokens": [*question.draft_tokens], "chunk_tokens": _chunks(question)[:1]}
    codes = np.array(list(product(*values.values())))
    columns: dict[str, Any] = {c: np.repeat(shapes[:, i], len(codes)) for i, c in enumerate(_SHAPE)}
    columns |= {c: np.tile(codes[:, i], len(shapes)) for i, c in enumerate(values)}
    gpu = np.repeat(gpu, len(codes))
    layouts = Layouts(model, gpus, gpu=gpu, **columns)
    if left := [gpu.name for gpu in left_to_custom(question)]:
        unlisted = layouts.per_gpu(lambda gpu: gpu.name in left)
        kept = ~unlisted | layouts.runs(question.engines[0])
        engine = np.where(unlisted, ENGINES.index("custom"), layouts.engine)
        return replace(layouts, engine=engine).take(kept)
    return layouts


def shared_heads(model: Model) -> int:
    return math.gcd(*(attention.heads for attention in model.attentions))


def left_to_custom(question: Question) -> list[Gpu]:
    """The GPUs that no engine lists, where the engine is the planner's to choose."""
    is_open = question.engines == released_engines()
    return [offer.gpu for offer in question.offers if is_open and not engines_for(offer.gpu)]


def requests_on(layouts: Layouts, question: Question) -> Requests:
    if question.acceptance is None:
        accepted = usual_yield(layouts.model, layouts.draft_tokens, default_coefficients())
    else:
        accepted = expected_yield(layouts.draft_tokens, question.acceptance)
    return replace(
        Requests.on(layouts, question.service.workload),
        accepted=accepted,
        transfers_kv=question.is_phase,
    )


def batch_limit(layouts: Layouts, requests: Requests) -> IntArray:
    """The largest batch searched: no more prompts than fill the steps' token budget."""
    most = engines.batch_cap(layouts, requests.role)
    if requests.role == "prefill":
        most = np.maximum(layouts.step_tokens("prefill") // requests.fresh, 1) * layouts.pp
    elif requests.role == "both":
        most = np.minimum(most, saturating_batch(layouts, requests))
    return np.asarray(np.clip(most, 1, MAX_BATCH), dtype=np.int64)


def _keeps_pins(shapes: IntArray, question: Question) -> BoolArray:
    tp, dp, _, pp, _ = shapes.T
    keeps: BoolArray = tp * dp * pp <= (question.largest_replica or MAX_REPLICA_GPUS)
    for column, ways in enumerate(_SHAPE[:4]):
        if allowed := getattr(question, ways):
            keeps &= np.isin(shapes[:, column], allowed)
    return keeps


def _chunks(question: Question) -> list[int]:
    """The chunked-prefill budgets to try. Only aggregated pools have a choice; 0 is the default."""
    if question.chunk_tokens:
        return [*question.chunk_tokens]
    workload = question.service.workload
    if workload.role != "both":
        return [0]
    # A prompt whose prefix may be evicted may be computed whole.
    may_miss = reuse_of(workload) or workload.needs_routing
    fresh = workload.input if may_miss else Requests.of(workload).fresh
    return [*CHUNKS, LONG_CHUNK] if fresh > max(CHUNKS) else [*CHUNKS]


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
