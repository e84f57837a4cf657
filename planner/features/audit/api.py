"""`audit`."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

from planner.features.accuracy.identity import is_name_of, short_name
from planner.features.audit import cheaper, comparing
from planner.features.audit.answer import Audit, Observed
from planner.features.audit.deployed import deployed
from planner.features.audit.metrics import observe
from planner.features.audit.options import ASKED, AUDIT, AuditOptions, Parsed
from planner.features.audit.running import Running, pools_of
from planner.features.audit.services import Service, at_most, services_of, within_limit
from planner.features.audit.sources import servers_in
from planner.physics.datasheet import Datasheet
from planner.question.effects import ON_USERS, no_effect, only_about, unused
from planner.question.options import PLAN
from planner.question.table import parsed, refuse_unknown
from planner.question.timing import timing_of
from planner.solve.explain.price_notes import price_notes
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed
from planner.spec.files import user_path
from planner.spec.question import Question
from planner.spec.units import MILLISECOND
from planner.spec.workload import DEFAULT_INPUT, DEFAULT_OUTPUT, MOST_CACHED

_UNCORRECTED = (
    "The server is slower than predicted, and the scenario holds no correction, so its plans are "
    "too small. Benchmark the server, and plan with the file that planner calibrate writes."
)
_LEAST_TTFT = 1.0
_OF_CHEAPER = ("ttft", "kv", "layouts", "headroom")


def audit(
    source: Reference, *, progress: Progress | None = None, **options: Unpack[AuditOptions]
) -> Audit:
    """What a command line, a script, a Compose file or a manifest deploys. It is never run."""
    refuse_unknown(options, AUDIT)
    asked = {name: value for name, value in options.items() if name in ASKED and value is not None}
    given = parsed(Parsed, {name: value for name, value in options.items() if name not in ASKED})
    services = services_of(pools_of(*servers_in(source), given), asked.pop("service", None))
    observed, notes = _observed(given, progress)
    has_traffic = bool(observed or asked.keys() & {"rate", "users"})
    if len(services) > 1 and (has_traffic or given["out"]):
        cause = f"the source serves {listed(own.name for own in services)}. Name one."
        raise InputError(cause, option="service")
    lead = services[0].running[-1]
    traffic = _traffic(observed, services[0].running, asked)
    # The speed that was observed is the cheaper plan's target, and no limit on this deployment.
    own = {
        name: value
        for name, value in traffic.items()
        if name in asked or name not in ("speed", "ttft")
    }
    questions = [service.questions(own) for service in services]
    gpus = [pool.gpu for service in services for pool in service.running]
    timing = timing_of(None, gpus, options.get("calibration"))
    assert isinstance(timing, Datasheet)
    answer: dict[str, Any] = {"observed": observed}
    if observed:
        at_once = _at_once(observed, services[0].running, asked)
        seen = comparing.compared(observed, at_once, lead, questions[0][-1], timing)
        timing = seen.timing
        answer |= {"predicted": seen.predicted, "correction": seen.correction}
        answer |= {"withheld": seen.withheld, "strain": tuple(comparing.strain(observed))}
        notes += _about_page(observed, lead)
    answer |= deployed(services, questions, timing, observed)
    if has_traffic or given["out"]:
        answer |= _priced(services[0], traffic, answer, timing, given["out"])
    assumed = _assumed(services, [own[0] for own in questions], answer, timing)
    is_planned = bool(answer.get("cheaper") or given["out"])
    # The deployment's question cannot tell what bears on the cheaper plan, or on other GPU types.
    apart = {*_OF_CHEAPER, "accepted", *["prices"] * is_planned}
    notes += only_about(assumed, asked.keys() - apart)
    notes += _unused(asked, services, is_planned=is_planned)
    if given["out"]:
        notes += unused(asked, ("accepted", "calibration"), "on the scenario. Give it to plan too")
    return Audit(**answer, assumptions=tuple(dict.fromkeys(notes)))


def _observed(given: Parsed, progress: Progress | None) -> tuple[Observed | None, list[str]]:
    if not (metrics := given["metrics"]):
        if given["interval"]:
            raise InputError("is the time between two pages. Give --metrics.", option="interval")
        return None, []
    pages = [metrics] if isinstance(metrics, str | os.PathLike) else metrics
    return observe(pages, given["interval"], progress)


def _servers(pools: Sequence[Running]) -> int:
    """Those like the page's."""
    role = pools[-1].deployment.role
    return sum(own.replicas // own.copies for own in pools if own.deployment.role == role)


def _at_once(
    observed: Observed, pools: Sequence[Running], asked: Mapping[str, Any]
) -> float | None:
    """The user's demand stands in where the page has none."""
    rate, users = (
        (PLAN[name].parse(name, asked.get(name)) or 0) / _servers(pools)
        for name in ("rate", "users")
    )
    return comparing.concurrency(observed, observed.rate or rate) or users or None


def _traffic(
    observed: Observed | None, pools: Sequence[Running], asked: Mapping[str, Any]
) -> dict[str, Any]:
    """As options of `plan`. The page is one server's, and the others are taken to be as busy."""
    if observed is None:
        return dict(asked)
    lead, servers = pools[-1], _servers(pools)
    output = min(
        max(round(observed.output_tokens or DEFAULT_OUTPUT), 1), lead.served.model.max_context // 2
    )
    input = min(
        max(round(observed.input_tokens or DEFAULT_INPUT), 1),
        lead.served.model.max_context - output,
    )
    traffic: dict[str, Any] = {
        "input": input,
        "output": output,
        "prefix_hit": min(round(observed.prefix_hit or 0, 3), MOST_CACHED) or None,
        "accepted": (lead.deployment.draft_tokens and observed.accepted) or None,
        "ttft": f"{max((observed.ttft_ms or 0) * MILLISECOND, _LEAST_TTFT):.3g}s",
    }
    if observed.tpot_ms and "tpot" not in asked:
        traffic["speed"] = float(f"{1 / (observed.tpot_ms * MILLISECOND):.3g}")
    if not asked.keys() & {"rate", "users"}:
        under_way = round((observed.running or 0) + (observed.waiting or 0))
        rate = observed.rate and float(f"{observed.rate * servers:.4g}")
        traffic |= {"rate": rate} if rate else {"users": under_way * servers or None}
    return traffic | dict(asked)


def _priced(
    service: Service,
    traffic: Mapping[str, Any],
    answer: Mapping[str, Any],
    timing: Datasheet,
    out: Reference | None,
) -> dict[str, Any]:
    """How loaded it is, and what would be cheaper. A server that is faster than predicted vouches
    only for its own GPU type."""
    pools, lead, correction = answer["pools"], service.running[-1], answer.get("correction") or 1
    asked = within_limit(traffic, lead) | dict(traffic)
    asked["accepted"] = (lead.deployment.draft_tokens and at_most(traffic, 4)) or None
    if not (asked.get("speed") or asked.get("tpot")):
        asked["speed"] = float(f"{max(pools[-1].speed or 0, answer['held_speed']):.3g}")
    question = cheaper.question_for(service.running, asked, anywhere=correction >= 1)
    found: dict[str, Any] = {}
    if out:
        has_prices = bool(traffic.keys() & {"price", "prices"})
        path, caution = user_path(out), _UNCORRECTED * (correction > 1)
        cheaper.write_scenario(path, lead, question, has_prices, caution)
        found["warnings"] = (*answer["warnings"], *filter(None, [caution]))
    targets = question.service.targets
    if not (targets.rate or targets.users):
        withheld = "no rate is known. Give --rate, or two pages and --interval."
        return found | {"withheld": answer.get("withheld") or withheld}
    slots = sum(pool.replicas * pool.dp * pool.batch for pool in pools if pool.role != "prefill")
    if room := answer["held_rate"] if targets.rate else slots:
        found["load"] = (targets.rate or targets.users or 0) / room
        found["load_of"] = "held_rate" if targets.rate else "slots"
    if found.get("load", math.inf) > 1:
        unpaid = {"saving_per_month": None}
        found["findings"] = tuple(own.model_copy(update=unpaid) for own in answer["findings"])
    if not answer["max_rate"]:
        return found | {"withheld": "by the planner's figures, this deployment does not fit."}
    if answer.get("withheld"):
        return found
    best = cheaper.cheaper(service.running, answer["cost_per_hour"], question, timing)
    if {pool.gpu for pool in best.pools} - {pool.gpu for pool in pools}:
        question = cheaper.question_for(service.running, asked, anywhere=False)
        same = cheaper.cheaper(service.running, answer["cost_per_hour"], question, timing)
        found["cheaper_on_same_gpu"] = same if same.pools else None
    return found | {"cheaper": best}


def _about_page(observed: Observed, lead: Running) -> Iterator[str]:
    name, model = observed.model_name, lead.served.model
    given = (lead.served.checkpoint, lead.arguments.values.get("alias"))
    if name and name not in given and not is_name_of(name, model):
        yield f'The page\'s "{short_name(name)}" is taken for an alias of {model.title}.'
    if observed.engine != lead.deployment.engine:
        yield f"The page is of {observed.engine}, and the source starts {lead.deployment.engine}."
    if lead.replicas > lead.copies:
        yield "The page is one server's. The others are taken to be as busy."
    if observed.rate and observed.waiting:
        yield "Requests were waiting, so the demand may be above the rate that was served."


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
        yield from unused(asked, ["accepted"], "on a server that drafts no tokens")
    elif (at_most(asked, most + 1) or 0) > most:
        yield no_effect("accepted", f"beyond {most}, the most that this server's step yields")
    if all(service.running[0].arguments.has("no_prefix_cache") for service in services):
        yield from unused(asked, ["prefix_hit"], "on a server whose prefix cache is off")


def _assumed(
    services: Sequence[Service],
    questions: Sequence[Question],
    answer: Mapping[str, Any],
    timing: Datasheet,
) -> Iterator[str]:
    for question in questions:
        yield from price_notes(question, question.offers)
        yield from question.notes
    yield "Flags that are left out have the defaults of the engines' current releases."
    if answer["findings"]:
        at = f"at {answer['held_speed']:.3g} tok/s (--speed)"
        yield f"Each finding is by itself, {at}. Its saving needs fewer replicas."
    if answer.get("cheaper"):
        yield (
            "The cheaper plan keeps the engine, the weights and the context limit. Its cache may "
            "be in FP8: check your answers' quality, or give --kv bf16."
        )
    yield from timing.describe(own.gpu.name for service in services for own in service.running)
