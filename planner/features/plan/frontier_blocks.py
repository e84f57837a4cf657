"""The frontier: a chart with a series for each GPU type, above the table of its points."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from planner.features.plan.blocks import headline, reasons, verdict
from planner.features.plan.frontier_table import UNITS, changes_for, position, table
from planner.report import replica, words
from planner.report.blocks import (
    Block,
    Bullets,
    Chart,
    Detail,
    Heading,
    Point,
    Report,
    Section,
    Series,
    Table,
    View,
    warnings_and_assumed,
)
from planner.report.no_plan import no_plan
from planner.report.words import between, dollars, figure, given, hourly
from planner.solve.limits import SLACK
from planner.spec.errors import listed
from planner.spec.plan import MIXED, Frontier, Plan

_TRADED = {"speed": "speed", "ttft": "TTFT"}
_TITLES = {"speed": "tok/s per user", "ttft": "TTFT in ms"}
_CAPTION = (
    "Each point is the cheapest plan on its GPU type. A search of all types draws only those that "
    "win somewhere, or come nearest; name others with --gpu. Bands are 80% ranges."
)


class _Measure(NamedTuple):
    key: str
    unit: str
    title: str
    words_for: Callable[[float], str]
    prefix: str = ""

    @property
    def button(self) -> str:
        return f"{self.prefix} {self.unit}".strip()


def frontier_page(frontier: Frontier) -> Report:
    subject, *conditions = words.question(frontier.services[0], with_speed=frontier.axis != "speed")
    heading = Heading([f"{_title(frontier)} for {subject}", *conditions])
    warnings, assumed = warnings_and_assumed(frontier.assumptions)
    diagnosis = no_plan(frontier.no_plan) if frontier.no_plan else []
    if not frontier.points:
        return [heading, *warnings, *diagnosis, assumed]
    chosen, plan = frontier.at_target, frontier.at_target or frontier.points[0]
    inside = () if diagnosis else reasons(plan, f"the {'chosen' if chosen else 'cheapest'} plan")
    return [
        heading,
        *warnings,
        *(diagnosis or [_decision(frontier, plan), Detail(replica.pool_table(plan))]),
        *curve(frontier, chosen),
        *map(Detail, inside),
        assumed,
    ]


def curve(frontier: Frontier, chosen: Plan | None) -> Report:
    if not frontier.points:
        return []
    title = f"The cheapest plan at each {_TRADED[frontier.axis]}{_at_confidence(frontier)}"
    return [
        _rivals(frontier),
        Section(Detail(_title(frontier)), [_chart(frontier, chosen)]),
        Section(title, [table(frontier, chosen)]),
        _ranges(frontier),
    ]


def _rivals(frontier: Frontier) -> Detail[Section] | None:
    """Each GPU type's cheapest point within the SLO. The main table shows only the winners."""
    if not (target := _target(frontier)) or len(frontier.series) < 2:
        return None
    best = []
    for plans in frontier.series.values():
        ratios = ((position(frontier, plan) / target, plan) for plan in plans)
        meeting = [p for r, p in ratios if (r if frontier.axis == "speed" else 1 / r) * SLACK >= 1]
        best += sorted(meeting, key=lambda plan: plan.cost)[:1]
    rows = [
        {
            "GPUs": words.gpus(plan),
            f">{UNITS[frontier.axis]}": figure(position(frontier, plan)),
            ">$/month": words.dollars(plan.cost_per_month),
            ">$/1,000 requests": words.dollars(plan.cost_per_thousand_requests or 0),
        }
        for plan in sorted(best, key=lambda plan: plan.cost)
        if plan.cost_per_month is not None
    ]
    title = "The best point of each GPU type that meets the SLO, at the planned prices"
    return Detail(Section(title, [Table.of(rows)])) if rows else None


def _title(frontier: Frontier) -> str:
    return f"{words.sentence(_TRADED[frontier.axis])} against cost"


def _at_confidence(frontier: Frontier) -> str:
    """A suffix for the axis, whose figures are bounds if a confidence was asked for."""
    confidence = frontier.services[0].targets.confidence
    return f", with {confidence:.0%} confidence" if confidence else ""


def _target(frontier: Frontier) -> float | None:
    targets = frontier.services[0].targets
    return targets.speed if frontier.axis == "speed" else targets.ttft_ms


def _decision(frontier: Frontier, plan: Plan) -> Block:
    """The plan at the SLO. With no SLO, a saved report names the cheapest and the fastest."""
    unit = UNITS[frontier.axis]
    if frontier.at_target and (target := _target(frontier)):
        return headline(plan, f"At {given(target)} {unit}: {words.bill(plan)}")
    last = frontier.points[-1]
    fastest = f"Fastest, at {figure(position(frontier, last))} {unit}: {words.bill(last)}."
    notes = [] if last == plan else [fastest]
    return Detail(headline(plan, verdict(plan), *notes))


