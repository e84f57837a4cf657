"""`schedule`. CP-SAT is imported only once the question is known to be sound."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

import numpy as np

from planner.features.plan.api import timing_for
from planner.features.plan.beside_api import beside_api
from planner.features.replay.playing import random_requests
from planner.features.schedule.answer import Schedule
from planner.features.schedule.demand import days_of, given_hours
from planner.features.schedule.options import NOT_BY_THE_HOUR, OF_DAY
from planner.physics.jobs import startup_time
from planner.physics.weights import checkpoint_bytes
from planner.question.api_price import GivenPrice, quote_of
from planner.question.demand import load_log, load_trace
from planner.question.options import AIMS, RATES, Amount, PlanOptions, Service
from planner.question.scenario import Source
from planner.question.table import given
from planner.readers.delimited import unread_notes
from planner.readers.traces.trace import Trace, within
from planner.solve.schedule.week import Week
from planner.spec.base import Progress, key_name
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError
from planner.spec.gpu import Quote
from planner.spec.notes import is_about
from planner.spec.question import Question
from planner.spec.replay import MEDIAN
from planner.spec.units import HOUR

_BY_THE_HOUR = "is not for a schedule, whose demand is by the hour. Give --hourly, or use plan."


def schedule(
    model: Reference,
    *,
    hourly: Iterable[Amount] | Reference | None = None,
    weekend: Amount | None = None,
    timezone: str | None = None,
    percentile: Amount | None = None,
    reserved_price: Mapping[str, Amount] | str | None = None,
    api_price: GivenPrice | None = None,
    progress: Progress | None = None,
    **options: Unpack[PlanOptions],
) -> Schedule:
    """One layout, its replicas and machines in each hour, and the machines to reserve.

    `hourly` is "office", which shapes a `rate` or `conversations`; 24 rates from midnight; or a CSV
    file of `hour` and `rate`. Without it, the day is that of `trace` or of the scenario. Where
    there is no schedule, `no_plan` says why.
    """
    for name in (name for name in NOT_BY_THE_HOUR if options.get(name) is not None):
        raise InputError(_BY_THE_HOUR, option=name)
    unread: list[str] = []
    typed = given(
        OF_DAY | AIMS, {"weekend": weekend, "timezone": timezone, "percentile": percentile}
    )
    if hourly is not None:
        typed["hourly"] = given_hours(hourly, unread)
    elif any(map(options.get, RATES)) or options.get("trace"):
        # They take the place of a scenario's 24 rates, but not of its shape.
        typed["hourly"] = None
    if isinstance(typed.get("hourly"), tuple):
        for name in (name for name in (*RATES, "trace") if options.get(name)):
            raise InputError(f"give these hours or --{name}, not both.", option="hourly")
        options["rate"] = max(typed["hourly"])
    if path := options.get("trace"):
        # Read here first, so that a long file shows its progress.
        load_log(path, model=options.get("trace_model"), progress=progress)
    source = Source(model, options)
    if typed.get("hourly", "") is None and isinstance(source.keys()["hourly"], str) and not path:
        del typed["hourly"]
    source.scenario["service"] = tuple(cast(Service, s | typed) for s in source.scenario["service"])
    keys = source.keys()
    _check_demand(keys)
    question = _at_day_prices(source, keys, reserved_price)
    days = days_of(question, keys)
    notes = (*days.notes, *(n for n in question.notes if not is_about(n, "trace")))
    question = question.model_copy(
        update={"notes": (*notes, *unread_notes(unread, "the hourly file"))}
    )
    timing = timing_for(question, options)
    _check_schedulable(question, is_measured=timing.is_measured)
    quote = quote_of(api_price, [question])
    weights = max(checkpoint_bytes(question.model, dtype) for dtype in question.weight_dtypes)
    week = Week(days.weekday, days.weekend, min(startup_time(weights), HOUR))
    from planner.features.schedule.day import cheapest_schedule

    found = cheapest_schedule(question, week, timing, partial(_requests, keys), progress)
    found = found.model_copy(update={"timezone": days.timezone})
    return beside_api(found, quote, question, week.mean_rate, timing, progress)


def _check_demand(keys: Mapping[str, Any]) -> None:
    for name in (name for name in NOT_BY_THE_HOUR if keys.get(name)):
        raise InputError(_BY_THE_HOUR, option=name)
    if not (keys["hourly"] or keys["trace"]):
        cause = "is needed: office, to shape a daily total; 24 rates with commas; or a CSV file."
        raise InputError(f"{cause} Or give --trace.", option="hourly")
    if isinstance(keys["hourly"], str) and not any(map(keys.get, (*RATES, "trace"))):
        cause = "shapes a daily total. Give it, as --rate 2M/day or --conversations 300k/day."
        raise InputError(cause, option="hourly")


def _at_day_prices(source: Source, keys: Mapping[str, Any], reserved_price: object) -> Question:
    """Listed reserved prices bind for years, so they are weighed only if they were asked for."""
    basis, *files = map(key_name, keys["prices"])
    if basis == "owned":
        raise InputError('"owned" is no price for renting. Give --owned.', option="prices")
    weighs_listed = basis == "reserved" and not files
    changes = {"reserved_price": reserved_price, "prices": "on-demand" if weighs_listed else None}
    question, *others = source.questions({k: v for k, v in changes.items() if v is not None}, "day")
    if others:
        cause = (
            f"has {len(others) + 1} services, and a schedule is for one. Name it with --service."
        )
        raise InputError(cause, place=str(source.reference))
    offers = tuple(
        offer.model_copy(update={"reserved": None})
        if isinstance(offer.reserved, Quote) and not weighs_listed
        else offer
        for offer in question.offers
    )
    return question.model_copy(update={"offers": offers})


def _check_schedulable(question: Question, *, is_measured: bool) -> None:
    targets = question.service.targets
    if targets.percentile and (is_measured or not (targets.speed or targets.ttft_ms)):
        cause = "needs an SLO to hold: --speed, --tpot or --ttft."
        raise InputError("cannot go with --kernels." if is_measured else cause, option="percentile")
    for offer in (offer for offer in question.offers if offer.price is None):
        raise InputError(f"a schedule needs an hourly price. Give --price {offer.gpu.name}=2.50.")


def _requests(keys: Mapping[str, Any], question: Question) -> Trace:
    """Random arrivals at the question's rate. With a log, their lengths are drawn from it."""
    service, traffic = question.service, question.service.traffic
    drawn = random_requests(service, (), seed=0, percentile=service.targets.percentile or MEDIAN)
    if not (traffic and traffic.trace):
        return drawn
    log = load_trace(
        traffic.trace,
        1,
        model=traffic.trace_model,
        input=traffic.mean_input,
        output=traffic.mean_output,
    )
    rows = np.random.default_rng(0).integers(len(log), size=len(drawn))
    lengths = replace(drawn, input=log.input[rows], output=log.output[rows])
    return within(lengths, service.workload.longest, service.workload.role)
