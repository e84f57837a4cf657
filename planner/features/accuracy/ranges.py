"""From held-out errors to the ranges that reports give."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import get_args

import numpy as np

from planner.features.accuracy.corpus import Corpus
from planner.features.accuracy.fitting import Fit
from planner.features.accuracy.folds import KEYS, Fitted, Fold, fit_each, folds_of
from planner.features.accuracy.predict import Case
from planner.features.accuracy.scores import by_model, causes_of, fair_ttft
from planner.features.accuracy.terms import capped_weights_of, measured
from planner.physics.arrays import BoolArray, FloatArray
from planner.physics.uncertainty import RANGE, STACKS, Cause, Quantity, Uncertainty
from planner.spec.base import Progress
from planner.spec.choices import EVIDENCE

PROBABILITIES = [0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99]

_RUNS_FOR_QUANTILES = 50
# Hardly any run is outside the measured sizes, so this widening is a judgement, not a fit.
_REGIME_WIDENING = 1.5

Columns = dict[str, FloatArray]
"""Columns with a value for each held-out prediction: errors, weight, fold, level and causes."""


def fit_with_ranges(corpus: Corpus, progress: Progress | None) -> tuple[Fit, Uncertainty]:
    """The fit to everything, and its ranges from fits that each left some runs out."""
    cases = corpus.all_runs
    on_rocm = Fold("gpu", {case.gpu.name for case in cases if case.gpu.on_rocm})
    folds = [f for by in ("layout", "build", "model", "source") for f in folds_of(cases, by)]
    # A fit that lacks most of the runs is not like the one that ships.
    folds = [fold for fold in folds if 2 * sum(map(fold.leaves_out, cases)) <= len(cases)]
    whole, cuda_only, *fitted = fit_each(corpus, [Fold("gpu"), on_rocm, *folds], progress)
    return whole.fit, ranges_of(cases, whole, cuda_only, fitted)


def ranges_of(
    cases: Sequence[Case], whole: Fitted, cuda_only: Fitted, fitted: Sequence[Fitted]
) -> Uncertainty:
    bare = Uncertainty(PROBABILITIES, {}, {}, whole.coverage, whole.fit.corrections)
    weights = capped_weights_of(cases)
    parts = [_left_out(cases, weights, one, bare) for one in fitted]
    seen = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    # Many errors from one type of fold say little more than a few. Without this damping the main
    # source would drown out the others.
    _, alike = np.unique([seen["grouping"], seen["level"]], axis=1, return_inverse=True)
    seen["weight"] = seen["weight"] / np.sqrt(np.bincount(alike, seen["weight"]))[alike]
    unknown = [replace(c, gpu=c.gpu.model_copy(update={"vendor": "unknown"})) for c in cases]
    foreign = _left_out(unknown, weights, cuda_only, bare)

    unmeasured = seen["level"] == EVIDENCE.index("none")
    is_new = seen["architecture"] > 0
    usual = _spread(seen, unmeasured & ~is_new & (seen["stack"] == 0))
    spreads: dict[Cause, float] = {
        "vendor": _spread(foreign, foreign["weight"] > 0) / usual,
        "architecture": _spread(seen, is_new) / _spread(seen, unmeasured & ~is_new),
    }
    widening = {cause: round(max(1, ratio), 2) for cause, ratio in spreads.items()}
    ranges = replace(bare, widening=widening | {"regime": _REGIME_WIDENING})
    # Reports widen a range for what is unmeasured, so the errors are narrowed by as much.
    widths = ranges.width({cause: seen[cause] > 0 for cause in ranges.widening})
    quantiles = {
        level: {
            stack: {q: _at_level(seen, q, widths, place, s) for q in get_args(Quantity)}
            for s, stack in enumerate(STACKS)
        }
        for place, level in enumerate(EVIDENCE)
    }
    # Less evidence never makes a prediction surer.
    for surer, level in pairwise(EVIDENCE):
        for stack, curves in quantiles[level].items():
            for q in curves:
                curves[q] = list(map(_further, curves[q], quantiles[surer][stack][q]))
    return replace(ranges, quantiles=quantiles)


def _left_out(
    cases: Sequence[Case], weights: FloatArray, fitted: Fitted, bare: Uncertainty
) -> Columns:
    rows = [row for row, case in enumerate(cases) if fitted.fold.leaves_out(case)]
    cases, known = [cases[row] for row in rows], fitted.knowing(bare)
    predicted = fitted.fit.predict(cases)
    columns = {name: np.log(seen / predicted[name]) for name, seen in measured(cases).items()}
    # Plans assume random arrivals, so ignore the TTFT of clients that move in lockstep.
    in_waves = np.array([c.run.has_fixed_lengths and c.run.concurrency > 1 for c in cases])
    is_fair = fair_ttft(cases, predicted["queued"]) & ~in_waves
    columns["ttft"] = np.where(is_fair, columns["ttft"], np.nan)
    columns |= {"weight": weights[rows], "stack": np.array([c.gpu.on_rocm for c in cases], float)}
    columns["grouping"] = np.full(len(cases), list(KEYS).index(fitted.fold.grouping))
    columns |= {name: np.empty(len(cases)) for name in ("level", *get_args(Cause))}
    for alike, layouts in by_model(cases):
        columns["level"][alike] = known.levels(layouts)
        for cause, applies in causes_of([cases[row] for row in alike], layouts, known).items():
            columns[cause][alike] = applies
    return columns


def _spread(columns: Columns, rows: BoolArray) -> float:
    """The bound that 80% of these rows' TPOT errors stay within; NaN if there are none."""
    sizes, weights = np.abs(columns["tpot"][rows]), columns["weight"][rows]
    return float(_quantiles(sizes, weights, [RANGE[1] - RANGE[0]])[0])


def _at_level(
    seen: Columns, quantity: Quantity, widths: FloatArray, level: int, stack: int
) -> list[float]:
    """The error quantiles at one evidence level, with the median held at zero error."""
    known, at_level = np.isfinite(seen[quantity]), seen["level"] == level
    choices = (known & at_level & (seen["stack"] == stack), known & at_level)
    rows = next((rows for rows in choices if rows.sum() >= _RUNS_FOR_QUANTILES), known)
    errors = (seen[quantity] / widths)[rows]
    quantiles = np.nan_to_num(_quantiles(errors, seen["weight"][rows], PROBABILITIES))
    side = np.sign(np.array(PROBABILITIES) - 0.5)
    return [round(float(q), 3) + 0.0 for q in side * np.maximum(side * quantiles, 0)]


def _quantiles(values: FloatArray, weights: FloatArray, chances: Sequence[float]) -> FloatArray:
    known = np.isfinite(values)
    if not known.any():
        return np.full(len(chances), np.nan)
    return np.quantile(values[known], chances, weights=weights[known], method="inverted_cdf")


def _further(one: float, other: float) -> float:
    return max(one, other, key=abs)
