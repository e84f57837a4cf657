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
    BlockSparse,
    Compressed,
    GroupedQuery,
    KeyValue,
    Latent,
    Linear,
    ShortConv,
    Sliding,
    SparseLatent,
)

_LATENT_TILE_HEADS = 64
_STATE_BYTES = 4
_INDEX_SCALE_BYTES = 4
_ENTRY_SCALE_BYTES = 8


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
    """Values of the KV dtype that each entry keeps."""
    quantized_bytes: float = 0
    """What an entry takes beyond those, in a cache of fewer than 16 bits."""
    packable_rope: int | None = None
    """Its rotated values, if an engine's kernels may pack an entry in a way of their own."""
    tokens_per_entry: float = 1
    kept_tokens: float = math.inf
    attended_entries: float = math.inf
    local_tokens: float = 0
    """The last tokens, which are kept and attended to one by one beside the entries."""
    decode_flops_per_pair: Number = 0
    prefill_flops_per_pair: Number = 0
    index_bytes: float = 0
    index_values: float = 0
    """What an entry keeps for the indexer, which reads them all: bytes, or values of the dtype."""
    index_flops_per_pair: Number = 0
    pending_bytes: float = 0
    pending_tokens: float = 0
    """What a token keeps until it is compressed into an entry, and how many do so."""
    state_bytes: Number = 0
    state_flops_per_token: Number = 0
    host_costs: tuple[str, ...] = ()
    """The coefficients of the small kernels that this kind adds to a layer."""

    @property
    def has_indexer(self) -> bool:
        return "host_indexer" in self.host_costs

    def entry_bytes(self, value_bytes: Number) -> Number:
        size = self.cache_values * value_bytes
        return size + self.quantized_bytes * (value_bytes < 2) if self.quantized_bytes else size

    def indexed_bytes(self, value_bytes: Number) -> Number:
        """For each token of the context."""
        size = self.index_values * value_bytes if self.index_values else self.index_bytes
        return size / self.tokens_per_entry

    def attended(self, context: Number) -> Number:
        """The entries that one token at the end of `context` attends to."""
        entries = np.minimum(context / self.tokens_per_entry, self.attended_entries)
        return entries + np.minimum(context, self.local_tokens) if self.local_tokens else entries

    def decode_flops(self, context: Number) -> Number:
        return self._flops(self.attended(context) * self.decode_flops_per_pair, context)

    def expanded_flops(self, context: Number) -> Number:
        """The same, were it computed as prefill computes it."""
        return self._flops(self.attended(context) * self.prefill_flops_per_pair, context)

    def prefill_flops(self, length: Number) -> Number:
        """Mean FLOPs of a token of a prompt, where each attends only to those before it."""

        def mean(entries: Number, most: float) -> Number:
            reach = np.minimum(entries, most)
            return np.asarray(reach - reach**2 / (2 * entries))

        attended = mean(length, self.local_tokens) if self.local_tokens else 0
        if math.isfinite(self.tokens_per_entry):
            attended = attended + mean(length / self.tokens_per_entry, self.attended_entries)
        return self._flops(attended * self.prefill_flops_per_pair, length / 2)

    def _flops(self, pairs: Number, context: Number) -> Number:
        indexed = context / self.tokens_per_entry * self.index_flops_per_pair
        return pairs + indexed + self.state_flops_per_token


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
            return replace(full, kept_tokens=window, attended_entries=window)
        case BlockSparse():
            return _block_sparse(attention, hidden, tp)
        case Compressed():
            return _compressed(attention, hidden, tp)
        case Latent():
            return _latent(attention, hidden, tp)
        case SparseLatent():
            return _sparse_latent(attention, hidden, tp)
        case Linear():
            return _linear(attention, hidden, tp)
        case ShortConv():
            return _short_conv(attention, hidden, tp)
    assert_never(attention)


def _grouped_query(a: KeyValue, hidden: int, tp: Number) -> AttentionShard:
    heads, value_dim = a.heads / tp, a.value_dim or a.head_dim
    # A KV head is never cut: past one head per GPU, heads are copied.
    kv_heads = np.maximum(a.kv_heads / tp, 1)
    cache_values = kv_heads * (a.head_dim + value_dim)
    projected = 0 if a.shares_cache else cache_values / (1 + a.keys_as_values)
    gates = heads * (value_dim * a.output_gate + a.head_gate)
    flops = 2 * heads * (a.head_dim + value_dim)
    return AttentionShard(
        inputs=(Matrix("attention", heads * a.head_dim + gates + projected, hidden),),
        outputs=(Matrix("attention", hidden, heads * value_dim),),
        heads=heads,
        kernel=(kv_heads, a.head_dim, value_dim),
        cache_values=cache_values,
        decode_flops_per_pair=flops,
        prefill_flops_per_pair=flops,
    )


