"""The table of a frontier's points."""

import itertools
import math
from collections.abc import Collection, Sequence

from planner.question.options import ONGOING
from planner.report import words
from planner.report.blocks import Block, Detail, Note, Table
from planner.report.words import between, dollars, figure, hourly
from planner.solve.limits import SLACK
from planner.spec.invocation import Advice, Changes
from planner.spec.periods import SECONDS
from planner.spec.plan import MIXED, Frontier, Plan
from planner.spec.pool import Pool, capacity

UNITS = {"speed": "tok/s", "ttft": "ms"}
_DETAILS = (">$/month", ">$/hour range", ">$/M range", ">tok/s/GPU")
_RATE = ">req/s"
_TERMINAL_WIDTH = 80

Record = dict[str, str]


def position(frontier: Frontier, plan: Plan) -> float:
    return (plan.speed if frontier.axis == "speed" else plan.ttft_ms) or 0


def changes_for(frontier: Frontier, plan: Plan) -> Changes:
    """The options with which `plan` gives this point. Its SLO is rounded to the looser side."""
    hundredths = position(frontier, plan) * 100
    changes: dict[str, str | None] = {"speed": f"{math.floor(hundredths) / 100:g}", "tpot": None}
    if frontier.axis == "ttft":
        changes = {"ttft": f"{math.ceil(hundredths) / 100:.15g}ms"}
    # A frontier behind a --maximize is for the demand that was found.
    asked = frontier.asked.options if frontier.asked else {}
    changes |= {name: str(asked[name]) for name in (*ONGOING, "scale") if name in asked}
    changes["maximize"] = None
    if all(plan.pools != point.pools for point in frontier.points):
        changes["gpu"] = plan.lead.gpu
    return changes


def including(frontier: Frontier, plan: Plan) -> Frontier:
    """With this plan among its points and in its series, in place of any at the same spot.

    A plan is no point where a faster one costs no more, or where it lies between two steps.
    """

    def with_plan(points: Sequence[Plan]) -> tuple[Plan, ...]:
        others = [point for point in points if not _coincide(frontier, point, plan)]
        sign = 1 if frontier.axis == "speed" else -1
        return tuple(sorted([*others, plan], key=lambda point: sign * position(frontier, point)))

    name = MIXED if len({pool.gpu for pool in plan.pools}) > 1 else plan.lead.gpu
    series = {**frontier.series, name: with_plan(frontier.series.get(name, ()))}
    return frontier.model_copy(update={"points": with_plan(frontier.points), "series": series})


def _coincide(frontier: Frontier, one: Plan, other: Plan) -> bool:
    places = position(frontier, one), position(frontier, other)
    return math.isclose(*places) and math.isclose(one.cost, other.cost)


def table_blocks(frontier: Frontier, chosen: Plan | None) -> list[Block | None]:
    """`chosen` is one of the points."""
    records: list[Record] = []
    marked: list[int] = []
    for plan in frontier.points:
        for record in _records(frontier, plan):
            if plan is chosen:
                marked.append(len(records))
            records.append(record)
    columns = list(records[0])
    details = [name for name in _traffic(frontier, 0) if name != _RATE]
    details += _DETAILS if ">$/hour" in columns else ()
    what = (
        "req/s is the traffic that a row serves at full load, at that batch.\n"
        "A plan for --rate keeps "
        f"{frontier.services[0].targets.headroom:.0%} of that capacity spare."
    )
    note: Block = Note(what, "faint")
    if _width(records, details) > _TERMINAL_WIDTH:
        details, note = [*details, _RATE], Detail(note)
    table = Table(columns, [list(record.values()) for record in records], marked, details)
    return [table, note, Note(_faster_tie(frontier, chosen), "faint") if chosen else None]


def _width(records: Sequence[Record], left_out: Collection[str]) -> int:
    """In a terminal, which puts two spaces before each column, and "> " before a marked row."""
    shown = [name for name in records[0] if name not in left_out]
    widths = (max(len(name.lstrip(">")), *(len(row[name]) for row in records)) for name in shown)
    return 2 + sum(2 + width for width in widths)


def _faster_tie(frontier: Frontier, chosen: Plan) -> str | None:
    faster = itertools.dropwhile(lambda point: point is not chosen, frontier.points)
    if all(point is chosen or point.cost > chosen.cost * SLACK for point in faster):
        return None
    each = " per token" if chosen.objective == "cost_per_million_tokens" else ""
    return f"A faster row costs no more{each}. To get that plan, tighten the SLO."


def _traffic(frontier: Frontier, rate: float) -> Record:
    """In requests a second, and over the period that the demand was asked for."""
    cells, service = {_RATE: figure(rate)}, frontier.services[0]
    if (written := service.targets.as_written) and written.period != "second":
        cells[f">req/{written.period}"] = words.abbreviated(rate * SECONDS[written.period])
    return cells


def _records(frontier: Frontier, plan: Plan) -> list[Record]:
    """A row for each pool. The figures of the whole plan are in the first."""
    with_roles = any(point.is_split for point in frontier.points)
    with_clouds = any(point.lead.cloud for point in frontier.points)
    # The dollar sign is in the column's name.
    costs = {name: cell.replace("$", "") for name, cell in _costs(plan).items()}
    pace = Advice(figure(position(frontier, plan)), changes_for(frontier, plan))
    figures = {f">{UNITS[frontier.axis]}": pace, **costs}
    working = [p.model_copy(update={"replicas": p.replicas - p.spare_replicas}) for p in plan.pools]
    figures |= _traffic(frontier, capacity(working))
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
