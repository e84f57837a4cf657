"""Errors of predictions, overall and by group."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from planner.features.accuracy.answer import Errors, GroupErrors, Prediction
from planner.features.accuracy.predict import Case, layouts_of
from planner.physics.arrays import BoolArray, FloatArray
from planner.physics.layouts import Layouts
from planner.physics.uncertainty import RANGE, Cause, Uncertainty
from planner.spec.choices import EVIDENCE
from planner.spec.units import MILLISECOND

GROUPINGS: dict[str, Callable[[Prediction], str]] = {
    "evidence": lambda row: row.evidence,
    "gpu": lambda row: row.run.gpu,
    "model": lambda row: row.run.model,
    "engine": lambda row: row.run.engine,
    "mtp": lambda row: "on" if row.run.mtp or row.run.draft_tokens else "off",
    "pools": lambda row: "separate" if row.run.is_split else "one",
    "source": lambda row: row.run.source or "",
}


def fair_ttft(cases: Sequence[Case], queued: FloatArray) -> BoolArray:
    """The aggregated runs with no queue. Other TTFTs depend on limits that runs do not record."""
    return np.logical_and(queued <= 0, [not case.run.is_split for case in cases])


def by_model(cases: Sequence[Case]) -> Iterator[tuple[list[int], Layouts]]:
    for name in {case.run.model for case in cases}:
        rows = [row for row, case in enumerate(cases) if case.run.model == name]
        yield rows, layouts_of([cases[row] for row in rows])


def causes_of(
    cases: Sequence[Case], layouts: Layouts, uncertainty: Uncertainty
) -> dict[Cause, BoolArray]:
    lengths = np.array([(case.run.input_tokens, case.run.output_tokens) for case in cases])
    return uncertainty.causes(layouts, lengths[:, 0], lengths[:, 1])


def predictions(
    cases: Sequence[Case], predicted: Mapping[str, FloatArray], uncertainty: Uncertainty
) -> list[Prediction]:
    low, high = np.empty((2, len(cases)))
    levels = np.empty(len(cases), dtype=int)
    for rows, layouts in by_model(cases):
        width = uncertainty.width(causes_of([cases[row] for row in rows], layouts, uncertainty))
        low[rows], high[rows] = (uncertainty.factor(layouts, width, "tpot", p) for p in RANGE)
        levels[rows] = uncertainty.levels(layouts)
    tpot_ms = predicted["tpot"] / MILLISECOND
    return [
        Prediction(
            tpot_ms=tpot_ms[row],
            tpot_low_ms=tpot_ms[row] * low[row],
            tpot_high_ms=tpot_ms[row] * high[row],
            ttft_ms=predicted["ttft"][row] / MILLISECOND,
            output_tok_s=predicted["throughput"][row],
            queues_for_memory=bool(predicted["queued"][row] > 0),
            evidence=EVIDENCE[levels[row]],
            run=case.run,
        )
        for row, case in enumerate(cases)
    ]


def errors_of(rows: Sequence[Prediction]) -> GroupErrors:
    unqueued = [row for row in rows if not (row.queues_for_memory or row.run.is_split)]
    inside = [r.tpot_low_ms <= r.run.tpot_ms <= r.tpot_high_ms for r in rows if r.run.tpot_ms]
    return GroupErrors(
        tpot=_errors(rows, "tpot_ms"),
        ttft=_errors(unqueued, "ttft_ms"),
        throughput=_errors(rows, "output_tok_s"),
        inside_range=float(np.mean(inside)) if inside else None,
    )


def errors_by_group(rows: Sequence[Prediction]) -> dict[str, dict[str, GroupErrors]]:
    return {
        grouping: {
            name: errors_of([row for row in rows if name_of(row) == name])
            for name in sorted({name_of(row) for row in rows})
        }
        for grouping, name_of in GROUPINGS.items()
    }


def _errors(rows: Sequence[Prediction], figure: str) -> Errors | None:
    errors = [getattr(r, figure) / seen - 1 for r in rows if (seen := getattr(r.run, figure))]
    if not errors:
        return None
    median, p90 = np.quantile(np.abs(errors), [0.5, 0.9])
    return Errors(runs=len(errors), bias=float(np.median(errors)), median=median, p90=p90)
