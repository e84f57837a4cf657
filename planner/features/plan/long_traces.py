"""Sizing for a tail on a long trace: layouts are chosen on its busiest stretch, and replicas are
then counted on all of it."""

from dataclasses import replace

import numpy as np

from planner.features.plan.trials import Counts, Trials
from planner.features.replay.playing import life_by_targets
from planner.readers.traces.trace import Prefixes, Trace
from planner.spec.service import ServiceSummary

_STRETCH = 50_000
# A stretch lasts this many request lifetimes, so that its empty start counts for little.
_LIVES = 3
_MOST_GROWTH = 20


def busiest_stretch(trace: Trace, service: ServiceSummary) -> Trace | None:
    """The consecutive requests with the highest token rate; None if the trace is short."""
    some = np.arange(0, len(trace), 100)
    later = np.searchsorted(trace.arrival, trace.arrival[some] + life_by_targets(service))
    under_way = (later - some).max()
    count = max(_STRETCH, _LIVES * int(under_way))
    if len(trace) <= 2 * count:
        return None
    starts = np.arange(0, len(trace) - count + 1, count // 10)
    # Prompts and replies weigh alike, since either phase may be the more expensive.
    work = np.cumsum(trace.input / trace.input.mean() + trace.output / trace.output.mean())
    seconds = trace.arrival[starts + count - 1] - trace.arrival[starts]
    first = int(starts[np.argmin(seconds / (work[starts + count - 1] - work[starts]))])
    part = slice(first, first + count)
    return replace(
        trace,
        arrival=trace.arrival[part] - trace.arrival[first],
        input=trace.input[part],
        output=trace.output[part],
        cached=None if trace.cached is None else trace.cached[part],
        prefixes=trace.prefixes and _part_of(trace.prefixes, part),
    )


def _part_of(prefixes: Prefixes, part: slice) -> Prefixes:
    ends = prefixes.ends[prefixes.earlier :][part]
    row = prefixes.earlier + part.start
    start = prefixes.ends[row - 1] if row else 0
    return Prefixes(prefixes.block, prefixes.ids[start : ends[-1]], ends - start)


def recounted(counts: Counts, trials: Trials) -> Counts | None:
    """Size the same pools on the whole trace: each alone, then adding replicas until all pass."""
    fewest = {pool: trials.fewest_near(pool, guess) for pool, guess in counts.items()}
    sized = {pool: enough for pool, enough in fewest.items() if enough}
    for tries in range(_MOST_GROWTH if len(sized) == len(counts) else 0):
        if not trials.keeps_shared_limits(sized):
            break
        if trials.miss(sized) is None:
            return sized
        sized = {pool: replicas + 1 + replicas * tries // 50 for pool, replicas in sized.items()}
    return None
