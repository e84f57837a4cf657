"""Add to an answer what an API would charge for the same traffic."""

from typing import TypeVar

from planner.physics.operators import Timing
from planner.question.api_price import Quote
from planner.report.bill import api_notes
from planner.spec.base import Progress, Spec
from planner.spec.question import Question

Answer = TypeVar("Answer", bound=Spec)


def beside_api(
    answer: Answer,
    quote: Quote | None,
    question: Question,
    rate: float | None,
    timing: Timing,
    progress: Progress | None,
) -> Answer:
    if quote is None:
        return answer
    from planner.solve.explain.api_cost import api_cost

    fields = dict(answer)
    bill = fields.get("total_cost") or fields["cost_per_month"]
    api = api_cost(quote.price, question, rate, bill, timing, progress)
    assumptions = (*fields["assumptions"], *api_notes(api), *quote.notes)
    return answer.model_copy(update={"api": api, "assumptions": assumptions})
