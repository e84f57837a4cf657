"""Cross-validation: fits that each leave out a group of runs."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from planner.features.accuracy.corpus import Corpus
from planner.features.accuracy.fitting import Fit, fit
from planner.features.accuracy.predict import Case
from planner.physics.uncertainty import Coverage, Uncertainty, layer_kinds
from planner.spec.base import Progress


def _layout(case: Case) -> Hashable:
    """A run's layout, ignoring its lengths, load, draft tokens and replicas."""
    run = case.run
    return case.build, run.gpu, run.tp, run.dp, run.ep, run.pp, run.is_split


KEYS: dict[str, Callable[[Case], Hashable]] = {
    "gpu": lambda case: case.gpu.name,
    "model": lambda case: case.build.model,
    "source": lambda case: case.run.source,
    "build": lambda case: case.build.at(("model", "generation", "engine")),
    "layout": _layout,
}
# There are hundreds of these, so they are left out a fifth at a time.
_MOST_FOLDS = {"build": 5, "layout": 5, "model": 10}


@dataclass(frozen=True)
class Fold:
    """Leaves out the runs whose key, by `KEYS[grouping]`, is among `groups`."""

    grouping: str
    groups: Collection[Hashable] = ()

    def leaves_out(self, case: Case) -> bool:
        return KEYS[self.grouping](case) in self.groups


@dataclass(frozen=True)
class Fitted:
    """A fit without the runs of its fold."""

    fold: Fold
    fit: Fit
    coverage: Coverage

    def knowing(self, uncertainty: Uncertainty) -> Uncertainty:
        """The uncertainty model with only this fit's runs as evidence."""
        return replace(uncertainty, coverage=self.coverage, corrections=self.fit.corrections)


def folds_of(cases: Sequence[Case], grouping: str) -> list[Fold]:
    """Deal the groups into folds, from the largest down."""
    groups = [group for group, _ in Counter(map(KEYS[grouping], cases)).most_common()]
    count = min(len(groups), _MOST_FOLDS.get(grouping, len(groups)))
    return [Fold(grouping, frozenset(groups[first::count])) for first in range(count)]


def fit_each(corpus: Corpus, folds: Sequence[Fold], progress: Progress | None) -> list[Fitted]:
    def without(fold: Fold) -> Fitted:
        cases = [case for case in corpus.all_runs if not fold.leaves_out(case)]
        return Fitted(fold, fit(cases, corpus.kernels), _coverage(cases))

    fitted = []
    # numpy releases the interpreter's lock on arrays this large.
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
    try:
        for one in pool.map(without, folds):
            fitted.append(one)
            if progress:
                progress(len(fitted), len(folds))
    finally:
        pool.shutdown(cancel_futures=True)
    return fitted


def _coverage(cases: Sequence[Case]) -> Coverage:
    """The GPUs, layer types and sizes covered by the runs that have a TPOT."""
    timed = [case for case in cases if case.run.tpot_ms] or cases
    runs = [case.run for case in timed]
    models = {case.model.name: case.model for case in timed}.values()
    return Coverage(
        gpus=sorted({case.gpu.name for case in timed}),
        vendors=sorted({case.gpu.vendor for case in timed}),
        layers=sorted({layer for model in models for layer in layer_kinds(model)}),
        largest={
            **{ways: max(getattr(run, ways) for run in runs) for ways in ("tp", "dp", "pp")},
            "tokens": max(run.input_tokens + run.output_tokens for run in runs),
        },
        shortest_output=min(run.output_tokens for run in runs),
    )
