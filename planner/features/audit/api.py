"""`planner.audit`: read a deployment, time it under its traffic, and advise."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from planner.features.audit import cheaper, comparing, keeping
from planner.features.audit.answer import Audit, Observed
from planner.features.audit.deployed import deployed, loaded_pools
from planner.features.audit.loaded import Loaded
from planner.features.audit.metrics import observe
from planner.features.audit.options import ASKED, AUDIT, AuditOptions, Parsed
from planner.features.audit.pooling import pools_of
from planner.features.audit.running import Running, transfers_kv
from planner.features.audit.scenario import refuse_other_file, write_scenario
from planner.features.audit.services import Service, at_most, services_of
from planner.features.audit.sources import servers_in
from planner.features.audit.traffic import (
    DEMANDS,
    at_once,
    demand_of,
    page_notes,
    traffic_of,
    unfit,
)
from planner.physics.datasheet import Datasheet
from planner.question.effects import ON_USERS, no_effect, only_about, unused
from planner.question.table import parsed, refuse_unknown
from planner.question.timing import timing_of
from planner.solve.explain.price_notes import price_notes
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed
from planner.spec.files import user_path
from planner.spec.question import Question
from planner.spec.redaction import without_logins

_OF_CHEAPER = ("ttft", "max_length", "kv", "role", "layouts", "headroom")


def audit(
    source: Reference, *, progress: Progress | None = None, **options: Unpack[AuditOptions]
) -> Audit:
    """What a command line, a script or a deployment file deploys. It is never run."""
    try:
        return _audited(source, options, progress)
    except InputError as error:
        # An address given in place of a file would be named in full.
        cause, place = without_logins(error.cause), error.place and without_logins(error.place)
        raise InputError(cause, place=place, option=error.option) from None


def _audited(source: Reference, options: AuditOptions, progress: Progress | None) -> Audit:
    refuse_unknown(options, AUDIT)
    asked = {name: value for name, value in options.items() if name in ASKED and value is not None}
    given = parsed(Parsed, {name: value for name, value in options.items() if name not in ASKED})
    if given["out"]:
        refuse_other_file(user_path(given["out"]))
    role = AUDIT["role"].parse("role", asked.get("role"))
    found, text = servers_in(source, given["gpu"])
    services = services_of(pools_of(found, text, given, role), asked.pop("service", None))
    running, lead = services[0].running, services[0].running[-1]
    observed, notes = _observed(given, lead, progress)
    has_traffic = bool(observed or asked.keys() & DEMANDS)
    if len(services) > 1 and (has_traffic or given["out"]):
        cause = f"the source serves {listed(service.name for service in services)}. Name one."
        raise InputError(cause, option="service")
    traffic = traffic_of(observed, running, asked)
    # The observed speed and TTFT are SLOs for the cheaper plan, not for this deployment.
    current_traffic = {k: v for k, v in traffic.items() if k in asked or k not in ("speed", "ttft")}
    questions = [service.questions(current_traffic) for service in services]
    gpus = [pool.gpu for service in services for pool in service.running]
    timing = timing_of(None, gpus, options.get("calibration"))
    assert isinstance(timing, Datasheet)
    answer: dict[str, Any] = {"observed": observed, "withheld": None}
    if observed:
        busy = at_once(observed, running, asked)
        seen = comparing.compared(observed, busy, lead, questions[0][-1], timing)
        timing = seen.timing
        answer |= {"predicted": seen.predicted, "correction": seen.correction}
        answer["withheld"] = unfit(observed, lead, asked) or seen.withheld
        answer["strain"] = tuple(comparing.strain(observed))
        notes += page_notes(observed, lead)
    plan, pools = loaded_pools(services, questions, timing, demand_of(traffic))
    answer |= deployed(plan, pools)
    if has_traffic or given["out"]:
        if "speed" not in asked and any(map(keeping.higher_cap, pools[0])):
            # The observed speed is only that of the few requests that the maximum batch admits.
            traffic = {name: value for name, value in traffic.items() if name != "speed"}
        same = cheaper.like_for_like(pools[0], traffic, answer["held_speed"], observed)
        answer |= _advised(pools[0], same, answer) if has_traffic else {}
        if given["out"]:
            # A single metrics page gives a snapshot or a lifetime mean, not a demand to plan for.
            is_sure = asked.keys() & DEMANDS or (observed and observed.arrival_rate)
            same |= {} if is_sure else dict.fromkeys(DEMANDS)
            question = cheaper.question_for(running, same, timing, anywhere=True)
            write_scenario(user_path(given["out"]), lead, question, same)
    assumed = _assumed(services, [whole for whole, *_ in questions], timing)
    is_planned = bool(answer.get("cheaper") or given["out"])
    # These options bear on the cheaper plan, so do not report them as having no effect.
    apart = {*_OF_CHEAPER, "accepted"}
    if is_planned:
        apart.add("prices")
    notes += only_about(assumed, asked.keys() - apart)
    if role in ("prefill", "decode"):
        del asked["role"]
    notes += _unused(asked, services, is_planned=is_planned)
    return Audit(**answer, assumptions=tuple(dict.fromkeys(notes)))


def _observed(
    given: Parsed, lead: Running, progress: Progress | None
) -> tuple[Observed | None, list[str]]:
    if not (metrics := given["metrics"]):
        if given["interval"]:
            raise InputError("is the time between two pages. Give --metrics.", option="interval")
        return None, []
    pages = [metrics] if isinstance(metrics, str | os.PathLike) else metrics
    role = lead.deployment.role
    receives = role == "decode" or (role == "both" and transfers_kv(lead.arguments))
    return observe(pages, given["interval"], progress, receives=receives)


def _advised(
    pools: Sequence[Loaded], options: Mapping[str, Any], answer: Mapping[str, Any]
) -> dict[str, Any]:
    """The load, the replicas to keep and the cheaper plans, as fields of `Audit`."""
    demand, timing, withheld = pools[0].demand, pools[0].timing, answer["withheld"]
    found: dict[str, Any] = {}
    replying = [loaded.pool for loaded in pools if loaded.pool.role != "prefill"]
    slots = sum(pool.replicas * pool.dp * pool.batch for pool in replying)
    if demand.is_known and (room := answer["held_rate"] if demand.rate else slots):
        found["load"] = (demand.rate or demand.users or 0) / room
        found["load_of"] = "held_rate" if demand.rate else "slots"
    if not answer["max_rate"]:
        withheld = "by the planner's figures, this deployment does not fit."
    if withheld:
        unpaid = {"saving_per_month": None, "replicas": None}
        findings = tuple(finding.model_copy(update=unpaid) for finding in answer["findings"])
        return found | {"withheld": withheld, "findings": findings}
    found["keep"] = keeping.keep_at(pools, answer["held_speed"])
    found["keep_if_slower"] = keeping.slower(pools, found["keep"])
    found["keep_if_raised"] = keeping.with_higher_caps(pools, answer["held_speed"])
    running, cost = [loaded.running for loaded in pools], answer["cost_per_hour"]
    question = cheaper.question_for(running, options, timing, anywhere=True)
    best = cheaper.cheaper(running, cost, question, timing)
    if {pool.gpu for pool in best.pools} - {loaded.pool.gpu for loaded in pools}:
        question = cheaper.question_for(running, options, timing, anywhere=False)
        same = cheaper.cheaper(running, cost, question, timing)
        found["cheaper_on_same_gpu"] = same if same.pools else None
    return found | {"cheaper": best}


def _unused(
    asked: Mapping[str, Any], services: Sequence[Service], *, is_planned: bool
) -> Iterator[str]:
    pools = [pool for service in services for pool in service.running]
    if not is_planned:
        where = "on the deployment. It is for the cheaper plan, and none was sought"
        yield from unused(asked, _OF_CHEAPER, where)
    elif "users" in asked:
        yield from unused(asked, ["headroom"], ON_USERS)
    most = max(pool.deployment.draft_tokens for pool in pools) + 1
    if most == 1:
        yield from unused(asked, ["accepted"], "on a server without speculative decoding")
    elif (at_most(asked, most + 1) or 0) > most:
        yield no_effect("accepted", f"beyond {most}, the most that this server's step yields")
    if all(service.running[0].arguments.has("no_prefix_cache") for service in services):
        yield from unused(asked, ["prefix_hit"], "on a server whose prefix cache is off")


def _assumed(
    services: Sequence[Service], questions: Sequence[Question], timing: Datasheet
) -> Iterator[str]:
    for question in questions:
        yield from price_notes(question, question.offers)
        yield from question.notes
    yield "Flags that are left out have the defaults of the engines' current releases."
    yield from timing.describe(pool.gpu.name for service in services for pool in service.running)
