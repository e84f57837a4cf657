"""A pool's memory flags: the context limit, the memory fraction and the maximum batch."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from planner.engines import batch_cap
from planner.engines.memory import budget_of
from planner.engines.sglang import memory as sglang
from planner.engines.sglang.memory import Pools
from planner.engines.trtllm import memory as trtllm
from planner.physics.arrays import one
from planner.physics.budget import MOST_FRACTION, Budget, CacheLoad
from planner.physics.layouts import Layouts
from planner.spec.pool import Pool
from planner.spec.units import GIB

_STEPS = 10_000
_CONTEXT_STEP = 256
# vLLM refuses to start unless one request at the context limit fits, and the KV cache that it logs
# differs from our estimate by up to 1 GiB. So leave this share spare, within these bounds.
_SPARE_SHARE, _LEAST_SPARE, _MOST_SPARE = 0.08, 0.5 * GIB, GIB
# Of 131 vendors' recipes for an SGLang prefill server, 125 give a rank at least this many slots.
_LEAST_PREFILL_SLOTS = 16


@dataclass(frozen=True)
class MemorySettings:
    """The context limit, the engine's memory fraction, and what else sizes the KV cache."""

    context: int
    fraction: float
    notes: tuple[str, ...]
    flags: Mapping[str, object] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, object] = field(default_factory=dict)
    """Keys of TensorRT-LLM's `kv_cache_config`."""
    batch: int | None = None
    """The maximum batch of one DP rank, if it is not the pool's batch."""
    room: float = 0
    """The bytes of KV cache that the fraction leaves on a GPU."""
    spare_slots: int = 0
    """Extra request slots of a rank, for requests whose KV transfer is still in progress."""


def settings_of(pools: Sequence[Pool], layouts: Sequence[Layouts]) -> list[MemorySettings]:
    """Each pool's settings. Requests may reach any pool of a service, so those share one limit."""
    caches = [
        _Cache(layout, _capped(layout, pool)) for layout, pool in zip(layouts, pools, strict=True)
    ]
    limits: dict[str, int] = {}
    for pool, cache in zip(pools, caches, strict=True):
        most = cache.context_limit()
        limits[pool.service] = min(most, limits.get(pool.service, most))
    return [cache.settings(limits[pool.service]) for pool, cache in zip(pools, caches, strict=True)]


def memory_refusal(layouts: Layouts, pool: Pool) -> str | None:
    """Why a pool's server could not take even one request, if it could not."""
    load = CacheLoad.of(pool.workload, pool.cache_split)
    budget = budget_of(layouts, load)
    if one(budget.largest_batch()):
        return None
    if one(budget.room) > 0 and not budget.loads[0]:
        return (
            f"the weights take {one(budget.loading) / GIB:,.1f} GiB before they are quantised, "
            f"and a GPU has {one(budget.total) / GIB:,.1f}."
        )
    return f"the weights leave no room for one request of {load.limit or load.longest:,} tokens."


def longest_request(layouts: Layouts, pool: Pool) -> int:
    """The most tokens of one request that the cache holds, on a server set up for the batch."""
    return _Cache(layouts, pool).most_tokens(surely=False)


def _capped(layouts: Layouts, pool: Pool) -> Pool:
    """The pool at its maximum batch, lowered if an edit or --max-length made that too large."""
    fits = budget_of(layouts, CacheLoad.of(pool.workload, pool.cache_split)).largest_batch()
    most = min(pool.at_limit.batch, one(fits), one(batch_cap(layouts, pool.role)))
    return pool.model_copy(update={"batch": max(pool.batch, int(most))})


