"""The commands on a saved page that launch its plan and explore its question."""

import shlex

from planner.readers.prices import litellm
from planner.report.blocks import Code, Note, Section
from planner.spec.api_cost import ApiPrice
from planner.spec.plan import Frontier, Plan


def launch_section(plan: Plan | None, frontier: Frontier | None) -> Section | None:
    asked = plan.asked if plan else frontier and frontier.asked
    chosen = plan or (frontier and frontier.chosen)
    if not (asked and chosen and chosen.can_launch):
        return None
    if not plan and frontier and frontier.needs_replay:
        why = "These figures are for the typical request. To launch, first size it by replay:"
        return Section("Launch it", [Note(why), _command("plan", *asked.arguments)])
    what = "This prints the script that starts the plan's servers."
    return Section("Launch it", [Note(what), _command("launch", *asked.arguments)])


def explore_section(plan: Plan | None, frontier: Frontier | None) -> Section | None:
    if not (asked := plan.asked if plan else frontier and frontier.asked):
        return None
    api = ["--api-price", _typed(plan.api.price)] if plan and plan.api else []
    what = "This page is a record. To change a price, the traffic or an SLO and solve again, run:"
    return Section("Explore it", [Note(what), _command("explore", *asked.arguments, *api)])


def _command(*arguments: str) -> Code:
    return Code(shlex.join(["planner", *arguments]))


def _typed(price: ApiPrice) -> str:
    """As figures, which need no file. Only a price list can give a fee for each request."""
    if price.per_request:
        return f"{litellm.FILE_NAME}:{price.name}"
    figures = (price.input, price.output, price.cached)
    return ",".join(f"{figure:.15g}" for figure in figures if figure is not None)
