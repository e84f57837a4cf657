"""From a model or a scenario file, and options, to the questions that the solver is given."""

import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from functools import cache, partial
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Self, cast

from pydantic import Field

from planner.question.bare_times import BareTimes
from planner.question.effects import Asked, Sought, no_effect, unused_notes
from planner.question.models import as_served, in_checkpoint, resolve_model
from planner.question.offers import offers_of
from planner.question.options import (
    DEMANDS,
    GPU_TERMS,
    ONGOING,
    PLAN,
    RATES,
    SERVICE,
    SETTINGS,
    GpuTerms,
    PlanOptions,
    Service,
    Settings,
)
from planner.question.pricing import Market
from planner.question.rates import with_rate, written_rate
from planner.question.service import service_fields
from planner.question.table import Option, given, nested, parsed, refuse_unknown, schema
from planner.question.timing import DECODE_ONLY, measured_gpus, on_calibrated_engines, role_with
from planner.spec import catalogue
from planner.spec.base import FormatVersion, Spec
from planner.spec.calibration import Calibration
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, in_table, listed, located, unknown
from planner.spec.files import from_file, read_toml
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.question import Offer, Question
from planner.spec.scenario import MAX_SERVICES, USUAL_ERROR

EITHER_OR = (("speed", "tpot"), *combinations(DEMANDS, 2))
FROM_TRACE = (*ONGOING, "input", "output", "context", "turns", "think_time", "shared_prefix")
"""The keys that a trace stands in for."""
MAX_GPU_TYPES = 200


def without_rivals(keys: dict[str, Any]) -> dict[str, Any]:
    """Refuse two keys of a service that say the same thing."""
    present = {name for name, value in keys.items() if value is not None}
    # A shape spreads a rate over the day, where 24 rates take its place.
    spread = RATES if isinstance(keys.get("hourly"), str) else ()
    replaced = (key for key in (*DEMANDS, "trace") if key not in spread)
    for first, second in (*EITHER_OR, *(("hourly", key) for key in replaced)):
        if {first, second} <= present:
            raise InputError(f"give {first} or {second}, not both.")
    # A log that has only tokens needs a length.
    for key in (key for key in FROM_TRACE if {"trace", key} <= present - {"input", "output"}):
        hint = " Change its load with scale." if key in ONGOING else ""
        raise InputError(f"give trace or {key}, not both: a trace has its own.{hint}")
    return keys


class Variations(Spec):
    """What `whatif` searches and requires, unless its options say otherwise."""

    range: dict[str, Any] = Field(default_factory=dict)
    require: tuple[str, ...] = ()


class Scenario(Settings):
    """The content of a scenario file."""

    format: FormatVersion
    service: Annotated[
        tuple[Service, ...],
        Field(min_length=1, max_length=MAX_SERVICES, fail_fast=True),
        Option(kind=tuple[nested(Service, without_rivals), ...], is_required=True),
    ]
    gpu: Annotated[
        dict[str, GpuTerms] | None,
        Field(max_length=MAX_GPU_TYPES),
        Option(kind=dict[str, nested(GpuTerms)]),
    ]
    whatif: Variations | None
    correction: Calibration | None


def read_scenario(file: Path) -> Scenario:
    scenario = cast(Scenario, dict(from_file(schema(Scenario), read_toml(file), file)))
    for service in scenario["service"]:
        service["trace"] = service["trace"] and os.fspath(file.parent / service["trace"])
        # A draft that is no file beside the scenario is an id.
        if service["draft"] and os.path.exists(draft := file.parent / service["draft"]):  # noqa: PTH110
            service["draft"] = os.fspath(draft)
    return scenario


def question_of(
    source: Reference,
    options: PlanOptions,
    terms: Mapping[str, Any] | None = None,
    sought: Sought = None,
) -> Question:
    """For the commands that take one service."""
    return Source(source, options).question(terms or {}, sought)


