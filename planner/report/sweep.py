"""The sweep: its best rows, what limits the batch, and the whole table."""

import csv
import io
from collections.abc import Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.text import Text

from planner.report.terminal import Phrases, bullets, page, table
from planner.report.words import figure, given, percent
from planner.spec.sweep import Sweep, SweepRow
from planner.spec.units import MILLISECOND

_MARKS = {"online": "*", "offline": "^"}
_COLUMNS = 6
_BLANK = (
    "A blank cell is a batch that memory has no room for, a TP that needs more GPUs, or a size "
    "outside the kernel tables."
)


def sweep_page(sweep: Sweep) -> RenderableType:
    heading = Phrases(
        [f"{sweep.model_title} decode on {sweep.gpu_title}", f"context {sweep.context:,}"]
    )
    if not sweep.rows:
        nothing = Text(f"No row: {sweep.reason}", "bold red")
        return page(heading, nothing, bullets("Assumed", sweep.assumptions))
    grids = groupby(sweep.rows, key=lambda row: (row.kv_dtype, row.overlap))
    return page(
        heading,
        _best(sweep),
        _limits(sweep),
        *(_grid(list(rows)) for _, rows in grids),
        Text(_BLANK),
        bullets("Assumed", sweep.assumptions),
    )


def sweep_csv(sweep: Sweep) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(SweepRow.model_fields), lineterminator="\n")
    writer.writeheader()
    writer.writerows(row.model_dump() | {"best": " ".join(row.best)} for row in sweep.rows)
    return text.getvalue()


def _best(sweep: Sweep) -> Group:
    rows = [
        (
            f"{_MARKS[kind]} {kind}",
            row.kv_dtype,
            str(row.gpus),
            str(row.tp),
            row.overlap,
            str(row.microbatch),
            figure(row.tpot_ms),
            Text(figure(row.tokens_per_s_per_gpu), "bold green"),
        )
        for kind in _MARKS
        for row in sweep.rows
        if kind in row.best
    ]
    columns = ["best", "KV", ">GPUs", ">TP", "overlap", ">microbatch", ">TPOT ms", ">tok/s/GPU"]
    title = (
        f"The best rows: online at {given(sweep.speed)} tok/s per user, and offline at any speed"
    )
    return Group(Text(title, "bold"), table(columns, rows), *_not_online(sweep))


def _not_online(sweep: Sweep) -> Iterator[Text]:
    for kv in dict.fromkeys(row.kv_dtype for row in sweep.rows):
        own = [row for row in sweep.rows if row.kv_dtype == kv]
        if not any("online" in row.best for row in own):
            fastest = 1 / (min(row.tpot_ms for row in own) * MILLISECOND)
            yield Text(
                f"No row with {kv} KV is online: the fastest gives {figure(fastest)} tok/s.",
                "yellow",
            )


def _limits(sweep: Sweep) -> Group:
    """TP changes these little, so the table gives the least and the most TP."""
    tps = sorted({limit.tp for limit in sweep.limits})
    ceilings = {limit.tp: limit.compute_ceiling for limit in sweep.limits}
    cells = {
        (
            limit.gpus,
            f">{limit.kv_dtype} TP{limit.tp}",
        ): f"{limit.largest_batch:,} {percent(limit.kv_usable):>4}"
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
    return Group(
        Text("The largest batch, and the share of its KV cache usable under the ceiling", "bold"),
        table([">GPUs", *columns], rows),
        Phrases(ceiling),
    )


def _grid(rows: list[SweepRow]) -> Group:
    sizes = sorted({row.microbatch for row in rows})
    # Six columns fit; the smallest microbatches give way, and are in the CSV and the JSON.
    sizes = sizes[-_COLUMNS:]
    cells = {(row.gpus, row.tp, row.microbatch): _cell(row) for row in rows}
    lines = [
        [str(gpus), str(tp), *(cells.get((gpus, tp, size), "") for size in sizes)]
        for tp, gpus in sorted({(row.tp, row.gpus) for row in rows})
    ]
    title = f"{rows[0].kv_dtype} KV, {rows[0].overlap}: tok/s per GPU and TPOT in ms, by microbatch"
    return Group(Text(title, "bold"), table([">GPUs", ">TP", *(f">{s}" for s in sizes)], lines))


def _cell(row: SweepRow) -> Text:
    marks = "".join(_MARKS[kind] for kind in row.best)
    return Text.assemble(
        (f"{marks}{row.tokens_per_s_per_gpu:.0f}", "bold green" if marks else ""),
        (f" {row.tpot_ms:3.0f}", "dim"),
    )
