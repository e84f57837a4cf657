"""What a schedule takes for granted, beyond what a plan does."""

from collections.abc import Iterator, Sequence

from planner.spec.gpu import Quote
from planner.spec.plan import Pool
from planner.spec.question import Question


def schedule_notes(question: Question, pools: Sequence[Pool]) -> Iterator[str]:
    used = [offer for offer in question.offers if any(p.gpu == offer.gpu.name for p in pools)]
    yield (
        "Replicas start and stop on the hour, in no time. Rented GPUs are there when wanted, "
        "and can share a replica with reserved ones."
    )
    yield "Every day is this day, and the rate is steady within each hour."
    for offer in used:
        title, terms = offer.gpu.title, offer.reserved
        if terms is None:
            yield f"{title} has no reserved price, so none is reserved. Set --reserved-price."
        elif isinstance(terms, Quote):
            source = ", ".join(filter(None, [terms.source, terms.date]))
            yield (
                f"{title} is reserved at ${terms.usd_per_hour:,.2f} an hour ({source}). "
                "Set yours with --reserved-price."
            )
    if any(offer.reserved for offer in used):
        yield "A reserved GPU is paid for in all 24 hours of every day of its term."
    if any(offer.owned for offer in used):
        yield "Owned GPUs are used first, and cost their price only in the hours that they run."
    yield from one_type_note(question)


def one_type_note(question: Question) -> Iterator[str]:
    if question.model_copy(update={"mix": None}).mixes:
        yield "Each phase runs on one GPU type, at the peak too. planner plan may mix them."
