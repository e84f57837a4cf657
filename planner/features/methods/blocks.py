"""The reports of the sweep, the roofline and the napkin."""

import math
from collections.abc import Iterator
from csv import QUOTE_MINIMAL
from itertools import groupby

from planner.features.methods.napkin import Napkin
from planner.features.methods.roofline import Roofline, RooflineScore, ScoredPoint
from planner.features.methods.sweep import Sweep, SweepRow
from planner.report import csv, words
from planner.report.blocks import (
    Bar,
    Bullets,
    Code,
    Heading,
    Headline,
    Note,
    Phrases,
    Report,
    Section,
    Span,
    Table,
    Text,
)
from planner.report.words import duration, figure, given, percent
from planner.spec.units import GIGA, MILLISECOND

_MARKS = {"online": "*", "offline": "^"}
_COLUMNS = 6
_BLANK = (
    "A blank cell is a batch that memory has no room for, a TP that needs more GPUs, or a size "
    "outside the kernel tables."
)


def sweep_page(sweep: Sweep) -> Report:
    subject = f"{sweep.model_title} decode on {sweep.gpu_title}"
    heading = Heading([subject, f"context {sweep.context:,}"])
    assumed = Bullets("Assumed", sweep.assumptions)
    if not sweep.rows:
        return [heading, Headline(f"No row: {sweep.reason}", "bad"), assumed]
    by_setting = groupby(sweep.rows, key=lambda row: (row.kv_dtype, row.overlap))
    grids = (_grid(list(rows)) for _, rows in by_setting)
    return [heading, _best(sweep), _limits(sweep), *grids, Note(_BLANK), assumed]


def sweep_csv(sweep: Sweep) -> str:
    rows = (row.model_dump() | {"best": " ".join(row.best)} for row in sweep.rows)
    return csv.render(list(SweepRow.model_fields), rows, quoting=QUOTE_MINIMAL, lineterminator="\n")


def _best(sweep: Sweep) -> Section:
    rows = [
        (
            f"{_MARKS[mode]} {mode}",
            row.kv_dtype,
            str(row.gpus),
            str(row.tp),
            row.overlap,
            str(row.microbatch),
            figure(row.tpot_ms),
            Span(figure(row.tokens_per_s_per_gpu), "good"),
        )
        for mode in _MARKS
        for row in sweep.rows
        if mode in row.best
    ]
    columns = ["best", "KV", ">GPUs", ">TP", "overlap", ">microbatch", ">TPOT ms", ">tok/s/GPU"]
    title = (
        f"The best rows: online at {given(sweep.speed)} tok/s per user, and offline at any speed"
    )
    return Section(title, [Table(columns, rows), *_not_online(sweep)])


def _not_online(sweep: Sweep) -> Iterator[Note]:
    for kv in dict.fromkeys(row.kv_dtype for row in sweep.rows):
        rows = [row for row in sweep.rows if row.kv_dtype == kv]
        if not any("online" in row.best for row in rows):
            fastest = 1 / (min(row.tpot_ms for row in rows) * MILLISECOND)
            yield Note(
                f"No row with {kv} KV is online: the fastest gives {figure(fastest)} tok/s.",
                "warning",
            )


def _limits(sweep: Sweep) -> Section:
    """The batch limits at the smallest and the largest TP, since TP changes them little."""
    tps = sorted({limit.tp for limit in sweep.limits})
    ceilings = {limit.tp: limit.compute_ceiling for limit in sweep.limits}
    cells = {
        (limit.gpus, f">{limit.kv_dtype} TP{limit.tp}"): (
            f"{limit.largest_batch:,} {percent(limit.kv_usable):>4}"
        )
        for limit in sweep.limits
        if limit.tp in (tps[0], tps[-1])
    }
    columns = list(dict.fromkeys(column for _, column in cells))
    rows = [
        [str(gpus), *(cells.get((gpus, column), "") for column in columns)]
        for gpus in sorted({gpus for gpus, _ in cells})
    ]
    ceiling = [f"{ceilings[tp]:,} at TP{tp}" for tp in tps]
    ceiling[0] = f"The compute ceiling at {given(sweep.speed)} tok/s is a batch of {ceiling[0]}"
    title = "The largest batch, and the share of its KV cache usable under the ceiling"
    return Section(title, [Table([">GPUs", *columns], rows), Note(Phrases(ceiling))])


