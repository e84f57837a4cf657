"""What must divide what, in a layout and between a prefill and a decode pool.

The rest of what an engine refuses is in its table.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import BoolArray, IntArray
from planner.physics.cache import packs_entries
from planner.physics.layouts import Layouts
from planner.physics.matrices import dtype_of, group_size
from planner.spec.choices import Dtype, Role
from planner.spec.deployment import Deployment
from planner.spec.gpu import Gpu
from planner.spec.layers import Compressed, Dense, Experts, Latent, Linear, SparseLatent
from planner.spec.model import MXFP4_GROUP, Model, Part

# Engines scale block-FP8 experts more finely where TP cuts a block, down to this width.
_FINEST_BLOCK = 32


class Reason(NamedTuple):
    """Why a layout would not start, and what to change. Each is a sentence, or empty."""

    rule: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.rule} {self.advice}".rstrip()


class Refusal(NamedTuple):
    """The layouts that break a rule. A `rule` in text may name a layout's settings in braces, and
    a function is given the layout's row."""

    broken: BoolArray
    rule: str | Callable[[int], Reason]
    advice: str = ""
    is_the_engines: bool = False


def physical_refusals(layouts: Layouts) -> Iterator[Refusal]:
    """What no engine can do."""
    model = layouts.model
    yield from _head_refusals(layouts)
    yield Refusal(
        layouts.pp > model.layer_count, f"PP {{pp}} is more than the {model.layer_count} layers."
    )
    yield Refusal(
        (layouts.size > layouts.island) & layouts.per_gpu(lambda gpu: gpu.nic_gb_s is None),
        "{size} GPUs span several nodes, and no NIC rate is known for {gpu}.",
        "Give nic_gb_s in a copy of its GPU file.",
    )
    yield Refusal(
        (layouts.draft_tokens > 0) & (not model.can_draft),
        "draft tokens need multi-token prediction layers, and this model has none.",
        "Give --draft.",
    )
    if not model.expert_layers:
        yield Refusal(
            (layouts.ep > 1) | (layouts.redundant_experts > 0),
            "EP and redundant experts need a model with experts, and this one is dense.",
        )
    yield Refusal(
        layouts.stage_gpus % layouts.ep != 0,
        "EP {ep} must divide TP × DP, which is {stage}.",
        "Raise --dp or --tp.",
    )
    yield Refusal(
        (layouts.redundant_experts > 0) & (layouts.ep == 1), "redundant experts need EP above 1."
    )


def overlap_refusals(layouts: Layouts) -> Iterator[Refusal]:
    """An overlap needs something to hide."""
    yield Refusal(
        layouts.overlaps("single-batch") & ~layouts.uses_all_to_all,
        "single-batch overlap hides an all-to-all, which needs experts, DP above 1, EP over all "
        "GPUs, and all-to-all kernels for the GPU and the model.",
    )
    tensor_only = (layouts.tp > 1) & (layouts.dp == 1)
    yield Refusal(
        layouts.overlaps("two-microbatch") & ~layouts.uses_all_to_all & ~tensor_only,
        "two-microbatch overlap hides the all-reduces of TP without DP, or an all-to-all, which "
        "needs DP above 1, EP over all GPUs, and all-to-all kernels for the GPU and the model.",
    )


def engine_refusals(layouts: Layouts) -> Iterator[Refusal]:
    """What vLLM, SGLang and TensorRT-LLM all refuse, or run only on a slow path."""
    node = layouts.per_gpu(lambda gpu: gpu.gpus_per_node)
    yield Refusal(
        (layouts.size > node) & (layouts.size % node != 0),
        "a replica that spans nodes takes whole nodes, and {size} GPUs do not fill them.",
    )
    rank = layouts.tp * layouts.pp
    yield Refusal(
        layouts.runs("vllm") & (layouts.size > node) & (rank % node != 0) & (node % rank != 0),
        "a DP rank of TP {tp} × PP {pp} GPUs must divide a node or take whole nodes.",
    )
    over_network = layouts.uses_all_to_all & (layouts.size > layouts.island)
    for layer in layouts.model.expert_layers:
        yield Refusal(
            (layer.experts + layouts.redundant_experts) % layouts.ep != 0,
            f"EP {{ep}} must divide the {layer.experts} experts plus the {{redundant_experts}} "
            "redundant ones.",
            "Change --ep or --redundant-experts.",
        )
        yield Refusal(
            layouts.runs("trtllm") & over_network & (layer.experts % layouts.ep != 0),
            f"over the network EP {{ep}} must divide the {layer.experts} experts themselves.",
        )
        yield Refusal(
            layouts.runs("sglang") & (layouts.stage_gpus > layer.experts),
            f"TP × DP is {{stage}}, and may not be more than the {layer.experts} experts.",
        )
    for shard in _input_shards(layouts):
        yield from _shard_refusals(layouts, shard)


