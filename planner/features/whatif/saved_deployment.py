"""A question about a saved plan's deployment."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any, cast

from planner.physics.datasheet import Datasheet
from planner.physics.drafts import acceptance_for
from planner.physics.operators import Timing
from planner.question.effects import no_effect
from planner.question.offers import gpus_in
from planner.question.options import (
    DEPLOYMENT,
    LAYOUTS,
    ONGOING,
    PLAN,
    SOLVING,
    GpuTerms,
    PlanOptions,
)
from planner.question.pricing import at_price, with_owned
from planner.question.saved import checked_pools
from planner.question.scenario import EITHER_OR, FROM_TRACE
from planner.question.table import Option
from planner.solve.check import as_survived
from planner.spec import catalogue
from planner.spec.errors import InputError, listed
from planner.spec.gpu import Gpu
from planner.spec.periods import Periodic, over
from planner.spec.plan import Plan
from planner.spec.pool import Pool, Rental, capacity
from planner.spec.question import Instance, Offer, Question
from planner.spec.traffic import Traffic
from planner.spec.units import MILLISECOND

_CHOICES = {"engine": "engine", "weights": "weight_dtype", "kv": "kv_dtype", "overlap": "overlap"}


def kept_pools(plan: Plan) -> tuple[Pool, ...]:
    if any(service.targets.percentile for service in plan.services):
        cause = "was sized for a percentile, which whatif cannot judge. Use replay with --scale."
        raise InputError(cause, option="keep")
    if len(plan.services) != 1:
        raise InputError("must hold one service's deployment, and does not.", option="keep")
    try:
        return checked_pools(plan)[0]
    except InputError as error:
        raise InputError(str(error), option="keep") from None


def _is_choice(name: str, row: Option) -> bool:
    """True for an option that selects a deployment. The acceptance length is of the traffic."""
    is_of_search = row.section in (DEPLOYMENT, LAYOUTS, SOLVING) and name != "accepted"
    return is_of_search or name == "spares"


def unused_beside(options: Mapping[str, Any], plan: Plan) -> Iterator[tuple[str, str]]:
    """Each option that has no effect on the plan's deployment, with its note."""
    gpus = {pool.gpu.casefold() for pool in plan.pools}
    for name, row in ((name, row) for name, row in PLAN.items() if name in options):
        # These choices are checked against the deployment, and the role says what is asked of it.
        is_checked = name in _CHOICES or (name == "role" and options[name] not in ("both", "split"))
        if row.scope == "gpu":
            if others := [gpu for gpu in gpus_in(options[name]) if gpu not in gpus]:
                yield name, no_effect(name, f"on {listed(others)}, which the kept plan lacks")
        elif _is_choice(name, row) and row.scope != "run" and not is_checked:
            yield name, no_effect(name, "on a deployment that --keep has fixed")


def check_can_vary(name: str, row: Option) -> None:
    if _is_choice(name, row) or name in ("model", "gpu"):
        raise InputError(
            f"{name} bears on which deployment is chosen, and --keep has fixed that. "
            "Leave out --keep to plan each case anew."
        )


def with_saved_targets(options: PlanOptions, varied: Iterable[str], plan: Plan) -> PlanOptions:
    """The saved plan's targets and lengths, for the options that are neither given nor varied."""
    typed = {name: value for name, value in options.items() if value is not None}
    given = {*typed, *varied}
    targets, workload = plan.services[0].targets, plan.services[0].workload
    saved: dict[str, Any] = {name: value for name, value in targets if name in PLAN}
    saved["power"] = targets.power_kw
    if targets.budget:
        saved["budget"] = over(targets.budget_period, targets.budget, "hour")
    written = targets.as_written
    if written and written.peak == 1 and (written.option == "rate" or workload.conversation):
        as_asked = Periodic(written.per_second, written.count, written.period)
        saved |= {"rate": None, written.option: as_asked}
    saved |= workload.model_dump(include={"role", "input", "output", "prefix_hit", "max_length"})
    saved["offload"] = workload.offload
    if images := workload.images:
        saved |= {"images": images.count, "image_size": images.size}
        saved["input"] = workload.input - images.tokens
    if workload.conversation or workload.reuse:
        saved |= {"prefix_hit": None} | dict(workload.conversation or ())
    saved["ttft"] = targets.ttft_ms and targets.ttft_ms * MILLISECOND
    if workload.role != "prefill" and workload.context != workload.input + workload.output / 2:
        saved["context"] = (
            None if given & {"input", "output"} else round(workload.context - workload.image_tokens)
        )
    if "context" in given:
        del saved["input"]
    for pair in EITHER_OR:
        if given & set(pair):
            saved |= dict.fromkeys(pair)
    if targets.people and not ({**saved, **typed}["people"] or "people" in given):
        saved["think_time"] = workload.conversation and targets.think_time
    traffic = plan.services[0].traffic or Traffic()
    if given & set(ONGOING):
        saved["deadline"] = None
    if "trace" in given:
        saved |= dict.fromkeys([*FROM_TRACE, "prefix_hit", "offload"])
    elif traffic.trace and not given & set(FROM_TRACE):
        saved |= dict.fromkeys(FROM_TRACE) | {"trace": traffic.trace, "scale": traffic.scale}
        saved["trace_model"] = traffic.trace_model
        if workload.needs_routing:
            saved["prefix_hit"] = None
        saved |= {"input": traffic.mean_input, "output": traffic.mean_output}
    elif "context" not in given:
        saved |= {name: x for name in ("input", "output") if (x := getattr(traffic, name))}
    return cast(PlanOptions, saved | typed)