def _grid(rows: list[SweepRow]) -> Section:
    sizes = sorted({row.microbatch for row in rows})
    # Only six columns fit. The smaller microbatches are in the CSV and the JSON.
    sizes = sizes[-_COLUMNS:]
    cells = {(row.gpus, row.tp, row.microbatch): _cell(row) for row in rows}
    lines: list[list[Text]] = [
        [str(gpus), str(tp), *(cells.get((gpus, tp, size), "") for size in sizes)]
        for tp, gpus in sorted({(row.tp, row.gpus) for row in rows})
    ]
    title = f"{rows[0].kv_dtype} KV, {rows[0].overlap}: tok/s per GPU and TPOT in ms, by microbatch"
    return Section(title, [Table([">GPUs", ">TP", *(f">{s}" for s in sizes)], lines)])


def _cell(row: SweepRow) -> Text:
    marks = "".join(_MARKS[mode] for mode in row.best)
    throughput = Span(f"{marks}{row.tokens_per_s_per_gpu:.0f}", "good" if marks else "plain")
    return throughput, Span(f" {row.tpot_ms:3.0f}", "faint")


def roofline_page(answer: Roofline) -> Report:
    point = answer.point
    heading = [f"Roofline of {answer.model_title} {point.role} on {answer.gpu_title}"]
    heading += [f"batch {point.batch:,} per GPU", f"context {point.context:,}"]
    heading += [f"{point.weights} weights", f"{point.kv} KV"]
    if point.positions > 1:
        heading.append(f"{point.accepted:g} of {point.positions} positions accepted")
    times = {"compute": answer.compute_ms, "memory": answer.memory_ms, "network": answer.network_ms}
    top = times[answer.roof]
    throughput = figure(answer.tokens_per_s_per_gpu)
    result = f"{answer.roof.capitalize()} is the roof: {throughput} tok/s per GPU"
    if answer.tpot_ms:
        result += f", TPOT {duration(answer.tpot_ms)}"
    rows = [(name, f"{ms:,.2f}", Bar(ms / top)) for name, ms in times.items()]
    return [
        Heading(heading),
        Headline(result),
        Note(answer.caution, "warning"),
        Table(["least time", ">ms", ""], rows),
        Code(f"step = {top:,.2f} ms / η {answer.eta:.5g} = {duration(answer.step_ms)}"),
        Bullets("Assumed", answer.assumptions),
    ]


def score_page(score: RooflineScore) -> Report:
    worst = max(score.platforms, key=lambda platform: abs(platform.worst_error))
    verdict = (
        f"{'Passes' if score.passes else 'Fails'} the {percent(score.gate)} gate: the worst "
        f"platform is {worst.gpu}, at {worst.worst_error:+.1%}."
    )
    columns = ["GPU", ">batch", ">context", "roof", ">predicted", ">measured", ">error", ">margin"]
    scores = {score.fitted_on: ("fitted", "")} | {
        p.gpu: (f"{p.worst_error:+.1%}", "passes" if p.passes else "fails") for p in score.platforms
    }
    platforms = [(gpu, *_dtypes(score, gpu), *cells) for gpu, cells in scores.items()]
    fit = f"with η = {score.eta:.5g} fitted on {score.fitted_on}"
    title = f"Tok/s per GPU, and the points by which a margin of {percent(score.margin)} moves"
    return [
        Heading([f"Roofline of {score.model_title}", fit]),
        Headline(verdict, "good" if score.passes else "bad"),
        Note(score.caution, "warning"),
        Table(["platform", "weights", "KV", ">worst row", "gate"], platforms),
        Section(title, [Table(columns, [_row(row) for row in score.rows])]),
        Bullets("Assumed", score.assumptions),
    ]


