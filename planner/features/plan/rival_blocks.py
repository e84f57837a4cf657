"""The GPU types that lost, each with the price at which it would win."""

from collections.abc import Iterator, Sequence

from planner.report import words
from planner.report.blocks import Note, Section, Table, Text
from planner.report.words import dollars
from planner.spec.invocation import Advice
from planner.spec.plan import Plan
from planner.spec.rival import LOWEST_PRICE, Obstacle, Rival

_OBSTACLES: dict[Obstacle, str] = {
    "layout": "no price: no layout searched runs the model on it",
    "slo": "no price: it cannot meet the SLOs",
    "limits": "no price: it cannot keep within your limits",
    "outdone": f"no price: it loses even at ${LOWEST_PRICE:.2f}",
    "time": "not found within --time-limit",
}


def rival_section(plan: Plan, rivals: Sequence[Rival]) -> Section | None:
    if not rivals:
        return None
    nearest_first = sorted(rivals, key=lambda rival: -_share_of_planned(rival))
    rows = [
        {
            "GPU": rival.gpu_title + (", owned" if rival.is_owned else ""),
            "planned price": dollars(rival.planned_price),
            "wins at": _winning_price(rival),
            "the plan is then": _outcome(rival.winning_plan),
            "alone at its planned price": _outcome(rival.alone) or "no plan",
        }
        for rival in nearest_first
    ]
    notes = Note(" ".join(_notes(plan, nearest_first)), "faint")
    return Section("The price at which another GPU would win", [Table.of(rows), notes])


def _share_of_planned(rival: Rival) -> float:
    return (rival.winning_price or 0) / max(rival.planned_price, LOWEST_PRICE)


def _winning_price(rival: Rival) -> Text:
    if rival.obstacle:
        return _OBSTACLES[rival.obstacle]
    change = _share_of_planned(rival) - 1
    by = f"{words.percent(abs(change))} {'less' if change < 0 else 'more'}"
    return Advice(dollars(rival.winning_price or 0), rival.changes), f" ({by})" if change else ""


def _outcome(plan: Plan | None) -> str:
    """Its GPUs, and the figure by which plans are compared."""
    if plan is None:
        return ""
    if plan.objective == "total_cost":
        cost = f"{dollars(plan.total_cost or 0)} in all"
    elif plan.objective == "cost_per_hour":
        cost = f"{dollars(plan.cost_per_month or 0)} a month"
    else:
        cost = f"{dollars(plan.cost_per_million_tokens or 0)} per M tokens"
    return ", ".join(filter(None, [words.gpus(plan), words.maximum(plan), cost]))


def _notes(plan: Plan, rivals: Sequence[Rival]) -> Iterator[str]:
    yield (
        f"This plan is {_outcome(plan)}. Prices are per GPU-hour. Each is the highest at which the "
        "solver's plan uses that GPU, with all other prices as planned."
    )
    if any(line.is_named for line in plan.rentals):
        yield (
            "It holds for every instance of that GPU, where the planned price is that of its "
            "cheapest instance."
        )
    if plan.objective == "cost_per_million_tokens":
        yield "With no demand, a lower bill wins at a slightly higher cost per token (--within)."
    if won := next((rival for rival in rivals if rival.winning_price), None):
        option = "--owned-price" if won.is_owned else "--price"
        yield f"To see such a plan, add {option} {won.gpu}={won.winning_price:g}."
