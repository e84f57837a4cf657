"""A long trace folded into one day."""

import numpy as np

from planner.spec.errors import InputError
from planner.spec.scenario import HOURS
from planner.spec.units import HOUR
from planner.traffic.trace import Trace

# A day's log runs from its first request to its last, which is a little under a day.
_SHORTEST = 0.99 * HOURS * HOUR
# Less of an hour than this, at either end of a trace, would pass a burst off as the hour's mean.
_LEAST_SEEN = HOUR / 3


def hourly_rates(trace: Trace) -> tuple[float, ...]:
    """For each hour from midnight, its mean rate on the day when that was highest."""
    if trace.duration < _SHORTEST:
        cause = (
            f"covers {trace.duration / HOUR:.3g} hours, and a schedule needs a whole day. "
            "Give a longer trace, or --hourly."
        )
        raise InputError(cause, place=trace.name)
    clock = (trace.starts_at or 0) + trace.arrival
    hours, requests = np.unique((clock // HOUR).astype(np.int64), return_counts=True)
    seen = np.minimum((hours + 1) * HOUR, clock[-1]) - np.maximum(hours * HOUR, clock[0])
    counted = seen >= _LEAST_SEEN
    if not counted.any():
        raise InputError("has requests only at its very start and end.", place=trace.name)
    rates = np.zeros(HOURS)
    np.maximum.at(rates, hours[counted] % HOURS, requests[counted] / seen[counted])
    return tuple(rates.tolist())
