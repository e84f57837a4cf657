"""SGLang's memory model. Full, sliding-window and recurrent layers each have a cache pool."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from planner.engines.rules import has_latent_attention
from planner.physics.arrays import BoolArray, FloatArray, Number, one
from planner.physics.budget import Budget, CacheLoad, growth_lines, most_fraction
from planner.physics.cache import CacheLine, index_share, layer_caches
from planner.physics.footprint import ALL_TO_ALL_BYTES, Footprint, footprint
from planner.physics.layouts import LARGE_GPU_BYTES, Layouts
from planner.physics.matrices import layer_tables, matrix_bytes, vocabulary_matrix
from planner.physics.weights import (
    in_bf16,
    largest_layer_bytes,
    unsharding_bytes,
    unused_projection_bytes,
    weight_bytes,
)
from planner.spec.choices import Role
from planner.spec.gpu import Gpu
from planner.spec.layers import Compressed, KeyValue, Recurrent, Sliding
from planner.spec.model import Model
from planner.spec.units import GIGA, MIB

_DEFAULT_STATE_RATIO = 0.9
_DEFAULT_SLIDING_RATIO = 0.8
# The largest page of its attention kernels, and the tokens after which a window is trimmed.
_PAGE_TOKENS = 64
_TRIMMED_EVERY = 128
_CHUNKS_IN_FLIGHT = 2
# These verify draft tokens from a log of each position, this share of a recurrent state. Other
# architectures copy the whole state.
_LOGGING_ARCHITECTURES = ("qwen3_5_moe_text", "qwen3_5_text", "qwen3_next")
_LOGGED_SHARE = 0.03
# Architectures whose sliding-window layers keep every token: on any GPU, and on Hopper.
_NO_SLIDING_POOL = ("exaone_moe", "gemma3n_text")
_NO_SLIDING_POOL_ON_HOPPER = ("gemma3_text",)
# On ROCm only these architectures get a sliding-window pool.
_SLIDING_POOL_ON_ROCM = ("gemma4_text", "gpt_oss", "llama4_text", "mimo_v2", "mimo_v2_flash")

_GRAPH_BATCH = 256
_EMBEDDING_CACHE_BYTES = 100 * MIB
_TOKEN_INDEX_BYTES = 4
_AITER_PARTITION_TOKENS = 256
# Architectures whose embedding table is not sharded by TP.
_WHOLE_EMBEDDING_ARCHITECTURES = ("gemma3_text", "gemma3n_text", "gemma4_text")


class Pools:
    """What a workload needs of each cache pool. Sizes are in bytes unless named as tokens."""

    def __init__(self, layouts: Layouts, load: CacheLoad) -> None:
        self._layouts, self._load = layouts, load
        caches, nothing = layer_caches(layouts), np.zeros(len(layouts))
        slides = [cache for cache in caches if cache.slides]
        sliding_bytes = sum((cache.layers * cache.token_bytes for cache in slides), nothing)
        self._sliding = sliding_bytes * _has_sliding_pool(layouts)
        self._full = sum(cache.layers * cache.token_bytes for cache in caches) - self._sliding
        self._state = sum((cache.layers * cache.state_bytes for cache in caches), nothing)
        self._window = max((cache.window for cache in slides), default=0)
        self._has_states = any(cache.is_recurrent for cache in caches)
        # A decode server has no prefix cache. With recurrent states, an unused one wastes slots.
        drops_it = load.split == "fitted" and self._has_states and not load.shares_prefixes
        self._caches_prefixes = load.role != "decode" and not drops_it

    def lines(self, mean: Number, longest: Number) -> tuple[CacheLine, ...]:
        """The bytes needed by a batch of `mean` tokens a request, one of which has `longest`."""
        full, sliding = self._full_tokens(mean, longest), self._sliding_tokens(longest)
        states = self._states() * self._state
        if self._load.split == "fitted" or not self._caches_prefixes:
            return (full * self._full + sliding * self._sliding + states,)
        share = _DEFAULT_STATE_RATIO / (1 + _DEFAULT_STATE_RATIO) * self._has_states
        token = (self._full + _DEFAULT_SLIDING_RATIO * self._sliding) / (1 - share)
        sliding_token = (self._sliding > 0) * token / _DEFAULT_SLIDING_RATIO
        return full * token, sliding * sliding_token, states * (1 / (share or 1))

    def flags(self, batch: int) -> dict[str, object]:
        """The flags that size each cache pool for this batch, on a single layout."""
        load, ranks = self._load, int(self._layouts.dp[0])
        slides = one(self._sliding) > 0
        if not (slides or self._has_states):
            return {}
        # The pools are sized from this, so it must be no more than they hold.
        flags: dict[str, object] = {"--max-running-requests": batch * ranks}
        if load.role == "decode":
            # By default a batch of up to 32 keeps twice its size again for requests in transit.
            return flags | {"--disaggregation-decode-extra-slots": 0}
        if load.split == "default":
            return flags
        if self._has_states:
            flags["--disable-radix-cache"] = not self._caches_prefixes
            flags["--max-mamba-cache-size"] = batch * int(one(self._slots())) * ranks
        if slides and self._caches_prefixes:
            limit = load.limit or load.longest
            full = max(
                one(self._full_tokens(load.context, load.longest).at(batch)),
                one(self._full_tokens(0, limit).at(batch)),
            )
            ratio = min(one(self._sliding_tokens(load.longest).at(batch)) / full, 1)
            flags["--swa-full-tokens-ratio"] = np.format_float_positional(
                ratio, precision=4, fractional=False, trim="0"
            )
        return flags

    def _full_tokens(self, mean: Number, longest: Number) -> CacheLine:
        """The full-attention pool's tokens, which must exceed a sliding window plus a page."""
        least = (self._sliding > 0) * (self._window + 2 * _PAGE_TOKENS)
        return CacheLine(np.zeros_like(self._full) + mean, np.maximum(longest, least))

    def _sliding_tokens(self, longest: Number) -> CacheLine:
        layouts, load = self._layouts, self._load
        untrimmed = _TRIMMED_EVERY * (layouts.draft_tokens + 1)
        each = np.asarray(self._window + untrimmed + 2 * _PAGE_TOKENS, dtype=float)
        prompts = _CHUNKS_IN_FLIGHT * layouts.step_tokens(load.role) * (load.role != "decode")
        if not self._caches_prefixes:
            # SGLang then sizes the pool for this worst case, however short the requests.
            return CacheLine(each, each + prompts)
        # A cached prefix is of use only while its last window is kept too.
        each = each + self._window * load.shares_prefixes
        first = each + prompts
        if load.split == "default":
            first = np.minimum(first, self._full_tokens(0, longest).longest)
        return CacheLine(np.minimum(each, load.context), first)

    def _slots(self) -> FloatArray:
        """State slots per request. The prefix cache takes two more, and one per step in flight."""
        with_cache = np.where(self._layouts.pp > 1, 4.0, 5.0)
        return with_cache if self._caches_prefixes else np.ones_like(with_cache)

    def _states(self) -> CacheLine:
        """The recurrent states, and scratch for speculative decoding. Each has one for padding."""
        layouts = self._layouts
        positions = (layouts.draft_tokens + 1) * (layouts.draft_tokens > 0)
        logs = layouts.model.architecture in _LOGGING_ARCHITECTURES
        scratch = positions * (_LOGGED_SHARE if logs else 1) * (self._load.role != "prefill")
        return CacheLine(self._slots() + scratch, self._slots() + 1 + 2 * scratch)


