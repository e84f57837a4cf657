"""One service of a scenario, with its defaults filled in."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

from planner.physics.drafts import acceptance_for
from planner.physics.jobs import startup_time
from planner.physics.weights import checkpoint_bytes
from planner.question.conversations import conversation_of
from planner.question.demand import demand_of
from planner.question.options import Service, Settings
from planner.solve.space import DRAFT_TOKENS
from planner.spec.choices import OVERLAPS, Dtype, Role
from planner.spec.errors import InputError, listed
from planner.spec.model import Model
from planner.spec.periods import BillingPeriod, Periodic
from planner.spec.service import ServiceSummary, Targets
from planner.spec.support import released_engines
from planner.spec.units import MILLISECOND
from planner.spec.workload import Conversation, Workload, with_max_length


def service_fields(service: Service, name: str, model: Model, settings: Settings) -> dict[str, Any]:
    """The fields of a `Question` that are not shared by a fleet."""
    role: Role = "both"
    if service["role"] in ("prefill", "decode"):
        role = service["role"]
    service, workload, traffic, notes = demand_of(service, model, role)
    workload = with_max_length(workload, model, service["max_length"])
    draft_tokens, acceptance = _drafts(service, model)
    stored = (
        model.variants[0] if service["checkpoint"] and model.variants else model.weights
    ).dtype
    weights = tuple(dict.fromkeys(service["weights"] or [stored]))
    startup = _startup(service, model, weights)
    return {
        "service": ServiceSummary(
            name=name,
            model=model.name,
            model_title=model.title,
            workload=workload,
            targets=_targets(service, settings),
            traffic=traffic,
            startup_s=startup,
            job_conversation=_job_conversation(service),
        ),
        "model": model,
        "engines": tuple(dict.fromkeys(service["engine"] or released_engines())),
        "weight_dtypes": weights,
        "kv_dtypes": tuple(dict.fromkeys(service["kv"])),
        "overlaps": tuple(dict.fromkeys(service["overlap"] or OVERLAPS)),
        "arrangements": (service["role"],) if service["role"] else ("both", "split"),
        "draft_tokens": draft_tokens,
        "acceptance": acceptance,
        "hourly": service["hourly"] or (),
        "chunk_tokens": service["chunk_tokens"] or (),
        **{ways: service.get(ways) or () for ways in ("tp", "dp", "ep", "pp")},
        "notes": (*notes, *length_notes(service, workload), *model.notes),
    }


def length_notes(given: Mapping[str, object], workload: Workload) -> Iterator[str]:
    defaults = {"input": f"{workload.input:,} tokens in"}
    if workload.role != "prefill":
        defaults["output"] = f"{workload.output:,} tokens out"
    if left_out := [name for name in defaults if given[name] is None]:
        flags = listed(f"--{name}" for name in left_out)
        yield f"{listed(defaults[name] for name in left_out)}. Set yours with {flags}."


def check_yield(draft_tokens: int, accepted: float) -> None:
    if accepted > draft_tokens + 1:
        raise InputError(
            f"with {draft_tokens} draft tokens a step yields at most {draft_tokens + 1}, "
            f"not {accepted:g}. Raise --draft-tokens.",
            option="accepted",
        )


def _startup(service: Service, model: Model, weights: Iterable[Dtype]) -> float | None:
    """A batch job's start-up in seconds, for the largest of the weights that may be chosen."""
    if service["requests"]:
        return startup_time(max(checkpoint_bytes(model, dtype) for dtype in weights))
    if service["deadline"]:
        raise InputError("is for a batch job. Give its size with --requests.", option="deadline")
    return None


def _job_conversation(service: Service) -> Conversation | None:
    turns = min(service["turns"] or 1, service["requests"] or 1)
    return conversation_of(service).model_copy(update={"turns": turns}) if turns > 1 else None


def _drafts(service: Service, model: Model) -> tuple[tuple[int, ...], float | None]:
    """The numbers of draft tokens to choose from, and the acceptance rate if it was given."""
    asked, accepted = service["draft_tokens"], service["accepted"]
    if asked is None:
        asked = "auto" if service["draft"] else 0
    if asked != "auto" and asked and not model.can_draft:
        cause = f"{model.title} has no multi-token prediction layers. Give it a --draft."
        raise InputError(cause, option="draft_tokens")
    choices = (DRAFT_TOKENS if model.can_draft else (0,)) if asked == "auto" else (asked,)
    if accepted is None:
        return choices, None
    # A yield belongs to one length: the one asked for, or the shortest that can give it.
    length = asked if asked != "auto" else max(math.ceil(accepted) - 1, 1)
    check_yield(length, accepted)
    return choices, acceptance_for(length, accepted) if length else None


def _targets(service: Service, settings: Settings) -> Targets:
    for name in ("users", "people"):
        if service["role"] == "prefill" and service.get(name):
            raise InputError(f"{name} wait on decoding. Give a prefill pool its demand as a rate.")
    speed = 1 / service["tpot"] if service["tpot"] else service["speed"]
    budget = settings["budget"]
    period = budget.period if isinstance(budget, Periodic) else "hour"
    return Targets(
        speed=None if service["role"] == "prefill" else speed,
        ttft_ms=None
        if service["role"] == "decode"
        else service["ttft"] and service["ttft"] / MILLISECOND,
        rate=service["rate"],
        users=service["users"],
        people=service["people"],
        think_time=conversation_of(service).think_time if service["people"] else None,
        requests=service["requests"],
        deadline=service["deadline"],
        percentile=service["percentile"],
        spares=service["spares"],
        max_gpus=settings["max_gpus"],
        budget=budget,
        budget_period=cast(BillingPeriod, period),
        power_kw=settings["power"],
        confidence=settings["confidence"],
        link_load=settings["link_load"],
        headroom=settings["headroom"],
    )
