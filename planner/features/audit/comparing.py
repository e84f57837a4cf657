"""Compare observed metrics with predictions, and correct the timing by the ratio of TPOTs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from planner.features.audit.answer import Observed, Predicted
from planner.features.audit.running import Running
from planner.physics.arrays import one
from planner.physics.coefficients import COUNTS, FACTORS
from planner.physics.datasheet import Datasheet
from planner.solve.searches import bisect
from planner.spec.calibration import REPRODUCED, Calibration
from planner.spec.question import Question
from planner.spec.units import MILLISECOND

MOST_CORRECTION = 2.5
FEWEST_REQUESTS = 20
NO_RATE = "one page gives no rate of a busy hour. Give a second and --interval, or --rate."

# Correct for a slower server sooner than for a faster one: the cheaper plan must keep its speed.
_SLOWER = 1.05
_PRECISION = 1.001
_QUEUED_SHARE = 0.5


class Comparison(NamedTuple):
    predicted: Predicted
    timing: Datasheet
    correction: float | None = None
    withheld: str | None = None


def concurrency(observed: Observed, rate: float | None) -> float | None:
    """One server's mean concurrent requests, from its rate by Little's law."""
    if not (rate and observed.tpot_ms and observed.output_tokens):
        return None
    prefill = max((observed.ttft_ms or 0) - (observed.queue_ms or observed.ttft_ms or 0), 0)
    return rate * (prefill + observed.tpot_ms * observed.output_tokens) * MILLISECOND


def compared(
    observed: Observed, at_once: float | None, running: Running, asked: Question, timing: Datasheet
) -> Comparison:
    """Predict at the observed load. `at_once` is a server's mean concurrency, not a snapshot."""
    most, ranks = max(running.largest_batch(asked), 1), running.deployment.dp * running.copies
    batch = min(max(round((at_once or observed.running or 0) / ranks), 1), most)
    pool = running.pool(asked, timing, batch)
    figures = {"tpot_ms": pool.tpot_ms, "ttft_ms": pool.ttft_ms, "kv_tokens": pool.memory.kv_tokens}
    same = Comparison(Predicted(batch=batch, **figures), timing)
    if observed.requests < FEWEST_REQUESTS:
        return same._replace(withheld=f"fewer than {FEWEST_REQUESTS} requests say too little.")
    if not (pool.tpot_ms and observed.tpot_ms):
        return same._replace(withheld="there is no TPOT to check the prediction against.")
    if not at_once:
        return same._replace(withheld=NO_RATE)
    ratio = observed.tpot_ms / pool.tpot_ms
    # Without CUDA graphs the CPU sets the TPOT, and a fast CPU says nothing of the GPU.
    fastest = 1 - REPRODUCED if running.has_graphs else 1 / MOST_CORRECTION
    if fastest <= ratio <= _SLOWER:
        return same

    def slowed(factor: float) -> Datasheet:
        """Scale all times by `factor`, as a calibration that a scenario or a plan can store."""
        given = timing.calibration
        held = timing.corrections.last_level(running.layouts, given) if given else {}
        known = {name: one(value) for name, value in held.items()}
        factors = {name: factor * known.get(name, 1) for name in FACTORS if name not in COUNTS}
        correction = Calibration(
            model=running.served.model.name,
            gpu=running.gpu.name,
            engines=(running.deployment.engine,),
            corrected=True,
            factors=known | {name: _bounded(value) for name, value in factors.items()},
        )
        return replace(timing, calibration=correction)

    def miss(factor: float) -> float:
        return (running.pool(asked, slowed(factor), batch).tpot_ms or 0) / (observed.tpot_ms or 1)

    def between(low: float, high: float) -> float:
        return math.sqrt(low * high) if high > low * _PRECISION else low

    ends = 1 / MOST_CORRECTION**2, MOST_CORRECTION
    _, high = bisect(lambda factor: miss(factor) < 1, *ends, between)
    if max(ratio, 1 / ratio) > MOST_CORRECTION or abs(miss(high) - 1) > REPRODUCED:
        return same._replace(
            withheld=f"the TPOT is {ratio:.2g} times the predicted one, which is too far "
            "off to correct. Check that the page is this server's, and its --gpu and --model."
        )
    return same._replace(timing=slowed(high), correction=ratio)


def _bounded(factor: float) -> float:
    """Round and clamp a factor to what a scenario file accepts."""
    return min(max(float(f"{factor:.4g}"), 0.01), 100)


def strain(observed: Observed) -> Iterator[Literal["queues", "pre-empts"]]:
    is_late = (observed.queue_ms or 0) > _QUEUED_SHARE * (observed.ttft_ms or math.inf)
    if observed.waiting or is_late:
        yield "queues"
    if observed.preemptions:
        yield "pre-empts"
