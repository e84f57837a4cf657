"""Parameter counts, and the bytes of weights on the fullest GPU."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.attention import attention_shard
from planner.physics.layouts import Layouts
from planner.physics.matrices import (
    VALUE_BYTES,
    Matrix,
    bytes_per_parameter,
    head_matrix,
    in_16_bits,
    layer_tables,
    matrix_bytes,
    up_and_down,
    vocabulary_matrix,
)
from planner.spec.choices import DTYPES, Dtype
from planner.spec.layers import Absent, Dense, Experts, FeedForward, LayerGroup, shares_cache
from planner.spec.model import Model

# FP4 experts are padded to whole tiles as they load: in the hidden size, and in a shard's width.
_FP4_TILE = (256, 128)


@dataclass(frozen=True)
class FeedForwardShard:
    """One layer: the matrices that every token passes, and `slots` copies of one expert's."""

    unrouted: tuple[Matrix, ...]
    router: tuple[Matrix, ...] = ()
    """With the other small matrices that are whole on each GPU, such as latent experts' two."""
    expert: tuple[Matrix, ...] = ()
    slots: Number = 0


def feed_forward_shard(
    feed_forward: FeedForward,
    hidden: int,
    tp: Number = 1,
    ep: Number = 1,
    expert_tp: Number = 1,
    redundant_experts: Number = 0,
) -> FeedForwardShard:
    """Dense layers and shared experts follow attention: sharded by TP, whole on each DP rank."""
    if isinstance(feed_forward, Absent):
        return FeedForwardShard(())
    gated, kept = feed_forward.gated, feed_forward.unquantized
    if isinstance(feed_forward, Dense):
        up, down = up_and_down("dense", hidden, feed_forward.width / tp, gated)
        return FeedForwardShard(
            unrouted=in_16_bits((up,), "up" in kept) + in_16_bits((down,), "down" in kept),
            router=tuple(_side_branches(feed_forward, hidden)),
        )
    shared = up_and_down("shared", hidden, feed_forward.shared_width / tp, gated)
    latent = feed_forward.latent_width
    expert = up_and_down("experts", latent or hidden, feed_forward.width / expert_tp, gated)
    projections = (Matrix(None, latent, hidden), Matrix(None, hidden, latent)) if latent else ()
    return FeedForwardShard(
        unrouted=in_16_bits(shared, "shared" in kept) if feed_forward.shared_width else (),
        router=(Matrix(None, feed_forward.experts, hidden), *projections),
        expert=in_16_bits(expert, "routed" in kept),
        slots=np.ceil((feed_forward.experts + redundant_experts) / ep),
    )


def _side_branches(dense: Dense, hidden: int) -> Iterator[Matrix]:
    """A layer's embedding is added to a projection of the token's, gated, and projected back."""
    if width := dense.embedding_width:
        yield from (Matrix(None, 2 * width, hidden), Matrix(None, hidden, width))
    if rank := dense.residual_rank:
        yield from (Matrix(None, rank, hidden), Matrix(None, hidden, rank))


def parameters(model: Model) -> int:
    """All parameters but norms, biases and draft layers."""
    return _count(_whole_model(model))


def active_parameters(model: Model) -> int:
    """The parameters that one token passes, with the head and the main embedding table."""
    return _count(_whole_model(model, routed_only=True))


def draft_parameters(model: Model) -> int:
    """Those of its MTP layers, each with the matrix that joins a token to the hidden state."""
    return model.draft_layers * (
        _count(_whole_layer(model, model.draft_layer)) + 2 * model.hidden**2
    )


def checkpoint_bytes(model: Model, weights: Dtype) -> float:
    return sum(
        float(matrix.parameters * copies * bytes_per_parameter(model, matrix.part, weights))
        for matrix, copies in _whole_model(model)
    )


