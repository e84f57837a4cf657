"""The report of `capacity`."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from planner.features.capacity.answer import Capacity, CapacityRow, Outcome
from planner.report import words
from planner.report.blocks import (
    Bullets,
    Code,
    Heading,
    Headline,
    Note,
    Report,
    Span,
    Table,
    Text,
    warnings_and_assumed,
)
from planner.spec.invocation import Invocation, as_typed
from planner.spec.service import Targets
from planner.spec.units import GIGA

_WITHOUT_FIGURES: dict[Outcome, str] = {
    "misses_target": "fits, but {}",
    "only_untested": "{}",
    "does_not_fit": "does not fit: {}",
    "no_engine": "no engine runs it here",
    "refused": "cannot take these options",
    "unknown": "time ran out",
}
_MOST_REASONS = 3
_NAME_WIDTH = 28
_COMMAND_WIDTH = 74


def capacity_page(answer: Capacity) -> Report:
    targets = answer.targets
    rows = sorted(answer.rows, key=partial(_order, targets))
    parts = [
        f"{_means(answer)} at {words.given(targets.speed or 0)} tok/s per user",
        words.ttft_slo(targets),
        words.demand(targets),
        words.lengths(answer.workload),
    ]
    columns = _columns(targets)
    table = Table(
        ["model", "weights", *columns],
        [_cells(row, columns) for row in rows],
        chosen=[place for place, row in enumerate(rows) if row.meets],
    )
    warnings, assumed = warnings_and_assumed(answer.assumptions)
    return [
        Heading([part for part in parts if part]),
        *warnings,
        _headline(answer),
        table,
        Note("\n".join(_legend(rows, targets)), "faint"),
        Bullets("Not sized", _reasons(rows)),
        assumed,
        Note("For a row's plan, with its model and weights:"),
        Code(_command(answer.asked)),
    ]


def serving(answer: Capacity) -> list[CapacityRow]:
    return [row for row in answer.rows if row.status == "serves" and row.meets is not False]


def _order(targets: Targets, row: CapacityRow) -> tuple[object, ...]:
    """What serves comes first. Then the cheaper, if a row is not the most that the budget buys;
    otherwise the order is that of the models."""
    is_most = row.status == "serves" and not targets.has_traffic
    cost = 0 if is_most else row.cost_per_month or math.inf
    return not row.meets, row.status != "serves", cost, not row.fits


def _command(asked: Invocation) -> str:
    lines = [f"planner plan {asked.model}"]
    for typed in (shlex.join(as_typed([option])) for option in asked.options.items()):
        if len(lines[-1]) + len(typed) < _COMMAND_WIDTH:
            lines[-1] += f" {typed}"
        else:
            lines.append(f"  {typed}")
    return " \\\n".join(lines)


def _means(answer: Capacity) -> str:
    if not answer.targets.budget:
        return f"{answer.gpus:,} × {answer.gpu_title}"
    gpus = f"at most {words.plural(answer.gpus, 'GPU')}" if answer.gpus else None
    return ", ".join(filter(None, [words.budget(answer.targets), answer.gpu_title, gpus]))


def _headline(answer: Capacity) -> Headline:
    demand, count = words.demand(answer.targets), len({row.model for row in serving(answer)})
    models = words.plural(len({row.model for row in answer.rows}), "model")
    what = f"can serve {demand}" if demand else "can be served"
    marked = ", in the rows marked >" if demand and count else ""
    return Headline(f"{count} of {models} {what}{marked}", "good" if count else "bad")


def _columns(targets: Targets) -> list[str]:
    most = [">people" if targets.people else ">users", ">req/s"]
    if not targets.budget:
        return [*most, "layout"]
    return [">params", ">a month", "rent"] if targets.has_traffic else [*most, ">a month", "rent"]


def _cells(row: CapacityRow, columns: Sequence[str]) -> list[Text]:
    # The end of a path or an id is what tells it apart.
    name = row.model if len(row.model) <= _NAME_WIDTH else f"…{row.model[1 - _NAME_WIDTH :]}"
    names = [name, row.weight_dtype if row.published else f"{row.weight_dtype}†"]
    if row.status not in ("serves", "over_budget"):
        why = _WITHOUT_FIGURES[row.status].format(row.reason)
        return [*names, *[""] * len(columns[1:]), Span(why, "warning" if row.fits else "faint")]
    tested = row.tested_users if row.people is None else row.tested_people
    doubt = Span(f" * (tested: {tested:,})" if row.untested else "", "warning")
    rent = (_rented(row), Span(" *" if row.untested else "", "warning"))
    cells: dict[str, Text] = {
        ">params": f"{(row.parameters or 0) / GIGA:,.0f} B",
        ">people": f"{row.people or 0:,}",
        ">users": f"{row.users or 0:,}",
        ">req/s": words.given(row.rate or 0),
        "layout": (row.layout or "", doubt),
        ">a month": f"${row.cost_per_month or 0:,.0f}",
        "rent": rent,
    }
    if row.status == "over_budget":
        cells |= {">users": "", ">req/s": Span("over", "warning")}
        if ">req/s" not in columns:
            cells["rent"] = (Span("over: ", "warning"), *rent)
    return [*names, *(cells[column] for column in columns)]


def _rented(row: CapacityRow) -> str:
    """A cloud's instances by name, and otherwise the GPUs that are paid for."""
    if all(line.is_named for line in row.rentals):
        return " + ".join(f"{r.count:,} × {r.kind}" if r.count > 1 else r.kind for r in row.rentals)
    return f"{sum(line.count * line.gpus for line in row.rentals):,} × {row.gpu_title}"


def _legend(rows: Sequence[CapacityRow], targets: Targets) -> Iterator[str]:
    if any(row.status == "over_budget" for row in rows):
        whom = "that demand" if targets.has_traffic else "one user"
        yield f"over: the cheapest plan for {whom} is over the budget."
    if any(row.untested for row in rows):
        tested = "" if targets.budget else " In brackets is what tested ones serve."
        yield f"* An untested layout.{tested}"
    if any(row.status == "only_untested" for row in rows):
        yield "Only layouts that nobody has run serve the rows that need --layouts all."
    if any(row.disaggregated for row in rows) and not targets.budget:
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
