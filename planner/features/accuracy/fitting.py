"""Fit the latency model: first its coefficients, then each build's correction factors.

Both are the most probable values under log-normal priors and a Cauchy loss of log errors.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import log

import numpy as np
from scipy import sparse

from planner.features.accuracy.predict import Case, Predictor, as_trials
from planner.features.accuracy.regression import Problem, minimise
from planner.features.accuracy.terms import (
    WEIGHTS,
    Term,
    capped_weights_of,
    certainty_of,
    measured,
    recency_of,
    weights_of,
)
from planner.physics.arrays import FloatArray
from planner.physics.coefficients import BASE_UNITS, COUNTS, SHIPPED, direction
from planner.physics.corrections import CORRECTED, LEVELS, Build, Corrections, Row
from planner.spec import catalogue
from planner.spec.files import read_shipped

# Runs of one build share their errors, so the priors count for more than one run each.
_PULL = 12.0
_SPREADS_BETWEEN_BOUNDS = 4

# The prior spread of a correction around the level above, in the order of `LEVELS`. Each pair is
# the standard deviation of the log that all factors share, and of each factor's own. Little carries
# over between builds.
_SPREADS = ((0.015, 0.015), (0.01, 0.01), (0.02, 0.02), (0.1, 0.2), (0.1, 0.15))
# Draft passes are a small part of a step, and their factor also absorbs the acceptance rate.
_DRAFTS_SPREAD = 3

# Kernel timings pin these rates, so a build can hardly beat them. A larger gain would be some other
# error of the layouts that were run, and the solver would claim it for those that were not.
_LEAST = {"compute": 0.97, "links": 0.95}

# While the coefficients are fitted, the corrections' priors are narrowed to this share. At 0 a few
# slow builds bend the coefficients; at 1 they describe only the builds that vendors have tuned.
_ROOM_BESIDE_PHYSICS = 0.15
# The Cauchy scales: a run with a larger error counts for less and less. The coefficients must also
# predict builds that have no correction, so they give slow runs more weight.
_USUAL_OF_PHYSICS, _USUAL_OF_CORRECTIONS = 0.25, 0.12
_STEP = 1e-4
# A run that changes its draft length or starts to queue within one step has no true slope.
_STEEPEST = 4


@dataclass(frozen=True)
class Prior:
    """`spread` is one standard deviation of the logarithm."""

    value: float
    low: float
    high: float
    spread: float


@cache
def priors() -> Mapping[str, Prior]:
    found = {}
    for name, entry in read_shipped(SHIPPED).items():
        unit = BASE_UNITS.get(entry["unit"], 1)
        low, high = (bound * unit for bound in entry["bounds"])
        found[name] = Prior(
            entry["prior"] * unit, low, high, log(high / low) / _SPREADS_BETWEEN_BOUNDS
        )
    return found


@dataclass(frozen=True)
class Fit:
    coefficients: dict[str, float]
    corrections: Corrections

    def predict(self, cases: Sequence[Case]) -> dict[str, FloatArray]:
        predictor = Predictor(cases, corrections=self.corrections)
        return {name: v[0] for name, v in predictor(as_trials(self.coefficients)).items()}


def fit(cases: Sequence[Case], kernels: Sequence[Term]) -> Fit:
    """Fit starting from the priors, so that the shipped values cannot leak into held-out tests."""
    coefficients = fit_physics(cases, kernels)
    return Fit(coefficients, fit_corrections(cases, coefficients))


class _Runs:
    """The runs as a regression problem, with one residual for each measured figure.

    `effects` are the logs of every build's correction factors, flattened build by build.
    """

    def __init__(self, cases: Sequence[Case]) -> None:
        self._predictor, self._seen = Predictor(cases), measured(cases)
        self._known = {name: ~np.isnan(self._seen[name]) for name in WEIGHTS}
        self.members: dict[Build, list[int]] = defaultdict(list)
        self._levels = {}
        for level in LEVELS:
            for row, case in enumerate(cases):
                self.members[key := case.build.at(level)].append(row)
                self._levels[key] = level
        self._belongs = sparse.lil_array((len(cases), len(self.members)))
        for column, rows in enumerate(self.members.values()):
            self._belongs[rows, column] = 1
        self._belongs = self._belongs.tocsr()

    def weights(self, of_runs: FloatArray) -> FloatArray:
        return np.concatenate([WEIGHTS[q] * of_runs[known] for q, known in self._known.items()])

    def errors(
        self, points: FloatArray, effects: FloatArray, may_pass_peak: bool = False
    ) -> FloatArray:
        """Log errors, with a row for each of `points`, which are logs of the coefficients."""
        factors = np.exp(self._belongs @ effects.reshape(-1, len(CORRECTED)))
        by_name = dict(zip(CORRECTED, factors.T, strict=True))
        predicted = self._predictor(_trials(points), by_name, may_pass_peak)
        ratios = [predicted[q][:, known] / self._seen[q][known] for q, known in self._known.items()]
        return np.log(np.hstack(ratios))

    def by_effects(self, by_factors: FloatArray) -> sparse.csr_array:
        """The Jacobian in the effects, from the Jacobian in each run's own factors."""
        rows = np.concatenate([np.flatnonzero(known) for known in self._known.values()])
        of_factors = sparse.kron(self._belongs[rows], np.ones((1, len(CORRECTED))), format="coo")
        of_factors.data = by_factors[of_factors.row, of_factors.col % len(CORRECTED)]
        return of_factors.tocsr()

    def precision(self, room: float) -> sparse.csr_array:
        """The precision matrix of the effects' prior, with its spreads scaled by `room`."""
        counts = np.array([factor in COUNTS for factor in CORRECTED])
        blocks = {}
        for level, (shared, separate) in zip(LEVELS, _SPREADS, strict=True):
            together, apart = shared * ~counts, separate * np.where(counts, _DRAFTS_SPREAD, 1)
            blocks[level] = np.linalg.inv(np.outer(together, together) + np.diag(apart**2))
        whole = sparse.block_diag([blocks[self._levels[key]] for key in self.members])
        return sparse.csr_array(whole / room**2)