class Source:
    """A model or a scenario file, and options. It reads models and price files only once.

    `changes` override the options as those override the file. They may also have a `model`, and
    the terms of a GPU type that `plan` has no option for.
    """

    def __init__(
        self, reference: Reference, options: PlanOptions, model: Model | None = None
    ) -> None:
        """A `model` is the one that `reference` stands for, already read."""
        refuse_unknown(options, PLAN)
        self.reference, self.options = reference, options
        self.file = None if model else catalogue.find_scenario(reference)
        self._folder = self.file.parent if self.file else Path()
        self._model = cache(lambda name, folder: model or resolve_model(name, folder))
        self._as_served = cache(as_served)
        self._markets: dict[object, Market] = {}
        if self.file:
            self.scenario = read_scenario(self.file)
        else:
            only = parsed(Service, {"model": os.fspath(reference)})
            tables: dict[str, Any] = dict.fromkeys(["gpu", "whatif", "correction"])
            self.scenario = cast(
                Scenario, {**parsed(Settings, {}), **tables, "format": 1, "service": (only,)}
            )
        self._bare_times = BareTimes(self.file)

    def with_options(self, options: PlanOptions) -> Self:
        other = copy(self)
        other.options = options
        return other

    def question(self, changes: Mapping[str, Any], sought: Sought = None) -> Question:
        first, *others = self.questions(changes, sought)
        if others:
            cause = f"has {len(others) + 1} services, and this command takes one."
            raise InputError(f"{cause} Name it with --service.", place=os.fspath(self.reference))
        if not first.service.targets.percentile:
            return first
        where = "here: only plan and launch size for one. These figures are for the typical request"
        notes = (*first.notes, no_effect("percentile", where, in_file=True))
        return first.with_targets(percentile=None).model_copy(update={"notes": notes})

    def questions(self, changes: Mapping[str, Any], sought: Sought = None) -> tuple[Question, ...]:
        scenario = _overridden(self.merged(), changes)
        options = {**self.options, **changes}
        shared, kernels = self._shared(scenario, changes, sought), self.options.get("kernels")
        picked, needs_demand = self._picked(), sought not in ("rate", "users", "people")
        questions = []
        for position, name, model in picked:
            service, place = scenario["service"][position], self._place(position)
            if "model" in changes:
                model = self._model(changes["model"], Path())
                name = service["name"] or model.name
            elif service["checkpoint"]:
                model = in_checkpoint(model, service["checkpoint"], service["checkpoint_weights"])
            with located(place=place), in_table(place, options):
                if sought == "people":
                    # The search for them needs their think time, whatever demand was given.
                    service = service | {"rate": None, "conversations": None, "users": None}
                    service["people"] = 1
                service = with_rate(service)
                if service["requests"] and len(picked) > 1:
                    cause = "a batch job is planned alone. Name it with --service."
                    raise InputError(cause, option="requests")
                if service["requests"] and service["spares"]:
                    raise InputError("a batch job keeps no spare replicas.", option="spares")
                if needs_demand and not any(map(service.get, (*ONGOING, "trace"))):
                    _refuse_without_demand(service, in_fleet=len(picked) > 1)
                model = self._as_served(model, service["draft"], service["text_only"])
                fields = service_fields(_for_kernels(service, kernels), name, model, scenario)
            if not (kernels or service["engine"]):
                gpus = (offer.gpu for offer in shared["offers"])
                fields = on_calibrated_engines(fields, self.options.get("calibration"), gpus)
            if kernels and not service["role"]:
                fields["notes"] = (DECODE_ONLY, *fields["notes"])
            asked = Asked(
                {**options, **scenario, **service},
                model,
                fields["service"].workload,
                fields["engines"],
                any(fields["draft_tokens"]),
                shared["offers"],
                sought,
            )
            fields["notes"] = (
                *self._bare_times.warnings(position, service),
                *unused_notes(asked, options, _stated(scenario, service)),
                *fields["notes"],
            )
            question = Question(**fields | shared)
            written = written_rate(scenario["service"][position], question.service.targets.rate)
            questions.append(question.with_targets(written=written))
        return tuple(questions)

    def merged(self) -> Scenario:
        """The scenario with the options applied, other than those for GPU types."""
        return _overridden(self.scenario, self.options)

    def keys(self) -> dict[str, Any]:
        """The settings and the first service that is asked for, as file and options give them."""
        scenario = self.merged()
        return {**scenario, **scenario["service"][self._picked()[0][0]]}

    def _shared(
        self, scenario: Scenario, changes: Mapping[str, Any], sought: Sought
    ) -> dict[str, Any]:
        """The fields that the questions of a fleet have in common."""
        options = {**self.options, **changes}
        kernels, gpus = self.options.get("kernels"), changes.get("gpu", self.options.get("gpu"))
        if kernels and gpus is None and not scenario["gpu"]:
            gpus = measured_gpus(kernels)
        offers, open_search, basis = offers_of(
            scenario["gpu"] or {},
            self.file,
            gpus,
            [self.options, changes],
            partial(self._market, scenario, options),
            allows_unused="gpu" in changes,
        )
        if scenario["budget"] and offers[0].price is None:
            name = offers[0].gpu.name
            raise InputError(f"a budget needs a price. Give one with --price {name}=2.50.")
        if scenario["whole_instances"] is False:
            offers = tuple(offer.in_any_count() for offer in offers)
        shared = {
            "offers": _with_known_power(offers, open_search) if scenario["power"] else offers,
            "open_search": open_search,
            "basis": basis,
            "mix": scenario["mix"],
            "time_limit": scenario["time_limit"],
            "layouts": scenario["layouts"],
            "correction": scenario["correction"],
        }
        # Kernel tables reproduce a published method, which asks for the strict optimum.
        if scenario["within"] is not None or kernels:
            return shared | {"within": scenario["within"] or 0.0}
        return shared | {"within": USUAL_ERROR, "keeps_it_small": True}

    def _market(
        self,
        settings: Settings,
        options: Mapping[str, Any],
        gpus: Collection[Gpu],
        named: tuple[str, ...],
    ) -> Market:
        folder = self._folder if options.get("prices") is None else Path()
        prices, spot, regions = settings["prices"], bool(settings["spot"]), settings["region"] or ()
        clouds, aliases = settings["cloud"] or (), tuple((gpu.name, gpu.aliases) for gpu in gpus)
        # Only instances make the names matter, and a price file is slow to read again.
        named = named if any(map(catalogue.find_instance, named)) else ()
        key = prices, folder, spot, regions, clouds, named, aliases
        if key not in self._markets:
            with in_table(str(self.file) if self.file else None, options):
                self._markets[key] = Market(
                    prices, folder, gpus, spot=spot, regions=regions, clouds=clouds, named=named
                )
        return self._markets[key]

    def _picked(self) -> list[tuple[int, str, Model]]:
        """The position, name and model of each service that is asked for."""
        services, models = self.scenario["service"], []
        for position, service in enumerate(services):
            with located(place=f"{self._place(position)}, model" if self.file else None):
                models.append(self._model(service["model"], self._folder))
        names = _names(services, [model.name for model in models], self.file)
        if len({(m.name, repr(m.shape())) for m in models}) > len({m.name for m in models}):
            cause = "two different models have one name. Rename a file."
            raise InputError(cause, place=str(self.file))
        wanted = self.options.get("service")
        if wanted is not None and wanted not in names:
            raise InputError(unknown("service", wanted, names), option="service")
        return [(i, name, models[i]) for i, name in enumerate(names) if wanted in (None, name)]

    def _place(self, position: int) -> str | None:
        services = self.scenario["service"]
        if self.file is None:
            return None
        if len(services) == 1:
            return f"{self.file}, service"
        name = services[position]["name"]
        return f'{self.file}, service "{name}"' if name else f"{self.file}, service {position + 1}"


