"""A log's peak load, as the rate of average-sized requests that brings as many tokens."""

from dataclasses import replace

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.readers.traces.totals import Totals
from planner.readers.traces.trace import Trace

_MINUTE = 60.0


def busiest_rate(log: Trace | Totals) -> float:
    """Requests a second in the busiest period of totals, or the busiest minute of a trace."""
    if isinstance(log, Trace):
        return busy_rate(log, 100)
    times = np.unique(np.concatenate([log.start, log.end]))
    as_requests = (tokens * (len(log) / tokens.sum()) for tokens in (log.input, log.output))
    so_far = (replace(log, requests=n).before(times) for n in (log.requests, *as_requests))
    return max(float((np.diff(arrived) / np.diff(times)).max()) for arrived in so_far)


def busy_rate(trace: Trace, percentile: float) -> float:
    """A percentile of the rate in the minute around each request, and at least the mean rate."""
    if trace.duration <= _MINUTE:
        return trace.rate
    starts = (trace.arrival - _MINUTE / 2).clip(0, trace.duration - _MINUTE)
    first, last = (np.searchsorted(trace.arrival, edge) for edge in (starts, starts + _MINUTE))

    def in_the_minute(tokens: IntArray) -> FloatArray:
        so_far = np.concatenate([[0], np.cumsum(tokens / tokens.mean())])
        return np.asarray(so_far[last] - so_far[first])

    # Either prefill or decode may be the bottleneck.
    load = np.maximum(in_the_minute(trace.input), in_the_minute(trace.output))
    return max(float(np.percentile(load, percentile)) / _MINUTE, trace.rate)
