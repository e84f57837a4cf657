"""The commands on a saved page that launch its plan and explore its question."""

import shlex

from planner.report.blocks import Code, Note, Section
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
    what = "This page is a record. To change a price, the traffic or an SLO and solve again, run:"
    return Section("Explore it", [Note(what), _command("explore", *asked.with_api_price)])


def _command(*arguments: str) -> Code:
    return Code(shlex.join(["planner", *arguments]))
