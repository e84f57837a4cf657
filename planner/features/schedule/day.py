"""The cheapest schedule for a day, beside the peak held all day."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

from planner.features.schedule.answer import Baseline, Schedule
from planner.features.schedule.choosing import cheapest
from planner.features.schedule.hours import Checked, checked
from planner.features.schedule.reserving import Tariff
from planner.features.schedule.sizing import Sized, searched_rates, sized
from planner.physics.operators import Timing
from planner.solve.explain.answer import cheapest_plan
from planner.solve.explain.assumptions import assumptions, rests_on
from planner.solve.solver import Solver
from planner.spec.base import Progress
from planner.spec.errors import InputError
from planner.spec.gpu import Quote
from planner.spec.pool import Pool
from planner.spec.question import Offer, Question
from planner.spec.scenario import HOURS
from planner.spec.units import HOUR, HOURS_A_MONTH, MILLION


def cheapest_schedule(
    question: Question, rates: Sequence[float], timing: Timing, progress: Progress | None = None
) -> Schedule:
    peak = max(rates)
    question = (
        question.at_peak(1)
        .with_targets(rate=peak)
        .model_copy(update={"one_type_a_phase": True, "hourly": ()})
    )
    solver = Solver([question], timing)
    question, (service,), limits = solver.question, solver.services, solver.limits
    searched, done = searched_rates(rates), count(1)

    def step() -> None:
        if progress:
            progress(next(done), len(service.phases) + 1)

    def best(among: list[Sized], day: Sequence[float], terms: list[Tariff]) -> Checked | None:
        design = cheapest(among, question.offers, terms, limits)
        return checked(question, service, design, day) if design else None

    layouts = list(sized(solver, rates, step))
    tariffs = [_tariff(offer) for offer in question.offers]
    if (found := best(layouts, rates, tariffs)) is None:
        return _diagnosed(question, rates, timing)

    # The peak's own columns are among the layouts, so these are the cheapest of all for the peak.
    held = [replace(each, pools=each.pools.take([rates.index(peak)] * HOURS)) for each in layouts]
    rented = best(held, [peak] * HOURS, [replace(tariff, reserved=None) for tariff in tariffs])
    reserved = best(held, [peak] * HOURS, tariffs)
    baseline = min(day.cost for day in (rented, reserved) if day)
    if reserved and not any(bought.reserved for bought in reserved.purchases):
        reserved = None
    saved = max(round(baseline - found.cost, 6), 0.0)
    workload = question.service.workload
    tokens = sum(rates) * HOUR * (workload.input if workload.role == "prefill" else workload.output)
    shown = [pool for day in (found, rented, reserved) if day for pool in day.at_peak]
    return Schedule(
        status="optimal",
        service=question.service,
        rates=tuple(rates),
        cost_per_day=found.cost,
        cost_per_month=found.cost / HOURS * HOURS_A_MONTH,
        cost_per_million_tokens=found.cost / tokens * MILLION,
        purchases=found.purchases,
        pools=found.at_peak,
        rests_on=rests_on([question], found.at_peak),
        hours=found.hours,
        peak_rented=_baseline(rented),
        peak_reserved=_baseline(reserved),
        saving_per_day=saved,
        saving=saved / baseline if saved else 0.0,
        layouts_compared=len(layouts),
        searched_rates=searched,
        assumptions=(*schedule_notes(question, shown), *assumptions([question], timing, shown)),
    )


def _tariff(offer: Offer) -> Tariff:
    return Tariff(offer.price or 0, offer.reserved_price, offer.owned, offer.owned_price)


def _baseline(day: Checked | None) -> Baseline | None:
    if day is None:
        return None
    return Baseline(cost_per_day=day.cost, pools=day.at_peak, purchases=day.purchases)


def _diagnosed(question: Question, rates: Sequence[float], timing: Timing) -> Schedule:
    notes = list(one_type_note(question))
    if question.service.targets.budget:
        # The least budget that gives a schedule is that of reserving the whole peak.
        offers = tuple(
            offer.model_copy(update={"price": offer.reserved_price, "quote": None})
            if _tariff(offer).rewards_reserving
            else offer
            for offer in question.offers
        )
        if offers != question.offers:
            notes.append("The prices below are the reserved ones, wherever those are lower.")
        question = question.model_copy(update={"offers": offers})
    plan = cheapest_plan([question], timing)
    if plan.pools:
        cause = "owned GPUs are used first, and at their price the peak is over the budget."
        raise InputError(cause, option="owned_price")
    if "demand" in plan.conflict:
        notes.insert(0, "A rate above is that of the busiest hour. Set it in the day's demand.")
    return Schedule(
        status="unknown" if plan.status == "unknown" else "infeasible",
        service=question.service,
        rates=tuple(rates),
        no_plan=plan,
        assumptions=(*notes, *plan.assumptions),
    )


def schedule_notes(question: Question, pools: Sequence[Pool]) -> Iterator[str]:
    used = [offer for offer in question.offers if any(p.gpu_key == offer.gpu.key for p in pools)]
    yield (
        "Replicas start and stop on the hour, in no time. Rented GPUs are there when wanted, "
        "and can share a replica with reserved ones."
    )
    if any(offer.gpu.instance_sizes for offer in used):
        yield "GPUs are rented singly, at their lowest price, not in whole instances."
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
    if question.mixes:
        yield "Each phase runs on one GPU type, at the peak too. planner plan may mix them."
