"""vLLM's memory model. All types of layer draw KV cache blocks from one pool.

The "maximum concurrency" that vLLM logs charges every request its prefill peak
(`get_max_concurrency_for_kv_cache_config`). Its scheduler asks that only of the request that it
admits (`allocate_slots`), and frees the rest behind each window, so a batch has one such peak.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from planner.physics.arrays import FloatArray, Number, one
from planner.physics.budget import Budget, CacheLoad, growth_lines, most_fraction
from planner.physics.cache import CacheLine, LayerCache, layer_caches, token_bytes
from planner.physics.footprint import Footprint, footprint
from planner.physics.layouts import Layouts
from planner.physics.matrices import ACTIVATION_BYTES
from planner.physics.weights import in_bf16, largest_layer_bytes, unsharding_bytes
from planner.spec.choices import Role
from planner.spec.layers import SparseLatent
from planner.spec.units import GIB

_BLOCK_TOKENS = 64
# The CUDA context, which exists before vLLM measures memory and so is outside the fraction.
_UNCOUNTED_BYTES = 0.5 * GIB
# With prefix caching, prefill holds two more recurrent states: its last, and a checkpoint.
_PROMPT_STATES = 2
# Layer types whose counts differ by less than this factor are padded to the larger count.
_ALIKE_COUNTS = 1.5

_Kind = tuple[bool, float]
"""Whether a layer is recurrent, and its window."""
# Sparse attention's prefill gathers latents into a workspace of this many context limits. Later
# releases take 2 past 256K tokens, so 5 starts on all of them.
_WORKSPACE_LIMITS = 5


def budget(layouts: Layouts, load: CacheLoad, fraction: float | None) -> Budget:
    held, blocks = footprint(layouts, load.role), _Blocks(layouts, load.role)
    held = replace(held, weights=held.weights + unsharding_bytes(layouts, dense=False))
    room = _room(layouts, held, load.role, fraction)
    return Budget(
        total=held.total,
        weights=held.weights,
        loading=held.runtime + held.weights + _unquantized_layer(layouts),
        room=room - _workspace_bytes(layouts, room, load.limit),
        growth=growth_lines(held, held.activations),
        batch=(CacheLine(blocks.running(load.context), blocks.at_most(load.longest)),),
        lone=(CacheLine.flat(blocks.at_most(load.limit)),) if load.limit else (),
        tokens=np.zeros(len(layouts)) + load.context,
    )


def state_blocks(layouts: Layouts, role: Role, fraction: float | None) -> float:
    """How many recurrent states one layout's cache holds; infinite if no layer is recurrent.

    With full CUDA graphs vLLM stops if `max_num_seqs` is more (`config/compilation.py`).
    """
    room = budget(layouts, CacheLoad(role, 1, 1, 1), fraction).room
    size = one(_Blocks(layouts, role).state_block)
    return one(room) // size if size else np.inf


def _room(layouts: Layouts, held: Footprint, role: Role, fraction: float | None) -> FloatArray:
    """KV cache bytes. The fraction is of all memory, and vLLM always leaves a margin free."""
    least_margin = layouts.per_gpu(lambda gpu: 3 * GIB if gpu.on_rocm else GIB)
    margin = np.maximum(least_margin, 0.75 * held.activations)
    if role != "both":
        # With a KV connector the whole fraction may have to be free once collectives have started.
        margin = np.maximum(margin, held.runtime)
    most = held.total - _UNCOUNTED_BYTES - margin
    allowed = np.minimum((fraction or most_fraction(layouts)) * held.total, most)
    return np.asarray(allowed - held.resident - held.activations)


def _workspace_bytes(layouts: Layouts, room: FloatArray, limit: int | None) -> Number:
    """Sparse attention's prefill workspace. With no `limit`, the highest that fits is assumed."""
    model = layouts.model
    latents = [a.kv_rank + a.rope_dim for a in model.attentions if isinstance(a, SparseLatent)]
    if not latents:
        return 0
    each = _WORKSPACE_LIMITS * max(latents) * ACTIVATION_BYTES
    storable = room / (token_bytes(layouts, model.max_context) + each)
    return each * (limit or np.clip(storable, 0, model.max_context))


