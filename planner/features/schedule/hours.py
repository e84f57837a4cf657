"""A booking's hours, each billed and passed through the independent check."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from planner.features.schedule.answer import Holding, Hour, Machines, Purchase, Shift
from planner.solve import check
from planner.solve.columns import Columns
from planner.solve.constraints import SHARED, without
from planner.solve.evaluate.costing import costed
from planner.solve.limits import Limits
from planner.solve.lots import LotKey, lots_of
from planner.solve.schedule.model import Booking
from planner.solve.schedule.tariffs import Tariff, tariff_of
from planner.solve.schedule.week import Week
from planner.spec.deployment import Range
from planner.spec.plan import Plan
from planner.spec.pool import Pool, Rental
from planner.spec.question import Offer, Question
from planner.spec.scenario import HOURS

_DIGITS = 8

Evaluate = Callable[[Columns, float], tuple[Pool, ...]]
"""The figures of the pools that were chosen for a rate."""


class Checked(NamedTuple):
    """`hours` are the week's periods, and `cost` and its 80% range are of a mean day."""

    hours: tuple[Hour, ...]
    peak: Plan
    purchases: tuple[Purchase, ...]
    cost: float
    cost_range: Range


class _Line(NamedTuple):
    offer: Offer
    rental: Rental
    tariff: Tariff


def checked(question: Question, week: Week, booking: Booking, evaluate: Evaluate) -> Checked:
    """Evaluate, place and bill each hour again. One that broke a limit would raise an error."""
    lines = {
        lot.key: _Line(offer, lot.rental, tariff_of(offer, lot.rental))
        for offer in question.offers
        for lot in lots_of(offer)
    }
    used = {int(gpu) for pools in booking.pools for gpu in pools["gpu"]}
    offers = [question.offers[gpu] for gpu in sorted(used)]
    of_period = _plans(question, week, booking, evaluate)
    # GPUs that cost nothing are counted as the plans need them, since the solver had no reason to.
    free = [key for key, line in lines.items() if line.tariff.on_demand == 0]
    needed = ({LotKey.of(r): r.count for r in plan.rentals} if plan else {} for plan in of_period)
    rented = [
        of | {key: n.get(key, 0) for key in free}
        for of, n in zip(booking.rented, needed, strict=True)
    ]
    booking, hours = booking._replace(rented=rented), []
    for period, (rate, plan) in enumerate(zip(week.rates, of_period, strict=True)):
        pools = plan.pools if plan else ()
        machines = list(_machines(lines, week, booking, period))
        hours.append(
            Hour(
                hour=period % HOURS,
                rate=rate,
                pools=tuple(Shift(**{n: getattr(p, n) for n in Shift.model_fields}) for p in pools),
                gpus=tuple(_holding(offer, pools, machines) for offer in offers),
                instances=tuple(machines),
                cost=round(sum(line.cost for line in machines), _DIGITS),
            )
        )
    cost = round(sum(h.cost * length for h, length in zip(hours, week.hours, strict=True)), _DIGITS)
    if abs(cost - booking.cost) > 1e-6 * max(cost, 1) and booking.proven:
        raise RuntimeError(f"the schedule's hours cost {cost}, and the solver's {booking.cost}")
    peak = of_period[week.rates.index(week.peak)]
    assert peak is not None
    ends = zip(*map(_cost_range, hours, of_period), strict=True)
    low, high = (sum(c * length for c, length in zip(end, week.hours, strict=True)) for end in ends)
    return Checked(tuple(hours), peak, tuple(_purchases(offers, week, hours)), cost, (low, high))


def _cost_range(hour: Hour, plan: Plan | None) -> Range:
    """In the proportions of its plan's range. Reserved machines are paid for however fast."""
    if plan is None or not plan.cost_per_hour:
        return hour.cost, hour.cost
    low, high = (hour.cost * end / plan.cost_per_hour for end in plan.ranges["cost_per_hour"])
    reserved = sum(line.reserved * (line.reserved_usd_per_hour or 0) for line in hour.instances)
    return max(low, reserved), high


