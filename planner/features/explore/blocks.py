"""The answer as the explorer shows it: the saved report's blocks, with the chart brought up."""

from collections.abc import Sequence

from planner.features.plan.backdrop import Backdrop
from planner.features.plan.saving import answer_page
from planner.report import renting, words
from planner.report.blocks import Block, Chart, Detail, Headline, Report, Section
from planner.report.words import dollars, duration, figure
from planner.spec.plan import Plan
from planner.spec.pool import capacity
from planner.spec.rival import Rival


def live_page(plan: Plan, backdrop: Backdrop, rivals: Sequence[Rival] = ()) -> Report:
    """The chart comes right after the decision, so that nothing which arrives later moves it."""
    blocks = answer_page(plan, backdrop.frontier, backdrop.replay, rivals)
    if not plan.pools:
        return blocks
    charts = [block for block in blocks if _holds(block, Chart)]
    rest = [block for block in blocks if not _holds(block, Chart)]
    at = 1 + next(index for index, block in enumerate(rest) if _holds(block, Headline))
    return [*rest[:at], *charts, *rest[at:]]


def _holds(block: Block | None, kind: type) -> bool:
    if isinstance(block, Detail):
        return _holds(block.content, kind)
    if isinstance(block, Section):
        return any(_holds(inner, kind) for inner in block.blocks)
    return isinstance(block, kind)


def figures_to_compare(plan: Plan) -> list[tuple[str, str, float | None]]:
    """What the page holds a pinned plan against: a label, the text, and any number behind it."""
    if not plan.pools:
        return [("rent", "no plan", None)]
    alone = len(plan.services) == 1
    layouts = (f"{p.replicas:,} × {words.layout(p)} on {p.engine}" for p in plan.pools)
    figures = [
        ("in all", plan.total_cost, dollars),
        ("a month", None if plan.hours else plan.cost_per_month, dollars),
        (words.per_million(plan.lead.workload), plan.cost_per_million_tokens, dollars),
        ("an API, a month", plan.api and not plan.hours and plan.api.cost_per_month, dollars),
        ("tok/s per user", alone and plan.speed, figure),
        ("TTFT", alone and plan.ttft_ms, duration),
        ("req/s at full load", alone and capacity(plan.pools), figure),
    ]
    return [
        ("rent", renting.briefly(plan, with_cloud=True), None),
        ("replicas", "; ".join(layouts), None),
        *((label, words_for(value), value) for label, value, words_for in figures if value),
    ]