def splits_fp8_blocks(layouts: Layouts) -> BoolArray:
    """Whether TP cuts the routed experts inside a block that shares one scale."""
    splits = np.zeros(len(layouts), dtype=bool)
    for shard in _input_shards(layouts):
        if shard.part == "experts":
            splits |= shard.width // shard.ways % _fp8_block(layouts, shard) != 0
    return splits


def has_latent_attention(model: Model) -> bool:
    return any(
        isinstance(attention, Latent | SparseLatent | Compressed) for attention in model.attentions
    )


def _head_refusals(layouts: Layouts) -> Iterator[Refusal]:
    tp = layouts.tp
    if (eagle := layouts.model.eagle) and (heads := getattr(eagle.layers.attention, "heads", 0)):
        yield Refusal(
            (layouts.draft_tokens > 0) & (heads % tp != 0),
            f"TP {{tp}} must divide the draft's {heads} heads.",
        )
    for attention in layouts.model.attentions:
        yield Refusal(
            attention.heads % tp != 0, f"TP {{tp}} must divide the {attention.heads} heads."
        )
        if heads := getattr(attention, "kv_heads", 0):
            yield Refusal(
                np.logical_and(heads % tp != 0, tp % heads != 0),
                f"TP {{tp}} must divide the {heads} KV heads, or be a multiple of them.",
            )
        if isinstance(attention, Compressed):
            groups = attention.output_groups
            yield Refusal(groups % tp != 0, f"TP {{tp}} must divide the {groups} output groups.")
        # Engines copy a lone Mamba group to every rank.
        if isinstance(attention, Linear) and (attention.kind, attention.key_heads) != ("mamba", 1):
            heads = attention.key_heads
            yield Refusal(heads % tp != 0, f"TP {{tp}} must divide the {heads} linear key heads.")


class _Shard(NamedTuple):
    """A matrix that is sharded along its `width` inputs. One that stays 16-bit has no part."""

    what: str
    part: Part | None
    width: int
    ways: IntArray


def _input_shards(layouts: Layouts) -> Iterator[_Shard]:
    """The attention's output and each down projection."""

    def unless(kept: bool, part: Part) -> Part | None:
        return None if kept else part

    for attention in layouts.model.attentions:
        size = getattr(attention, "value_dim", 0) or getattr(attention, "head_dim", 0)
        part = unless("output" in attention.unquantized, "attention")
        width = attention.heads * size
        if isinstance(attention, Compressed):
            width = attention.output_groups * attention.output_rank
        yield _Shard("attention outputs", part, width, layouts.tp)
    for kind in dict.fromkeys(group.feed_forward for group in layouts.model.layers):
        if isinstance(kind, Dense):
            part = unless("down" in kind.unquantized, "dense")
            yield _Shard("dense layers", part, kind.width, layouts.tp)
        elif isinstance(kind, Experts):
            part = unless("routed" in kind.unquantized, "experts")
            yield _Shard("experts", part, kind.width, layouts.expert_tp)
            if kind.shared_width:
                part = unless("shared" in kind.unquantized, "shared")
                # Where SGLang gathers all ranks' tokens, all their GPUs share this work too.
                gathers = layouts.runs("sglang") & ~layouts.uses_all_to_all
                ways = np.where(gathers, layouts.stage_gpus, layouts.tp)
                yield _Shard("shared experts", part, kind.shared_width, ways)