def has_several_pools(model: Model) -> bool:
    return any(
        isinstance(attention, Recurrent | Sliding | Compressed) for attention in model.attentions
    )


def _has_sliding_pool(layouts: Layouts) -> BoolArray:
    """Whether sliding-window layers get their own pool. The model must have full attention too."""
    model = layouts.model
    is_mixed = any(not isinstance(attention, Recurrent | Sliding) for attention in model.attentions)
    lacking = (
        np.full(len(layouts), not is_mixed or model.architecture in _NO_SLIDING_POOL),
        layouts.built_on(["hopper"]) & (model.architecture in _NO_SLIDING_POOL_ON_HOPPER),
        layouts.per_gpu(lambda gpu: gpu.on_rocm)
        & (model.architecture not in _SLIDING_POOL_ON_ROCM),
    )
    return np.asarray(~reduce(np.logical_or, lacking))


def budget(layouts: Layouts, load: CacheLoad, fraction: float | None) -> Budget:
    held, pools = footprint(layouts, load.role), Pools(layouts, load)
    held = replace(
        held, weights=held.weights + _unsharded_bytes(layouts) + unused_projection_bytes(layouts)
    )
    room = _room(layouts, held, load.role, fraction)
    kept = held.total - held.resident - room
    return Budget(
        total=held.total,
        weights=held.weights,
        loading=held.runtime + _loaded_bytes(layouts, held),
        room=room,
        growth=growth_lines(held, kept, _table_bytes(layouts, held, load)),
        batch=pools.lines(load.context, load.longest),
        lone=pools.lines(0, load.limit) if load.limit else (),
        tokens=np.zeros(len(layouts)) + load.context,
    )


def environment(gpu: Gpu) -> dict[str, str]:
    """AITER would cut the fraction by 15% for a workspace that the budget has already counted."""
    return {"SGLANG_AITER_HONOR_EXPLICIT_MEM_FRACTION": "1"} if gpu.on_rocm else {}


