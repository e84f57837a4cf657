"""From a model or a scenario file, and options, to the question that the solver is given."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from planner.api.offers import blaming, offers_of
from planner.api.options import PlanOptions
from planner.api.timing import DECODE_ONLY, measured_gpus, role_with
from planner.spec import catalogue
from planner.spec.catalogue import Reference
from planner.spec.choices import OVERLAPS, Engine, KvDtype
from planner.spec.errors import InputError, listed, unknown
from planner.spec.files import from_file, from_options, read_toml
from planner.spec.model import Model
from planner.spec.plan import ServiceSummary, Targets
from planner.spec.question import Question
from planner.spec.scenario import EITHER_OR, Scenario, Service, Settings, Variations
from planner.spec.units import MILLISECOND
from planner.spec.workload import Workload, workload_of

DEFAULT_ENGINES: tuple[Engine, ...] = ("vllm", "sglang", "trtllm")
DEFAULT_KV_DTYPES: tuple[KvDtype, ...] = ("bf16", "fp8")


def question_of(source: Reference, options: PlanOptions) -> Question:
    for name in options.keys() - PlanOptions.__optional_keys__:
        raise InputError(unknown("option", name, sorted(PlanOptions.__optional_keys__)))
    file = catalogue.find_scenario(source)
    scenario = _overridden(_scenario(source, file), options)
    (service,) = scenario.service
    gpus, notes = options.get("gpu"), []
    if kernels := options.get("kernels"):
        asked = service.role if "role" in service.model_fields_set else None
        changes = {"role": role_with(kernels, asked), "engine": service.engine or ("custom",)}
        service = service.model_copy(update=changes)
        notes += [] if asked else [DECODE_ONLY]
        if gpus is None and not scenario.gpu:
            gpus = measured_gpus(kernels)
    with blaming(place=f"{file}, service, model" if file else None):
        model = catalogue.find_model(service.model if file else source, _folder(file))
    offers, open_search, basis = offers_of(scenario, file, gpus, options)
    if scenario.budget and offers[0].price is None:
        name = offers[0].gpu.name
        raise InputError(f"a budget needs a price. Give one with --price {name}=2.50.")
    workload = _workload(model, service, file, options)
    return Question(
        service=ServiceSummary(
            name=service.name or model.name,
            model=model.name,
            model_title=model.title,
            workload=workload,
            targets=_targets(service, scenario),
        ),
        model=model,
        offers=offers,
        open_search=open_search,
        basis=basis,
        engines=tuple(dict.fromkeys(service.engine or DEFAULT_ENGINES)),
        weight_dtypes=tuple(dict.fromkeys(service.weights or [model.weights.dtype])),
        kv_dtypes=tuple(dict.fromkeys(service.kv or DEFAULT_KV_DTYPES)),
        arrangements=(workload.role,),
        overlaps=tuple(dict.fromkeys(service.overlap or OVERLAPS)),
        notes=(*notes, *length_notes(service, workload), *_target_notes(service)),
    )


def variations_in(source: Reference) -> tuple[Variations, str]:
    """A scenario's `[whatif]` table, and its place."""
    file = catalogue.find_scenario(source)
    return _scenario(source, file).whatif, f"{file}, whatif"


def length_notes(service: Service, workload: Workload) -> Iterator[str]:
    defaults = {"input": f"{workload.input:,} tokens in"}
    if workload.role != "prefill":
        defaults["output"] = f"{workload.output:,} tokens out"
    if left_out := [name for name in defaults if getattr(service, name) is None]:
        flags = listed(f"--{name}" for name in left_out)
        yield f"{listed(defaults[name] for name in left_out)}. Set yours with {flags}."


def _folder(file: Path | None) -> Path:
    return file.parent if file else Path()


def _scenario(source: Reference, file: Path | None) -> Scenario:
    if file is None:
        return Scenario(service=(Service(model=os.fspath(source)),))
    scenario = from_file(Scenario, read_toml(file), file)
    if len(scenario.service) > 1:
        cause = f"has {len(scenario.service)} services, and a plan is for one. Give each a file."
        raise InputError(cause, place=str(file))
    return scenario


def _overridden(scenario: Scenario, options: Mapping[str, Any]) -> Scenario:
    def given(kind: type[Service | Settings], **needed: str) -> dict[str, Any]:
        own = {name: value for name, value in options.items() if name in kind.model_fields}
        parsed = from_options(kind, own | needed)
        return {name: getattr(parsed, name) for name in parsed.model_fields_set - needed.keys()}

    changes = given(Service, model="")
    for pair in EITHER_OR:
        if changes.keys() & pair:
            changes = dict.fromkeys(pair) | changes
    services = tuple(service.model_copy(update=changes) for service in scenario.service)
    return scenario.model_copy(update=given(Settings) | {"service": services})


def _workload(model: Model, service: Service, file: Path | None, options: PlanOptions) -> Workload:
    try:
        return workload_of(
            model,
            "both" if service.role in (None, "split") else service.role,
            service.input,
            service.output,
            service.context,
        )
    except InputError as error:
        if file is None or options.get(error.option or "") is not None:
            raise
        raise InputError(error.cause, place=f"{file}, service, {error.option}") from None


def _targets(service: Service, settings: Settings) -> Targets:
    if service.role == "prefill" and service.users:
        raise InputError("users wait on decoding. Give a prefill pool its demand as a rate.")
    speed = 1 / service.tpot if service.tpot else service.speed
    return Targets(
        speed=None if service.role == "prefill" else speed,
        ttft_ms=None if service.role == "decode" else service.ttft and service.ttft / MILLISECOND,
        rate=service.rate,
        users=service.users,
        max_gpus=settings.max_gpus,
        budget=settings.budget,
        confidence=settings.confidence,
        link_load=settings.link_load,
        headroom=settings.headroom,
    )


def _target_notes(service: Service) -> Iterator[str]:
    if service.role == "prefill" and (service.speed or service.tpot):
        yield "The speed target was set aside: a prefill pool does not decode."
    if service.role == "decode" and service.ttft:
        yield "The first-token target was set aside: a decode pool takes no prompts."
