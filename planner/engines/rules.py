"""Rules that hold on more than one engine."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from planner.physics.arrays import BoolArray, IntArray
from planner.physics.layouts import Layouts
from planner.spec.layers import Dense, Experts, Latent, Linear, SparseLatent
from planner.spec.model import Model, Part

BLACKWELL = ("blackwell", "blackwell-sm120")


class Refusal(NamedTuple):
    """The layouts that break a rule. The reason may name a layout's settings in braces."""

    broken: BoolArray
    reason: str


def physical_refusals(layouts: Layouts) -> Iterator[Refusal]:
    """What no engine can do."""
    model = layouts.model
    yield from _head_refusals(layouts)
    yield Refusal(
        layouts.pp > model.layer_count, f"PP {{pp}} is more than the {model.layer_count} layers."
    )
    yield Refusal(
        (layouts.size > layouts.island) & layouts.per_gpu(lambda gpu: gpu.nic_gb_s is None),
        "{size} GPUs span several nodes, and no NIC rate is known for {gpu}. "
        "Give nic_gb_s in a copy of its GPU file.",
    )
    yield Refusal(
        (layouts.draft_tokens > 0) & (model.draft_layers == 0),
        "draft tokens need multi-token prediction layers, and this model has none.",
    )
    if not model.expert_layers:
        yield Refusal(
            (layouts.ep > 1) | (layouts.redundant_experts > 0),
            "EP and redundant experts need a model with experts, and this one is dense.",
        )
    yield Refusal(
        layouts.stage_gpus % layouts.ep != 0,
        "EP {ep} must divide TP × DP, which is {stage}. Raise --dp or --tp.",
    )
    yield Refusal(
        (layouts.redundant_experts > 0) & (layouts.ep == 1), "redundant experts need EP above 1."
    )
    yield Refusal(
        layouts.overlaps("single-batch") & ~layouts.uses_all_to_all,
        "single-batch overlap hides an all-to-all, which needs experts, DP above 1, EP over all "
        "GPUs, and a GPU that has all-to-all kernels.",
    )
    tensor_only = (layouts.tp > 1) & (layouts.dp == 1)
    yield Refusal(
        layouts.overlaps("two-microbatch") & ~layouts.uses_all_to_all & ~tensor_only,
        "two-microbatch overlap hides the all-reduces of TP without DP, or an all-to-all, which "
        "needs DP above 1, EP over all GPUs, and a GPU that has all-to-all kernels.",
    )


def common_refusals(layouts: Layouts) -> Iterator[Refusal]:
    """What vLLM, SGLang and TensorRT-LLM all refuse, or run only on a slow path."""
    node = layouts.per_gpu(lambda gpu: gpu.gpus_per_node)
    yield Refusal(
        (layouts.size > node) & (layouts.size % node != 0),
        "a replica that spans nodes takes whole nodes, and {size} GPUs do not fill them.",
    )
    for layer in layouts.model.expert_layers:
        yield Refusal(
            (layer.experts + layouts.redundant_experts) % layouts.ep != 0,
            f"EP {{ep}} must divide the {layer.experts} experts plus the {{redundant_experts}} "
            "redundant ones. Change --ep or --redundant-experts.",
        )
    yield from _block_refusals(layouts)
    yield Refusal(
        layouts.has("kv_dtype", "fp4") & ~layouts.built_on(BLACKWELL),
        "an FP4 cache needs a Blackwell GPU.",
    )
    if has_latent_attention(layouts.model):
        yield Refusal(
            layouts.has("kv_dtype", "fp8") & layouts.built_on(["ampere"]),
            "latent attention has no FP8 cache on Ampere.",
        )


def has_latent_attention(model: Model) -> bool:
    return any(isinstance(attention, Latent | SparseLatent) for attention in model.attentions)


def has_linear_attention(model: Model) -> bool:
    return any(isinstance(attention, Linear) for attention in model.attentions)


def has_fp8_blocks(layouts: Layouts, part: Part, width: int) -> BoolArray:
    """Whether a matrix of `part` is FP8 with block scales. Blocks need a width that they tile."""
    model, block = layouts.model, layouts.model.weights.fp8_block
    tiled = block > 1 and width % block == 0
    return layouts.per_weight_dtype(lambda w: tiled and model.dtype_of(part, w) == "fp8")


def feed_forward_shards(layouts: Layouts) -> Iterator[tuple[Part, int, IntArray]]:
    """Each feed-forward of the model, with its width and the ways in which it is sharded."""
    for kind in dict.fromkeys(group.feed_forward for group in layouts.model.layers):
        if isinstance(kind, Dense):
            yield "dense", kind.width, layouts.tp
        elif isinstance(kind, Experts):
            yield "experts", kind.width, layouts.expert_tp
            if kind.shared_width:
                yield "shared", kind.shared_width, layouts.tp


def _head_refusals(layouts: Layouts) -> Iterator[Refusal]:
    tp = layouts.tp
    for attention in layouts.model.attentions:
        yield Refusal(
            attention.heads % tp != 0, f"TP {{tp}} must divide the {attention.heads} heads."
        )
        if heads := getattr(attention, "kv_heads", 0):
            yield Refusal(
                np.logical_and(heads % tp != 0, tp % heads != 0),
                f"TP {{tp}} must divide the {heads} KV heads, or be a multiple of them.",
            )
        # Engines copy a lone Mamba group to every rank.
        if isinstance(attention, Linear) and (attention.kind, attention.key_heads) != ("mamba", 1):
            heads = attention.key_heads
            yield Refusal(heads % tp != 0, f"TP {{tp}} must divide the {heads} linear key heads.")


def _block_refusals(layouts: Layouts) -> Iterator[Refusal]:
    block = layouts.model.weights.fp8_block
    for part, width, ways in feed_forward_shards(layouts):
        routed = part == "experts"
        what = "experts" if routed else f"{part} layers"
        shards, way_out = ("{expert_tp}", "Raise --ep.") if routed else ("{tp}", "Lower --tp.")
        yield Refusal(width % ways != 0, f"{what} of width {width} do not split {shards} ways.")
        yield Refusal(
            has_fp8_blocks(layouts, part, width) & (width // ways % block != 0),
            f"block-FP8 {what} of width {width} cannot be sharded {shards} ways: each shard must "
            f"be a multiple of {block} wide. {way_out}",
        )