def _unquantized_layer(layouts: Layouts) -> Number:
    """The one 16-bit layer in memory while loading: vLLM quantises each as soon as it loads."""
    quantizes = layouts.stored_as(["fp8-on-load"])
    return quantizes * largest_layer_bytes(in_bf16(layouts)) if quantizes.any() else 0


class _Blocks:
    """The bytes of the blocks that one request holds."""

    def __init__(self, layouts: Layouts, role: Role) -> None:
        caches = layer_caches(layouts)
        self._caches = list(zip(caches, _padded_layers(caches, layouts), strict=True))
        # The scheduler runs a step ahead of each stage, and frees blocks only behind them all.
        self._in_flight = (layouts.pp + 1) * layouts.step_tokens(role)
        self._states = 1 + layouts.draft_tokens
        states = [np.asarray(cache.state_bytes) for cache in caches if cache.is_recurrent]
        tokens = [cache.token_bytes for cache in caches if not cache.is_recurrent]
        self._state_page: Number = np.max(states, axis=0) if states else 0
        self._wide_block: Number = 0
        if states and tokens:
            # All pages are of one size: blocks widen until they are as large as a state.
            token = reduce(np.maximum, tokens)
            self._wide_block = _BLOCK_TOKENS * np.ceil(self._state_page / token / _BLOCK_TOKENS)
            self._state_page = self._wide_block * token
        # A block has a page in each layer of a group.
        self.state_block = self._state_page * _group_layers(_layer_counts(caches, layouts))

    def running(self, tokens: Number) -> FloatArray:
        """Bytes during decode. The last block is half full, and a window spans one block more."""
        block = np.maximum(self._wide_block, _BLOCK_TOKENS)
        return self._bytes(tokens + self._wide_block / 2, block, self._states, 0)

    def at_most(self, tokens: Number) -> FloatArray:
        """Peak bytes, during prefill. vLLM starts, and admits a request, only if they are free."""
        beyond = self._in_flight + np.maximum(self._wide_block, _BLOCK_TOKENS)
        states = self._states + _PROMPT_STATES
        return self._bytes(tokens + self._wide_block, beyond, states, self._in_flight)

    def _bytes(
        self, tokens: Number, beyond_window: Number, states: Number, in_flight: Number
    ) -> FloatArray:
        def layer(cache: LayerCache) -> Number:
            if cache.is_recurrent:
                return states * self._state_page
            kept = np.minimum(tokens, cache.window + beyond_window) * cache.token_bytes
            return kept + cache.state_bytes + np.minimum(tokens, in_flight) * cache.pending_bytes

        return np.asarray(sum(layers * layer(cache) for cache, layers in self._caches))


def _padded_layers(caches: Sequence[LayerCache], layouts: Layouts) -> list[FloatArray]:
    """Layer counts after padding: vLLM puts layers of one type in groups of equal size."""
    counts = _layer_counts(caches, layouts)
    group = _group_layers(counts)
    padding = {
        layer_type: np.ceil(count / group) * group / count for layer_type, count in counts.items()
    }
    return [cache.layers * padding[cache.is_recurrent, cache.window] for cache in caches]


def _layer_counts(caches: Sequence[LayerCache], layouts: Layouts) -> dict[_Kind, FloatArray]:
    counts: dict[_Kind, FloatArray] = {}
    for cache in caches:
        layer_type = cache.is_recurrent, cache.window
        counts[layer_type] = counts.get(layer_type, np.zeros(len(layouts))) + cache.layers
    # The draft model's layer type has no layers without speculative decoding.
    return {
        layer_type: np.where(n > 0, n, reduce(np.maximum, counts.values()))
        for layer_type, n in counts.items()
    }


def _group_layers(counts: dict[_Kind, FloatArray]) -> FloatArray:
    fewest, most = reduce(np.minimum, counts.values()), reduce(np.maximum, counts.values())
    return np.where(most < _ALIKE_COUNTS * fewest, most, fewest)
