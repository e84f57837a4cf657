"""The frontier: a chart with a series for each GPU type, above the table of its points."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from planner.features.plan.blocks import headline, reasons, verdict
from planner.features.plan.frontier_table import (
    UNITS,
    changes_for,
    including,
    position,
    table_blocks,
)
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
    View,
    warnings_and_assumed,
)
from planner.report.no_plan import no_plan
from planner.report.words import between, dollars, figure, given, hourly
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


def frontier_page(
    frontier: Frontier, before: Sequence[Block | None] = (), after: Sequence[Block | None] = ()
) -> Report:
    """A saved page has more blocks `before` and `after` the chart."""
    with_speed = frontier.axis != "speed"
    subject, *conditions = words.question(frontier.services[0], with_speed=with_speed)
    heading = Heading([f"{_title(frontier)} for {subject}", *conditions])
    warnings, assumed = warnings_and_assumed(frontier.assumptions)
    opening: Sequence[Block] = no_plan(frontier.no_plan) if frontier.no_plan else []
    inside: list[Block] = []
    if plan := frontier.chosen:
        opening = [_decision(frontier, plan), Detail(replica.pool_table(plan))]
        inside += reasons(plan, f"the {'chosen' if frontier.at_target else 'cheapest'} plan")
    return [
        heading,
        *warnings,
        *opening,
        *before,
        *curve(frontier, plan, after),
        *map(Detail, inside),
        assumed,
    ]


def curve(
    frontier: Frontier, chosen: Plan | None, under_chart: Sequence[Block | None] = ()
) -> Report:
    """The chart, any blocks under it, and the table."""
    if not frontier.points:
        return list(under_chart)
    frontier = including(frontier, chosen) if chosen else frontier
    title = f"The cheapest plan at each {_TRADED[frontier.axis]}{_at_confidence(frontier)}"
    return [
        Section(Detail(_title(frontier)), [_chart(frontier, chosen)]),
        *under_chart,
        Section(title, table_blocks(frontier, chosen)),
        _ranges(frontier),
    ]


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
    notes = [] if last.pools == plan.pools else [fastest]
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
        text = f"{label} {low:+.0%} to {high:+.0%}, GPU time {least:+.0%} to {most:+.0%}{wider}"
        speeds.setdefault(text, []).append(figure(position(frontier, plan)))
    if len(speeds) == 1:
        return Bullets("80% ranges", list(speeds))
    return Bullets(
        "80% ranges",
        [f"At {listed(values)} {UNITS[frontier.axis]}: {text}" for text, values in speeds.items()],
    )
