"""The table of a frontier's points."""

import math
from collections.abc import Sequence

from planner.report import words
from planner.report.blocks import Table
from planner.report.words import between, dollars, figure, hourly
from planner.spec.invocation import Advice, Changes
from planner.spec.plan import Frontier, Plan
from planner.spec.pool import Pool

UNITS = {"speed": "tok/s", "ttft": "ms"}
_DETAILS = (">$/month", ">$/hour range", ">$/M range", ">tok/s/GPU")

Record = dict[str, str]


def position(frontier: Frontier, plan: Plan) -> float:
    return (plan.speed if frontier.axis == "speed" else plan.ttft_ms) or 0


def changes_for(frontier: Frontier, plan: Plan) -> Changes:
    """The options with which `plan` gives this point. Its SLO is rounded to the looser side."""
    hundredths = position(frontier, plan) * 100
    changes: dict[str, str | None] = {"speed": f"{math.floor(hundredths) / 100:g}", "tpot": None}
    if frontier.axis == "ttft":
        changes = {"ttft": f"{math.ceil(hundredths) / 100:.15g}ms"}
    if all(plan.pools != point.pools for point in frontier.points):
        changes["gpu"] = plan.lead.gpu
    return changes


def table(frontier: Frontier, chosen: Plan | None) -> Table:
    rows: list[Sequence[str]] = []
    marked: list[int] = []
    for plan in frontier.points:
        for record in _records(frontier, plan):
            if chosen and plan.pools == chosen.pools:
                marked.append(len(rows))
            rows.append(list(record.values()))
    columns = list(_records(frontier, frontier.points[0])[0])
    return Table(columns, rows, marked, _DETAILS if ">$/hour" in columns else ())


def _records(frontier: Frontier, plan: Plan) -> list[Record]:
    """A row for each pool. The figures of the whole plan are in the first."""
    with_roles = any(point.is_split for point in frontier.points)
    with_clouds = any(point.lead.cloud for point in frontier.points)
    # The dollar sign is in the column's name.
    costs = {name: cell.replace("$", "") for name, cell in _costs(plan).items()}
    pace = Advice(figure(position(frontier, plan)), changes_for(frontier, plan))
    figures = {f">{UNITS[frontier.axis]}": pace, **costs}
    blank = dict.fromkeys(figures, "")
    return [
        (blank if index else figures) | _settings(pool, with_roles, with_clouds)
        for index, pool in enumerate(plan.pools)
    ]


def _costs(plan: Plan) -> Record:
    cells: Record = {}
    if plan.hours:
        if plan.total_cost is not None:
            cells[">$ in all"] = dollars(plan.total_cost)
        return cells | {">hours": figure(plan.hours)}
    if plan.cost_per_hour is not None and plan.cost_per_million_tokens is not None:
        cells[">$/M tok"] = dollars(plan.cost_per_million_tokens)
        cells[">$/hour"] = hourly(plan.cost_per_hour)
        ends = plan.ranges.get(plan.objective, ())
        if plan.objective == "cost_per_hour":
            cells[">$/hour range"] = between(ends, hourly)
        else:
            cells[">$/M range"] = between(ends, dollars)
        cells[">$/month"] = dollars(plan.cost_per_month or 0)
    return cells | {">tok/s/GPU": figure(plan.tokens_per_s_per_gpu or 0)}


def _settings(pool: Pool, with_role: bool, with_cloud: bool) -> Record:
    role: Record = {"role": pool.role} if with_role else {}
    return role | {
        "GPUs": f"{pool.gpus:,} × {pool.gpu}" + (f" on {pool.cloud}" if with_cloud else ""),
        "engine": pool.engine,
        "layout": words.layout(pool),
        ">batch": f"{pool.batch:,}",
        "KV": pool.kv_dtype,
    }
