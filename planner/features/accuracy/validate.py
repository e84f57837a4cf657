"""`planner.validate`, and the fit that writes the shipped coefficients."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from planner.features.accuracy import scores
from planner.features.accuracy.answer import HoldOut, Prediction, Validation
from planner.features.accuracy.corpus import Corpus, corpus_around, read_cases
from planner.features.accuracy.fitting import Fit
from planner.features.accuracy.folds import Fitted, Fold, fit_each, folds_of
from planner.features.accuracy.predict import Case, Predictor, as_trials
from planner.features.accuracy.ranges import fit_with_ranges
from planner.physics import coefficients, corrections, uncertainty
from planner.question.effects import no_effect
from planner.question.timing import datasheet_with
from planner.readers.delimited import unread_notes
from planner.spec.base import Progress, Spec, one_of
from planner.spec.calibration import Calibration
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed
from planner.spec.files import from_options, read_shipped, user_path, write_text, write_toml

_UNSTATED = (
    "Where a row does not say: the KV cache is FP8 if the GPU multiplies weights in 8 bits or "
    "fewer, MTP drafts the fastest of 1 to 3 tokens, and the engine keeps its default memory. "
    "With a whole output length and no spread, clients move in waves."
)


class _Options(Spec):
    hold_out: Annotated[HoldOut, one_of("group", HoldOut)] | None = None


def validate(
    runs: Reference,
    *,
    hold_out: str | None = None,
    calibration: Reference | None = None,
    progress: Progress | None = None,
) -> Validation:
    """Predict each row of a runs file. `hold_out` refits without each "layout", "build",
    "gpu", "model" or "source" in turn."""
    path, group = user_path(runs), from_options(_Options, {"hold_out": hold_out}).hold_out
    timing = datasheet_with(calibration)
    unread: list[str] = []
    if group is None:
        cases = read_cases(path, unread)
        predictor = Predictor(cases, timing.calibration)
        predicted = {q: v[0] for q, v in predictor(as_trials(timing.coefficients)).items()}
        rows = scores.predictions(cases, predicted, timing.uncertainty)
        levels = ["coefficients", "corrections", *(["your calibration"] if calibration else [])]
        method = [f"Predicted by the shipped {listed(levels)}."]
        fitted = timing.calibration
        if fitted and not (fitted.has_slowdown or _applies(fitted, cases)):
            where = f"here: no run is on {fitted.gpu} with {listed(fitted.engines, 'or')}"
            method.append(no_effect("calibration", where))
    elif calibration is not None:
        raise InputError("refits the coefficients, so it takes no calibration.", option="hold_out")
    else:
        corpus = corpus_around(path, unread)
        rows = left_out(corpus.runs, fit_each(corpus, _folds(corpus, group), progress))
        method = [
            f"Each {'GPU' if group == 'gpu' else group}'s rows come from a fit that saw none of "
            f"them: to other rows, with {listed(corpus.used)}."
        ]
    return Validation(
        hold_out=group,
        overall=scores.errors_of(rows),
        groups=scores.errors_by_group(rows),
        rows=tuple(rows),
        assumptions=(*method, *unread_notes(unread), _UNSTATED),
    )


def _applies(calibration: Calibration, cases: Sequence[Case]) -> bool:
    """Whether any run is on the calibration's GPU and one of its engines."""
    gpu, engines = calibration.gpu.casefold(), calibration.engines
    return any(c.gpu.name.casefold() == gpu and c.run.engine in engines for c in cases)


def _folds(corpus: Corpus, group: HoldOut) -> list[Fold]:
    # A file of one group is enough where other runs lie beside it.
    if len(folds_of(corpus.all_runs, group)) < 2:
        raise InputError(f"needs runs of more than one {group}.", option="hold_out")
    return folds_of(corpus.runs, group)


def left_out(cases: Sequence[Case], fitted: Sequence[Fitted]) -> list[Prediction]:
    """Predict each run by the fit that left it out, with only that fit's evidence."""
    found: dict[int, Prediction] = {}
    for one in fitted:
        rows = [row for row, case in enumerate(cases) if one.fold.leaves_out(case)]
        unseen, known = [cases[r] for r in rows], one.knowing(uncertainty.default_uncertainty())
        found |= zip(rows, scores.predictions(unseen, one.fit.predict(unseen), known), strict=True)
    return [found[row] for row in sorted(found)]


def fit(runs: Reference, out: Reference | None, progress: Progress) -> list[Path]:
    """Refit the coefficients, the corrections and the ranges, by default into the package."""
    folder = user_path(out) if out else coefficients.SHIPPED.parent
    if not folder.is_dir():
        raise InputError("is not a folder.", place=str(folder))
    corpus = corpus_around(user_path(runs))
    sources = folds_of(corpus.all_runs, "source")
    if len({case.gpu.on_rocm for case in corpus.runs}) < 2 or len(sources) < 2:
        raise InputError(
            "needs runs on both CUDA and ROCm, and of more than one source. "
            'For your own, use "planner calibrate".',
            place=str(runs),
        )
    return write_fit(folder, *fit_with_ranges(corpus, progress))


def write_fit(folder: Path, fitted: Fit, ranges: uncertainty.Uncertainty) -> list[Path]:
    """Write the coefficients to three digits, the corrections and the ranges."""
    entries = read_shipped(coefficients.SHIPPED)
    for name, entry in entries.items():
        unit = coefficients.BASE_UNITS.get(entry["unit"], 1)
        entry["value"] = float(f"{fitted.coefficients[name] / unit:.3g}")
    paths = [folder / file.SHIPPED.name for file in (coefficients, corrections, uncertainty)]
    write_toml(
        paths[0],
        entries,
        "Every coefficient of the latency model. None belongs to one GPU or one model.",
        '"planner fit" writes each value; the prior and the bounds are set by hand.',
    )
    write_text(paths[1], fitted.corrections.to_csv())
    stored = {name: getattr(ranges, name) for name in ("probabilities", "quantiles", "widening")}
    write_toml(
        paths[2],
        stored | {"coverage": asdict(ranges.coverage)},
        'Errors on runs that were left out, and what the runs cover. "planner fit" writes this.',
    )
    return paths
