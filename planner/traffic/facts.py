"""What `show` says of a trace."""

import numpy as np

from planner.physics.arrays import IntArray
from planner.spec.trace import Spread, TraceFacts
from planner.spec.units import HOUR
from planner.traffic.lengths import reuse
from planner.traffic.trace import Trace

_STEPS = 60


def facts_of(trace: Trace, scale: float) -> TraceFacts:
    """`trace` has been scaled already."""
    counts, _ = np.histogram(trace.arrival, _STEPS, (0, trace.duration))
    return TraceFacts(
        name=trace.name,
        scale=scale,
        requests=len(trace),
        duration_s=trace.duration,
        rate=trace.rate,
        peak_rate_10s=peak_rate(trace, 10),
        peak_rate_minute=peak_rate(trace, 60),
        peak_rate_hour=peak_rate(trace, HOUR),
        input=_spread(trace.input),
        output=_spread(trace.output),
        prefix_reuse=reuse(trace),
        skipped=trace.skipped,
        doubt=trace.doubt,
        rates=(counts * _STEPS / trace.duration).tolist(),
    )


def peak_rate(trace: Trace, seconds: float) -> float | None:
    """In the busiest of the windows that follow one another from the first request."""
    if trace.duration < seconds:
        return None
    _, counts = np.unique(trace.arrival // seconds, return_counts=True)
    return float(counts.max() / seconds)


def _spread(tokens: IntArray) -> Spread:
    least, p50, p90, p99, most = np.percentile(tokens, [0, 50, 90, 99, 100], method="inverted_cdf")
    return Spread(mean=tokens.mean(), min=least, p50=p50, p90=p90, p99=p99, max=most)
