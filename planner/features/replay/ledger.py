"""What has become of each request of a replay."""

import math
from collections.abc import MutableSequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from planner.readers.traces.trace import Trace


class Ledger:
    """The requests as columns. A time that has not come is inf."""

    def __init__(self, trace: Trace) -> None:
        count, self.prefixes = len(trace), trace.prefixes
        # With prefixes, what is cached is found out in the replay.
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
        """When it came to its last engine."""
        self.first: MutableSequence[float] = _column(np.full(count, math.inf))
        """On the engine's clock, as `end` is. The client sees both `outside` later."""
        self.end: MutableSequence[float] = _column(np.full(count, math.inf))
        self.outside: MutableSequence[float] = _column(np.zeros(count))
        self.prompt_tokens = self.generated_tokens = 0.0
        self.preemptions = 0

    def size(self, request: int) -> float:
        """The tokens that its cache must hold to go on."""
        return self.input[request] + self.output[request] - self.left[request]


def _column(values: NDArray[Any]) -> MutableSequence[Any]:
    """As quick to index as a list, in a quarter of its memory."""
    return cast("MutableSequence[Any]", values.data)