def _block_sparse(a: BlockSparse, hidden: int, tp: Number) -> AttentionShard:
    """The indexer's heads are sharded as the KV heads are, and its one key is whole on each GPU."""
    dense, queries = _grouped_query(a, hidden, tp), np.maximum(a.index_heads / tp, 1) * a.index_dim
    return replace(
        dense,
        inputs=(*dense.inputs, Matrix("attention", queries + a.index_dim, hidden)),
        kernel=None,
        attended_entries=a.top_k,
        index_values=a.index_dim,
        index_flops_per_pair=2 * queries,
        host_costs=("host_indexer",),
    )


def _compressed(a: Compressed, hidden: int, tp: Number) -> AttentionShard:
    """The cache, the compressors and the indexer are whole on every GPU.

    A compressor makes a value and a score of each token. Under an indexer, entries overlap: each
    is made of twice its tokens.
    """
    heads, index_queries = a.heads / tp, a.index_heads * a.index_dim
    overlap = 2 if a.top_k else 1
    pending = 2 * overlap * (a.head_dim + a.index_dim) * bool(a.ratio)
    inputs = [
        Matrix("attention", a.q_rank + a.head_dim, hidden),
        Matrix("attention", heads * a.head_dim, a.q_rank),
    ]
    if a.ratio:
        inputs.append(Matrix(None, pending + a.index_heads, hidden))
    if a.top_k:
        inputs.append(Matrix("attention", index_queries, a.q_rank))
    groups, flops = a.output_groups / tp, 4 * heads * a.head_dim
    return AttentionShard(
        inputs=tuple(inputs),
        outputs=(
            Matrix("attention", a.output_rank, a.heads * a.head_dim / a.output_groups, groups),
            Matrix("attention", hidden, groups * a.output_rank),
        ),
        heads=heads,
        tile_heads=_LATENT_TILE_HEADS,
        cache_values=a.head_dim,
        # The rotated part stays in 16 bits.
        quantized_bytes=a.rope_dim + _ENTRY_SCALE_BYTES,
        tokens_per_entry=a.ratio or math.inf,
        attended_entries=a.top_k or math.inf,
        local_tokens=a.window,
        decode_flops_per_pair=flops,
        prefill_flops_per_pair=flops,
        index_bytes=(a.index_dim + _INDEX_SCALE_BYTES) * bool(a.top_k),
        index_flops_per_pair=2 * index_queries,
        pending_bytes=pending * _STATE_BYTES,
        pending_tokens=overlap * a.ratio,
        host_costs=("host_attention", *["host_indexer"] * (bool(a.ratio) + bool(a.top_k))),
    )


def _latent(a: Latent | SparseLatent, hidden: int, tp: Number) -> AttentionShard:
    """Decode works on the latent itself; prefill expands it, which takes fewer FLOPs a pair."""
    heads = a.heads / tp
    latent = a.kv_rank + a.rope_dim
    gate = heads * a.value_dim if a.output_gate else 0
    return AttentionShard(
        inputs=(
            Matrix("attention", a.q_rank + latent + gate, hidden),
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
        host_costs=("host_attention",),
    )


def _sparse_latent(a: SparseLatent, hidden: int, tp: Number) -> AttentionShard:
    """The indexer is whole on every GPU and keeps 8-bit keys."""
    dense = _latent(a, hidden, tp)
    # Each query picks its own tokens, so prefill too must work on the latent.
    sparse = replace(
        dense,
        kernel=None,
        packable_rope=a.rope_dim,
        attended_entries=a.top_k,
        prefill_flops_per_pair=dense.decode_flops_per_pair,
    )
    if a.shares_index:
        return sparse
    index_queries = a.index_heads * a.index_dim
    indexer = (
        Matrix("attention", index_queries, a.q_rank or hidden),
        Matrix("attention", a.index_dim + a.index_heads, hidden),
    )
    return replace(
        sparse,
        inputs=dense.inputs + indexer,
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
    ranks = [rank for rank in (a.decay_rank, a.gate_rank) if rank]
    direct = convolved + values * (not a.gate_rank) + gates * heads + sum(ranks)
    return AttentionShard(
        inputs=(
            Matrix("attention", direct, hidden),
            *(Matrix("attention", values, rank) for rank in ranks),
        ),
        outputs=(Matrix("attention", hidden, values),),
        heads=heads,
        state_bytes=state * _STATE_BYTES + convolved * (a.conv_width - 1) * ACTIVATION_BYTES,
        state_flops_per_token=2 * (1 + gates) * state,
        host_costs=("host_attention",),
    )


def _short_conv(a: ShortConv, hidden: int, tp: Number) -> AttentionShard:
    """One product makes the input and two gates, which apply before and after the convolution."""
    channels = a.channels / tp
    return AttentionShard(
        inputs=(Matrix("attention", 3 * channels, hidden),),
        outputs=(Matrix("attention", hidden, channels),),
        heads=channels,
        state_bytes=channels * (a.conv_width - 1) * ACTIVATION_BYTES,
        state_flops_per_token=2 * (a.conv_width + 1) * channels,
        host_costs=("host_attention",),
    )
