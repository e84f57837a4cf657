"""What to tell the user of a saved plan that no longer holds."""

import shlex

from planner.spec.plan import Plan


def replanning(plan: Plan, service: str) -> str:
    if plan.asked is None:
        return f'Plan it again with the options that you gave for "{service}".'
    return f"Plan it again: {shlex.join(['planner', 'plan', *plan.asked.arguments])}"
