"""A few factors on the shared coefficients, fitted to one team's runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from planner.evidence.fit import Prior, fit
from planner.evidence.predict import Case, Predictor, Trials, as_trials
from planner.evidence.terms import measured, runs_term
from planner.physics.arrays import FloatArray
from planner.physics.calibrated import FACTORS, scaled
from planner.spec.calibration import ErrorChange, Factor

# Builds differ most in their small kernels and host time, and least in how they read weights.
_SPREADS: dict[Factor, float] = {
    "latency": 0.5,
    "sequence": 0.7,
    "launch": 0.5,
    "memory": 0.15,
    "compute": 0.2,
}
_PULL = 0.5
_MOST_FOLDS = 6


def factors_for(cases: Sequence[Case], coefficients: Mapping[str, float]) -> dict[Factor, float]:
    term = runs_term(cases)

    def errors(trials: Trials) -> FloatArray:
        return term.errors(
            as_trials(scaled(trials, {factor: trials[factor] for factor in FACTORS}))
        )

    priors = {str(factor): Prior(1, 0.1, 10, _SPREADS[factor]) for factor in FACTORS}
    fitted = fit([replace(term, errors=errors)], priors, coefficients, _PULL)
    return {factor: float(f"{fitted[factor]:.3g}") for factor in FACTORS}


def errors_under(
    cases: Sequence[Case], coefficients: Mapping[str, float], factors: Mapping[Factor, float]
) -> dict[str, FloatArray]:
    """The size of each run's error in each quantity; NaN where it was not measured."""
    predicted = Predictor(cases)(as_trials(scaled(coefficients, factors)))
    return {name: np.abs(predicted[name][0] / seen - 1) for name, seen in measured(cases).items()}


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