def _overridden(scenario: Scenario, options: Mapping[str, Any]) -> Scenario:
    """Apply options to a scenario. An option also clears the keys it excludes: --tpot clears
    speed."""
    changes = without_rivals(given(SERVICE, options))
    typed = set(changes)
    if typed & set(ONGOING):
        changes = {"deadline": None} | changes
    for pair in EITHER_OR:
        if typed & set(pair):
            changes = dict.fromkeys(pair) | changes
    if "trace" in changes:
        changes = dict.fromkeys([*FROM_TRACE, "scale", "trace_model"]) | changes
    elif changes.keys() & set(ONGOING):
        changes = {"scale": None} | changes

    def changed(service: Service) -> dict[str, Any]:
        keys = {**service, **changes}
        # People's think time goes with them, unless turns have a use for it.
        is_spare = service["people"] and not (keys["people"] or keys["turns"])
        return keys | {"think_time": changes.get("think_time")} if is_spare else keys

    services = tuple(map(changed, scenario["service"]))
    return cast(Scenario, {**scenario, **given(SETTINGS, options), "service": services})


def _stated(scenario: Scenario, service: Service) -> set[str]:
    """The keys that are not at their defaults."""
    tables: list[Mapping[str, Any]] = [scenario, service, *(scenario["gpu"] or {}).values()]
    return {
        name
        for name, row in (SERVICE | SETTINGS | GPU_TERMS).items()
        if any(table.get(name) and table[name] != row.default for table in tables)
    }


def _for_kernels(service: Service, kernels: Reference | None) -> Service:
    if not kernels:
        return service
    role = role_with(kernels, service["role"])
    return service | {"role": role, "engine": service["engine"] or ("custom",)}


def _with_known_power(offers: tuple[Offer, ...], open_search: bool) -> tuple[Offer, ...]:
    known = tuple(offer for offer in offers if offer.gpu.tdp_w)
    if len(known) < len(offers) and not (open_search and known):
        names = listed(dict.fromkeys(offer.gpu.name for offer in offers if not offer.gpu.tdp_w))
        cause = f"no rated power is known for {names}. Give tdp_w in a copy of its GPU file."
        raise InputError(cause, option="power")
    return known


def _names(services: Sequence[Service], defaults: Sequence[str], file: Path | None) -> list[str]:
    """A service with no name has its model's, with a number if that is taken."""
    taken = Counter(service["name"] for service in services if service["name"])
    for name in (name for name, count in taken.items() if count > 1):
        raise InputError(f'two services are called "{name}". Rename one.', place=str(file))
    names = []
    for service, default in zip(services, defaults, strict=True):
        name, number = service["name"] or default, 1
        while not service["name"] and name in taken:
            name = f"{default}-{(number := number + 1)}"
        taken[name] = 1
        names.append(name)
    return names


def _refuse_without_demand(service: Service, *, in_fleet: bool) -> None:
    if in_fleet:
        raise InputError("each service of a fleet needs a rate, people or users.", option="rate")
    if service["spares"]:
        raise InputError("spares need a demand. Give --rate or --people.", option="spares")
