"""TensorRT-LLM's memory model. It sizes its cache pools for a given mean sequence length."""

import numpy as np

from planner.physics.arrays import FloatArray, Number
from planner.physics.budget import Budget, CacheLoad, growth_lines, system_bytes
from planner.physics.cache import CacheLine, LayerCache, layer_caches
from planner.physics.footprint import footprint
from planner.physics.layouts import Layouts
from planner.physics.weights import encoder_bytes
from planner.spec.layers import Recurrent
from planner.spec.model import Model

_DEFAULT_FRACTION = 0.9
_BLOCK_TOKENS = 32
# These architectures get a sliding-window cache. Others keep every token in every layer.
_SLIDING_POOL_ARCHITECTURES = ("gemma3_text", "gemma4_text", "gpt_oss")


def budget(layouts: Layouts, load: CacheLoad, fraction: float | None) -> Budget:
    """The memory fraction is of what remains after the weights and the peak activations."""
    held, caches = footprint(layouts, load.role), layer_caches(layouts)
    # Vision encoders are not known to be sharded by TP.
    weights = held.weights + encoder_bytes(layouts.model) * (1 - 1 / layouts.tp)
    left = held.total - weights - held.runtime - held.buffers - held.activations
    left = left - system_bytes(layouts, held.total)
    slides = layouts.model.architecture in _SLIDING_POOL_ARCHITECTURES
    # Speculative decoding keeps a copy of the recurrent state for each draft position.
    drafted = (layouts.draft_tokens > 0) & (load.role != "prefill")
    states = 1 + drafted * (layouts.draft_tokens + 1)

    def sequence(tokens: Number, beyond_window: Number, states: Number) -> FloatArray:
        def layer(cache: LayerCache) -> Number:
            kept = np.minimum(tokens, cache.window + beyond_window) if slides else tokens
            return kept * cache.token_bytes + states * cache.state_bytes

        return np.asarray(sum(cache.layers * layer(cache) for cache in caches))

    def in_prompt(tokens: Number) -> FloatArray:
        """Bytes during prefill: sliding layers also hold a chunk, and graphs pad with one state."""
        return sequence(tokens, _BLOCK_TOKENS + layouts.step_tokens(load.role), 2 * states)

    # The scheduler admits a request only if all running requests could then finish.
    running = sequence(load.ending, _BLOCK_TOKENS, states)
    # Every slot has its state and its window, whether or not it is taken.
    slot = running - sum(
        cache.layers * cache.token_bytes * load.ending
        for cache in caches
        if not (slides and cache.slides)
    )
    return Budget(
        total=held.total,
        weights=weights,
        loading=held.runtime + weights,
        room=np.where(left > 0, (fraction or _DEFAULT_FRACTION) * left, left),
        growth=growth_lines(held, held.activations),
        batch=(CacheLine(running, in_prompt(load.longest)),),
        lone=(CacheLine(np.maximum(slot, 0), in_prompt(load.limit)),) if load.limit else (),
        tokens=np.zeros(len(layouts)) + load.ending,
    )


def cache_config(model: Model, load: CacheLoad) -> dict[str, object]:
    """Set avg_seq_len, without which the cache pools are split for an unrelated length."""
    has_states = any(isinstance(attention, Recurrent) for attention in model.attentions)
    if has_states or model.architecture in _SLIDING_POOL_ARCHITECTURES:
        return {"avg_seq_len": round(float(load.ending))}
    return {}
