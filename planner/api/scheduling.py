"""`schedule`. CP-SAT is imported only once the question is known to be sound."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Unpack

from planner.api.options import Amount, PlanOptions
from planner.api.planning import timing_for
from planner.api.question import question_of
from planner.readers.hourly import read_hourly
from planner.spec.base import Spec
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.files import from_options
from planner.spec.question import Question
from planner.spec.scenario import Day
from planner.spec.schedule import Schedule


class _Demand(Spec):
    hourly: Day


def schedule(
    model: Reference,
    *,
    hourly: Iterable[Amount] | Reference | None = None,
    reserved_price: Mapping[str, Amount] | str | None = None,
    progress: Callable[[int, int], None] | None = None,
    **options: Unpack[PlanOptions],
) -> Schedule:
    """The GPUs to reserve, and those to rent in each hour, for one service's day.

    `hourly` is 24 rates from midnight, or a CSV file of `hour` and `rate`. Without it, the day
    is that of `trace` or of the scenario. Where the peak has no plan, `no_plan` says why.
    """
    for name in ("rate", "users"):
        if options.get(name) is not None:
            raise InputError("a schedule's demand is by the hour. Give --hourly.", option=name)
    rates = () if hourly is None else _given(hourly)
    if rates:
        options["rate"] = max(rates)
    question = question_of(model, options, {"reserved_price": reserved_price})
    if not (rates := rates or question.hourly):
        cause = "is needed: 24 rates with commas, or a CSV file. Or give --trace."
        raise InputError(cause, option="hourly")
    _check_schedulable(question)
    timing = timing_for(question, options)
    from planner.solve.schedule.day import cheapest_schedule

    return cheapest_schedule(question, rates, timing, progress)


def _given(hourly: Iterable[Amount] | Reference) -> tuple[float, ...]:
    if isinstance(hourly, os.PathLike) or (isinstance(hourly, str) and _names_file(hourly)):
        return read_hourly(Path(hourly))
    is_series = isinstance(hourly, Iterable) and not isinstance(hourly, str | Mapping)
    return from_options(_Demand, {"hourly": list(hourly) if is_series else hourly}).hourly


def _names_file(text: str) -> bool:
    is_figures = "," in text or re.fullmatch(r"[\d.\s]*", text)
    return "\0" not in text and (os.path.lexists(text) or not is_figures)


def _check_schedulable(question: Question) -> None:
    if question.mix:
        raise InputError("a schedule keeps each phase on one GPU type.", option="mix")
    if question.basis in ("reserved", "owned"):
        cause = (
            f'"{question.basis}" is no price for renting by the hour. '
            "Leave it out: reserved prices are used beside the hourly ones."
        )
        raise InputError(cause, option="prices")
    for offer in question.offers:
        name = offer.gpu.name
        if offer.price is None:
            raise InputError(f"a schedule needs an hourly price. Give --price {name}=2.50.")
        if offer.instances:
            raise InputError(
                f"{name} comes in whole instances, and a schedule rents GPUs singly. "
                f"Give --price {name}={offer.price:.2f}, with no instance_gpus in the scenario."
            )
