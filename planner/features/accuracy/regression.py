"""Robust regression with a Gaussian prior, by the Levenberg-Marquardt method.

SciPy's takes a new Jacobian at each step. Ours costs ten steps, so it is reused for several.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from planner.physics.arrays import FloatArray, Number

# The error of one measurement of weight 1, against the prior.
_NOISE = 0.12
# Start with a wide Cauchy scale, or a slow build's runs would be dismissed as outliers.
_FIRST_USUAL = (0.5, 0.35, 0.25, 0.17)
_MOST_STEPS, _STEPS_A_JACOBIAN, _TRIES = 24, 3, 4
_FIRST_DAMPING = 100.0
_NEGLIGIBLE_GAIN = 2e-3


@dataclass(frozen=True)
class Problem:
    """A Cauchy loss of scale `usual`, and a Gaussian prior given by `centre` and `precision`."""

    errors: Callable[[FloatArray], FloatArray]
    jacobian: Callable[[FloatArray], sparse.csr_array]
    weights: FloatArray
    usual: float
    centre: FloatArray
    precision: sparse.csr_array
    low: Number = -np.inf
    high: Number = np.inf

    def loss(self, x: FloatArray, errors: FloatArray, usual: float) -> float:
        cauchy = self.weights @ np.log1p((errors / usual) ** 2) * (usual / _NOISE) ** 2
        return float(cauchy + (x - self.centre) @ (self.precision @ (x - self.centre)))


def minimise(problem: Problem) -> FloatArray:
    """The most probable point within the bounds."""
    x, damping = np.clip(problem.centre, problem.low, problem.high), _FIRST_DAMPING
    errors, latest = problem.errors(x), np.inf
    for step in range(_MOST_STEPS):
        usual = max((problem.usual, *_FIRST_USUAL[step:]))
        if step % _STEPS_A_JACOBIAN == 0:
            # One step may gain little by chance, so all the steps of a Jacobian are judged.
            latest, earlier = problem.loss(x, errors, problem.usual), latest
            if usual == problem.usual and earlier - latest < _NEGLIGIBLE_GAIN * latest:
                break
            jacobian, damping = problem.jacobian(x), min(damping, _FIRST_DAMPING)
        weights = problem.weights / (1 + (errors / usual) ** 2) / _NOISE**2
        gradient = jacobian.T @ (weights * errors) + problem.precision @ (x - problem.centre)
        curvature = jacobian.T @ (sparse.diags_array(weights) @ jacobian) + problem.precision
        free = np.where(gradient < 0, x < problem.high, x > problem.low)
        curvature = curvature.toarray()[np.ix_(free, free)]
        before = problem.loss(x, errors, usual)
        for _ in range(_TRIES):
            damped, tried = curvature + damping * np.eye(len(curvature)), x.copy()
            tried[free] -= linalg.cho_solve(linalg.cho_factor(damped), gradient[free])
            tried = np.clip(tried, problem.low, problem.high)
            new_errors = problem.errors(tried)
            if problem.loss(tried, new_errors, usual) < before:
                x, errors, damping = tried, new_errors, damping / 3
                break
            damping *= 8
    return np.asarray(x)