def _trials(points: FloatArray) -> dict[str, FloatArray]:
    return dict(zip(priors(), np.exp(points.T), strict=True))


def _directions() -> FloatArray:
    """How each factor moves the logarithm of each coefficient."""
    return np.array([[direction(f, name) for name in priors()] for f in CORRECTED], dtype=float)


def _slopes(errors: FloatArray, step: float) -> FloatArray:
    """Finite differences. `errors` has a row at a point, then one per `step` from it."""
    return np.asarray(np.clip((errors[1:] - errors[0]).T / step, -_STEEPEST, _STEEPEST))


def fit_physics(cases: Sequence[Case], kernels: Sequence[Term]) -> dict[str, float]:
    runs = _Runs(cases)
    count, effects = len(priors()), len(runs.members) * len(CORRECTED)
    of_runs = runs.weights(weights_of(cases))

    def errors(points: FloatArray, effects: FloatArray) -> FloatArray:
        of_kernels = [term.errors(_trials(points)) for term in kernels]
        # These corrections do not ship, and the kink at the peak would stall the search.
        return np.hstack([runs.errors(points, effects, may_pass_peak=True), *of_kernels])

    def jacobian(x: FloatArray) -> sparse.csr_array:
        # Every step is evaluated in one pass. They go down, since shares have a bound at 1.
        points = np.vstack([x[:count], x[:count] - _STEP * np.eye(count)])
        slopes = _slopes(errors(points, x[count:]), -_STEP)
        by_effects = runs.by_effects(slopes[: len(of_runs)] @ _directions().T)
        by_effects.resize((len(slopes), effects))
        return sparse.hstack([sparse.csr_array(slopes), by_effects], format="csr")

    centre, low, high = np.log([[p.value, p.low, p.high] for p in priors().values()]).T
    stiffness = sparse.diags_array([_PULL / prior.spread**2 for prior in priors().values()])
    problem = Problem(
        errors=lambda x: errors(x[None, :count], x[count:])[0],
        jacobian=jacobian,
        weights=np.concatenate([of_runs, *(term.weights for term in kernels)]),
        usual=_USUAL_OF_PHYSICS,
        centre=np.pad(centre, (0, effects)),
        precision=sparse.block_diag([stiffness, runs.precision(_ROOM_BESIDE_PHYSICS)], "csr"),
        low=np.pad(low, (0, effects), constant_values=-np.inf),
        high=np.pad(high, (0, effects), constant_values=np.inf),
    )
    # Round to the digits that ship, so that the corrections are fitted to the shipped values.
    values = np.exp(minimise(problem)[:count])
    return {name: float(f"{value:.3g}") for name, value in zip(priors(), values, strict=True)}


def fit_corrections(cases: Sequence[Case], coefficients: Mapping[str, float]) -> Corrections:
    runs = _Runs(cases)
    point = np.log([coefficients[name] for name in priors()])
    points = np.vstack([point, point + _STEP * _directions()])
    weights = capped_weights_of(cases) * recency_of(cases) * certainty_of(cases)
    problem = Problem(
        errors=lambda x: runs.errors(point[None], x)[0],
        jacobian=lambda x: runs.by_effects(_slopes(runs.errors(points, x), _STEP)),
        weights=runs.weights(weights / weights.mean()),
        usual=_USUAL_OF_CORRECTIONS,
        centre=np.zeros(len(runs.members) * len(CORRECTED)),
        precision=runs.precision(1),
        low=np.tile(
            [log(_LEAST[f]) if f in _LEAST else -np.inf for f in CORRECTED], len(runs.members)
        ),
    )
    factors = np.exp(minimise(problem)).reshape(-1, len(CORRECTED)).round(2)
    rows = {}
    for (key, members), values in zip(runs.members.items(), factors.tolist(), strict=True):
        timed = [cases[row] for row in members if cases[row].run.tpot_ms]
        months = [month for case in timed for month in case.period or ()]
        # Throughput alone cannot tell a slow step from a server that was not kept full.
        if timed and (not key.model or key.model in catalogue.models()):
            period = min(months, default=""), max(months, default="")
            rows[key] = Row(len(timed), *period, tuple(values))
    return Corrections(dict(sorted(rows.items(), key=lambda item: (item[0].model, item[0]))))
