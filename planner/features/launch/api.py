"""`planner.launch`: plan or load a plan, resolve its checkpoints, and write its commands."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Unpack

from planner.engines.launching.checkpoints import refuse_login, with_checkpoint
from planner.engines.launching.memory import longest_request
from planner.engines.soundness import checked_layouts
from planner.features.launch import week
from planner.features.launch.formats import launch_as
from planner.features.launch.target import Images, Target
from planner.features.plan.api import plan_for
from planner.features.schedule.answer import Schedule
from planner.features.schedule.saved import is_schedule, schedule_from
from planner.question.effects import must_be_said, no_effect
from planner.question.options import PLAN, Amount, PlanOptions
from planner.question.saved import MAX_PLAN_BYTES, in_plan
from planner.readers.configs import refuse_gguf
from planner.report.words import dollars
from planner.spec.base import key_name
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, unknown
from planner.spec.files import from_file, read_json, read_text, user_path
from planner.spec.launch import Launch
from planner.spec.model import is_usable
from planner.spec.plan import Plan
from planner.spec.question import Question
from planner.spec.workload import with_max_length

_CONFIG_KEYS = ("model_type", "architectures", "hidden_size")

Checkpoints = Reference | Sequence[Reference] | Mapping[str, Reference]
"""A Hugging Face id or a folder; for several services "SERVICE=ID" each, or a table by service."""


def launch(
    source: Plan | Schedule | Reference,
    *,
    checkpoint: Checkpoints | None = None,
    format: str | None = None,
    image: Images | None = None,
    namespace: str | None = None,
    rdma_resource: str | None = None,
    listen: str | None = None,
    prometheus: str | None = None,
    hold_peak: bool | None = None,
    maximize: str | None = None,
    percentile: Amount | None = None,
    **options: Unpack[PlanOptions],
) -> Launch:
    """The commands that start a plan, a saved plan, or the plan for a model or a scenario.

    `text` has them in the `format`: "script", "compose", "kubernetes" or "kserve". Where there is
    no plan there are no commands, and `reason` says why. Nothing is open to the outside unless
    `listen` gives the address of a front door, which checks an API key.

    A schedule, or a saved one, scales by the hour on Kubernetes, and on its queue too if there is
    a `prometheus`. With `hold_peak` its busiest hour runs all day instead.
    """
    target = Target.of(format, image, namespace, rdma_resource, listen, prometheus)
    refuse_login(str(options.get("draft") or ""), "draft")
    schedule = None
    if isinstance(source, Plan | Schedule) or _is_saved(source):
        max_length = options.pop("max_length", None)
        given = {**options, "maximize": maximize, "percentile": percentile}
        if name := next((name for name, value in given.items() if value is not None), None):
            raise InputError("cannot change a plan that is already made. Plan anew.", option=name)
        saved = source if isinstance(source, Plan | Schedule) else _load(source)
        schedule = saved if isinstance(saved, Schedule) else None
        plan = saved if isinstance(saved, Plan) else _peak_of(saved, source)
        source = plan if isinstance(source, Schedule) else source
        with in_plan(source):
            plan, notes = limited_to(plan, max_length), []
    else:
        amended = partial(_for_checkpoints, checkpoint)
        plan = source = plan_for(source, options, maximize, percentile, amended=amended)
        notes = list(filter(must_be_said, plan.assumptions))
    if not plan.pools:
        out_of_time = plan.status == "unknown"
        fallback = "the solver ran out of time." if out_of_time else "the plan has no pools."
        return Launch(plan=plan, reason=plan.reason or fallback)
    checkpoints = _by_service(checkpoint, plan)
    if schedule and week.varies(schedule):
        notes += _unless_scaled(schedule, plan, target, hold_peak=bool(hold_peak))
        schedule = None if hold_peak else schedule
    else:
        idle = [n for n, v in {"prometheus": prometheus, "hold_peak": hold_peak}.items() if v]
        notes += [no_effect(name, "here: it is for a schedule that varies") for name in idle]
        schedule = None
    with in_plan(source):
        return launch_as(target, plan, checkpoints, notes, schedule)


def _load(file: Reference) -> Plan | Schedule:
    """The file is read once, since it may be a pipe."""
    path = user_path(file)
    content = read_json(path, limit=MAX_PLAN_BYTES)
    if is_schedule(content):
        return schedule_from(content, str(path))
    if not isinstance(content, dict) or "pools" not in map(key_name, content):
        raise InputError('is no plan. Save one with "planner plan --json".', place=str(path))
    return from_file(Plan, content, path)


def _peak_of(schedule: Schedule, source: Plan | Schedule | Reference) -> Plan:
    if plan := schedule.peak or schedule.no_plan:
        return plan
    place = None if isinstance(source, Plan | Schedule) else os.fspath(source)
    raise InputError("is a schedule with no plan of its peak. Make it again.", place=place)


def _unless_scaled(schedule: Schedule, peak: Plan, target: Target, *, hold_peak: bool) -> list[str]:
    """A format that cannot scale holds the peak only if asked to, and says what that costs."""
    if hold_peak and target.prometheus:
        raise InputError("cannot go with --hold-peak, where nothing scales.", option="prometheus")
    held = "the busiest hour all day"
    if peak.cost_per_month and schedule.cost_per_month:
        costs = map(dollars, (peak.cost_per_month, schedule.cost_per_month))
        held += ", for {} a month on demand where the schedule costs {}".format(*costs)
    if not hold_peak and target.format != "kubernetes":
        cause = f"only --format kubernetes scales by a schedule. Or add --hold-peak, to run {held}."
        raise InputError(cause, option="format")
    return [f"This runs {held}."] if hold_peak else []


def _is_saved(source: Reference) -> bool:
    """True for a saved plan: a pipe, JSON that is no model config, or any file with "pools"."""
    path = user_path(source)
    refuse_gguf(os.fspath(source), path)
    # A pipe can be read only once.
    if os.path.exists(path) and path.is_fifo():  # noqa: PTH110 (pathlib raises on a long name)
        return True
    if path.suffix.casefold() == ".json":
        text = read_text(path, limit=MAX_PLAN_BYTES)
        return '"pools"' in text or not any(f'"{key}"' in text for key in _CONFIG_KEYS)
    if path.parts[:2] == ("/", "dev"):
        return True
    is_other = os.path.isfile(path) and path.suffix.casefold() != ".toml"  # noqa: PTH113
    return is_other and '"pools"' in read_text(path, limit=MAX_PLAN_BYTES)


def _for_checkpoints(
    given: Checkpoints | None, questions: tuple[Question, ...]
) -> tuple[Question, ...]:
    """Plan with each given checkpoint, which is loaded as it is and not quantised."""
    by_service = dict(_pairs(given, [question.service.name for question in questions]))
    return tuple(
        question.model_copy(update={"model": with_checkpoint(question.model, checkpoint)})
        if (checkpoint := by_service.get(question.service.name, by_service.get(None)))
        and "fp8" in question.weight_dtypes
        else question
        for question in questions
    )


def _by_service(given: Checkpoints | None, plan: Plan) -> dict[str, str]:
    """Each service's checkpoint. One that names no service is for all, if they share weights."""
    titles = {service.name: service.model_title for service in plan.services}
    weights: dict[str, set[tuple[str | None, ...]]] = {}
    for pool in plan.pools:
        identity = (pool.model, titles.get(pool.service), pool.weight_dtype)
        weights.setdefault(pool.service, set()).add(identity)
    chosen: dict[str, str] = {}
    for service, checkpoint in _pairs(given, weights):
        if service is None and len(weights) > 1 and len(set().union(*weights.values())) > 1:
            example = f"{next(iter(weights))}={checkpoint}"
            cause = f"the services' weights differ. Name one, as in {example}."
            raise InputError(cause, option="checkpoint")
        for name in weights if service is None else [service]:
            if len(weights[name]) > 1:
                cause = f'the pools of "{name}" differ in weight dtype, so they cannot share one.'
            elif chosen.setdefault(name, checkpoint) != checkpoint:
                cause = f'"{name}" is given two. Give one for each service.'
            else:
                continue
            raise InputError(cause, option="checkpoint")
    return chosen


