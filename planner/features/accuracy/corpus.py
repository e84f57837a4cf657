"""Everything that the shared coefficients are fitted to, and the files that it is read from."""

import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from math import log
from pathlib import Path

import numpy as np

from planner.features.accuracy.predict import QUANTITIES, Case, Predictor, as_trials
from planner.features.accuracy.terms import Prior, Term, deepep_term, fit, kernel_terms, runs_term
from planner.physics.arrays import FloatArray
from planner.physics.coefficients import BASE_UNITS, SHIPPED
from planner.question.models import resolve_model
from planner.readers.kernels import gpus_with_tables, read_tables
from planner.readers.table import read_rows
from planner.spec import catalogue
from planner.spec.base import Progress
from planner.spec.errors import located
from planner.spec.files import is_lock_file, read_lines, read_shipped
from planner.spec.runs import Run

# Runs of one build share their errors, so the priors count for more than one run each.
_PULL = 4.0
_SPREADS_BETWEEN_BOUNDS = 4

LeftOut = Callable[[Case], bool]

# Whose operators the published kernel tables time, and where DeepEP's table was measured.
_TIMED_MODEL, _DEEPEP_GPU = "deepseek-v3", "h800"
_FIRST_TOKEN_ONLY = "runs_first_token.csv"
_LABS = "labs"
# Files with no `source` column whose laboratory has other files too.
_SOURCES = {_FIRST_TOKEN_ONLY: "runs", "runs_one_stream.csv": "accelmark"}
# More clients than any server concurrency.
_ALL_AT_ONCE = 1e7


@dataclass(frozen=True)
class Corpus:
    """`runs` are scored as well as fitted to; `more_runs` and `operators` are only fitted to."""

    runs: Sequence[Case]
    more_runs: Sequence[Case]
    operators: Sequence[Term]

    @property
    def all_scored(self) -> "Corpus":
        return Corpus([*self.runs, *self.more_runs], [], self.operators)

    def fit(self, left_out: LeftOut = lambda case: False) -> dict[str, float]:
        """From the priors, so that nothing of the runs left out comes in by the shipped values."""
        cases = [case for case in (*self.runs, *self.more_runs) if not left_out(case)]
        terms = [runs_term(cases)] if cases else []
        return fit([*terms, *self.operators], priors(), {}, _PULL)

    def fit_each(
        self, folds: Sequence[LeftOut], progress: Progress | None
    ) -> list[dict[str, float]]:
        fitted = []
        # numpy releases the interpreter's lock on arrays this large.
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
        try:
            for coefficients in pool.map(self.fit, folds):
                fitted.append(coefficients)
                if progress:
                    progress(len(fitted), len(folds))
        finally:
            pool.shutdown(cancel_futures=True)
        return fitted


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


Key = Callable[[Case], Hashable]

KEYS: dict[str, Key] = {
    "gpu": lambda case: case.gpu.name,
    "model": lambda case: case.model.name,
    "source": lambda case: case.run.source,
}


@dataclass(frozen=True)
class Folds:
    """The corpus's runs, in groups that are left out in turn."""

    corpus: Corpus
    key: Key

    @property
    def groups(self) -> list[Hashable]:
        return list(dict.fromkeys(map(self.key, self.corpus.runs)))

    @property
    def left_out(self) -> list[LeftOut]:
        def of(group: Hashable) -> LeftOut:
            return lambda case: self.key(case) == group

        return [of(group) for group in self.groups]

    def predict(self, fitted: Sequence[Mapping[str, float]]) -> dict[str, FloatArray]:
        """`fitted` has the coefficients of each fold."""
        runs = self.corpus.runs
        predicted = {name: np.empty(len(runs)) for name in QUANTITIES}
        for is_left_out, coefficients in zip(self.left_out, fitted, strict=True):
            rows = [row for row, case in enumerate(runs) if is_left_out(case)]
            for name, values in Predictor([runs[row] for row in rows])(
                as_trials(coefficients)
            ).items():
                predicted[name][rows] = values[0]
        return predicted


def read_cases(path: Path, unread: list[str] | None = None, **defaults: object) -> list[Case]:
    defaults["source"] = _SOURCES.get(path.name, path.stem)
    with located(place=str(path)):
        runs = read_rows(path, Run, defaults=defaults, exact=True, unread=unread)
        return cases_of(runs, path.parent)


def cases_of(runs: Iterable[Run], folder: Path) -> list[Case]:
    """Each run takes the catalogue's spelling of its names."""
    model_of = cache(partial(resolve_model, folder=folder))
    gpu_of = cache(partial(catalogue.find_gpu, folder=folder))
    found = ((run, model_of(run.model), gpu_of(run.gpu)) for run in runs)
    return [
        Case(run.model_copy(update={"model": model.name, "gpu": gpu.name}), model, gpu)
        for run, model, gpu in found
    ]


def corpus_around(path: Path, unread: list[str] | None = None) -> tuple[Corpus, list[str]]:
    """The runs of `path` with the `runs_*.csv`, `labs/` and `kernels/` beside it, and what those
    are. A file in `labs/` has those beside that folder, and `runs.csv`."""
    runs, path = read_cases(path, unread), path.absolute()
    in_labs = path.parent.name == _LABS
    folder = path.parent.parent if in_labs else path.parent
    others = sorted(folder.glob("runs*.csv" if in_labs else "runs_*.csv"))
    others = [other for other in others if other != path]
    more = [case for other in others for case in _usable(read_cases(other), other)]
    files = (lab for lab in sorted(folder.glob(f"{_LABS}/*.csv")) if not is_lock_file(lab))
    labs = [case for lab in files if lab != path for case in _of_lab(lab)]
    model = catalogue.find_model(_TIMED_MODEL)
    operators = [deepep_term(model, catalogue.find_gpu(_DEEPEP_GPU))]
    used = [other.name for other in others] + [f"{_LABS}/"] * bool(labs)
    if (kernels := folder / "kernels").is_dir():
        used.append("kernels/")
        for name in gpus_with_tables(kernels):
            operators += kernel_terms(model, catalogue.find_gpu(name), read_tables(kernels, name))
    return Corpus(runs, more + labs, operators), [*used, "DeepEP's table"]


def _of_lab(path: Path) -> list[Case]:
    """Closed loops, and runs with every request queued at once. Other kinds are passed over."""
    columns = next(iter(read_lines(path)), "").strip().split(",")
    if "concurrency" in columns:
        return read_cases(path)
    return read_cases(path, concurrency=_ALL_AT_ONCE) if "output_tok_s" in columns else []


def _usable(cases: list[Case], path: Path) -> list[Case]:
    """Those are older builds of runs that stand elsewhere too, and add only their TTFT."""
    if path.name != _FIRST_TOKEN_ONLY:
        return cases
    unknown = {"tpot_ms": None, "output_tok_s": None}
    return [replace(case, run=case.run.model_copy(update=unknown)) for case in cases]
