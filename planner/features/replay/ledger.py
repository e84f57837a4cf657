"""The state of each request during a replay."""

import math
from collections.abc import MutableSequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from planner.readers.traces.trace import Trace


class Ledger:
    """The requests as columns. The time of an event that has not happened yet is inf."""

    def __init__(self, trace: Trace) -> None:
        count, self.prefixes = len(trace), trace.prefixes
        # If the trace names its prefix blocks, the replay itself finds what is cached.
        cached = np.zeros(count, np.int32)
        if trace.cached is not None and not trace.prefixes:
            cached[:] = np.minimum(trace.cached, trace.input - 1)
        self.input: MutableSequence[int] = _column(trace.input)
        self.output: MutableSequence[int] = _column(trace.output)
        self.cached: MutableSequence[int] = _column(cached)
        self.fresh: MutableSequence[int] = _column((trace.input - cached).astype(np.int32))
        """The tokens to compute, as the router expects them."""
        self.left: MutableSequence[float] = _column(trace.output.astype(float))
        """Tokens that are still to be generated."""
        self.arrival: MutableSequence[float] = _column(trace.arrival.astype(float))
        self.queued: MutableSequence[float] = _column(np.zeros(count))
        """When the request joined its latest engine's queue."""
        self.first: MutableSequence[float] = _column(np.full(count, math.inf))
        """The first token's time. Clients see it, and `end`, `outside` seconds later."""
        self.end: MutableSequence[float] = _column(np.full(count, math.inf))
        self.outside: MutableSequence[float] = _column(np.zeros(count))
        self.prompt_tokens = self.generated_tokens = 0.0
        self.preemptions = 0

    def size(self, request: int) -> float:
        """The tokens that a request now has in the KV cache, or needs there to resume."""
        return self.input[request] + self.output[request] - self.left[request]


def _column(values: NDArray[Any]) -> MutableSequence[Any]:
    """As quick to index as a list, in a quarter of its memory."""
    return cast("MutableSequence[Any]", values.data)
