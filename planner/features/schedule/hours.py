"""A design's hours, each billed and passed through the independent check."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planner.features.schedule.answer import Holding, Hour, Purchase, Shift
from planner.features.schedule.choosing import Design
from planner.solve import check
from planner.solve.columns import joined
from planner.solve.evaluate.costing import costed
from planner.solve.limits import Limits
from planner.solve.presolve.service import Service
from planner.spec.pool import Pool
from planner.spec.question import Offer, Question

_DIGITS = 8


class Checked(NamedTuple):
    hours: tuple[Hour, ...]
    at_peak: tuple[Pool, ...]
    purchases: tuple[Purchase, ...]

    @property
    def cost(self) -> float:
        return round(sum(hour.cost for hour in self.hours), _DIGITS)


def checked(
    question: Question, service: Service, design: Design, rates: Sequence[float]
) -> Checked:
    """Evaluate and bill each hour again, independently of the search."""
    offers = [(question.offers[gpu], count) for gpu, count in design.reserved.items()]
    pools: dict[float, tuple[Pool, ...]] = {0.0: ()}
    hours = []
    for hour, rate in enumerate(rates):
        is_new = rate not in pools
        if is_new:
            pools[rate] = _pools(service, design, hour, replace(Limits.of(question), rate=rate))
        held = [_holding(offer, count, pools[rate]) for offer, count in offers]
        cost = sum(_bill(offer, gpus) for (offer, _), gpus in zip(offers, held, strict=True))
        if is_new:
            _check(question.with_targets(rate=rate), pools[rate], cost)
        shifts = (Shift(**{n: getattr(p, n) for n in Shift.model_fields}) for p in pools[rate])
        hours.append(
            Hour(
                hour=hour,
                rate=rate,
                pools=tuple(shifts),
                gpus=tuple(held),
                cost=round(cost, _DIGITS),
            )
        )
    purchases = tuple(_purchases([offer for offer, _ in offers], hours))
    return Checked(tuple(hours), pools[max(rates)], purchases)


def _pools(service: Service, design: Design, hour: int, limits: Limits) -> tuple[Pool, ...]:
    columns = joined(*(layout.pools[hour : hour + 1] for layout in design.pools))
    fastest = service.fastest(columns, np.ones(len(columns)), limits, None)
    return check.joined([service.phase_of(column).pool(column) for column, _ in fastest])


def _check(question: Question, pools: Sequence[Pool], cost: float) -> None:
    limits = Limits.of(question)
    plan = costed([question], pools, dict(limits.stock), "feasible")
    plan = plan.model_copy(update={"cost_per_hour": cost})
    if broken := check.broken_by_plan(plan, {question.service.name: limits}):
        raise RuntimeError(f"the schedule fails the check of {broken} at {limits.rate}: {pools}")


def _holding(offer: Offer, reserved: int, pools: Sequence[Pool]) -> Holding:
    used = sum(pool.gpus for pool in pools if pool.gpu_key == offer.gpu.key)
    owned = min(used, offer.owned)
    short = used - owned - reserved
    return Holding(
        gpu=offer.gpu.name,
        owned=owned,
        reserved=reserved,
        rented=max(short, 0),
        idle=max(-short, 0),
    )


def _bill(offer: Offer, held: Holding) -> float:
    reserved = held.reserved * (offer.reserved_price or 0)
    return held.owned * offer.owned_price + reserved + held.rented * (offer.price or 0)


def _purchases(offers: Sequence[Offer], hours: Sequence[Hour]) -> Iterator[Purchase]:
    for position, offer in enumerate(offers):
        day = [hour.gpus[position] for hour in hours]
        yield Purchase(
            gpu=offer.gpu.name,
            gpu_title=offer.gpu.title,
            reserved=day[0].reserved,
            reserved_price=offer.reserved_price,
            most_rented=max(held.rented for held in day),
            rented_gpu_hours=sum(held.rented for held in day),
            hourly_price=offer.price or 0,
            most_owned=max(held.owned for held in day),
            owned_price=offer.owned_price if offer.owned else None,
            cost_per_day=round(sum(_bill(offer, held) for held in day), _DIGITS),
        )
