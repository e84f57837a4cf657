"""The memory that a server has for its cache, and what a batch takes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Self

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray, Number
from planner.physics.cache import CacheLine
from planner.physics.footprint import ALL_TO_ALL_BYTES, Footprint
from planner.physics.layouts import Layouts
from planner.spec.choices import CacheSplit, Role
from planner.spec.workload import Workload

MOST_FRACTION = 0.95
"""The highest memory fraction that a plan launches, and so counts on."""
# Where the operating system lives in the same memory, as vLLM's recipes for the DGX Spark have it.
SHARED_FRACTION = 0.8


def most_fraction(layouts: Layouts) -> FloatArray:
    return layouts.per_gpu(lambda gpu: SHARED_FRACTION if gpu.shares_host_memory else MOST_FRACTION)


def system_bytes(layouts: Layouts, total: FloatArray) -> FloatArray:
    """What is left to the operating system, by an engine whose fraction is not of all memory."""
    return np.asarray((MOST_FRACTION - most_fraction(layouts)) * total)


@dataclass(frozen=True)
class CacheLoad:
    """The requests that a cache is for, in tokens, and how it is split among kinds of layers."""

    role: Role
    context: Number
    ending: Number
    """The mean length at a request's end."""
    longest: Number
    limit: int | None = None
    """The context limit, if the cache must hold one request that long."""
    shares_prefixes: bool = False
    split: CacheSplit = "fitted"

    @classmethod
    def of(cls, workload: Workload, split: CacheSplit = "fitted") -> Self:
        w = workload
        ending = w.context if w.role == "prefill" else min(w.context + w.output / 2, w.longest)
        # A rank holds a shared prefix once, in its longest request. A decode pool is sent copies.
        shared = 0 if w.role == "decode" else w.shared_prefix
        lengths = w.context - shared, ending - shared, w.longest
        return cls(w.role, *lengths, w.max_length, w.prefix_hit > 0, split)

    def take(self, rows: IntArray) -> Self:
        context, ending, longest = (
            length[rows] if isinstance(length, np.ndarray) else length
            for length in (self.context, self.ending, self.longest)
        )
        return replace(self, context=context, ending=ending, longest=longest)


@dataclass(frozen=True)
class Budget:
    """Bytes on the fullest GPU. Of several lines in the batch, the highest decides."""

    total: FloatArray
    weights: FloatArray
    loading: FloatArray
    """The peak while the weights load."""
    room: FloatArray
    """For the cache, at a small batch. It is below 0 if the weights overflow."""
    growth: tuple[CacheLine, ...]
    """What a batch's activations, graphs and tables take beyond what is kept for them."""
    batch: tuple[CacheLine, ...]
    """The room that a batch needs. A cache in pools of fixed shares has a line for each."""
    lone: tuple[CacheLine, ...]
    """The same for one request at the context limit, on a server that is set up for the batch."""
    tokens: FloatArray
    """Those for which a sequence of the batch is charged."""

    @property
    def loads(self) -> BoolArray:
        return self.loading <= self.total

    def room_at(self, batch: Number) -> FloatArray:
        return self.room - np.maximum(_highest(self.growth, batch), 0)

    def cache_at(self, batch: Number) -> FloatArray:
        return _highest((*self.batch, *self.lone), batch)

    def lone_at(self, batch: Number) -> FloatArray:
        return _highest(self.lone, batch)

    def used_at(self, batch: Number) -> FloatArray:
        """With all that the engine keeps from the cache, so that `total` is its limit."""
        return self.total - self.room_at(batch) + self.cache_at(batch)

    @property
    def sequence_bytes(self) -> FloatArray:
        """The room that one more sequence needs."""
        return np.asarray(np.max([line.mean for line in self.batch], axis=0))

    def largest_batch(self) -> FloatArray:
        caches = (*self.batch, *self.lone)
        lines = (*caches, *(cache + growth for cache in caches for growth in self.growth))
        most = reduce(np.minimum, (line.largest_batch(self.room) for line in lines))
        return np.asarray(most * self.loads)

    def take(self, rows: IntArray) -> Self:
        def taken(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(CacheLine(line.mean[rows], line.longest[rows]) for line in value)
            return value[rows]

        return replace(self, **{f.name: taken(getattr(self, f.name)) for f in fields(self)})


def joined(budgets: Sequence[Budget]) -> Budget:
    """The rows of each in turn. One with fewer lines than the others repeats its last."""

    def join(values: list[Any]) -> Any:
        if not isinstance(values[0], tuple):
            return np.concatenate(values)
        count = max(map(len, values))
        alike = zip(*(lines + lines[-1:] * (count - len(lines)) for lines in values), strict=True)
        return tuple(
            CacheLine(join([line.mean for line in lines]), join([line.longest for line in lines]))
            for lines in alike
        )

    return Budget(**{f.name: join([getattr(b, f.name) for b in budgets]) for f in fields(Budget)})


def growth_lines(held: Footprint, kept: FloatArray, tables: Number = 0) -> tuple[CacheLine, ...]:
    """A full step or the sampling, beside the graphs and each sequence's `tables`, less `kept`."""
    each = held.graphs + tables
    sampled = each + held.sampling
    lines = CacheLine(each, each + held.forward - kept), CacheLine(sampled, sampled - kept)
    if not held.dispatch.any():
        return lines
    dispatch = CacheLine(held.dispatch, held.dispatch - ALL_TO_ALL_BYTES)
    return (*lines, *(line + dispatch for line in lines))


def _highest(lines: Sequence[CacheLine], batch: Number) -> FloatArray:
    return np.asarray(reduce(np.maximum, (line.at(batch) for line in lines)))
