"""`validate`, and the fit that makes the shipped coefficients."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from planner.features.accuracy import scores
from planner.features.accuracy.answer import Validation
from planner.features.accuracy.corpus import KEYS, Folds, corpus_around, read_cases
from planner.features.accuracy.predict import Predictor, as_trials
from planner.features.accuracy.ranges import fit_with_ranges
from planner.physics import coefficients, uncertainty
from planner.question.effects import no_effect
from planner.question.timing import datasheet_with
from planner.readers.delimited import unread_notes
from planner.spec.base import Progress, Spec, one_of
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed
from planner.spec.files import from_options, read_shipped, user_path, write_toml

_HoldOut = Literal["gpu", "model", "source"]

_UNSTATED = (
    "Where a row does not say: the cache is FP8 if the GPU multiplies its weights in 8 bits or "
    "fewer, MTP drafts the fastest of 1 to 3 tokens, and the engine keeps its default memory. "
    "With a whole output length and no spread, clients move in waves."
)


class _Options(Spec):
    hold_out: Annotated[_HoldOut, one_of("group", _HoldOut)] | None = None


def validate(
    runs: Reference,
    *,
    hold_out: str | None = None,
    calibration: Reference | None = None,
    progress: Progress | None = None,
) -> Validation:
    """Predict each row of a runs file. `hold_out` refits without each "gpu", "model" or
    "source" in turn."""
    path, group = user_path(runs), from_options(_Options, {"hold_out": hold_out}).hold_out
    timing = datasheet_with(calibration)
    unseen: dict[str | None, uncertainty.Cause] = {"gpu": "GPU", "model": "model"}
    unread: list[str] = []
    if group is None:
        cases = read_cases(path, unread)
        predictor = Predictor(cases, timing.calibration)
        predicted = {q: v[0] for q, v in predictor(as_trials(timing.coefficients)).items()}
        method = [
            f"Predicted by the shipped coefficients{' and the calibration' * bool(calibration)}."
        ]
        if (
            (fitted := timing.calibration)
            and not fitted.has_slowdown
            and not any(
                case.gpu.name.casefold() == fitted.gpu.casefold()
                and case.run.engine in fitted.engines
                for case in cases
            )
        ):
            where = f"here: no run is on {fitted.gpu} with {listed(fitted.engines, 'or')}"
            method.append(no_effect("calibration", where))
    elif calibration is not None:
        raise InputError("refits the coefficients, so it takes no calibration.", option="hold_out")
    else:
        corpus, also = corpus_around(path, unread)
        cases, folds = list(corpus.runs), Folds(corpus, KEYS[group])
        # One source's file is enough where other sources lie beside it.
        if len(Folds(corpus.all_scored if group == "source" else corpus, folds.key).groups) < 2:
            raise InputError(f"needs runs of more than one {group}.", option="hold_out")
        predicted = folds.predict(corpus.fit_each(folds.left_out, progress))
        method = [
            f"Each {unseen.get(group, group)}'s rows come from a fit to the other rows, "
            f"with {listed(also)}."
        ]
    rows = scores.predictions(cases, predicted, timing.uncertainty, unseen.get(group))
    return Validation(
        hold_out=group,
        overall=scores.errors_of(rows),
        groups=scores.errors_by_group(rows),
        rows=tuple(rows),
        assumptions=(*method, *unread_notes(unread), _UNSTATED),
    )


def fit(runs: Reference, out: Reference | None, progress: Progress) -> list[Path]:
    """Refit the coefficients and their ranges, and write both files, by default in the package."""
    folder = user_path(out) if out else coefficients.SHIPPED.parent
    if not folder.is_dir():
        raise InputError("is not a folder.", place=str(folder))
    corpus, _ = corpus_around(user_path(runs))
    sources = Folds(corpus.all_scored, KEYS["source"]).groups
    if len({case.gpu.on_rocm for case in corpus.runs}) < 2 or len(sources) < 2:
        raise InputError(
            "needs runs on both CUDA and ROCm, and of more than one source. "
            'For your own, use "planner calibrate".',
            place=str(runs),
        )
    return write_fit(folder, *fit_with_ranges(corpus, progress))


def write_fit(
    folder: Path, values: Mapping[str, float], ranges: uncertainty.Uncertainty
) -> list[Path]:
    """The shipped coefficients with new values, to three digits, and their ranges."""
    entries = read_shipped(coefficients.SHIPPED)
    for name, entry in entries.items():
        unit = coefficients.BASE_UNITS.get(entry["unit"], 1)
        entry["value"] = float(f"{values[name] / unit:.3g}")
    paths = [folder / coefficients.SHIPPED.name, folder / uncertainty.SHIPPED.name]
    write_toml(
        paths[0],
        entries,
        "Every coefficient of the latency model. None belongs to one GPU or one model.",
        '"planner fit" writes each value; the prior and the bounds are set by hand.',
    )
    write_toml(
        paths[1],
        {key: value for key, value in asdict(ranges).items() if value is not None},
        'Errors on runs that were left out, and what the runs cover. "planner fit" writes this.',
    )
    return paths