def offload_flags(layouts: Layouts, host_bytes: float, room: float) -> dict[str, object]:
    """The HiCache flags that offload `host_bytes` per GPU, whose KV cache is `room` bytes.

    --hicache-size leaves out the indexers' keys, which get host memory on top. Compressed attention
    refuses a size, and takes a multiple of the GPU's cache.
    """
    if any(isinstance(attention, Compressed) for attention in layouts.model.attentions):
        flag, value = "--hicache-ratio", math.floor(100 * host_bytes / max(room, 1)) / 100
    else:
        flag, value = "--hicache-size", int(host_bytes * (1 - one(index_share(layouts))) / GIGA)
    return {"--enable-hierarchical-cache": True, flag: value} if value else {}


def _room(layouts: Layouts, held: Footprint, role: Role, fraction: float | None) -> FloatArray:
    """KV cache bytes. The fraction is of memory free before loading, and includes the weights."""
    usual = 1 - _reserve(layouts, held, role) / held.total
    static = fraction or np.minimum(usual, most_fraction(layouts))
    allowed = static * (held.total - held.runtime) - held.weights - _draft_tables(layouts)
    # SGLang would start with a larger cache, but run out of memory at the first full step.
    most = held.total - held.resident - held.activations
    return np.asarray(np.minimum(allowed - _EMBEDDING_CACHE_BYTES * layouts.model.multimodal, most))


def _draft_tables(layouts: Layouts) -> FloatArray:
    """A draft model's embeddings and head, which are freed only after the cache is sized."""
    table = matrix_bytes(layouts, vocabulary_matrix(layouts.model, layouts.tp))
    return np.asarray(2 * table * (layouts.draft_tokens > 0))


def _reserve(layouts: Layouts, held: Footprint, role: Role) -> FloatArray:
    """What SGLang keeps for activations and graphs.

    Its own formula grows with every GPU of the replica, and would leave a wide one no cache, so
    wide replicas are run with a fraction set by hand. Here it grows up to one node of eight.
    """
    graphs = 2 * _GRAPH_BATCH + (1536 if has_latent_attention(layouts.model) else 0)
    mib = 512 + 1.5 * layouts.step_tokens(role) + 128 * np.minimum(layouts.size, 8) + graphs
    least = np.where(held.total > LARGE_GPU_BYTES, 10_240, 0)
    return np.asarray(np.maximum(mib, least) * MIB + ALL_TO_ALL_BYTES * layouts.uses_all_to_all)


def _unsharded_bytes(layouts: Layouts) -> Number:
    """Bytes that every GPU holds whole.

    They are a 32-bit rotary table for each head size, some architectures' embedding tables, and the
    dense feed-forwards under DP attention.
    """
    model = layouts.model
    rotated = {
        attention.head_dim if isinstance(attention, KeyValue) else attention.rope_dim
        for attention in model.attentions
        if not isinstance(attention, Recurrent)
    }
    is_whole = model.architecture in _WHOLE_EMBEDDING_ARCHITECTURES
    ends = (vocabulary_matrix(model, 1), layer_tables(model, 1))
    embeddings = is_whole * sum(matrix_bytes(layouts, table) for table in ends)
    tables = 4 * model.max_context * sum(rotated) + embeddings * (1 - 1 / layouts.tp)
    return np.asarray(tables + unsharding_bytes(layouts, dense=layouts.dp > 1))


def _loaded_bytes(layouts: Layouts, held: Footprint) -> FloatArray:
    """Peak weight bytes while loading. To quantise, SGLang first loads all weights in 16 bits."""
    quantizes = layouts.stored_as(["fp8-on-load"])
    if not quantizes.any():
        return held.weights
    unquantized = held.weights - weight_bytes(layouts) + weight_bytes(in_bf16(layouts))
    return np.where(quantizes, unquantized + largest_layer_bytes(layouts), held.weights)


def _table_bytes(layouts: Layouts, held: Footprint, load: CacheLoad) -> FloatArray:
    """Bytes that each request slot keeps for the whole context limit, outside the fraction.

    With no limit given, the highest that could be launched is assumed.
    """
    model = layouts.model
    growing = sum(c.layers * c.token_bytes for c in layer_caches(layouts) if not c.slides)
    storable = np.maximum(held.total - held.weights, 0) / np.maximum(growing, 1e-9)
    limit = load.limit or np.minimum(model.max_context, storable)
    # AITER keeps each head's 32-bit output, and two sums, for every partition of the context.
    plain = (a for a in model.attentions if isinstance(a, KeyValue))
    partition = max((a.heads * (a.head_dim + 2) * 4 for a in plain), default=0) / layouts.tp
    on_rocm = layouts.per_gpu(lambda gpu: gpu.on_rocm)
    return np.asarray(limit * (_TOKEN_INDEX_BYTES + on_rocm * partition / _AITER_PARTITION_TOKENS))
