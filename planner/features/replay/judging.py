"""From the times of single requests to percentiles, and whether they meet the SLOs."""

import math

import numpy as np

from planner.features.replay.cluster import Patience, Played
from planner.physics.arrays import BoolArray, FloatArray
from planner.spec.replay import Latencies, Percentiles
from planner.spec.service import Targets
from planner.spec.units import MILLISECOND

# Consecutive requests have correlated delays, so estimate the error by the method of batch means,
# with Student's t at 95%.
_STRETCHES, _STUDENT = 20, 2.093


def patience(targets: Targets, percentile: float, requests: int) -> Patience:
    return Patience(
        ttft=(targets.ttft_ms or math.inf) * MILLISECOND,
        tpot=1 / targets.speed if targets.speed else math.inf,
        misses=requests - _rank(percentile, requests),
    )


def judged(
    played: Played, targets: Targets, percentile: float, *, is_sample: bool = False
) -> Latencies:
    count, ended = len(played.ttft), np.isfinite(played.latency)
    limits = patience(targets, percentile, count)
    late, slow = played.ttft > limits.ttft, played.tpot > limits.tpot
    timed = int((~np.isnan(played.tpot)).sum())
    misses = {
        "speed": slow.sum() > timed - _rank(percentile, timed),
        "first_token": late.sum() > limits.misses,
        "demand": (~ended).sum() > limits.misses or played.is_overrun,
    }
    meets = ended & ~late & ~slow
    missed = tuple(name for name, is_so in misses.items() if is_so)
    return Latencies.model_validate(
        {
            "requests": count,
            "completed": int(ended.sum()),
            "ttft_ms": _percentiles(played.ttft, percentile),
            "tpot_ms": _percentiles(played.tpot, percentile),
            "percentile": percentile,
            "share_meeting_targets": float(meets.mean()),
            "share_error": _share_error(meets) if is_sample else None,
            "missed": missed,
            "passes": not missed,
            "preemptions": played.preemptions,
            "prefix_hit": played.prefix_hit,
        }
    )


def _share_error(meets: BoolArray) -> float:
    """The 95% error of the share that meets the SLOs; at least 3/n, by the rule of three."""
    shares = [stretch.mean() for stretch in np.array_split(meets, min(_STRETCHES, len(meets)))]
    error = _STUDENT * float(np.std(shares, ddof=1)) / math.sqrt(len(shares))
    return min(max(error, 3 / len(meets)), 1)


def _rank(percentile: float, count: int) -> int:
    """How many of the requests a percentile covers: the nearest rank, with no interpolation."""
    return math.ceil(percentile / 100 * count - 1e-9)


def _percentiles(seconds: FloatArray, percentile: float) -> Percentiles:
    ordered = seconds[~np.isnan(seconds)]
    ordered /= MILLISECOND
    ordered.sort()
    wanted = {"p50": 50, "p90": 90, "p99": 99, "judged": percentile} if len(ordered) else {}
    values = {name: float(ordered[_rank(p, len(ordered)) - 1]) for name, p in wanted.items()}
    return Percentiles(**{name: value for name, value in values.items() if math.isfinite(value)})
