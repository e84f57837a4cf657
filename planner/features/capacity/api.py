"""`capacity`. CP-SAT is imported only once the questions are known to be sound."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack, cast

from planner.features.capacity.answer import Capacity, CapacityRow
from planner.features.capacity.options import CAPACITY, DEFAULT_SPEED
from planner.features.plan.api import timing_for
from planner.question.models import resolve_model
from planner.question.options import PLAN, SERVICE, Amount, PlanOptions
from planner.question.scenario import Source, without_rivals
from planner.question.service import length_notes
from planner.question.table import given, refuse_unknown
from planner.spec import catalogue
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.choices import Dtype
from planner.spec.errors import InputError
from planner.spec.model import Model
from planner.spec.question import Question


def capacity(
    models: Reference | Sequence[Reference] | None = None,
    *,
    gpus: Amount | None = None,
    progress: Progress | None = None,
    **options: Unpack[PlanOptions],
) -> Capacity:
    """The most users, and the highest rate, that `gpus` GPUs of the type `gpu` serve.

    There is a row for each of the `models` (the catalogue by default) in each weight dtype that is
    published for it. With `users` or `rate`, each row says whether it `meets` that demand.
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
    if len(first.offers) > 1:
        raise InputError("takes one GPU type. Run it once for each.", option="gpu")
    timing = timing_for(first, asked)
    from planner.features.capacity.sizing import figures

    rows: list[CapacityRow] = []
    for (name, model, dtype), question in zip(cases, questions, strict=True):
        if progress:
            progress(len(rows), len(cases))
        found: dict[str, Any] = {"status": "refused", "reason": str(question)}
        if isinstance(question, Question):
            found = figures(question, timing)
        for demand in typed.keys() & {"users", "rate"}:
            found["meets"] = found.get(demand, 0) >= typed[demand]
        is_published = dtype in _published(model)
        rows.append(CapacityRow(model=name, weight_dtype=dtype, published=is_published, **found))
    if progress:
        progress(len(rows), len(cases))
    gpu, service = first.offers[0].gpu, first.service
    return Capacity(
        gpu=gpu.name,
        gpu_title=gpu.title,
        gpus=service.targets.max_gpus or 0,
        targets=service.targets,
        workload=service.workload,
        rows=tuple(rows),
        assumptions=tuple(_assumptions(sound, typed)),
    )


def _for_plan(
    gpus: Amount | None, options: Mapping[str, Any]
) -> tuple[PlanOptions, dict[str, Any]]:
    """The options that ask `plan` the same, and the parsed values of those for the service."""
    options = {name: value for name, value in options.items() if value is not None}
    for name in (name for name in options if name in PLAN and name not in CAPACITY):
        raise InputError("has no effect on what given GPUs serve. Leave it out.", option=name)
    refuse_unknown(options, CAPACITY)
    if "gpu" not in options:
        raise InputError("name the GPU type that you have, such as h100.", option="gpu")
    if gpus is None:
        raise InputError("say how many GPUs you have.", option="gpus")
    typed = without_rivals(given(SERVICE, options))
    if typed.get("role") == "prefill":
        cause = "a prefill pool has no users. Ask plan, with --maximize rate."
        raise InputError(cause, option="role")
    options["max_gpus"] = CAPACITY["gpus"].parse("gpus", gpus)
    for ways in ("tp", "dp", "ep", "pp"):
        if min(typed.get(ways, [1])) > options["max_gpus"]:
            raise InputError(f"takes more GPUs than --gpus {options['max_gpus']}.", option=ways)
    if not typed.keys() & {"speed", "tpot"}:
        options["speed"] = DEFAULT_SPEED
    return cast(PlanOptions, options), typed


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
    source = Source(name, asked | {"weights": dtype, "whole_instances": False}, model)
    try:
        return source.questions({}, "rate")[0]
    except InputError as error:
        return error


def _assumptions(questions: Sequence[Question], typed: Mapping[str, Any]) -> Iterator[str]:
    service = questions[0].service
    if not typed.keys() & {"speed", "tpot"}:
        yield f"{DEFAULT_SPEED} tok/s for each user. Set yours with --speed."
    lengths = list(length_notes(dict.fromkeys(SERVICE) | dict(typed), service.workload))
    yield from lengths
    if not service.targets.ttft_ms and service.workload.role != "decode":
        yield "No TTFT SLO. Set one with --ttft."
    yield (
        "Each row has all the GPUs to itself. Users are concurrent requests, so it serves more "
        "people who pause between theirs."
    )
    yield f"req/s keeps {service.targets.headroom:.0%} headroom, and may need another layout."
    if not service.targets.confidence:
        yield "Each figure is 50% likely to hold. For a margin, add --confidence 0.9."
    # Only notes that hold for every model are shown.
    for note in questions[0].notes:
        if note not in lengths and all(note in question.notes for question in questions):
            yield note