def published_bytes(model: Model) -> float:
    """The whole checkpoint, with its draft layers and its towers."""
    target = model.model_copy(update={"draft": None}) if model.eagle else model
    matrices, copies = zip(*_whole_layer(target, target.draft_layer), strict=True)
    matrices = in_16_bits(matrices, not model.weights.quantized_drafts)
    sizes = (
        m.parameters * bytes_per_parameter(model, m.part, model.weights.dtype) for m in matrices
    )
    draft = float(sum(size * n for size, n in zip(sizes, copies, strict=True)))
    main = checkpoint_bytes(model, model.weights.dtype)
    return main + model.draft_layers * draft + encoder_bytes(model)


def weight_bytes(layouts: Layouts) -> FloatArray:
    """Bytes on the fullest GPU: an end stage, which is taken to hold the heaviest layers.

    The towers are not among them.
    """
    model = layouts.model
    table, head = (
        matrix_bytes(layouts, end(model, layouts.tp)) for end in (vocabulary_matrix, head_matrix)
    )
    total = table + head * ((layouts.pp == 1) & (not model.tied_embeddings))
    total = total + matrix_bytes(layouts, layer_tables(model, layouts.tp))
    places = np.ceil(model.layer_count / layouts.pp)
    for group in sorted(model.layers, key=lambda group: -_count(_whole_layer(model, group))):
        held = np.minimum(group.count, places)
        total = total + held * _layer_bytes(layouts, group)
        places = places - held
    if not layouts.draft_tokens.any():
        return np.asarray(total)
    draft = np.where(
        layouts.per_weight_dtype(lambda weights: _quantizes_drafts(model, weights)),
        _layer_bytes(layouts, model.draft_layer),
        _layer_bytes(layouts, model.draft_layer, quantized=False),
    )
    if model.eagle:
        ends = sum(matrix_bytes(layouts, matrix) for matrix in eagle_ends(model, layouts.tp))
        return np.asarray(total + draft_layers(layouts) * draft + ends * (layouts.draft_tokens > 0))
    joiner = matrix_bytes(layouts, Matrix(None, model.hidden, 2 * model.hidden))
    return np.asarray(total + draft_layers(layouts) * (draft + joiner))


def _quantizes_drafts(model: Model, weights: Dtype) -> bool:
    """A published conversion may leave the draft layers in 16 bits."""
    converted = (v.quantized_drafts for v in model.variants if v.dtype == weights)
    return model.weights.quantized_drafts and (weights == model.weights.dtype or all(converted))


def eagle_ends(model: Model, tp: Number) -> tuple[Matrix, ...]:
    """An EAGLE-3 draft merges three of the model's hidden states, attends to that beside the
    token's embedding, which doubles its first matrices' inputs, and has a head of its own."""
    hidden, draft = model.hidden, model.eagle
    inputs = attention_shard(model.draft_layer.attention, hidden, tp).inputs
    return (
        Matrix(None, hidden, 3 * hidden),
        *in_16_bits(tuple(matrix for matrix in inputs if np.all(matrix.k == hidden))),
        Matrix(None, ((draft and draft.vocabulary) or model.vocabulary) / tp, hidden),
    )


def encoder_bytes(model: Model) -> float:
    """The vision and audio towers, which checkpoints leave in 16 bits."""
    return model.encoder_parameters * VALUE_BYTES["bf16"]


def unused_projection_bytes(layouts: Layouts) -> Number:
    """The key and value matrices of layers that share a cache, if an engine builds them anyway."""
    model, added = layouts.model, np.zeros(len(layouts))
    for group in (group for group in model.layers if shares_cache(group.attention)):
        unshared = group.attention.model_copy(update={"shares_cache": False})
        whole = _layer_bytes(layouts, group.model_copy(update={"attention": unshared}))
        added += group.count * (whole - _layer_bytes(layouts, group))
    return added


def largest_layer_bytes(layouts: Layouts) -> FloatArray:
    return np.asarray(np.max([_layer_bytes(layouts, g) for g in layouts.model.layers], axis=0))


def in_bf16(layouts: Layouts) -> Layouts:
    return replace(layouts, weight_dtype=np.full_like(layouts.weight_dtype, DTYPES.index("bf16")))


