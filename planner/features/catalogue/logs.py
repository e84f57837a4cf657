"""The figures of a trace or a usage report."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from planner.features.catalogue.answer import Spread, TokenFacts, TraceFacts
from planner.physics.arrays import FloatArray, IntArray
from planner.question.demand import Log, counted
from planner.readers.traces.totals import NEEDS_LENGTH, Totals
from planner.readers.traces.trace import reuse
from planner.spec.errors import InputError
from planner.spec.notes import Notice
from planner.spec.units import HOUR

_STEPS = 60


def log_facts(log: Log, scale: float, lengths: Mapping[str, Any]) -> TraceFacts | TokenFacts:
    """`lengths` has the mean input or output, if one was given."""
    if isinstance(log, Totals) and not log.is_counted:
        if not lengths:
            return _token_facts(log.scaled(scale), scale)
        if len(lengths) > 1:
            raise InputError("give --input or --output, not both: the log has their ratio.")
    elif lengths:
        cause = f"is for a report with no count of requests, and {log.name} has its own lengths."
        raise InputError(cause, option=next(iter(lengths)))
    means = {name: float(length) for name, length in lengths.items()}
    log = counted(log, means.get("input"), means.get("output"))
    return _trace_facts(log if scale == 1 else log.scaled(scale), scale)


def _token_facts(log: Totals, scale: float) -> TokenFacts:
    return TokenFacts(
        name=log.name,
        scale=scale,
        duration_s=log.duration,
        input_tok_s=log.input.sum() / log.duration,
        output_tok_s=log.output.sum() / log.duration,
        prefix_reuse=log.reuse,
        skipped=log.skipped,
        doubt=log.doubt,
        warnings=(f"The log {NEEDS_LENGTH}", *_warnings(log)),
        output_rates=_rates(replace(log, requests=log.output), log.output.sum()),
    )


def _trace_facts(log: Log, scale: float) -> TraceFacts:
    counts = log.requests if isinstance(log, Totals) else None
    return TraceFacts(
        name=log.name,
        scale=scale,
        requests=len(log),
        duration_s=log.duration,
        rate=log.rate,
        peak_rate_10s=_peak_rate(log, 10),
        peak_rate_minute=_peak_rate(log, 60),
        peak_rate_hour=_peak_rate(log, HOUR),
        input=_spread(log.input, counts),
        output=_spread(log.output, counts),
        prefix_reuse=log.reuse if isinstance(log, Totals) else reuse(log),
        skipped=log.skipped,
        doubt=log.doubt,
        warnings=_warnings(log),
        rates=_rates(log, len(log)),
    )


def _warnings(log: Log) -> tuple[str, ...]:
    """Without the "Warning: " prefix, since `show` labels every one as a warning."""
    return tuple(Notice.of(note).body for note in log.warnings)


def _rates(log: Log, total: float) -> tuple[float, ...]:
    starts = np.linspace(0, log.duration, _STEPS + 1)[:-1]
    return tuple(
        (np.diff(log.before(starts), append=total).clip(0) * _STEPS / log.duration).tolist()
    )


def _peak_rate(log: Log, seconds: float) -> float | None:
    """The rate in the busiest of consecutive windows of `seconds`, from the first request."""
    if not log.step <= seconds <= log.duration:
        return None
    if isinstance(log, Totals):
        starts = np.unique(np.concatenate([log.start, log.end]) // seconds) * seconds
        return float((log.before(starts + seconds) - log.before(starts)).max() / seconds)
    windows = log.arrival // seconds
    firsts = np.flatnonzero(windows[1:] != windows[:-1]) + 1
    return float(np.diff(firsts, prepend=0, append=len(log)).max() / seconds)


def _spread(tokens: IntArray | FloatArray, counts: FloatArray | None) -> Spread:
    """Percentiles of length. With `counts`, each entry is the total of that many requests."""
    lengths = tokens if counts is None else tokens / counts
    points = np.percentile(lengths, [0, 50, 90, 99, 100], method="inverted_cdf", weights=counts)
    least, p50, p90, p99, most = np.rint(points).clip(1)
    mean = np.average(lengths, weights=counts)
    return Spread(mean=mean, min=least, p50=p50, p90=p90, p99=p99, max=most)