def _chart(frontier: Frontier, chosen: Plan | None) -> Chart:
    target = _target(frontier)
    return Chart(
        _TITLES[frontier.axis] + _at_confidence(frontier),
        [_view(frontier, measure, chosen) for measure in _measures(frontier.points[0])],
        target,
        f"SLO {given(target)} {UNITS[frontier.axis]}" if target else "",
        caption=_CAPTION,
        focus=_focus(target, chosen),
    )


def _focus(target: float | None, chosen: Plan | None) -> str:
    """The name of the region that the chart opens on, if the SLO has a plan or there is none."""
    if target:
        return "Near the SLO" if chosen else ""
    return "Near the plan" if chosen else "Near the cheapest"


def _series_name(plan: Plan) -> str:
    return MIXED if len({pool.gpu for pool in plan.pools}) > 1 else plan.lead.gpu_title


def _measures(plan: Plan) -> Iterator[_Measure]:
    """What the chart can show on its vertical axis, with the objective first."""
    kind = words.token_kind(plan.lead.workload)
    tokens = f"per million {kind} tokens"
    demand = plan.objective == "cost_per_hour"
    costs = []
    if plan.hours:
        costs.append(_Measure("total_cost", "in all", "dollars in all", dollars, "$"))
    if demand:
        costs.append(_Measure("cost_per_hour", "an hour", "dollars an hour", hourly, "$"))
    costs.append(
        _Measure("cost_per_million_tokens", "per million tokens", f"dollars {tokens}", dollars, "$")
    )
    if plan.cost_per_hour:
        yield from costs
    else:
        if demand:
            yield _Measure("gpus", "GPUs", "GPUs", given)
        yield _Measure("gpu_hours_per_million_tokens", "GPU-hours", f"GPU-hours {tokens}", figure)
    yield _Measure("tokens_per_s_per_gpu", "tok/s per GPU", f"{kind} tok/s per GPU", figure)


def _view(frontier: Frontier, measure: _Measure, chosen: Plan | None) -> View:
    def point(plan: Plan) -> Point:
        value, ends = getattr(plan, measure.key), plan.ranges.get(measure.key)
        figures = f"{measure.words_for(value)} {measure.unit}"
        figures += f" ({between(ends, measure.words_for)})" if ends else ""
        label = [words.gpus(plan), figures, *_hover(plan)]
        return Point(position(frontier, plan), value, ends, label, changes_for(frontier, plan))

    # A logarithmic axis has no place for a plan that costs nothing.
    series = [
        Series(_series_name(plans[0]), points)
        for plans in sorted(frontier.series.values(), key=lambda plans: plans[0].cost)
        if (points := [point(plan) for plan in plans if getattr(plan, measure.key)])
    ]
    ring = point(chosen) if chosen and getattr(chosen, measure.key) else None
    return View(measure.title, series, measure.button, measure.prefix, ring)


def _hover(plan: Plan) -> Iterator[str]:
    if plan.lead.speed:
        yield f"{figure(plan.lead.speed)} tok/s {replica.span(plan.lead, 'speed')}"
    if plan.entry.ttft_ms:
        yield f"TTFT {replica.first_token(plan.entry)}"
    for pool in plan.pools:
        name = f"{replica.title(pool)}: " if plan.is_split else ""
        spares = f" ({pool.spare_replicas} spare)" if pool.spare_replicas else ""
        count = words.plural(pool.replicas, "replica")
        yield f"{name}{count}{spares} of {words.layout(pool)} on {pool.engine}"
        yield words.batch(pool, pool.batch)
        yield ", ".join(replica.settings(pool))


def _ranges(frontier: Frontier) -> Bullets:
    """The relative 80% ranges. Points that have the same ones share a line."""
    speeds: dict[str, list[str]] = {}
    for plan in frontier.points:
        pool = plan.lead if frontier.axis == "speed" else plan.entry
        name, label = ("speed", "speed") if frontier.axis == "speed" else ("ttft_ms", "TTFT")
        low, high = (end / getattr(pool, name) - 1 for end in pool.ranges[name])
        middle = plan.gpu_hours_per_million_tokens or 1
        least, most = (end / middle - 1 for end in plan.ranges["gpu_hours_per_million_tokens"])
        wider = f" (evidence: {pool.evidence})" if pool.evidence else ""
        text = f"{label} {low:+.0%} to {high:+.0%}, cost {least:+.0%} to {most:+.0%}{wider}"
        speeds.setdefault(text, []).append(figure(position(frontier, plan)))
    if len(speeds) == 1:
        return Bullets("80% ranges", list(speeds))
    return Bullets(
        "80% ranges",
        [f"At {listed(values)} {UNITS[frontier.axis]}: {text}" for text, values in speeds.items()],
    )
