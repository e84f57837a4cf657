"""The answer as the explorer shows it: the saved report's blocks, with the chart brought up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeGuard

from planner.features.plan.backdrop import Backdrop
from planner.features.plan.frontier_blocks import curve
from planner.features.plan.saving import answer_page
from planner.report import renting, words
from planner.report.blocks import Block, Chart, Detail, Headline, Report, Section, Table
from planner.report.words import dollars, duration, figure
from planner.spec.invocation import Advice
from planner.spec.plan import Frontier, Plan
from planner.spec.pool import capacity
from planner.spec.rival import Rival


def live_page(
    plan: Plan, backdrop: Backdrop, rivals: Sequence[Rival] = (), only: str | None = None
) -> Report:
    """The chart comes right after the decision, so that nothing which arrives later moves it.

    With `only`, the plan was held to that GPU type and the frontier was not.
    """
    blocks = answer_page(plan, backdrop.frontier, backdrop.replay, rivals)
    at = next(index for index, block in enumerate(blocks) if _holds(block, Headline))
    if only:
        blocks[at] = _as_picked(blocks[at], plan, backdrop.frontier, only)
    if only and backdrop.frontier:
        # The plan is not the cheapest at its speed, so it has no row among those that are.
        plain = {b.title: b for b in curve(backdrop.frontier, None) if _is_table(b)}
        blocks = [plain.get(b.title, b) if _is_table(b) else b for b in blocks]
    charts = [block for block in blocks if plan.pools and _holds(block, Chart)]
    return [*blocks[: at + 1], *charts, *(b for b in blocks[at + 1 :] if b not in charts)]


def _as_picked(block: Block | None, plan: Plan, frontier: Frontier | None, only: str) -> Headline:
    headline = block.content if isinstance(block, Detail) else block
    assert isinstance(headline, Headline)
    best = frontier and frontier.chosen
    against = f"On any type, the cheapest at this speed is {words.bill(best)}. " if best else ""
    note = against, Advice("Compare all types again")
    text = f"Your pick, on {plan.lead.gpu_title} alone: {words.bill(plan)}" if plan.pools else None
    text = text or f"No plan on {only} alone."
    return replace(headline, text=text, tone="warning", notes=[note, *headline.notes])


def _is_table(block: Block | None) -> TypeGuard[Section]:
    return isinstance(block, Section) and _holds(block, Table)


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
