"""The measurements and the weights of the serving runs in a fit."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from planner.features.accuracy.predict import Case, Trials
from planner.physics.arrays import FloatArray, IntArray
from planner.physics.uncertainty import ENOUGH_RUNS
from planner.spec.runs import USUAL_DRAFT_TOKENS
from planner.spec.units import MILLISECOND

# Weights relative to the TPOT's. TTFT is noisier, and throughput mostly repeats the other two.
WEIGHTS = {"tpot": 1.0, "ttft": 0.4, "throughput": 0.4}
_SOURCE_DAMPING = 0.25
# Half-lives in months. A build's newer runs soon replace its older ones. With no newer runs, its
# correction fades slowly toward the level above.
_HALF_LIFE_IN_A_BUILD, _HALF_LIFE = 1.25, 12
# The error that each draft token adds if the acceptance length is unstated, in usual errors.
_DOUBT_OF_A_DRAFT_TOKEN = 0.5


@dataclass(frozen=True)
class Term:
    """`errors` gives log(predicted / measured), with a row for each set of coefficients."""

    errors: Callable[[Trials], FloatArray]
    weights: FloatArray


def measured(cases: Sequence[Case]) -> dict[str, FloatArray]:
    """The measured figures in seconds and tokens a second; NaN where unknown."""

    def column(name: str) -> FloatArray:
        return np.array([getattr(case.run, name) or np.nan for case in cases])

    return {
        "tpot": column("tpot_ms") * MILLISECOND,
        "ttft": column("ttft_ms") * MILLISECOND,
        "throughput": column("output_tok_s"),
    }


def weights_of(cases: Sequence[Case]) -> FloatArray:
    """Each run's weight, damped so that no build or source dominates by its number of runs."""
    builds = _numbered((case.run.source, case.gpu.name, case.build) for case in cases)
    weights = np.bincount(builds)[builds] ** -0.5
    sources = _numbered(case.run.source for case in cases)
    weights *= np.bincount(sources, weights)[sources] ** -_SOURCE_DAMPING
    return np.asarray(weights / weights.mean())


def capped_weights_of(cases: Sequence[Case]) -> FloatArray:
    """The weights capped at 1, so that a small source's few runs stay weak evidence."""
    return np.minimum(weights_of(cases), 1)


def recency_of(cases: Sequence[Case]) -> FloatArray:
    """Each run's weight by its age. A run with no date counts as the oldest."""
    months = np.array([_middle(case.period) if case.period else np.nan for case in cases])
    if np.isnan(months).all():
        return np.ones(len(cases))
    ages = np.nanmax(months) - np.nan_to_num(months, nan=np.nanmin(months))
    builds = _numbered((case.build, case.run.tpot_ms is None) for case in cases)
    newest = np.full(builds.max() + 1, np.inf)
    np.minimum.at(newest, builds, ages)
    within = 0.5 ** ((ages - newest[builds]) / _HALF_LIFE_IN_A_BUILD)
    within /= (np.bincount(builds, within) / np.bincount(builds))[builds]
    return np.asarray(within * 0.5 ** (ages / _HALF_LIFE))


def certainty_of(cases: Sequence[Case]) -> FloatArray:
    """Each run's weight in its build's correction.

    It is lower if the build has few runs, or if the run's acceptance length had to be guessed.
    """
    builds = _numbered(case.build for case in cases)
    timed = np.bincount(builds, [case.run.tpot_ms is not None for case in cases])[builds]
    runs = [case.run for case in cases]
    guessed = [0 if r.accepted else r.draft_tokens or r.mtp * max(USUAL_DRAFT_TOKENS) for r in runs]
    doubt = 1 + (_DOUBT_OF_A_DRAFT_TOKEN * np.array(guessed)) ** 2
    return np.asarray(np.clip(timed / ENOUGH_RUNS, 1 / ENOUGH_RUNS, 1) / doubt)


def _middle(period: tuple[str, str]) -> float:
    return sum(12 * int(month[:4]) + int(month[5:]) for month in period) / 2


def _numbered(keys: Iterable[Hashable]) -> IntArray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