def on_saved_deployment(
    question: Question,
    options: Mapping[str, Any],
    terms: Mapping[str, Mapping[str, Any]],
    plan: Plan,
    timing: Timing,
) -> tuple[Question, Timing]:
    """The question on the plan's own model, GPUs and calibration. A price that is given holds,
    and so do the `terms` of a case, which are by GPU type."""
    pools, inputs = plan.pools, plan.inputs
    assert inputs is not None
    last = pools[-1]
    role = last.role if len({pool.role for pool in pools}) == 1 else "both"
    if (last.model, role) != (question.model.name, question.service.workload.role):
        raise InputError(f"is a plan for {last.model} in role {role}.", option="keep")
    for pool, (option, field) in product(pools, _CHOICES.items()):
        if options.get(option) and getattr(pool, field) not in getattr(question, f"{field}s"):
            raise InputError(f"the kept deployment has {getattr(pool, field)}.", option=option)
    if inputs.from_kernel_tables and not timing.is_measured:
        raise InputError("was timed from kernel tables. Give them with --kernels.", option="keep")
    if isinstance(timing, Datasheet) and timing.calibration is None:
        timing = Datasheet(calibration=inputs.calibration)
    offers = tuple(
        _with_terms(_offer(question, options, plan, gpu), terms.get(name.casefold(), {}))
        for name, gpu in {pool.gpu: inputs.gpu_of(pool) for pool in pools}.items()
    )
    unpriced = [offer.gpu.name for offer in offers if offer.price is None]
    if unpriced and (len(unpriced) < len(offers) or question.service.targets.budget):
        raise InputError(f"every GPU needs a price. Give one with --price {unpriced[0]}=2.50.")
    changes: dict[str, Any] = {"model": inputs.model_of(last), "offers": offers}
    if last.draft_tokens and question.acceptance is None:
        changes["acceptance"] = acceptance_for(last.draft_tokens, last.accepted)
    spares = as_survived(plan, plan.services[0]).targets.spares
    question = question.model_copy(update=changes).with_targets(spares=spares)
    return (_at_proven_load(question, plan) if plan.tail else question), timing


def _at_proven_load(question: Question, plan: Plan) -> Question:
    """Cap a log's peak at the plan's capacity. A replay showed that the plan serves this log, even
    if its busiest minute is above that capacity."""
    (saved,), service = plan.services, question.service
    if not (service.traffic and saved.traffic and service.traffic.trace == saved.traffic.trace):
        return question
    full = capacity(plan.pools, assured=True) * (1 - saved.targets.headroom)
    peak = max(min(service.peak, full / (saved.mean_rate or full)), 1.0)
    return question.at_peak(peak)


def _with_terms(offer: Offer, terms: Mapping[str, Any]) -> Offer:
    if price := terms.get("price"):
        times = price / (offer.price or price)
        instances = tuple(
            instance.model_copy(update={"usd_per_hour": instance.usd_per_hour * times})
            for instance in offer.instances
        )
        offer = offer.model_copy(update={"price": price, "instances": instances})
    if terms.keys() & {"owned", "owned_price"}:
        owning = GpuTerms(
            owned=terms.get("owned", offer.owned or None),
            owned_price=terms.get("owned_price", offer.owned_price if offer.owned else None),
        )
        offer = with_owned(offer.model_copy(update={"owned": 0}), owning)
    if (stock := terms.get("stock")) is not None:
        offer = offer.model_copy(update={"stock": stock, "owned": min(offer.owned, stock)})
    return offer


def _offer(question: Question, options: Mapping[str, Any], plan: Plan, gpu: Gpu) -> Offer:
    """The plan's own instances and prices, unless an option gives others."""
    of_type = [offer for offer in question.offers if offer.gpu.name == gpu.name]
    asked = min(of_type, key=lambda offer: offer.gpu.cloud != gpu.cloud, default=None)
    if asked is None and options.get("gpu"):
        raise InputError(f"the kept deployment is on {gpu.name}.", option="gpu")
    if options.get("cloud") and not (asked and asked.gpu.cloud == gpu.cloud):
        where = f"on {gpu.cloud}" if gpu.cloud else "for no particular cloud"
        raise InputError(f"the kept deployment was planned {where}.", option="cloud")
    lots = [rental for rental in plan.rentals if rental.gpu_key == gpu.key]
    terms: dict[str, Any] = {"gpu": gpu}
    for owned in (lot for lot in lots if lot.kind == "owned" and not (asked and asked.owned)):
        terms |= {"owned": owned.count, "owned_price": owned.usd_per_hour}
    if (
        asked
        and asked.price is not None
        and (options.get("prices") or (not lots and not asked.quote))
    ):
        return asked.model_copy(update=terms)
    rented = [lot for lot in lots if lot.kind != "owned"] or lots
    terms["price"] = min((lot.usd_per_hour / lot.gpus for lot in rented), default=None)
    terms["instances"] = tuple(_instance(lot, gpu) for lot in rented if lot.is_instance)
    offer = asked.model_copy(update=terms) if asked else Offer(**terms)
    if asked and asked.price is not None and asked.quote is None:
        offer = at_price(offer, asked.price)
    return offer.in_any_count() if options.get("whole_instances") is False else offer


def _instance(lot: Rental, gpu: Gpu) -> Instance:
    known = catalogue.find_instance(lot.kind) if lot.cloud else None
    is_node = lot.gpus == gpu.gpus_per_node and not lot.cloud
    return Instance(
        name=lot.kind,
        is_named=lot.is_named,
        terms=lot.terms,
        gpus=lot.gpus,
        usd_per_hour=lot.usd_per_hour,
        fabric=gpu.node_fabric if is_node else lot.fabric,
        **(known.model_dump(include={"minimum", "multiple"}) if known else {}),
    )
