"""The settings that follow from a pool's memory."""

import math
from bisect import bisect_left

from planner import engines
from planner.physics.arrays import one
from planner.physics.cache import cache_line, sequence_bytes
from planner.physics.footprint import footprint
from planner.physics.layouts import Layouts
from planner.spec.choices import Role
from planner.spec.plan import Pool

_STEPS = 10_000
# Chat templates and tokenizers add a few tokens, and an engine refuses a request that is one over.
_CONTEXT_MARGIN = 256


def room(layouts: Layouts, role: Role, fraction: float | None = None) -> float:
    return one(engines.cache_room(layouts, footprint(layouts, role), role, fraction))


def holds(layouts: Layouts, role: Role, tokens: int) -> bool:
    """Whether the cache has room for one request of this length."""
    return one(sequence_bytes(layouts, tokens)) <= room(layouts, role)


def batch_bytes(layouts: Layouts, pool: Pool) -> float:
    return one(cache_line(layouts, pool.workload.context, pool.workload.longest).at(pool.batch))


def fraction_for(layouts: Layouts, role: Role, cache_bytes: float) -> float:
    """The least fraction that leaves this much cache, found in the engine's own equation."""
    steps = range(1, _STEPS)
    found = bisect_left(steps, cache_bytes, key=lambda step: room(layouts, role, step / _STEPS))
    return (found + 1) / _STEPS


def context_limit(layouts: Layouts, pool: Pool) -> int:
    """The longest request to admit. A prefill server also counts the reply that is asked for."""
    load = pool.workload
    whole = max(load.longest, load.input + load.output)
    padded = (math.ceil(whole / _CONTEXT_MARGIN) + 1) * _CONTEXT_MARGIN
    limits = (min(tokens, layouts.model.max_context) for tokens in (padded, whole))
    return next((tokens for tokens in limits if holds(layouts, pool.role, tokens)), load.longest)