def _plans(
    question: Question, week: Week, booking: Booking, evaluate: Evaluate
) -> list[Plan | None]:
    """Each period as a plan, or None where it has no demand."""
    plans: dict[object, Plan] = {}
    keys = []
    for rate, pools, rented in zip(week.rates, booking.pools, booking.rented, strict=True):
        held = Counter(booking.reserved) + Counter(rented)
        keys.append(key := (rate, str(pools.tolist()), *held.items()))
        if rate and key not in plans:
            plans[key] = _as_plan(question.with_targets(rate=rate), evaluate(pools, rate), held)
    return list(map(plans.get, keys))


def _as_plan(question: Question, pools: Sequence[Pool], held: Mapping[LotKey, int]) -> Plan:
    """The pools on the machines that are held in their hour."""
    limits = without(Limits.of(question), "budget")
    plan = costed([question], pools, dict(limits.stock), "feasible", among=held)
    broken = set(check.broken_by_plan(plan, {question.service.name: limits}))
    if question.service.targets.percentile:
        # Replays have judged the SLOs.
        broken &= set(SHARED)
    if broken or any(line.count > held[LotKey.of(line)] for line in plan.rentals):
        raise RuntimeError(f"the schedule fails the check of {broken} at {limits.rate}: {pools}")
    return plan


def _machines(
    lines: Mapping[LotKey, _Line], week: Week, booking: Booking, period: int
) -> Iterator[Machines]:
    steps = [step for step in week.steps if step.before == period]
    for key, (_, rental, tariff) in lines.items():
        reserved, rented = booking.reserved.get(key, 0), booking.rented[period].get(key, 0)
        rises = [max(booking.rented[step.after].get(key, 0) - rented, 0) for step in steps]
        if reserved or rented or any(rises):
            # At midnight it depends on the day of the week, and the cost is the mean.
            starts = sum(n * step.times for n, step in zip(rises, steps, strict=True))
            by_the_hour = rented + starts / week.hours[period] * week.startup_hours
            yield Machines(
                **rental.model_dump(include={"gpu", "cloud", "kind", "gpus", "is_named"}),
                reserved=reserved,
                rented=rented,
                starting=max(rises, default=0),
                usd_per_hour=tariff.on_demand,
                reserved_usd_per_hour=tariff.reserved,
                cost=reserved * (tariff.reserved or 0) + by_the_hour * (tariff.on_demand or 0),
            )


def _of(offer: Offer, machines: Sequence[Machines]) -> list[Machines]:
    return [line for line in machines if (line.gpu, line.cloud) == offer.gpu.key]


def _holding(offer: Offer, pools: Sequence[Pool], machines: Sequence[Machines]) -> Holding:
    lines = _of(offer, machines)
    owned = sum(line.rented for line in lines if line.kind == "owned")
    reserved = sum(line.reserved * line.gpus for line in lines)
    rented = sum(line.rented * line.gpus for line in lines) - owned
    idle = owned + reserved + rented - sum(p.gpus for p in pools if p.gpu_key == offer.gpu.key)
    return Holding(gpu=offer.gpu.name, owned=owned, reserved=reserved, rented=rented, idle=idle)


def _purchases(offers: Sequence[Offer], week: Week, hours: Sequence[Hour]) -> Iterator[Purchase]:
    def a_day(amounts: Iterator[float]) -> float:
        return round(
            sum(a * length for a, length in zip(amounts, week.hours, strict=True)), _DIGITS
        )

    for position, offer in enumerate(offers):
        held = [hour.gpus[position] for hour in hours]
        yield Purchase(
            gpu=offer.gpu.name,
            gpu_title=offer.gpu.title,
            reserved=held[0].reserved,
            reserved_price=offer.reserved_price,
            most_rented=max(gpus.rented for gpus in held),
            rented_gpu_hours=a_day(gpus.rented for gpus in held),
            hourly_price=offer.price or 0,
            most_owned=max(gpus.owned for gpus in held),
            owned_price=offer.owned_price if offer.owned else None,
            cost_per_day=a_day(sum(m.cost for m in _of(offer, hour.instances)) for hour in hours),
        )
