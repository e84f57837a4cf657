"""What each kind of attention stores and computes on one GPU of a TP group."""

import math
from dataclasses import dataclass, replace
from typing import assert_never

import numpy as np

from planner.physics.arrays import Number
from planner.physics.matrices import ACTIVATION_BYTES, Matrix, in_16_bits
from planner.spec.layers import (
    Absent,
    Attention,
    GroupedQuery,
    Latent,
    Linear,
    Sliding,
    SparseLatent,
)

_LATENT_TILE_HEADS = 64
_STATE_BYTES = 4
_INDEX_SCALE_BYTES = 4


@dataclass(frozen=True)
class AttentionShard:
    """One layer. A pair is a query token and a token that it attends to."""

    inputs: tuple[Matrix, ...]
    outputs: tuple[Matrix, ...]
    heads: Number
    kernel: tuple[Number, int, int] | None = None
    """The KV heads, key size and value size of its decode kernel, if that is a plain one."""
    tile_heads: Number = 0
    """The query heads that its decode kernel computes, however few there are."""
    cache_values: Number = 0
    """Values of the KV dtype that each token keeps."""
    kept_tokens: float = math.inf
    attended_tokens: float = math.inf
    decode_flops_per_pair: Number = 0
    prefill_flops_per_pair: Number = 0
    index_bytes: float = 0
    """What each token keeps for the indexer, which reads the whole context."""
    index_flops_per_pair: float = 0
    state_bytes: Number = 0
    state_flops_per_token: Number = 0
    host_costs: tuple[str, ...] = ()
    """The coefficients of the small kernels that this kind adds to a layer."""

    def decode_flops(self, context: Number) -> Number:
        """FLOPs of one token at the end of `context`."""
        attended = np.minimum(context, self.attended_tokens)
        return self._flops(attended * self.decode_flops_per_pair, context)

    def expanded_flops(self, context: Number) -> Number:
        """The same, were it computed as prefill computes it."""
        attended = np.minimum(context, self.attended_tokens)
        return self._flops(attended * self.prefill_flops_per_pair, context)

    def prefill_flops(self, length: Number) -> Number:
        """Mean FLOPs of a token of a prompt, where each attends only to those before it."""
        reach = np.minimum(length, self.attended_tokens)
        attended = reach - reach**2 / (2 * length)
        return self._flops(attended * self.prefill_flops_per_pair, length / 2)

    def _flops(self, pairs: Number, context: Number) -> Number:
        return pairs + context * self.index_flops_per_pair + self.state_flops_per_token


def attention_shard(attention: Attention | Absent, hidden: int, tp: Number) -> AttentionShard:
    if isinstance(attention, Absent):
        return AttentionShard(inputs=(), outputs=(), heads=0)
    shard = _of_kind(attention, hidden, tp)
    if not (kept := attention.unquantized):
        return shard
    # All but the last of the outputs are part of a projection to keys and values.
    values, output = shard.outputs[:-1], shard.outputs[-1:]
    return replace(
        shard,
        inputs=in_16_bits(shard.inputs, "qkv" in kept),
        outputs=in_16_bits(values, "qkv" in kept) + in_16_bits(output, "output" in kept),
    )


def _of_kind(attention: Attention, hidden: int, tp: Number) -> AttentionShard:
    match attention:
        case GroupedQuery():
            return _grouped_query(attention, hidden, tp)
        case Sliding(window=window):
            # A chunk is taken at its fullest, where it is a window.
            full = _grouped_query(attention, hidden, tp)
            return replace(full, kept_tokens=window, attended_tokens=window)
        case Latent():
            return _latent(attention, hidden, tp)
        case SparseLatent():
            return _sparse_latent(attention, hidden, tp)
        case Linear():
            return _linear(attention, hidden, tp)
    assert_never(attention)


def _grouped_query(a: GroupedQuery | Sliding, hidden: int, tp: Number) -> AttentionShard:
    heads = a.heads / tp
    # A KV head is never cut: past one head per GPU, heads are copied.
    kv_heads = np.maximum(a.kv_heads / tp, 1)
    cache_values = 2 * kv_heads * a.head_dim
    queries = heads * a.head_dim
    projected = cache_values / (1 + a.keys_as_values)
    return AttentionShard(
        inputs=(Matrix("attention", queries * (1 + a.output_gate) + projected, hidden),),
        outputs=(Matrix("attention", hidden, queries),),
        heads=heads,
        kernel=(kv_heads, a.head_dim, a.head_dim),
        cache_values=cache_values,
        decode_flops_per_pair=4 * queries,
        prefill_flops_per_pair=4 * queries,
    )


def _latent(a: Latent | SparseLatent, hidden: int, tp: Number) -> AttentionShard:
    """Decode works on the latent itself; prefill expands it, which takes fewer FLOPs a pair."""
    heads = a.heads / tp
    latent = a.kv_rank + a.rope_dim
    return AttentionShard(
        inputs=(
            Matrix("attention", a.q_rank + latent, hidden),
            Matrix("attention", heads * (a.nope_dim + a.rope_dim), a.q_rank or hidden),
            Matrix("attention", a.kv_rank, a.nope_dim, groups=heads),
        ),
        outputs=(
            Matrix("attention", a.value_dim, a.kv_rank, groups=heads),
            Matrix("attention", hidden, heads * a.value_dim),
        ),
        heads=heads,
        kernel=(1, latent, a.kv_rank),
        tile_heads=_LATENT_TILE_HEADS,
        cache_values=latent,
        decode_flops_per_pair=2 * heads * (latent + a.kv_rank),
        prefill_flops_per_pair=2 * heads * (a.nope_dim + a.rope_dim + a.value_dim),
        host_costs=("host_latent",),
    )


def _sparse_latent(a: SparseLatent, hidden: int, tp: Number) -> AttentionShard:
    """The indexer is whole on every GPU and keeps 8-bit keys."""
    dense = _latent(a, hidden, tp)
    index_queries = a.index_heads * a.index_dim
    indexer = (
        Matrix("attention", index_queries, a.q_rank or hidden),
        Matrix("attention", a.index_dim + a.index_heads, hidden),
    )
    return replace(
        dense,
        inputs=dense.inputs + indexer,
        kernel=None,
        attended_tokens=a.top_k,
        # Each query picks its own tokens, so prefill too must work on the latent.
        prefill_flops_per_pair=dense.decode_flops_per_pair,
        index_bytes=a.index_dim + _INDEX_SCALE_BYTES,
        index_flops_per_pair=2 * index_queries,
        host_costs=(*dense.host_costs, "host_indexer"),
    )


def _linear(a: Linear, hidden: int, tp: Number) -> AttentionShard:
    """A gated delta rule: each head reads, corrects and queries a key × value state.

    Mamba makes no correction, so it has one gate a head where the delta rule has two.
    """
    gates = 2 if a.kind == "linear" else 1
    heads = a.heads / tp
    values = heads * a.value_dim
    convolved = 2 * np.maximum(a.key_heads / tp, 1) * a.key_dim + values
    state = values * a.key_dim
    return AttentionShard(
        inputs=(Matrix("attention", convolved + values + gates * heads, hidden),),
        outputs=(Matrix("attention", hidden, values),),
        heads=heads,
        state_bytes=state * _STATE_BYTES + convolved * (a.conv_width - 1) * ACTIVATION_BYTES,
        state_flops_per_token=2 * (1 + gates) * state,
        host_costs=("host_linear",),
    )
