"""Mooncake's `hash_ids`: one id for each block of a prompt."""

import re
from array import array

import numpy as np

from planner.physics.arrays import IntArray
from planner.spec.errors import InputError

MOONCAKE_BLOCK = 512
MAX_BLOCKS = 100_000_000

_ID = re.compile(r"([\w-]+)(?:\.0)?")


class Blocks:
    def __init__(self, path: str) -> None:
        self._path, self._ids, self._counts = path, array("q"), array("q")

    def __bool__(self) -> bool:
        return bool(self._ids)

    def add(self, cells: list[str]) -> None:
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

    def cached(self, input: IntArray, order: IntArray) -> IntArray:
        """For the requests in `order`, the tokens in their leading run of ids seen before."""
        size, counts = self.tokens(input), np.asarray(self._counts)
        ends, seen = np.cumsum(counts), set[int]()
        runs = np.zeros(len(order), np.int64)
        for position, row in enumerate(order):
            ids = self._ids[ends[row] - counts[row] : ends[row]]
            runs[position] = next((i for i, id in enumerate(ids) if id not in seen), len(ids))
            seen.update(ids)
        return np.minimum(runs * size, input[order])
