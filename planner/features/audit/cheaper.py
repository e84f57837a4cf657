"""The cheapest plan for a deployment's traffic, and that question as a scenario."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from planner.engines.launching.words import Variables
from planner.features.audit.answer import Change, Cheaper
from planner.features.audit.changes import arguments_of, changes
from planner.features.audit.running import Running
from planner.features.launch.assembly import launch_of
from planner.features.launch.servers import servers_of
from planner.physics.datasheet import Datasheet
from planner.question.options import SETTINGS
from planner.solve.plan import cheapest_plan
from planner.spec import catalogue
from planner.spec.errors import InputError
from planner.spec.files import was_read, write_toml
from planner.spec.plan import Plan
from planner.spec.question import Offer, Question
from planner.spec.units import HOURS_A_MONTH


def question_for(
    pools: Sequence[Running], options: Mapping[str, Any], *, anywhere: bool
) -> Question:
    """On the same engine and weights, with the same context limit. With `anywhere`, on every GPU
    type that has a price."""
    lead, own = pools[-1], [pool.gpu_reference for pool in pools]
    same: dict[str, object] = {
        "engine": lead.deployment.engine,
        "weights": lead.deployment.weight_dtype,
        "draft_tokens": "auto" if lead.deployment.draft_tokens else None,
    }
    question = lead.question({**options, **same, "gpu": own})
    if lead.max_length and question.service.workload.longest <= lead.max_length:
        same["max_length"] = min(lead.max_length, lead.served.model.max_context)
    present = {pool.gpu.name for pool in pools}
    if anywhere and question.offers[0].price is not None:
        others = lead.question({**options, **same, "gpu": None}).offers
        own += [offer.gpu.name for offer in others if offer.gpu.name not in present]
    question = lead.question({**options, **same, "gpu": own})
    # The deployment is billed for the GPUs that it uses, so a plan on its own type is too.
    offers = (o.in_any_count() if o.gpu.name in present else o for o in question.offers)
    return question.model_copy(update={"offers": tuple(offers)})


def cheaper(
    pools: Sequence[Running], cost: float | None, question: Question, timing: Datasheet
) -> Cheaper:
    plan = cheapest_plan([question], timing)
    saving = None
    if cost is not None and plan.cost_per_hour is not None:
        saving = max(cost - plan.cost_per_hour, 0) * HOURS_A_MONTH
    return Cheaper(**dict(plan), saving_per_month=saving, changes=tuple(_changes(pools, plan)))


def _changes(pools: Sequence[Running], plan: Plan) -> Iterator[Change]:
    """Those of the pool that writes the replies."""
    if not plan.pools:
        return
    now, number, variables = pools[-1], plan.pools.index(plan.lead), Variables()
    with suppress(InputError):
        launch = launch_of(plan, servers_of(plan, {}, variables), {}, variables)
        command = next(own for own in launch.commands if own.pool == number)
        yield from changes(now.arguments, arguments_of(command.engine, command))


def write_scenario(
    out: Path, lead: Running, question: Question, has_prices: bool, caution: str
) -> None:
    if was_read(out):
        raise InputError("is one of the question's own files. Name another.", option="out")
    load, targets = question.service.workload, question.service.targets
    service = {
        "model": lead.served.reference,
        "speed": targets.speed,
        "ttft": targets.ttft_ms and f"{targets.ttft_ms:.6g}ms",
        "rate": targets.rate,
        "users": targets.users,
        **load.model_dump(include={"input", "output", "prefix_hit", "max_length"}),
        "engine": question.engines[0],
        "weights": question.weight_dtypes[0],
        "kv": len(question.kv_dtypes) == 1 and question.kv_dtypes[0],
        "draft_tokens": max(question.draft_tokens) and "auto",
    }
    content: dict[str, Any] = {"service": [{key: own for key, own in service.items() if own}]}
    settings = {"headroom": targets.headroom, "layouts": question.layouts}
    content |= {key: own for key, own in settings.items() if own != SETTINGS[key].default}
    if has_prices or any(_is_named_only(offer) for offer in question.offers):
        content["gpu"] = {
            _gpu_key(offer.gpu.name, lead): {"price": offer.price} if offer.price else {}
            for offer in question.offers
        }
    advice = caution or "Run: planner plan THIS_FILE"
    write_toml(out, content, f"The traffic of an audited deployment. {advice}")


def _is_named_only(offer: Offer) -> bool:
    gpu = offer.gpu
    return (
        offer.price is None or gpu.consumer or gpu.retired or gpu != catalogue.gpus().get(gpu.name)
    )


def _gpu_key(name: str, lead: Running) -> str:
    is_file = name == lead.gpu.name and catalogue.is_path(lead.gpu_reference)
    return os.fspath(Path(lead.gpu_reference).resolve()) if is_file else name
