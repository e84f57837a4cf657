"""`capacity`. CP-SAT is imported only once the questions are known to be sound."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack, cast

from planner.features.capacity.answer import Capacity, CapacityRow
from planner.features.capacity.options import CAPACITY, DEFAULT_SPEED, PRICING
from planner.features.plan.api import timing_for
from planner.physics.weights import parameters
from planner.question.models import resolve_model
from planner.question.options import ONGOING, PLAN, SERVICE, Amount, PlanOptions
from planner.question.scenario import Source, without_rivals
from planner.question.service import length_notes
from planner.question.spelling import invocation_of
from planner.question.table import given, refuse_unknown
from planner.spec import catalogue
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.choices import Dtype
from planner.spec.errors import InputError
from planner.spec.invocation import Invocation
from planner.spec.model import Model
from planner.spec.question import Offer, Question
from planner.spec.service import Targets


def capacity(
    models: Reference | Sequence[Reference] | None = None,
    *,
    gpus: Amount | None = None,
    progress: Progress | None = None,
    **options: Unpack[PlanOptions],
) -> Capacity:
    """The most users, and the highest rate, that `gpus` GPUs of the type `gpu` serve.

    There is a row for each of the `models` (the catalogue by default) in each weight dtype that is
    published for it. With a demand, such as `people`, each row says whether it `meets` that.

    With a `budget`, each row is instead the cheapest plan for the demand on rented instances, or
    with no demand the plan that serves the most.
    """
    asked, typed = _for_plan(gpus, options)
    cases = [
        (name, model, dtype)
        for name, model in _models(models).items()
        for dtype in dict.fromkeys(typed.get("weights") or _published(model))
    ]
    questions = [_question(*case, asked) for case in cases]
    sound = [question for question in questions if isinstance(question, Question)]
    if not sound:
        raise cast(InputError, questions[0])
    first = sound[0]
    has_budget = "budget" in asked
    if len(first.offers) > 1 and not has_budget:
        raise InputError("takes one GPU type. Run it once for each.", option="gpu")
    timing = timing_for(first, asked)
    from planner.features.capacity import affording, sizing

    find = affording.figures if has_budget else sizing.figures
    rows: list[CapacityRow] = []
    for (name, model, dtype), question in zip(cases, questions, strict=True):
        if progress:
            progress(len(rows), len(cases))
        found: dict[str, Any] = {"status": "refused", "reason": str(question)}
        if isinstance(question, Question):
            found = sizing.or_reason(find, question, timing)
        found |= _against_demand(found, first.service.targets)
        found |= {"published": dtype in _published(model), "parameters": parameters(model)}
        rows.append(CapacityRow(model=name, weight_dtype=dtype, **found))
    if progress:
        progress(len(rows), len(cases))
    titles, service = {offer.gpu.name: offer.gpu.title for offer in first.offers}, first.service
    gpu, title = (None, None) if first.open_search or len(titles) > 1 else titles.popitem()
    return Capacity(
        gpu=gpu,
        gpu_title=title,
        gpus=service.targets.max_gpus,
        targets=service.targets,
        workload=service.workload,
        rows=tuple(rows),
        assumptions=tuple(_assumptions(sound, typed, rows)),
        asked=_for_a_row(asked, first),
    )


def _against_demand(found: Mapping[str, Any], targets: Targets) -> dict[str, Any]:
    if not targets.has_traffic:
        return {}
    if targets.budget:
        return {"meets": found["status"] == "serves", "users": None, "rate": None}
    demand = next(name for name in ("people", "users", "rate") if getattr(targets, name))
    most = found.get(demand, 0)
    return {demand: most, "meets": most >= getattr(targets, demand)}


def _for_a_row(asked: PlanOptions, question: Question) -> Invocation:
    targets, options = question.service.targets, {**asked, "weights": "W"}
    if not (targets.budget and targets.has_traffic):
        aim = "people" if targets.people else "users"
        options = {name: value for name, value in options.items() if name not in ONGOING}
        options["maximize"] = aim
    if not targets.budget:
        options["whole_instances"] = False
    if not targets.budget and targets.spares:
        gpu = question.offers[0].gpu.name
        options["owned"] = options["stock"] = f"{gpu}={targets.max_gpus}"
        options["owned_price"] = f"{gpu}=0"
    return invocation_of("MODEL", options)


def _for_plan(
    gpus: Amount | None, options: Mapping[str, Any]
) -> tuple[PlanOptions, dict[str, Any]]:
    """The options that ask `plan` the same, and the parsed values of those for the service."""
    options = {name: value for name, value in options.items() if value is not None}
    for name in (name for name in options if name in PLAN and name not in CAPACITY):
        raise InputError("has no effect on what capacity finds. Leave it out.", option=name)
    refuse_unknown(options, CAPACITY)
    if "budget" not in options:
        _check_given_gpus(gpus, options)
    typed = without_rivals(given(SERVICE, options))
    if typed.get("role") == "prefill":
        cause = "a prefill pool has no users. Ask plan, with --maximize rate."
        raise InputError(cause, option="role")
    if gpus is not None:
        options["max_gpus"] = CAPACITY["gpus"].parse("gpus", gpus)
    for ways in () if gpus is None else ("tp", "dp", "ep", "pp"):
        if min(typed.get(ways, [1])) > options["max_gpus"]:
            raise InputError(f"takes more GPUs than --gpus {options['max_gpus']}.", option=ways)
    if not typed.keys() & {"speed", "tpot"}:
        options["speed"] = DEFAULT_SPEED
    return cast(PlanOptions, options), typed


def _check_given_gpus(gpus: Amount | None, options: Mapping[str, Any]) -> None:
    for name in filter(options.get, PRICING):
        raise InputError("has no effect on what given GPUs serve. Add --budget.", option=name)
    if "gpu" not in options:
        cause = "name the GPU type that you have, such as h100. Or give --budget."
        raise InputError(cause, option="gpu")
    if gpus is None:
        raise InputError("say how many GPUs you have. Or give --budget.", option="gpus")


def _models(named: Reference | Sequence[Reference] | None) -> dict[str, Model]:
    """The models by the names that were typed, which `plan` takes too."""
    if not named:
        return catalogue.models()
    references = named if isinstance(named, list | tuple) else [named]
    models = {}
    for reference in references:
        if not isinstance(reference, str | os.PathLike):
            raise InputError("a model is a name, a file or a Hugging Face id.")
        if catalogue.find_scenario(reference):
            cause = "is a scenario, and capacity takes models."
            raise InputError(cause, place=os.fspath(reference))
        models[os.fspath(reference)] = resolve_model(reference)
    return models


def _published(model: Model) -> list[Dtype]:
    return [model.weights.dtype, *(variant.dtype for variant in model.variants)]


def _question(name: str, model: Model, dtype: Dtype, asked: PlanOptions) -> Question | InputError:
    """Return a model's error rather than raise it, so that the other models still get rows."""
    options = asked | {"weights": dtype}
    if "budget" not in asked:
        options["whole_instances"] = False
    try:
        question = Source(name, options, model).questions({}, "rate")[0]
    except InputError as error:
        return error
    targets = question.service.targets
    if targets.budget or not targets.spares:
        return question
    offers = tuple(_owned(offer, targets.max_gpus or 0) for offer in question.offers)
    return question.model_copy(update={"offers": offers})


