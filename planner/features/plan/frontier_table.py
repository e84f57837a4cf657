"""The table of a frontier's points."""

from planner.report import words
from planner.report.blocks import Table
from planner.report.pricing import Amount
from planner.report.words import figure
from planner.spec.plan import Frontier, Plan
from planner.spec.pool import Pool

UNITS = {"speed": "tok/s", "ttft": "ms"}
_DETAILS = (">$/month", ">$/hour range", ">$/M range", ">tok/s/GPU")

Record = dict[str, str | Amount]


def position(frontier: Frontier, plan: Plan) -> float:
    return (plan.speed if frontier.axis == "speed" else plan.ttft_ms) or 0


def table(frontier: Frontier, chosen: Plan | None) -> Table:
    rows: list[list[str]] = []
    marked: list[int] = []
    for plan in frontier.points:
        for record in records(frontier, plan):
            if chosen and plan.pools == chosen.pools:
                marked.append(len(rows))
            rows.append([_cell(value) for value in record.values()])
    columns = list(records(frontier, frontier.points[0])[0])
    details = _DETAILS if ">$/hour" in columns else ()
    return Table(columns, rows, marked, details, follows_prices=True)


def records(frontier: Frontier, plan: Plan) -> list[Record]:
    """A row for each pool. The figures of the whole plan are in the first."""
    with_roles = any(point.is_split for point in frontier.points)
    with_clouds = any(point.lead.cloud for point in frontier.points)
    figures = _figures(frontier, plan)
    blank: Record = dict.fromkeys(figures, "")
    return [
        (blank if index else figures) | _settings(pool, with_roles, with_clouds)
        for index, pool in enumerate(plan.pools)
    ]


def _cell(value: str | Amount) -> str:
    """Leave out the dollar sign, which is in the column's name."""
    return value if isinstance(value, str) else str(value).replace("$", "")


def _figures(frontier: Frontier, plan: Plan) -> Record:
    cells: Record = {f">{UNITS[frontier.axis]}": figure(position(frontier, plan))}
    if plan.hours:
        if plan.total_cost is not None:
            cells[">$ in all"] = Amount([plan.total_cost])
        return cells | {">hours": figure(plan.hours)}
    if plan.cost_per_hour is not None and plan.cost_per_million_tokens is not None:
        cells[">$/M tok"] = Amount([plan.cost_per_million_tokens])
        cells[">$/hour"] = Amount([plan.cost_per_hour], "hourly")
        ends = plan.ranges.get(plan.objective, ())
        if plan.objective == "cost_per_hour":
            cells[">$/hour range"] = Amount(ends, "hourly")
        else:
            cells[">$/M range"] = Amount(ends)
        cells[">$/month"] = Amount([plan.cost_per_month or 0])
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
