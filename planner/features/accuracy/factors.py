"""Fit a few factors on the shipped coefficients to one team's runs.

The shipped fit discounts outliers as slow builds. Here the team's build is the subject, so the loss
is convex, and the priors only divide the error among the factors.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.optimize import least_squares

from planner.features.accuracy.predict import Case, Predictor, as_trials
from planner.features.accuracy.terms import measured
from planner.physics.arrays import FloatArray
from planner.physics.coefficients import COUNTS, FACTORS, scaled
from planner.spec.calibration import REPRODUCED, ErrorChange, Factor

# Standard deviations of logarithms. Builds differ most in their small kernels and host time, and
# least in how they read weights.
_SPREADS: dict[Factor, float] = {
    "latency": 0.5,
    "sequence": 0.7,
    "launch": 0.5,
    "memory": 0.15,
    "compute": 0.2,
    "attention": 0.3,
    "links": 0.3,
    "wait": 0.8,
    "window": 0.3,
    "drafts": 0.3,
}
# The spread that all factors share. One run cannot tell which time is off, and blaming only the
# fixed times would predict that a larger batch is nearly free.
_SHARED_SPREAD = 0.3
# If the TPOT is slow in every run, these factors may not go below 1 to fit the TTFT.
_HARDWARE = ("memory", "compute", "attention", "links")
# Each quantity's measurement noise. Throughput mostly repeats the other two.
_NOISE = {"tpot": 0.04, "ttft": 0.08, "throughput": 0.12}
# Beyond this many deviations a run pulls no harder, so that one cannot drag all the others.
_HARDEST_PULL = 2
_WIDENINGS = (1, 3, 10)
_LARGEST_FACTOR = 100
_STEP = 1e-4
_MOST_FOLDS = 6


def factors_for(cases: Sequence[Case], coefficients: Mapping[str, float]) -> dict[Factor, float]:
    """The factors under the narrowest priors that reproduce every figure, or else every TPOT.

    Where none do, the runs disagree, and wider priors would only follow their noise.
    """
    predictor, seen = Predictor(cases), measured(cases)
    fits = []
    for widening in _WIDENINGS:
        factors = _most_probable(predictor, seen, coefficients, widening)
        predicted = predictor(as_trials(scaled(coefficients, factors)))
        missed = {q for q in seen if np.any(np.abs(predicted[q] / seen[q] - 1) > REPRODUCED)}
        if not missed:
            return factors
        fits.append(("tpot" in missed, factors))
    return min(fits, key=lambda fit: fit[0])[1]


def _most_probable(
    predictor: Predictor,
    seen: Mapping[str, FloatArray],
    coefficients: Mapping[str, float],
    widening: float,
) -> dict[Factor, float]:
    """The most probable factors, under a pseudo-Huber loss of log errors and log-normal priors."""
    shared = np.array([_SHARED_SPREAD * (factor not in COUNTS) for factor in FACTORS])
    covariance = np.diag([_SPREADS[factor] ** 2 for factor in FACTORS]) + np.outer(shared, shared)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance)) / widening

    def residuals(points: FloatArray) -> FloatArray:
        trials = {name: np.full(len(points), value) for name, value in coefficients.items()}
        factors = dict(zip(FACTORS, np.exp(points.T), strict=True))
        predicted = predictor(as_trials(scaled(trials, factors)))
        errors = np.hstack(
            [(np.log(predicted[q] / seen[q]) / _NOISE[q])[:, ~np.isnan(seen[q])] for q in _NOISE]
        )
        softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors / _HARDEST_PULL)))
        return np.hstack([softened, points @ whitening])

    def jacobian(point: FloatArray) -> FloatArray:
        nudged = residuals(np.vstack([point, point + _STEP * np.eye(len(point))]))
        return np.asarray((nudged[1:] - nudged[0]).T / _STEP)

    limit = np.log(_LARGEST_FACTOR)
    ratios = predictor(as_trials(coefficients))["tpot"][0] / seen["tpot"]
    is_slow = np.isfinite(ratios).any() and np.nanmax(ratios) < 1 - REPRODUCED
    floor = np.array([0 if is_slow and factor in _HARDWARE else -limit for factor in FACTORS])
    best = least_squares(
        lambda point: residuals(point[None])[0],
        np.where(floor == 0, 0.1, 0),
        jacobian,
        (floor, limit),
        ftol=1e-4,
        max_nfev=60,
    )
    return {factor: float(f"{v:.3g}") for factor, v in zip(FACTORS, np.exp(best.x), strict=True)}


def ratios_under(
    cases: Sequence[Case], coefficients: Mapping[str, float], factors: Mapping[Factor, float]
) -> dict[str, FloatArray]:
    """Predicted over measured, for each run in each quantity; NaN where it was not measured."""
    predicted = Predictor(cases)(as_trials(scaled(coefficients, factors)))
    return {name: predicted[name][0] / seen for name, seen in measured(cases).items()}


def errors_under(
    cases: Sequence[Case], coefficients: Mapping[str, float], factors: Mapping[Factor, float]
) -> dict[str, FloatArray]:
    """The size of each run's error in each quantity; NaN where it was not measured."""
    return {name: np.abs(r - 1) for name, r in ratios_under(cases, coefficients, factors).items()}


def cross_validate(
    cases: Sequence[Case], coefficients: Mapping[str, float]
) -> dict[str, ErrorChange]:
    """Each run is predicted by factors that were fitted without it."""
    if len(cases) < 2:
        return {}
    before = errors_under(cases, coefficients, {})
    after = {name: np.empty(len(cases)) for name in before}
    folds = min(len(cases), _MOST_FOLDS)
    for fold in range(folds):
        factors = factors_for(
            [c for row, c in enumerate(cases) if row % folds != fold], coefficients
        )
        for name, errors in errors_under(cases[fold::folds], coefficients, factors).items():
            after[name][fold::folds] = errors
    return {
        name: ErrorChange(runs=runs, before=np.nanmedian(errors), after=np.nanmedian(after[name]))
        for name, errors in before.items()
        if (runs := int(np.isfinite(errors).sum()))
    }
