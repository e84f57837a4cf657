"""Bytes of KV cache and recurrent state on the fullest GPU."""

from dataclasses import dataclass

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.attention import AttentionShard, attention_shard
from planner.physics.layouts import Layouts
from planner.physics.matrices import stored_bytes
from planner.physics.weights import draft_layers
from planner.spec.choices import KV_DTYPES
from planner.spec.model import Model


@dataclass(frozen=True)
class CacheLine:
    """A batch holds one sequence at full length and the others at the mean context."""

    mean: FloatArray
    longest: FloatArray

    def at(self, batch: Number) -> FloatArray:
        return np.asarray((batch - 1) * self.mean + self.longest)

    def largest_batch(self, room: FloatArray) -> FloatArray:
        return np.asarray(np.maximum(np.floor((room - self.longest) / self.mean) + 1, 0))


def cache_line(layouts: Layouts, context: Number, longest: Number) -> CacheLine:
    return CacheLine(sequence_bytes(layouts, context), sequence_bytes(layouts, longest))


def kv_value_bytes(layouts: Layouts) -> FloatArray:
    return np.array([stored_bytes(dtype) for dtype in KV_DTYPES])[layouts.kv_dtype]


def sequence_bytes(layouts: Layouts, tokens: Number) -> FloatArray:
    """What one sequence of `tokens` tokens keeps."""
    model, value_bytes = layouts.model, kv_value_bytes(layouts)
    total = np.zeros(len(layouts))
    for attention, count in model.attentions.items():
        layers = np.ceil(count / layouts.pp)
        if attention == model.draft_layer.attention:
            layers = layers + draft_layers(layouts)
        shard = attention_shard(attention, model.hidden, layouts.tp)
        total = total + layers * _layer_bytes(shard, tokens, value_bytes)
    return total


def token_bytes(layouts: Layouts, context: Number) -> FloatArray:
    """What the last token of a sequence of `context` tokens adds."""
    return np.rint(sequence_bytes(layouts, context) - sequence_bytes(layouts, context - 1))


def unsharded_sequence_bytes(model: Model, tokens: float, value_bytes: float = 2) -> float:
    """What one sequence keeps over the whole model, by default in 16 bits."""
    shards = ((attention_shard(a, model.hidden, 1), n) for a, n in model.attentions.items())
    return sum(float(n * _layer_bytes(shard, tokens, value_bytes)) for shard, n in shards)


def _layer_bytes(shard: AttentionShard, tokens: Number, value_bytes: Number) -> Number:
    cache = np.minimum(tokens, shard.kept_tokens) * shard.cache_values * value_bytes
    return np.asarray(cache + tokens * shard.index_bytes + shard.state_bytes)
