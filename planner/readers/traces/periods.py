"""Detects times on whole minutes, hours or days: those of totals, or of rounded requests."""

import numpy as np

from planner.physics.arrays import FloatArray, IntArray
from planner.spec.units import DAY, HOUR

MINUTE = 60.0

# No log of requests has a median above these.
LONGEST_MEDIAN_INPUT, _LONGEST_MEDIAN_OUTPUT = 2_000_000, 50_000
_PARTS_OF_AN_HOUR = (30 * MINUTE, 15 * MINUTE, 10 * MINUTE, 5 * MINUTE)
# Fewer times than this may fall on such a part by chance.
_FEWEST_TIMES = 4


def whole_period(times: FloatArray, offset: float | None) -> float | None:
    """The longest of a day, an hour and a minute that divides every time, in UTC or locally."""
    return next((p for p in (DAY, HOUR, MINUTE) if _all_start(times, offset, p)), None)


def _all_start(times: FloatArray, offset: float | None, period: float) -> bool:
    """True if every time starts a period, to the second: a spreadsheet's days are no finer."""
    # For most logs the first hundred settle it, which saves a pass over all.
    return any(
        not any((np.rint(some + shift) % period).any() for some in (times[:100], times))
        for shift in {0, offset or 0}
    )


def are_sums(input: IntArray, output: IntArray) -> bool:
    return bool(
        np.median(input) > LONGEST_MEDIAN_INPUT or np.median(output) > _LONGEST_MEDIAN_OUTPUT
    )


def one_to_a_period(times: FloatArray, offset: float | None, models: int) -> bool:
    """True if there is at most one dated row per period and model, as in a usage report."""
    if offset is None or not (period := whole_period(times, offset)):
        return False
    steps = np.diff(np.unique(np.rint(times)))
    if not steps.size or len(times) > (steps.size + 1) * max(models, 1):
        return False
    # Rare single requests also have a minute each, but at uneven intervals.
    return period > MINUTE or (steps.size > 1 and bool(np.median(steps) == steps.min()))


def rounding(times: FloatArray, offset: float | None) -> float:
    """The seconds that sorted times were rounded to, if requests then share a time; else 0."""
    distinct = 1 + np.count_nonzero(times[1:] != times[:-1])
    if distinct == len(times):
        return 0
    period = whole_period(times, offset)
    if period == MINUTE and distinct >= _FEWEST_TIMES:
        return next((p for p in _PARTS_OF_AN_HOUR if _all_start(times, offset, p)), MINUTE)
    return period or float(len(times) >= 2 * distinct and not (times % 1).any())


def spread(times: FloatArray, period: float) -> None:
    """Move each time to a random point in its period, in place. Even gaps would hide queueing."""
    times += np.random.default_rng(0).uniform(0, period, len(times))
    times.sort()
