"""The cheapest schedule, beside the peak held all day; or the reason that there is none."""

from collections.abc import Iterator, Sequence

from planner.features.schedule.answer import Baseline, Schedule
from planner.features.schedule.hours import Checked, checked
from planner.features.schedule.sizing import ByEquations, ByReplay, Requests
from planner.physics.jobs import BOOT_SECONDS, LOAD_BYTES_PER_S
from planner.physics.operators import Timing
from planner.solve.cpsat import OutOfTimeError
from planner.solve.evaluate.costing import empty_plan
from planner.solve.explain.answer import cheapest_plan, finished
from planner.solve.limits import SLACK
from planner.solve.schedule.week import Week
from planner.solve.searches import index_of, value_at
from planner.solve.solver import Solver
from planner.spec.base import Progress
from planner.spec.gpu import Quote
from planner.spec.invocation import advice_to_type
from planner.spec.periods import hours_in
from planner.spec.plan import Plan, Relaxation
from planner.spec.question import Question
from planner.spec.scenario import HOURS
from planner.spec.units import GIGA, HOUR, HOURS_A_MONTH, MILLION


def cheapest_schedule(
    question: Question, week: Week, timing: Timing, requests: Requests, progress: Progress | None
) -> Schedule:
    """A budget by the hour holds in every hour. One by the day or month holds for the whole."""
    changes = {"one_type_a_phase": True, "hourly": ()}
    question = question.at_peak(1).with_targets(rate=week.peak).model_copy(update=changes)
    solver = Solver([question], timing)
    asked, targets = solver.question, question.service.targets
    unlimited = asked.with_targets(budget=None)
    question = asked if targets.budget_period == "hour" else unlimited
    sizing: ByEquations | ByReplay = ByEquations(solver, progress)

    def best(question: Question, week: Week) -> Checked | None:
        booking = sizing.cheapest(question, week)
        return booking and checked(question, week, booking, sizing.evaluate)

    try:
        if targets.percentile:
            sizing = ByReplay(solver, week, requests, progress)
        if (booking := sizing.cheapest(question, week)) is None:
            held = targets.budget and best(unlimited, week.at_peak())
            if held:
                return _none(asked, week, _over_budget(asked, held.cost / HOURS))
            return _none(asked, week, sizing.no_plan or _diagnosis(unlimited, timing))
        found = checked(question, week, booking, sizing.evaluate)
        if targets.budget and found.cost > targets.budget * HOURS * SLACK:
            return _none(asked, week, _over_budget(asked, found.cost / HOURS))
        rented = best(_on_demand(question), week.at_peak())
        can_reserve = any(offer.reserved for offer in question.offers)
        reserved = best(question, week.at_peak()) if can_reserve else None
    except OutOfTimeError:
        return _none(asked, week, empty_plan([asked], "unknown"))
    baseline = min((day.cost for day in (rented, reserved) if day), default=found.cost)
    saved = max(round(baseline - found.cost, 6), 0.0)
    peak = sizing.finished(finished(solver, found.peak))
    workload, weekdays = asked.service.workload, len(week.weekday)
    tokens = workload.input if workload.role == "prefill" else workload.output
    low, high = (end / HOURS * HOURS_A_MONTH for end in found.cost_range)
    return Schedule(
        status="optimal" if booking.proven and not targets.percentile else "feasible",
        service=asked.service,
        rates=week.weekday,
        weekend_rates=week.weekend,
        cost_per_day=found.cost,
        cost_per_month=found.cost / HOURS * HOURS_A_MONTH,
        cost_per_month_range=(low, high),
        cost_per_million_tokens=found.cost / (week.mean_rate * HOURS * HOUR * tokens) * MILLION,
        purchases=found.purchases,
        pools=peak.pools,
        rests_on=peak.rests_on,
        hours=found.hours[:weekdays],
        weekend_hours=found.hours[weekdays:],
        startup_s=week.startup_s,
        peak=peak,
        peak_rented=_baseline(rented),
        peak_reserved=_baseline(reserved) if reserved and _reserves(reserved) else None,
        saving_per_day=saved,
        saving=saved / baseline if saved else 0.0,
        layouts_compared=sizing.designs,
        searched_rates=tuple(week.levels),
        assumptions=(*_notes(asked, week, found), *peak.assumptions),
    )


