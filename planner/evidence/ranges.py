"""From held-out errors to the ranges that reports give."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from planner.evidence.corpus import Corpus
from planner.evidence.hold_out import KEYS, Folds
from planner.evidence.predict import Case, Predictor, as_trials, build_of
from planner.evidence.scores import fair_ttft
from planner.evidence.terms import measured
from planner.physics.arrays import FloatArray
from planner.physics.uncertainty import RANGE, Cause, Uncertainty, layer_kinds
from planner.spec.progress import Progress

PROBABILITIES = [0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99]

_BUILD_FOLDS = 4
_RUNS_FOR_QUANTILES = 50
# A few folds cannot show that something unmeasured is as safe as something measured.
_LEAST_WIDENING = 1.1
# No run can be left out to measure these two, so they are a judgement.
_ASSUMED_WIDENING = 1.5


def fit_with_ranges(
    corpus: Corpus, progress: Progress | None
) -> tuple[dict[str, float], Uncertainty]:
    """The coefficients from everything, and their ranges from fits that each left something out."""
    runs = corpus.runs
    folds = {
        "build": Folds(
            corpus, lambda case: zlib.crc32(repr(build_of(case)).encode()) % _BUILD_FOLDS
        ),
        "GPU": Folds(corpus, KEYS["gpu"]),
        "model": Folds(corpus, KEYS["model"]),
    }
    left_out = [out for each in folds.values() for out in each.left_out]
    whole, cuda_only, *rest = corpus.fit_each(
        [lambda case: False, lambda case: case.gpu.on_rocm, *left_out], progress
    )
    fits = iter(rest)
    errors = {
        name: _log_errors(runs, each.predict(list(islice(fits, len(each.groups)))))
        for name, each in folds.items()
    }
    base = errors["build"]
    on_rocm = np.array([case.gpu.on_rocm for case in runs])
    widening: dict[Cause, float] = {
        "GPU": _spread(errors["GPU"]["tpot"]) / _spread(base["tpot"]),
        "model": _spread(errors["model"]["tpot"]) / _spread(base["tpot"]),
        "vendor": _spread(_as_unknown_vendor(runs, cuda_only)) / _spread(base["tpot"][~on_rocm]),
        "architecture": _ASSUMED_WIDENING,
        "regime": _ASSUMED_WIDENING,
    }
    by_stack = {
        stack: {name: _quantiles(values[rows]) for name, values in base.items()}
        for stack, rows in (("cuda", ~on_rocm), ("rocm", on_rocm))
    }
    timed = np.isfinite(base["ttft"])
    engines = np.array([case.run.engine for case in runs])
    by_engine = {
        str(engine): {"ttft": _quantiles(base["ttft"][engines == engine])}
        for engine in np.unique(engines)
        if timed[engines == engine].sum() >= _RUNS_FOR_QUANTILES
    }
    return whole, Uncertainty(
        probabilities=PROBABILITIES,
        quantiles=by_stack | by_engine,
        widening={
            cause: round(max(ratio, _LEAST_WIDENING), 2) for cause, ratio in widening.items()
        },
        gpus=sorted({case.gpu.name for case in runs}),
        vendors=sorted({case.gpu.vendor for case in runs}),
        models=sorted({case.model.name for case in runs}),
        layers=sorted({kind for case in runs for kind in layer_kinds(case.model)}),
        largest={
            **{ways: max(getattr(case.run, ways) for case in runs) for ways in ("tp", "dp", "pp")},
            "tokens": max(case.run.input_tokens + case.run.output_tokens for case in runs),
        },
        shortest_output=min(case.run.output_tokens for case in (*runs, *corpus.more_runs)),
    )


def _log_errors(
    cases: Sequence[Case], predicted: Mapping[str, FloatArray]
) -> dict[str, FloatArray]:
    errors = {name: np.log(seen / predicted[name]) for name, seen in measured(cases).items()}
    return errors | {
        "ttft": np.where(fair_ttft(cases, predicted["queued"]), errors["ttft"], np.nan)
    }


def _as_unknown_vendor(runs: Sequence[Case], cuda_only: Mapping[str, float]) -> FloatArray:
    """The errors on AMD of a model that has never heard of it."""
    cases = [replace(c, gpu=c.gpu.model_copy(update={"vendor": ""})) for c in runs if c.gpu.on_rocm]
    predicted = Predictor(cases)(as_trials(cuda_only))
    return _log_errors(cases, {name: values[0] for name, values in predicted.items()})["tpot"]


def _spread(errors: FloatArray) -> float:
    """The size that the range's share of the errors stay within."""
    return float(np.nanquantile(np.abs(errors), RANGE[1] - RANGE[0]))


def _quantiles(errors: FloatArray) -> list[float]:
    """About their median, so that a prediction is the middle of its range."""
    quantiles = np.nanquantile(errors, PROBABILITIES) - np.nanmedian(errors)
    return [round(float(quantile), 3) for quantile in quantiles]
