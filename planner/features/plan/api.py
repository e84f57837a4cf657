"""`plan` and `frontier`. CP-SAT is imported only once the question is known to be sound."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Unpack

from planner.features.plan.beside_api import beside_api
from planner.physics.operators import Timing
from planner.question.api_price import GivenPrice, quote_of
from planner.question.demand import load_trace, log_of
from planner.question.options import ONGOING, Amount, PlanOptions
from planner.question.scenario import Source
from planner.question.spelling import invocation_of
from planner.question.timing import timing_of
from planner.readers.traces.trace import Trace
from planner.spec.base import Progress, Spec, one_of
from planner.spec.catalogue import Reference
from planner.spec.choices import Aim
from planner.spec.errors import InputError, flag, listed
from planner.spec.files import from_options, writable, write_text
from planner.spec.plan import Axis, Frontier, Plan
from planner.spec.question import Question
from planner.spec.replay import MEDIAN, OF_A_LOG, Percentile
from planner.spec.traffic import Traffic

_NEEDS_LIMIT = "needs a limit: --budget, --max-gpus, --power, or a stock of each GPU type."


class _Trade(Spec):
    axis: Annotated[Axis, one_of("axis", Axis)]


class _Aim(Spec):
    maximize: Annotated[Aim, one_of("figure", Aim)] | None = None
    percentile: Percentile | None = None

    @property
    def finds_demand(self) -> bool:
        return self.maximize in ("rate", "users", "people")


def plan(
    model: Reference,
    *,
    maximize: str | None = None,
    percentile: Amount | None = None,
    export: Reference | None = None,
    presolve: bool = True,
    api_price: GivenPrice | None = None,
    progress: Progress | None = None,
    **options: Unpack[PlanOptions],
) -> Plan:
    """The cheapest deployment of a model (a name or a file) or of a scenario file's services.

    Where nothing meets the SLOs, the plan's status is "infeasible" and it says why. With
    `maximize` "rate", "people" or "users", it is the deployment that serves the most within a
    budget or so many GPUs; with "speed", the fastest that the limits and any demand allow.
    With a `percentile`, it is the cheapest found whose SLOs hold there in a replay. That is 90
    for a `trace` of single requests.
    Where there is a plan, the model that was solved is written to `export`, as MPS.
    With `presolve` False, that model has every layout and batch, so it must be a small question.
    With an `api_price`, `api` has what an API would charge for the same traffic.
    """

    def compared(questions: tuple[Question, ...]) -> tuple[Question, ...]:
        changes = {"tries_other_options": True, "presolve": presolve}
        return tuple(question.model_copy(update=changes) for question in questions)

    return plan_for(model, options, maximize, percentile, progress, compared, export, api_price)


def plan_for(
    model: Reference,
    options: PlanOptions,
    maximize: str | None,
    percentile: Amount | None,
    progress: Progress | None = None,
    amended: Callable[[tuple[Question, ...]], tuple[Question, ...]] = tuple,
    export: Reference | None = None,
    api_price: GivenPrice | None = None,
) -> Plan:
    """`amended` lets another command change the questions before they are solved."""
    aim = from_options(_Aim, {"maximize": maximize, "percentile": percentile})
    questions = amended(Source(model, options).questions({}, aim.maximize))
    timing, quote = timing_for(questions[0], options), quote_of(api_price, questions)
    found = _solved(questions, timing, aim, options, progress, export)
    given = {**options, "maximize": maximize, "percentile": percentile, "api_price": api_price}
    found = found.model_copy(update={"asked": invocation_of(model, given)})
    if quote is None:
        return found
    from planner.solve.evaluate.costing import served_rate

    (service,) = found.services
    rate = served_rate(service, found.pools) if found.pools else service.mean_rate
    asked = questions[0].with_targets(speed=service.targets.speed)
    return beside_api(found, quote, asked, rate, timing, progress)


def _solved(
    questions: Sequence[Question],
    timing: Timing,
    aim: _Aim,
    options: PlanOptions,
    progress: Progress | None,
    export: Reference | None,
) -> Plan:
    first = questions[0]

    def refuse_model(cause: str) -> None:
        if export is not None or not first.presolve:
            option = "export" if export is not None else "no_presolve"
            raise InputError(f"cannot go with {cause}", option=option)

    if aim.percentile or any(question.service.targets.percentile for question in questions):
        first = first.with_targets(percentile=aim.percentile or first.service.targets.percentile)
        _check_tail(first, len(questions), aim, timing)
        refuse_model("--percentile, where replays choose the plan and no model does.")
        return _for_tail(first, timing, progress)
    is_plain = len(questions) == 1 and not (aim.maximize or timing.is_measured)
    if is_plain and _has_arrivals(first.service.traffic):
        refuse_model("a log of requests, where replays choose the plan. Give --rate.")
        found = _for_tail(first.with_targets(percentile=OF_A_LOG), timing, progress)
        # The targets stay as they were asked. The plan's `tail` has the percentile.
        return found.model_copy(update={"services": (first.at_peak(1).service,)})
    if first.service.targets.requests:
        refuse_model("--requests: a job costs price × hours, which no linear model can hold.")
    if aim.maximize:
        _check_maximizable(questions, options, aim.maximize)
    from planner.solve.explain.answer import cheapest_plan, maximized_plan

    write = None if export is None else partial(write_text, writable(export, "export"))
    sought = ("rate", "users", "people") if aim.finds_demand else ("speed",)
    first = first.with_targets(**dict.fromkeys(sought))
    if aim.maximize:
        return maximized_plan(first, aim.maximize, timing, write)
    return cheapest_plan(questions, timing, progress, write)


def _has_arrivals(traffic: Traffic | None) -> bool:
    """True for a log of single requests. A log of totals has no arrivals to replay."""
    return bool(traffic and traffic.trace and isinstance(log_of(traffic), Trace))


def _for_tail(question: Question, timing: Timing, progress: Progress | None) -> Plan:
    from planner.features.plan.tail_sizing import tail_plan
    from planner.features.replay.playing import random_requests

    traffic = question.service.traffic
    if traffic and traffic.trace:
        trace = load_trace(
            traffic.trace,
            traffic.scale,
            model=traffic.trace_model,
            input=traffic.mean_input,
            output=traffic.mean_output,
        )
        # Replays find the peaks, so the solver starts from the mean.
        return tail_plan(question.at_peak(1), timing, trace, progress)
    percentile = question.service.targets.percentile or MEDIAN
    drawn = random_requests(question.service, (), seed=0, percentile=percentile)
    return tail_plan(question, timing, drawn, progress)


def _check_tail(question: Question, services: int, aim: _Aim, timing: Timing) -> None:
    targets = question.service.targets
    if services > 1:
        cause = "is for one service. Name it with --service."
    elif aim.maximize or timing.is_measured:
        cause = "cannot go with --maximize or --kernels."
    elif not (targets.rate or targets.people):
        cause = "needs a --trace, a --rate, --conversations or --people."
    elif not (targets.speed or targets.ttft_ms):
        cause = "needs an SLO to hold: --speed, --tpot or --ttft."
    else:
        return
    raise InputError(cause, option="percentile")


def _check_maximizable(questions: Sequence[Question], options: PlanOptions, aim: Aim) -> None:
    targets, offers = questions[0].service.targets, questions[0].offers
    in_stock = all(offer.stock is not None for offer in offers)
    is_limited = targets.budget or targets.max_gpus or targets.power_kw or in_stock
    if len(questions) > 1:
        cause = "is for one service. Name it with --service."
    elif aim != "rate" and questions[0].service.workload.role == "prefill":
        cause = f"a prefill pool has no {aim}. Maximize its rate."
    elif aim == "speed":
        if options.get("speed") or options.get("tpot"):
            cause = "finds the speed, so leave out --speed and --tpot."
        elif targets.has_traffic and not is_limited:
            cause = f"would give each user a replica, so it {_NEEDS_LIMIT}"
        else:
            return
    elif typed := [flag(name) for name in ONGOING if options.get(name)]:
        cause = f"finds the demand, so leave out {listed(typed)}."
    elif targets.requests:
        cause = "finds a demand, and a batch job has none. Leave out --requests."
    elif aim == "users" and (traffic := questions[0].service.traffic) and traffic.trace:
        cause = "a trace has a rate and no users. Maximize the rate, or give --input and --output."
    elif not is_limited:
        cause = _NEEDS_LIMIT
    else:
        return
    raise InputError(cause, option="maximize")


def frontier(
    model: Reference,
    *,
    axis: str = "speed",
    progress: Progress | None = None,
    **options: Unpack[PlanOptions],
) -> Frontier:
    """The cheapest plan at each of a range of speeds. A `speed` that is given is one of them.

    With `axis` "ttft" it is the TTFT that varies. `progress` is told the steps
    that are done, and the steps in all.
    """
    source = Source(model, options)
    question = source.question({})
    timing = timing_for(question, options)
    against = from_options(_Trade, {"axis": axis}).axis
    from planner.features.plan.frontier import frontier as pareto_frontier

    found = pareto_frontier(question, timing, progress, against)
    has_log = _has_arrivals(question.service.traffic) and not timing.is_measured
    needs_replay = has_log or bool(source.keys()["percentile"])
    return found.model_copy(
        update={
            "asked": invocation_of(model, options),
            "needs_replay": needs_replay,
        }
    )


def timing_for(question: Question, options: PlanOptions) -> Timing:
    gpus = [offer.gpu for offer in question.offers]
    kernels, calibration = options.get("kernels"), options.get("calibration")
    return timing_of(kernels, gpus, calibration, correction=question.correction)