def _shard_refusals(layouts: Layouts, shard: _Shard) -> Iterator[Refusal]:
    """Each shard needs whole blocks or groups of the inputs that share a scale."""
    what, _, width, ways = shard
    routed = what == "experts"
    way_out = "Raise --ep." if routed else "Lower --tp or --dp."
    yield Refusal(
        width % ways != 0,
        lambda row: Reason(f"{what} of width {width:,} do not split {ways[row]} ways."),
    )
    block = _fp8_block(layouts, shard)
    steps = {
        "block-FP8": np.minimum(block, _FINEST_BLOCK) if routed else block,
        "4-bit": layouts.per_weight_dtype(lambda weights: _group(layouts.model, shard, weights)),
    }

    def reason(stored: str, step: IntArray, row: int) -> Reason:
        return Reason(
            f"{stored} {what} of width {width:,} cannot be sharded {ways[row]} ways: each shard "
            f"must be a multiple of {step[row]} wide.",
            way_out,
        )

    for stored, step in steps.items():
        if step.max(initial=1) > 1:
            yield Refusal(width // ways % step != 0, partial(reason, stored, step))


def _fp8_block(layouts: Layouts, shard: _Shard) -> IntArray:
    """The side of a matrix's blocks, or 1. Blocks need a width that they tile."""
    model, block = layouts.model, layouts.model.weights.fp8_block
    if shard.part is None or shard.width % block:
        return np.ones_like(layouts.tp)
    part = shard.part
    in_fp8 = layouts.per_weight_dtype(lambda weights: model.dtype_of(part, weights) == "fp8")
    if in_fp8.any():
        in_fp8 &= ~layouts.stored_as(["fp8", "fp8-on-load"])
    return np.where(in_fp8, block, 1)


def _group(model: Model, shard: _Shard, weights: Dtype) -> int:
    """The inputs that share a 4-bit scale, or 1 where any shard will do.

    MXFP4 shards are padded, and a scale for a whole row is copied to each.
    """
    dtype = dtype_of(model, shard.part, weights)
    if shard.part is None or dtype not in ("int4", "fp4"):
        return 1
    group = group_size(model, shard.part, weights)
    is_free = group == model.hidden or (dtype == "fp4" and group == MXFP4_GROUP)
    return 1 if is_free or shard.width % group else group


def pairs_freely(layouts: Layouts, role: Role) -> BoolArray:
    """The layouts whose pipeline suits any pool of the other phase."""
    return ~(layouts.runs("sglang") & (layouts.pp > 1) & (role == "decode"))


def can_transfer_kv(layouts: Layouts) -> BoolArray:
    """The layouts that may be disaggregated. Of any two, one's TP divides the other's."""
    has_network = layouts.per_gpu(lambda gpu: gpu.nic_gb_s is not None)
    leaves_room = layouts.size < layouts.island
    return np.asarray((has_network | leaves_room) & (layouts.tp & (layouts.tp - 1) == 0))


def transfer_kinds(layouts: Layouts, *, across_types: bool) -> IntArray:
    """A number that is equal where one layout can take over another's requests.

    A KV cache goes to another GPU type only over a fabric, within one cloud and one vendor.
    """

    def reach(gpu: Gpu) -> tuple[object, ...]:
        is_open = across_types and gpu.nic_gb_s
        return gpu.cloud, gpu.vendor, gpu.fabric, None if is_open else gpu.name

    reaches = list(dict.fromkeys(map(reach, layouts.gpus)))
    site = layouts.per_gpu(lambda gpu: reaches.index(reach(gpu)))
    # A 4-bit cache is packed for its TP, and cannot be cut again.
    packed_for = layouts.tp * layouts.has("kv_dtype", "fp4")
    settings = layouts.engine, layouts.weight_dtype, layouts.kv_dtype, layouts.draft_tokens
    kinds = site, *settings, packed_for, packs_entries(layouts).astype(int)
    return np.asarray(np.ravel_multi_index(kinds, (2000, 8, 8, 8, 32, 64, 2)))


def pair_refusal(prefill: Deployment, decode: Deployment) -> str | None:
    """Why these two could not work together, if they could not."""
    for setting in ("engine", "weight_dtype", "kv_dtype", "draft_tokens"):
        ours, theirs = getattr(prefill, setting), getattr(decode, setting)
        if ours != theirs:
            return f"they need the same {setting}, and have {ours} and {theirs}."
    if prefill.cloud != decode.cloud:
        return "they are in different clouds."
    if max(prefill.tp, decode.tp) % min(prefill.tp, decode.tp):
        return f"one's TP must divide the other's, and they have {prefill.tp} and {decode.tp}."
    if decode.engine == "sglang" and decode.pp not in (1, prefill.pp):
        return "on SGLang, a decode pool has no PP, or that of the prefill pool."
    return None
