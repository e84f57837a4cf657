"""Bytes of KV cache and recurrent state on the fullest GPU."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, Number
from planner.physics.attention import AttentionShard, attention_shard
from planner.physics.layouts import Layouts, has_no_table, of_first_row, suiting
from planner.physics.matrices import stored_bytes
from planner.physics.weights import draft_layers
from planner.spec.choices import KV_DTYPES
from planner.spec.layers import Absent, Attention, Recurrent, shares_cache
from planner.spec.model import Model

# Bytes a sequence of a flat line, which then holds any batch or none.
_NO_SLOPE = 1e-12


@dataclass(frozen=True)
class CacheLine:
    """A batch holds one sequence at full length and the others at the mean context."""

    mean: FloatArray
    longest: FloatArray

    @classmethod
    def flat(cls, size: FloatArray) -> Self:
        return cls(np.zeros_like(size), size)

    def __add__(self, other: "CacheLine") -> "CacheLine":
        return CacheLine(self.mean + other.mean, self.longest + other.longest)

    def __mul__(self, factor: Number) -> "CacheLine":
        return CacheLine(self.mean * factor, self.longest * factor)

    def at(self, batch: Number) -> FloatArray:
        return np.asarray((batch - 1) * self.mean + self.longest)

    def largest_batch(self, room: FloatArray) -> FloatArray:
        more = (room - self.longest) / np.maximum(self.mean, _NO_SLOPE)
        return np.asarray(np.maximum(np.floor(more) + 1, 0))


@dataclass(frozen=True)
class LayerCache:
    """The layers of one attention on the fullest GPU, drafts' included. Bytes are of one layer."""

    layers: FloatArray
    token_bytes: FloatArray
    state_bytes: Number
    window: float
    is_recurrent: bool
    pending_bytes: float = 0
    """What each token of a step keeps until it is compressed."""
    index_bytes: Number = 0
    """The part of `token_bytes` that is an indexer's keys."""

    @property
    def slides(self) -> bool:
        return math.isfinite(self.window)

    def of_sequence(self, tokens: Number) -> FloatArray:
        kept = np.minimum(tokens, self.window) * self.token_bytes
        return np.asarray(self.layers * (kept + self.state_bytes))


def layer_caches(layouts: Layouts) -> list[LayerCache]:
    model, value_bytes = layouts.model, kv_value_bytes(layouts)
    counts = {kind: np.ceil(count / layouts.pp) for kind, count in model.attentions.items()}
    if layouts.draft_tokens.any() and not isinstance(kind := model.draft_layer.attention, Absent):
        counts[kind] = counts.get(kind, 0) + draft_layers(layouts)
    caches: list[LayerCache] = []
    for kind, layers in counts.items():
        shard = attention_shard(kind, model.hidden, layouts.tp)
        held = layers * ignores_sharing(layouts) if shares_cache(kind) else layers
        caches += _caches(kind, shard, held, entry_bytes(layouts, shard), value_bytes)
    return caches


def ignores_sharing(layouts: Layouts) -> BoolArray:
    """Whether the engine allocates a cache even for the layers that read another layer's."""
    return np.asarray((suiting(layouts, "shared_cache") == 0) & ~has_no_table(layouts))


def entry_bytes(layouts: Layouts, shard: AttentionShard) -> Number:
    """Some kernels keep an entry's rotated part in more bits than the rest, and scales with it."""
    value_bytes = kv_value_bytes(layouts)
    plain = shard.entry_bytes(value_bytes)
    if shard.packable_rope is None:
        return plain

    def packed(part: str) -> FloatArray:
        return of_first_row(layouts, "kv_cache", "both", lambda row: row.packed.get(part, 0), 0)

    wider = np.maximum(packed("rope_bytes") - value_bytes, 0)
    return np.asarray(plain + shard.packable_rope * wider + packed("scale_bytes"))


def _caches(
    attention: Attention,
    shard: AttentionShard,
    layers: FloatArray,
    entry: Number,
    value_bytes: Number,
) -> Iterator[LayerCache]:
    if math.isfinite(shard.tokens_per_entry):
        yield LayerCache(
            layers,
            np.asarray(entry / shard.tokens_per_entry + shard.indexed_bytes(value_bytes)),
            shard.state_bytes + shard.pending_bytes * shard.pending_tokens,
            shard.kept_tokens,
            isinstance(attention, Recurrent),
            shard.pending_bytes,
            shard.indexed_bytes(value_bytes),
        )
    if shard.local_tokens:
        yield LayerCache(layers, np.asarray(entry), 0, shard.local_tokens, is_recurrent=False)


def index_share(layouts: Layouts) -> FloatArray:
    """The share of a token's cache that is indexers' keys."""
    caches = layer_caches(layouts)
    whole = sum(cache.layers * cache.token_bytes for cache in caches)
    index = sum(cache.layers * cache.index_bytes for cache in caches)
    return np.asarray(index / np.maximum(whole, 1))


def packs_entries(layouts: Layouts) -> BoolArray:
    """Whether the engine keeps entries in a form of its own, which only its like can read."""
    model = layouts.model
    shards = (attention_shard(kind, model.hidden, 1) for kind in model.attentions)
    packs = of_first_row(layouts, "kv_cache", "both", lambda row: bool(row.packed), 0) > 0
    return np.asarray(packs & any(shard.packable_rope is not None for shard in shards))


def cache_line(layouts: Layouts, context: Number, longest: Number) -> CacheLine:
    return CacheLine(sequence_bytes(layouts, context), sequence_bytes(layouts, longest))


def kv_value_bytes(layouts: Layouts) -> FloatArray:
    return np.array([stored_bytes(dtype) for dtype in KV_DTYPES])[layouts.kv_dtype]


def sequence_bytes(layouts: Layouts, tokens: Number) -> FloatArray:
    """What one sequence of `tokens` tokens keeps."""
    return np.asarray(sum(cache.of_sequence(tokens) for cache in layer_caches(layouts)))


def token_bytes(layouts: Layouts, context: Number) -> FloatArray:
    """What the last token of a sequence of `context` tokens adds."""
    return np.rint(sequence_bytes(layouts, context) - sequence_bytes(layouts, context - 1))


def unsharded_sequence_bytes(model: Model, tokens: float, value_bytes: float = 2) -> float:
    """What one sequence keeps over the whole model, by default in 16 bits."""
    caches: list[LayerCache] = []
    for kind, count in model.attentions.items():
        shard = attention_shard(kind, model.hidden, 1)
        entry = shard.entry_bytes(value_bytes)
        if not shares_cache(kind):
            caches += _caches(kind, shard, np.asarray(count), entry, value_bytes)
    return sum(float(cache.of_sequence(tokens)) for cache in caches)