def unsharding_bytes(layouts: Layouts, *, dense: Number) -> FloatArray:
    """What it adds to keep whole the feed-forwards that TP would shard: shared experts beside an
    all-to-all, which takes each GPU's own tokens, and where asked the dense layers."""
    model, added = layouts.model, np.zeros(len(layouts))
    for group in model.layers if model.expert_layers else ():
        whole = feed_forward_shard(group.feed_forward, model.hidden).unrouted
        size = sum(matrix_bytes(layouts, matrix) for matrix in whole)
        is_whole = layouts.uses_all_to_all if isinstance(group.feed_forward, Experts) else dense
        held = np.minimum(group.count, np.ceil(model.layer_count / layouts.pp))
        added += is_whole * held * size * (1 - 1 / layouts.tp)
    return added


def draft_layers(layouts: Layouts) -> FloatArray:
    """The draft layers that are loaded. A single one of the model's own drafts every position."""
    if eagle := layouts.model.eagle:
        return np.asarray((layouts.draft_tokens > 0) * float(eagle.layers.count))
    return np.minimum(layouts.draft_tokens, float(layouts.model.draft_layers))


def feed_forward_on(layouts: Layouts, feed_forward: FeedForward) -> FeedForwardShard:
    model = layouts.model
    shard = feed_forward_shard(
        feed_forward,
        model.hidden,
        layouts.tp,
        layouts.ep,
        layouts.expert_tp,
        layouts.redundant_experts,
    )
    in_fp4 = layouts.per_weight_dtype(lambda weights: model.dtype_of("experts", weights) == "fp4")
    if not (isinstance(feed_forward, Experts) and shard.expert[0].part and in_fp4.any()):
        return shard
    sizes = (shard.expert[1].n, shard.expert[1].k)
    hidden, width = (
        np.where(in_fp4, np.ceil(n / tile) * tile, n)
        for n, tile in zip(sizes, _FP4_TILE, strict=True)
    )
    return replace(shard, expert=up_and_down("experts", hidden, width, feed_forward.gated))


def _layer(
    model: Model, group: LayerGroup, tp: Number, feed_forward: FeedForwardShard, experts: Number
) -> Iterator[tuple[Matrix, Number]]:
    """Each matrix of one layer, with its number of copies."""
    attention = attention_shard(group.attention, model.hidden, tp)
    once = (*attention.inputs, *attention.outputs, *feed_forward.unrouted, *feed_forward.router)
    yield from ((matrix, 1) for matrix in once)
    yield from ((matrix, experts) for matrix in feed_forward.expert)


def _whole_layer(
    model: Model, group: LayerGroup, routed_only: bool = False
) -> Iterator[tuple[Matrix, Number]]:
    kind = group.feed_forward
    shard = feed_forward_shard(kind, model.hidden)
    experts = kind.top_k if routed_only and isinstance(kind, Experts) else shard.slots
    return _layer(model, group, 1, shard, experts)


def _whole_model(model: Model, routed_only: bool = False) -> Iterator[tuple[Matrix, float]]:
    yield vocabulary_matrix(model, 1), 1
    yield head_matrix(model, 1), not model.tied_embeddings
    yield layer_tables(model, 1), not routed_only
    for group in model.layers:
        for matrix, copies in _whole_layer(model, group, routed_only):
            yield matrix, float(copies * group.count)


def _count(matrices: Iterator[tuple[Matrix, Number]]) -> int:
    return round(sum(float(matrix.parameters * copies) for matrix, copies in matrices))


def _layer_bytes(layouts: Layouts, group: LayerGroup, quantized: bool = True) -> FloatArray:
    shard = feed_forward_on(layouts, group.feed_forward)
    matrices, copies = zip(
        *_layer(layouts.model, group, layouts.tp, shard, shard.slots), strict=True
    )
    sizes = (matrix_bytes(layouts, matrix) for matrix in in_16_bits(matrices, not quantized))
    return np.asarray(sum(size * n for size, n in zip(sizes, copies, strict=True)))
