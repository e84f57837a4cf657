"""The report of `capacity`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from planner.features.capacity.answer import Capacity, CapacityRow, Outcome
from planner.report import words
from planner.report.blocks import (
    Bullets,
    Heading,
    Headline,
    Note,
    Report,
    Span,
    Table,
    Text,
    warnings_and_assumed,
)

_WITHOUT_FIGURES: dict[Outcome, str] = {
    "misses_target": "fits, but {}",
    "only_untested": "{}",
    "does_not_fit": "does not fit: {}",
    "no_engine": "no engine runs it on this GPU",
    "refused": "cannot take these options",
    "unknown": "time ran out",
}
_MOST_REASONS = 3
_NAME_WIDTH = 28


def capacity_page(answer: Capacity) -> Report:
    targets = answer.targets
    # What serves comes first; otherwise the order is that of the models.
    rows = sorted(answer.rows, key=lambda row: (not row.meets, not row.users, not row.fits))
    parts = [
        f"{answer.gpus:,} × {answer.gpu_title} at {words.given(targets.speed or 0)} tok/s per user",
        words.ttft_slo(targets),
        words.demand(targets),
        words.lengths(answer.workload),
    ]
    table = Table(
        ["model", "weights", ">users", ">req/s", "layout"],
        [_cells(row) for row in rows],
        chosen=[place for place, row in enumerate(rows) if row.meets],
    )
    warnings, assumed = warnings_and_assumed(answer.assumptions)
    return [
        Heading([part for part in parts if part]),
        *warnings,
        _headline(answer),
        table,
        Note("\n".join(_legend(rows)), "faint"),
        Bullets("Not sized", _reasons(rows)),
        assumed,
        Note(
            f"For a row's plan, add --speed {targets.speed:g} and your other SLOs to:\n"
            f"  planner plan MODEL --weights W --gpu {answer.gpu} --max-gpus {answer.gpus} "
            "--maximize users"
        ),
    ]


def serving(answer: Capacity) -> list[CapacityRow]:
    return [row for row in answer.rows if row.users and row.meets is not False]


def _headline(answer: Capacity) -> Headline:
    demand, count = words.demand(answer.targets), len({row.model for row in serving(answer)})
    models = words.plural(len({row.model for row in answer.rows}), "model")
    what = f"can serve {demand}" if demand else "can be served"
    marked = ", in the rows marked >" if demand and count else ""
    return Headline(f"{count} of {models} {what}{marked}", "good" if count else "bad")


def _cells(row: CapacityRow) -> list[Text]:
    # The end of a path or an id is what tells it apart.
    name = row.model if len(row.model) <= _NAME_WIDTH else f"…{row.model[1 - _NAME_WIDTH :]}"
    names = [name, row.weight_dtype if row.published else f"{row.weight_dtype}†"]
    if not row.users:
        why = _WITHOUT_FIGURES[row.status].format(row.reason)
        return [*names, "", "", Span(why, "warning" if row.fits else "faint")]
    doubt = Span(f" * (tested: {row.tested_users:,})" if row.untested else "", "warning")
    return [*names, f"{row.users:,}", words.given(row.rate), (row.layout or "", doubt)]


def _legend(rows: Sequence[CapacityRow]) -> Iterator[str]:
    if any(row.untested for row in rows):
        yield "* An untested layout. In brackets are the users that tested ones serve."
    if any(row.status == "only_untested" for row in rows):
        yield "Only layouts that nobody has run serve the rows that need --layouts all."
    if any(row.disaggregated for row in rows):
        yield "A + B is disaggregated: the prefill pool, then the decode pool."
    if not all(row.published for row in rows):
        yield "† No such checkpoint is known: you would have to find or make one."


def _reasons(rows: Sequence[CapacityRow]) -> list[str]:
    names = defaultdict(list)
    for row in (row for row in rows if row.status in ("no_engine", "refused", "unknown")):
        names[row.reason].append(f"{row.model} {row.weight_dtype}")
    lines = [f"{', '.join(models)}: {reason}" for reason, models in names.items()]
    if len(lines) <= _MOST_REASONS:
        return lines
    return ["Name a model, or add --json, for the reason of each."]
