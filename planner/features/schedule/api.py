"""`schedule`. CP-SAT is imported only once the question is known to be sound."""

import os
import re
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Unpack

from planner.features.plan.api import timing_for
from planner.features.plan.beside_api import beside_api
from planner.features.schedule.answer import Schedule
from planner.features.schedule.demand import hourly_rates, read_hourly
from planner.question.api_price import GivenPrice, quote_of
from planner.question.demand import Log, counted, load_log
from planner.question.options import Amount, PlanOptions, Service
from planner.question.scenario import Source
from planner.question.table import rows
from planner.readers.delimited import unread_notes
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.files import user_path
from planner.spec.notes import is_about
from planner.spec.question import Question
from planner.spec.scenario import MAX_RATE
from planner.spec.units import HOUR


def schedule(
    model: Reference,
    *,
    hourly: Iterable[Amount] | Reference | None = None,
    reserved_price: Mapping[str, Amount] | str | None = None,
    api_price: GivenPrice | None = None,
    progress: Progress | None = None,
    **options: Unpack[PlanOptions],
) -> Schedule:
    """The GPUs to reserve, and those to rent in each hour, for one service's day.

    `hourly` is 24 rates from midnight, or a CSV file of `hour` and `rate`. Without it, the day
    is that of `trace` or of the scenario. Where the peak has no plan, `no_plan` says why.
    """
    for name in ("rate", "users", "requests", "deadline"):
        if options.get(name) is not None:
            raise InputError("a schedule's demand is by the hour. Give --hourly.", option=name)
    unread: list[str] = []
    rates = () if hourly is None else _given(hourly, unread)
    if rates and options.get("trace"):
        raise InputError("give --hourly or --trace, not both.", option="hourly")
    if rates:
        options["rate"] = max(rates)
    if path := options.get("trace"):
        # Read here first, so that a long file shows its progress.
        load_log(path, model=options.get("trace_model"), progress=progress)
    source = Source(model, options)
    question = source.question({"reserved_price": reserved_price}, "day")
    if (keys := source.keys())["trace"]:
        lengths = (keys[name] and float(keys[name]) for name in ("input", "output"))
        log = counted(load_log(keys["trace"], model=keys["trace_model"]), *lengths)
        question, rates = _with_trace(question, log, keys["scale"] or 1.0, rates)
    if not (rates := rates or question.hourly):
        cause = "is needed: 24 rates with commas, or a CSV file. Or give --trace."
        raise InputError(cause, option="hourly")
    _check_schedulable(question)
    notes = (*question.notes, *unread_notes(unread, "the hourly file"))
    question = question.model_copy(update={"notes": notes})
    timing = timing_for(question, options)
    quote = quote_of(api_price, [question])
    from planner.features.schedule.day import cheapest_schedule

    day = cheapest_schedule(question, rates, timing, progress)
    return beside_api(day, quote, question, fmean(rates), timing, progress)


def _with_trace(
    question: Question, trace: Log, scale: float, rates: tuple[float, ...]
) -> tuple[Question, tuple[float, ...]]:
    """The trace gives the lengths, and the day too unless there are `rates`."""
    others = [note for note in question.notes if not is_about(note, "trace")]
    has_means = len(others) < len(question.notes)
    notes = [f"Lengths are the means of {trace.name}, in every hour."] if has_means else []
    if not rates:
        if trace.step > HOUR:
            cause = (
                f"totals of {trace.step / HOUR:.3g} hours do not show a day's curve. Export them "
                "by the hour, or give the curve with --hourly."
            )
            raise InputError(cause, place=trace.name)
        # The scale is applied to the rates, as scaling the trace would shorten its day.
        rates = tuple(rate * scale for rate in hourly_rates(trace))
        if max(rates) > MAX_RATE:
            raise InputError(f"puts the peak above {MAX_RATE:,.0f} req/s.", option="scale")
        times = f", times {scale:.4g}" if scale != 1 else ""
        notes.append(f"Each hour has its busiest day's mean rate in the trace{times}.")
        if trace.starts_at is None:
            notes.append("The trace has no time of day, so hour 0 starts at its first request.")
        else:
            notes.append("Hours are those of the log's clock. Providers' exports keep UTC.")
    return question.model_copy(update={"notes": (*notes, *others)}), rates


def _given(hourly: Iterable[Amount] | Reference, unread: list[str]) -> tuple[float, ...]:
    if isinstance(hourly, os.PathLike) or (isinstance(hourly, str) and _names_file(hourly)):
        return read_hourly(user_path(hourly), unread)
    is_series = isinstance(hourly, Iterable) and not isinstance(hourly, str | Mapping)
    return tuple(rows(Service)["hourly"].parse("hourly", list(hourly) if is_series else hourly))


def _names_file(text: str) -> bool:
    is_figures = "," in text or re.fullmatch(r"[\d.\s]*", text)
    return "\0" not in text and (os.path.lexists(text) or not is_figures)


def _check_schedulable(question: Question) -> None:
    if question.service.targets.requests:
        raise InputError("a schedule's demand is by the hour. Give --hourly.", option="requests")
    basis = "reserved" if getattr(question.basis, "reserved", False) else question.basis
    if basis in ("reserved", "owned"):
        cause = (
            f'"{basis}" is no price for renting by the hour. '
            "Leave it out: reserved prices are used beside the hourly ones."
        )
        raise InputError(cause, option="prices")
    for offer in question.offers:
        name = offer.gpu.name
        if offer.price is None:
            raise InputError(f"a schedule needs an hourly price. Give --price {name}=2.50.")