class _Cache:
    def __init__(self, layouts: Layouts, pool: Pool) -> None:
        self._layouts, self._pool = layouts, pool
        self._load = CacheLoad.of(pool.workload, pool.cache_split)
        # A saved plan may ask for a larger batch than fits.
        self._batch = int(min(pool.batch, one(budget_of(layouts, self._load).largest_batch())))

    def context_limit(self) -> int:
        if given := self._pool.workload.max_length:
            return given
        most = self.most_tokens(surely=True)
        is_whole = most == self._layouts.model.max_context
        return max(most if is_whole else most - most % _CONTEXT_STEP, self._least_limit())

    def most_tokens(self, *, surely: bool) -> int:
        """The longest request that fits. `surely` leaves a margin for the error of our estimate."""
        most = self._layouts.model.max_context
        if self._holds(most, surely=surely):
            return most
        return bisect_left(range(1, most), True, key=lambda n: not self._holds(n, surely=surely))

    def settings(self, context: int) -> MemorySettings:
        context = self._pool.workload.max_length or max(context, self._least_limit())
        layouts, load = self._layouts, replace(self._load, limit=context)
        batch, slots = self._pool.batch, self._slots(context)
        fraction, notes = self._fraction(context, slots), tuple(self._notes(context))
        spare, room = slots - self._batch, one(self._budget(context, fraction).room)
        settings = MemorySettings(
            context, fraction, notes, batch=batch, room=room, spare_slots=spare
        )
        if self._pool.engine == "sglang":
            flags = Pools(layouts, load).flags(slots)
            notes = (*settings.notes, *_pool_notes(flags))
            return replace(
                settings, flags=flags, env=sglang.environment(layouts.gpus[0]), notes=notes
            )
        if self._pool.engine == "trtllm":
            return replace(settings, config=trtllm.cache_config(layouts.model, load))
        return settings

    def _slots(self, context: int) -> int:
        """The request slots of one rank.

        An SGLang prefill server holds a slot until the KV transfer ends, so it needs spare ones.
        """
        if (self._pool.engine, self._pool.role) != ("sglang", "prefill"):
            return self._batch
        wanted = max(2 * self._batch, _LEAST_PREFILL_SLOTS)
        return max(self._batch, int(min(wanted, one(self._budget(context).largest_batch()))))

    def _least_limit(self) -> int:
        """The context limit that the workload needs. A prefill server counts the output too."""
        load = self._pool.workload
        whole = min(max(load.longest, load.input + load.output), self._layouts.model.max_context)
        return whole if self._holds(whole, surely=False) else load.longest

    def _budget(self, context: int, fraction: float | None = None) -> Budget:
        return budget_of(self._layouts, replace(self._load, limit=context), fraction)

    def _holds(self, tokens: int, *, surely: bool) -> bool:
        budget = self._budget(tokens)
        room = one(budget.room_at(self._batch))
        if surely and self._pool.engine == "vllm":
            room -= min(max(_SPARE_SHARE * room, _LEAST_SPARE), _MOST_SPARE)
        return one(budget.lone_at(self._batch)) <= room

    def _fraction(self, context: int, slots: int) -> float:
        """The least memory fraction that gives the planned KV cache, by the engine's equation."""

        def room(fraction: float | None) -> float:
            return one(self._budget(context, fraction).room_at(slots))

        steps = range(1, round(MOST_FRACTION * _STEPS))
        # One byte less, to allow for floating-point rounding.
        found = bisect_left(steps, room(None) - 1, key=lambda step: room(step / _STEPS))
        return (found + 1) / _STEPS

    def _notes(self, context: int) -> Iterator[str]:
        pool, most = self._pool, self._layouts.model.max_context
        if context < most and not pool.workload.max_length:
            yield (
                f"requests over {context:,} tokens are refused: the model takes {most:,}, but the "
                "KV cache holds no more with a safe margin. Plan with --max-length to raise it."
            )
        if pool.engine == "vllm" and not self._holds(context, surely=True):
            yield (
                f"the KV cache barely holds one request of {context:,} tokens. If the server "
                "refuses to start, --max-model-len auto takes the most that fits."
            )
        if self._batch < pool.batch:
            yield f"the KV cache does not hold a batch of {pool.batch:,}, so fewer will run."


def _pool_notes(flags: Mapping[str, object]) -> Iterator[str]:
    if flags.get("--disable-radix-cache"):
        yield (
            "the prefix cache is off: the plan counts on no hits, and it would take five state "
            "slots a request. Plan with --prefix-hit to keep it."
        )