def _pairs(given: Checkpoints | None, services: Collection[str]) -> list[tuple[str | None, str]]:
    """Each checkpoint, with its service if it names one."""
    pairs: list[tuple[str | None, str]]
    if isinstance(given, Mapping):
        pairs = [(name, os.fspath(checkpoint)) for name, checkpoint in given.items()]
    else:
        texts = [given] if isinstance(given, str | os.PathLike) else given or []
        pairs = [_named(os.fspath(text), services) for text in texts]
    for name, checkpoint in pairs:
        refuse_login(checkpoint, "checkpoint")
        if name is not None and name not in services:
            # The "=" may be part of a URL's password or query.
            refuse_login(f"{name}={checkpoint}", "checkpoint")
            raise InputError(unknown("service", name, services), option="checkpoint")
        if not is_usable(checkpoint):
            cause = f'"{checkpoint}" is neither a Hugging Face id nor a folder.'
            raise InputError(cause, option="checkpoint")
    return pairs


def _named(text: str, services: Collection[str]) -> tuple[str | None, str]:
    for name in sorted(services, key=len, reverse=True):
        if text.startswith(f"{name}="):
            return name, text.removeprefix(f"{name}=")
    name, has_name, checkpoint = text.partition("=")
    return (name, checkpoint) if has_name and "/" not in name else (None, text)


def limited_to(plan: Plan, max_length: Amount | None) -> Plan:
    """Apply --max-length to every service. Each pool's KV cache must hold one such request."""
    limit = PLAN["max_length"].parse("max_length", max_length)
    if limit is None or not plan.pools:
        return plan
    pools, models = [], {}
    for pool, layouts in zip(plan.pools, checked_layouts(plan), strict=True):
        workload = with_max_length(pool.workload, layouts.model, limit)
        if limit > (most := longest_request(layouts, pool)):
            cause = (
                f"the KV cache on {pool.gpu_title} holds a request of at most {most:,} tokens, "
                f"not {limit:,}. Plan anew with it."
            )
            raise InputError(cause, option="max_length")
        pools.append(pool.model_copy(update={"workload": workload}))
        models[pool.service] = layouts.model
    services = tuple(
        service.model_copy(
            update={"workload": with_max_length(service.workload, models[service.name], limit)}
        )
        if service.name in models
        else service
        for service in plan.services
    )
    return plan.model_copy(update={"pools": tuple(pools), "services": services})
