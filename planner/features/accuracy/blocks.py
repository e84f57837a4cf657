"""The reports of `validate` and `calibrate`."""

import math
from collections.abc import Sequence

from planner.features.accuracy.answer import Errors, GroupErrors, Validation
from planner.report.blocks import (
    Bullets,
    Chart,
    Detail,
    Facts,
    Heading,
    Note,
    Point,
    Report,
    Section,
    Series,
    Span,
    Table,
    Text,
    View,
)
from planner.report.words import figure, given, percent, plural
from planner.spec.calibration import REPRODUCED, Calibrated, Figure
from planner.spec.errors import listed

_ROWS_SHOWN, _WORST_SHOWN = 20, 5
_TITLES = {"gpu": "GPU", "mtp": "MTP"}
_COLUMNS = [">runs", ">TPOT", ">p90", ">bias", ">in range", ">TTFT", ">tok/s"]


def validation_page(validation: Validation) -> Report:
    overall = validation.overall
    heading = plural(len(validation.rows), "run")
    if validation.hold_out:
        heading += (
            f", with each {_TITLES.get(validation.hold_out, validation.hold_out)} left out in turn"
        )
    inside = overall.inside_range
    rows = [
        [_TITLES.get(grouping, grouping) if position == 0 else "", name, *_cells(errors)]
        for grouping, groups in validation.groups.items()
        for position, (name, errors) in enumerate(groups.items())
        if grouping != "source" or len(groups) > 1
    ]
    summary = [
        ("TPOT", _summary(overall.tpot)),
        ("throughput", _summary(overall.throughput)),
        ("TTFT", _summary(overall.ttft, ", aggregated, with no queue")),
        ("range", None if inside is None else f"{percent(inside)} of TPOTs lie in their 80% range"),
    ]
    by_group = Section("Median errors by group", [Table(["", "", *_COLUMNS], rows)])
    return [
        Heading([f"Predicted against measured: {heading}"]),
        Facts(summary),
        _plot(validation),
        by_group if overall.tpot or overall.ttft or overall.throughput else None,
        _rows(validation),
        Bullets("Assumed", validation.assumptions),
    ]


def _summary(errors: Errors | None, where: str = "") -> str | None:
    if errors is None:
        return None
    runs = plural(errors.runs, "run")
    return f"median {errors.median:.1%}, p90 {errors.p90:.1%}, over {runs}{where}"


def _cells(errors: GroupErrors) -> list[str]:
    tpot = errors.tpot
    cells = ["", "", "", "", ""]
    if tpot and errors.inside_range is not None:
        cells = [f"{tpot.runs:,}", f"{tpot.median:.1%}", f"{tpot.p90:.0%}", f"{tpot.bias:+.0%}"]
        cells.append(f"{errors.inside_range:.0%}")
    return [*cells, *(f"{e.median:.1%}" if e else "" for e in (errors.ttft, errors.throughput))]


def _rows(validation: Validation) -> Section:
    """Every row of a short file, or the rows of a long one with the largest TPOT error."""
    numbered, title = list(enumerate(validation.rows, start=1)), "TPOT in ms, row by row"
    if len(numbered) > _ROWS_SHOWN:
        numbered.sort(
            key=lambda n: -abs(math.log(n[1].tpot_ms / (n[1].run.tpot_ms or n[1].tpot_ms)))
        )
        numbered = numbered[:_WORST_SHOWN]
        title = "TPOT in ms of the worst rows; --json has them all"
    lines = [
        (
            str(number),
            row.run.model,
            f"{row.run.gpus} × {row.run.gpu}",
            given(row.run.concurrency),
            figure(row.tpot_ms),
            figure(row.run.tpot_ms) if row.run.tpot_ms else "",
        )
        for number, row in numbered
    ]
    columns = [">row", "model", "GPUs", ">clients", ">predicted", ">measured"]
    return Section(title, [Table(columns, lines)])


def _plot(validation: Validation) -> Chart:
    points: dict[str, list[Point]] = {"in its range": [], "outside it": []}
    for row in validation.rows:
        if seen := row.run.tpot_ms:
            inside = row.tpot_low_ms <= seen <= row.tpot_high_ms
            points["in its range" if inside else "outside it"].append(Point(seen, row.tpot_ms))
    view = View("predicted TPOT in ms", [Series(*item) for item in points.items() if item[1]])
    return Chart("measured TPOT in ms", [view], scatter=True)


_QUANTITIES = {"tpot": "TPOT", "ttft": "TTFT"}
_MEANINGS = {
    "latency": "fixed time of each layer and step",
    "sequence": "host time of each sequence",
    "launch": "least time of a prompt",
    "compute": "time of FLOPs and element-wise work",
    "memory": "time of reading weights and cache",
    "attention": "time of attention's FLOPs",
    "links": "time of transfers between GPUs",
    "wait": "scheduling delays in the TTFT",
    "window": "steps between prefill batches",
    "drafts": "passes of the draft model",
}
_UNITS = {"tpot": "TPOT, ms", "ttft": "TTFT, ms", "throughput": "tok/s"}
_MOST_FIGURES = 9


def calibration_page(answer: Calibrated) -> Report:
    c = answer.calibration
    errors = [
        (_QUANTITIES.get(name, name), str(e.runs), f"{e.before:.1%}", f"{e.after:.1%}")
        for name, e in answer.errors.items()
    ]
    tpot = answer.errors.get("tpot")
    subject = f"{c.model} on {c.gpu}, with {listed(c.engines)}"
    remarks = list(answer.remarks)
    if tpot and tpot.after >= tpot.before:
        remarks.insert(
            0, "It does not lower the TPOT error on runs left out: the defaults do as well."
        )
    doubts = [doubt for doubt in answer.doubts if doubt not in answer.unreconciled]
    what = "runs cannot be reconciled" if c.runs > 1 else "run is not reproduced"
    factors = [(name, f"{factor:.2f}", _MEANINGS[name]) for name, factor in c.factors.items()]
    use = answer.file and f"Use it with: --calibration {answer.file}"
    return [
        Heading([f"Calibrated on {plural(c.runs, 'run')} of {subject}"]),
        Bullets(f"WARNING: the {what} within {REPRODUCED:.0%}", answer.unreconciled, "bad"),
        _figures(answer.figures),
        Table(["median error, left out", ">runs", ">before", ">after"], errors)
        if errors
        else Note("One run cannot show how the factors do at other loads. Add some."),
        Table(["factor", ">times", "on the"], factors),
        Bullets("Check the model, the GPU and the layout before you use it", doubts),
        Note(use, "plain" if answer.doubts else "good"),
        Bullets("Remarks", remarks),
    ]


def _figures(figures: Sequence[Figure]) -> Section:
    """The figures in the runs' order. If there are many, only those with the largest errors."""
    ranked = sorted(range(len(figures)), key=lambda row: -abs(figures[row].error))
    shown = [figures[row] for row in sorted(ranked[:_MOST_FIGURES])]
    rows: list[list[Text]] = [
        [
            f.run,
            _UNITS[f.quantity],
            *(f"{v:,.{0 if v >= 100 else 1}f}" for v in (f.measured, f.before, f.after)),
            Span(f"{f.error:+z.0%}", "plain" if f.is_reproduced else "bad"),
        ]
        for f in shown
    ]
    fitted = Table(["fitted to", "", ">measured", ">before", ">after", ">miss"], rows)
    cut = f"The {len(shown)} worst of {len(figures):,}. --json has all."
    return Section(Detail("The runs"), [fitted, Note(cut if len(shown) < len(figures) else None)])