def _owned(offer: Offer, gpus: int) -> Offer:
    """Owned GPUs fill their machines, so a lost one takes as many as it can."""
    return offer.model_copy(update={"owned": gpus, "stock": gpus})


def _assumptions(
    questions: Sequence[Question], typed: Mapping[str, Any], rows: Sequence[CapacityRow]
) -> Iterator[str]:
    from planner.solve.explain.price_notes import price_notes

    first, service = questions[0], questions[0].service
    targets = service.targets
    if targets.budget:
        rented = {line.gpu_key for row in rows if row.status == "serves" for line in row.rentals}
        yield from price_notes(first, [offer for offer in first.offers if offer.gpu.key in rented])
    elif targets.spares:
        size = first.offers[0].gpu.gpus_per_node
        yield f"Your GPUs fill machines of {size}, and a lost machine takes all of its own."
    if not typed.keys() & {"speed", "tpot"}:
        yield f"{DEFAULT_SPEED} tok/s for each user. Set yours with --speed."
    lengths = list(length_notes(dict.fromkeys(SERVICE) | dict(typed), service.workload))
    yield from lengths
    if not service.targets.ttft_ms and service.workload.role != "decode":
        yield "No TTFT SLO. Set one with --ttft."
    yield f"Each row has {'the whole budget' if targets.budget else 'all the GPUs'} to itself."
    if targets.users or not (targets.people or (targets.budget and targets.rate)):
        yield "Users are concurrent requests. For people who pause between theirs, give --people."
    if not (targets.budget and targets.has_traffic):
        yield f"req/s keeps {targets.headroom:.0%} headroom, and may need another layout."
    if not service.targets.confidence:
        yield "Each figure is 50% likely to hold. For a margin, add --confidence 0.9."
    # Only notes that hold for every model are shown.
    for note in questions[0].notes:
        if note not in lengths and all(note in question.notes for question in questions):
            yield note