def _on_demand(question: Question) -> Question:
    offers = tuple(offer.model_copy(update={"reserved": None}) for offer in question.offers)
    return question.model_copy(update={"offers": offers})


def _reserves(day: Checked) -> bool:
    return any(bought.reserved for bought in day.purchases)


def _baseline(day: Checked | None) -> Baseline | None:
    return day and Baseline(cost_per_day=day.cost, pools=day.peak.pools, purchases=day.purchases)


def _diagnosis(question: Question, timing: Timing) -> Plan:
    plan = cheapest_plan([question], timing)
    if not plan.pools:
        return plan
    reason = "the peak's layout misses the percentile in a quieter hour's replay. That is no proof."
    return empty_plan([question], "unknown").model_copy(update={"reason": reason})


def _over_budget(question: Question, least: float) -> Plan:
    """`least` is the lowest budget that gives a schedule, in dollars an hour."""
    period = question.service.targets.budget_period
    index = index_of(amount := least * hours_in(period))
    enough = value_at(index + (value_at(index) < amount))
    typed = f"{enough:.15g}" if period == "hour" else f"{enough:.15g}/{period}"
    what = "its busiest hour" if period == "hour" else f"a {period}"
    relaxation = Relaxation(
        constraint="budget",
        value=enough / hours_in(period),
        unit="$/h",
        option="budget",
        advice=advice_to_type({"budget": typed}),
    )
    reason = f"no schedule keeps within the budget: {what} costs ${amount:,.2f} at least."
    changes = {"conflict": ("budget",), "reason": reason, "relaxations": (relaxation,)}
    return empty_plan([question], "infeasible").model_copy(update=changes)


def _none(question: Question, week: Week, plan: Plan) -> Schedule:
    notes = list(_one_type(question))
    if not question.service.targets.as_written:
        fields = ("relaxations", "combined_relaxation")
        plan = plan.model_copy(update={f: tuple(map(_by_hour, getattr(plan, f))) for f in fields})
    return Schedule(
        status="unknown" if plan.status == "unknown" else "infeasible",
        service=question.service,
        rates=week.weekday,
        weekend_rates=week.weekend,
        no_plan=plan,
        assumptions=(*notes, *(plan.assumptions or question.notes)),
    )


def _by_hour(change: Relaxation) -> Relaxation:
    """A day that was given hour by hour has no --rate to lower."""
    if change.option != "rate" or not change.advice:
        return change
    advice = f"no hour above {change.value:.15g} req/s"
    return change.model_copy(update={"option": None, "advice": advice})


def _notes(question: Question, week: Week, day: Checked) -> Iterator[str]:
    keys = {pool.gpu_key for pool in day.peak.pools}
    used = [offer for offer in question.offers if offer.gpu.key in keys]
    yield (
        f"A machine starts {week.startup_s:,.0f} s before its hour, and is paid for: "
        f"{BOOT_SECONDS:g} s, and the weights at {LOAD_BYTES_PER_S / GIGA:g} GB/s. It is taken to "
        "be in stock when wanted, and is billed by the second."
    )
    days = "Every week is this week" if week.weekend else "Every day is this day (see --weekend)"
    yield f"{days}, and the rate is steady within each hour."
    for offer in used:
        if isinstance(terms := offer.reserved, Quote):
            source = ", ".join(filter(None, [terms.source, terms.date]))
            yield (
                f"{offer.gpu.title} is reserved from ${terms.usd_per_hour:,.2f} a GPU-hour "
                f"({source}). Set yours with --reserved-price."
            )
    if _reserves(day):
        yield "A reserved machine is paid for in all 24 hours of every day of its term."
    elif not any(offer.reserved for offer in used):
        yield (
            "Nothing is reserved. To weigh that, give --reserved-price, or --prices reserved for "
            "the listed prices."
        )
    if any(offer.owned for offer in used):
        yield "Owned GPUs cost their price only in the hours that they run."
    yield from _one_type(question)


def _one_type(question: Question) -> Sequence[str]:
    note = "Each phase runs on one GPU type, at the peak too. planner plan may mix them."
    return [note] if question.mixes else []