def _dtypes(score: RooflineScore, gpu: str) -> list[str]:
    """The weights and the KV dtypes of one platform's rows."""
    dtypes = [(str(row.point.weights), row.point.kv) for row in score.rows if row.platform == gpu]
    return [", ".join(dict.fromkeys(column)) for column in zip(*dtypes, strict=True)]


def _row(row: ScoredPoint) -> list[str]:
    errors = ["fitted", ""] if row.fitted else [f"{row.error:+.1%}", f"{row.margin_points:+.2f}"]
    load = [row.point.gpu, f"{row.point.batch:,}", f"{row.point.context:,}", row.roof]
    return [*load, figure(row.tokens_per_s_per_gpu), figure(row.measured), *errors]


_BOTTLENECKS = {
    "fit": "memory capacity",
    "prefill": "prefill compute",
    "decode": "decode bandwidth",
}


def napkin_page(napkin: Napkin) -> Report:
    x = napkin.inputs
    heading = [f"{napkin.model_title} on {napkin.gpu_title}", f"{given(x.rate)} req/s"]
    heading += [f"{x.input:,} in / {x.output:,} out", f"TPOT {duration(x.tpot / MILLISECOND)}"]
    return [
        Heading(heading),
        _verdict(napkin),
        Note(napkin.caution, "warning"),
        _bills(napkin),
        Bullets("Why they differ", napkin.differences),
        Bullets("Assumed", napkin.assumptions),
    ]


def _verdict(napkin: Napkin) -> Headline:
    notes = [_solver(napkin)]
    if napkin.gpus is None:
        weights = figure(napkin.inputs.weight_bytes / GIGA)
        least = math.ceil(max(napkin.fit, napkin.prefill, napkin.least_split))
        return Headline(
            f"Napkin: at least {least:,} × {napkin.gpu_title}. One cannot read {weights} GB of "
            f"weights within the TPOT, so there is no decode bill: {napkin.least_split:,} or more "
            "must share each read.",
            "warning",
            notes,
        )
    bound = _BOTTLENECKS[napkin.bottleneck]
    return Headline(
        f"Napkin: {napkin.gpus:,} × {napkin.gpu_title}; the bottleneck is {bound}", notes=notes
    )


def _solver(napkin: Napkin) -> Text:
    plan = napkin.plan
    if plan is None:
        return f"Solver: not compared, as {napkin.not_compared}"
    if not plan.pools:
        return Span(f"Solver: no plan, as {plan.reason}", "bad")
    (pool,) = plan.pools
    layout = f"{words.plural(pool.replicas, 'replica')} of {words.layout(pool)}"
    return Span(
        f"Solver: {pool.gpus:,} × {pool.gpu_title}, {layout} at batch {pool.batch:,}", "strong"
    )


def _bills(napkin: Napkin) -> Table:
    def cell(gpus: float | None) -> str:
        return "-" if gpus is None else f"{gpus:,.2f}"

    bills = {"fit": napkin.fit, "prefill": napkin.prefill, "decode": napkin.decode}
    total = "max(fit, prefill + decode)"
    if napkin.solver_gpus is None:
        rows = [(name, cell(gpus), "") for name, gpus in bills.items()]
        return Table(["GPUs for", ">napkin", ""], [*rows, ("the bill", cell(napkin.bill), total)])
    spent = napkin.solver_gpus
    lines = [(name, cell(bills.get(name)), cell(spent.get(name)), "") for name in bills | spent]
    bill = ("the bill", cell(napkin.bill), cell(sum(spent.values())), f"napkin: {total}")
    return Table(["GPUs for", ">napkin", ">solver", ""], [*lines, bill])
