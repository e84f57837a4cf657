"""Mooncake's `hash_ids`: one id for each block of a prompt."""

import re
from array import array
from collections.abc import Iterable
from itertools import repeat

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.physics.reuse import curve
from planner.readers.traces.trace import Prefixes, Trace
from planner.spec.errors import InputError
from planner.spec.workload import Reuse

MOONCAKE_BLOCK = 512
MAX_BLOCKS = 100_000_000

_KNOTS = 48
_ID = re.compile(r"([\w-]+)(?:\.0)?")


class Blocks:
    def __init__(self, path: str) -> None:
        self._path, self._ids, self._counts = path, array("q"), array("q")

    def __bool__(self) -> bool:
        return bool(self._ids)

    def add(self, cells: Iterable[str], earlier: int) -> None:
        """Append each row's ids, after `earlier` rows. Rows that were never added have none."""
        self._counts.extend(repeat(0, earlier - len(self._counts)))
        for ids in map(_ID.findall, cells):
            self._ids.extend(map(hash, ids))
            self._counts.append(len(ids))
        if len(self._ids) > MAX_BLOCKS:
            raise InputError(f"has more than {MAX_BLOCKS:,} hash_ids.", place=self._path)

    def tokens(self, input: IntArray) -> int:
        """A block's size: Mooncake's, unless the number of ids fits another better."""
        counts = np.asarray(self._counts)
        sizes = (MOONCAKE_BLOCK, *(2**power for power in range(13)))
        return max(sizes, key=lambda size: int((abs(input / size - counts) < 1).sum()))

    def prefixes(self, input: IntArray, order: IntArray) -> Prefixes:
        """The block ids of the requests in `order`."""
        counts = np.asarray(self._counts)
        starts, ends = (np.cumsum(counts) - counts)[order], np.cumsum(counts[order])
        places = np.arange(ends[-1]) + np.repeat(starts - ends + counts[order], counts[order])
        return Prefixes(self.tokens(input), np.asarray(self._ids)[places], ends)


def cached_tokens(prefixes: Prefixes, input: IntArray) -> IntArray:
    """The tokens in each request's leading run of ids that were seen before."""
    runs, seen = np.zeros(len(input), np.int64), set[int]()
    for request in range(len(input)):
        ids = prefixes.of(request)
        runs[request] = next((i for i, id in enumerate(ids) if id not in seen), len(ids))
        seen.update(ids)
    return np.minimum(runs * prefixes.block, input)


def reuse_curve(trace: Trace, scale: float) -> Reuse | None:
    """Prefix hit rate against cache size, from the time between two uses of each block."""
    prefixes, cached = trace.prefixes, trace.cached
    if prefixes is None or cached is None:
        return None
    counts = np.diff(prefixes.ends, prepend=0)
    request = np.repeat(np.arange(len(trace)), counts)
    start = (np.arange(len(request)) - (prefixes.ends - counts)[request]) * prefixes.block
    order = np.argsort(prefixes.ids, kind="stable")
    returns = np.diff(prefixes.ids[order]) == 0
    gaps = np.diff(trace.arrival[request[order]])[returns] / scale
    saved = np.clip(cached[request] - start, 0, prefixes.block)[order][1:][returns]
    kept_for = np.concatenate([[0], np.geomspace(1e-4, 1, _KNOTS)]) * trace.duration / scale
    knot = np.searchsorted(kept_for, gaps).clip(max=_KNOTS)

    def up_to(amounts: FloatArray | IntArray) -> FloatArray:
        return np.cumsum(np.bincount(knot, amounts, _KNOTS + 1), dtype=float)

    # A block is held until its next use, or for the whole time.
    held = up_to(gaps) + (len(request) - up_to(np.ones(len(gaps)))) * kept_for
    return curve(held * prefixes.block / trace.input.sum(), up_to(saved) / trace.input.sum())
