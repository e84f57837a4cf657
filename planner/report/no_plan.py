"""Why there is no plan, and what would give one."""

from collections.abc import Iterator

from planner.report import words
from planner.report.blocks import Block, Bullets, Headline
from planner.spec import wording
from planner.spec.errors import listed
from planner.spec.invocation import Advice
from planner.spec.plan import Plan


def no_plan(plan: Plan) -> list[Block]:
    headline, *notes = _causes(plan)
    return [Headline(headline, "bad", notes), *_remedies(plan)]


def _causes(plan: Plan) -> Iterator[str]:
    if plan.status == "unknown":
        yield f"No answer: {plan.reason or 'the solver ran out of time. Raise --time-limit.'}"
        return
    whose = f", for {listed(plan.conflicting_services)}" if plan.conflicting_services else ""
    yield f"No plan: {plan.reason}"
    names = (wording.name_of(name, plan.services[0].targets) for name in plan.conflict)
    yield f"In conflict: {listed(names)}{whose}."
    if plan.without_confidence:
        yield f"Without --confidence there is one: {words.bill(plan.without_confidence)}"


def _remedies(plan: Plan) -> Iterator[Bullets]:
    singly = [change.advice for change in plan.relaxations if change.advice]
    together = [change.advice for change in plan.combined_relaxation if change.advice]
    if advised := [advice for advice in together if isinstance(advice, Advice)]:
        # None of them gives a plan alone, so each one's button applies them all.
        changes = dict(pair for advice in advised for pair in advice.changes.items())
        together = [Advice(a, changes) if isinstance(a, Advice) else a for a in together]
    if singly:
        choice = ", any one of" if len(singly) > 1 else ""
        yield Bullets(f"The nearest that gives a plan{choice}", singly)
    if any(change.service for change in plan.combined_relaxation):
        yield Bullets("Each has a plan of its own with", together)
    elif len(together) > 1:
        title = "Or these together" if singly else "No one change is enough. These together"
        yield Bullets(f"{title} give a plan", together)
    elif together and not singly:
        yield Bullets("The nearest that gives a plan", together)
    if plan.allowances:
        title = "Or allow" if singly or together else "There is a plan if you allow"
        yield Bullets(f"{title} any one of" if len(plan.allowances) > 1 else title, plan.allowances)
