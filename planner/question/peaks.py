"""How busy a log gets, as the rate of mean requests that would bring as many tokens."""

from dataclasses import replace

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.readers.traces.totals import Totals
from planner.readers.traces.trace import Trace

_MINUTE = 60.0


def busiest_rate(log: Trace | Totals) -> float:
    """In the busiest period of totals, or the busiest minute of single requests."""
    if isinstance(log, Trace):
        return busy_rate(log, 100)
    times = np.unique(np.concatenate([log.start, log.end]))
    as_requests = (tokens * (len(log) / tokens.sum()) for tokens in (log.input, log.output))
    so_far = (replace(log, requests=own).before(times) for own in (log.requests, *as_requests))
    return max(float((np.diff(own) / np.diff(times)).max()) for own in so_far)


def busy_rate(trace: Trace, percentile: float) -> float:
    """So many of 100 requests arrive in a minute that is no busier. It is at least the mean."""
    if trace.duration <= _MINUTE:
        return trace.rate
    starts = (trace.arrival - _MINUTE / 2).clip(0, trace.duration - _MINUTE)
    first, last = (np.searchsorted(trace.arrival, own) for own in (starts, starts + _MINUTE))

    def in_the_minute(tokens: IntArray) -> FloatArray:
        so_far = np.concatenate([[0], np.cumsum(tokens / tokens.mean())])
        return np.asarray(so_far[last] - so_far[first])

    # Either phase may be the one that fills the GPUs.
    load = np.maximum(in_the_minute(trace.input), in_the_minute(trace.output))
    return max(float(np.percentile(load, percentile)) / _MINUTE, trace.rate)
