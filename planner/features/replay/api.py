"""`planner.replay`: choose the service and the requests, and simulate them."""

import os
from typing import Unpack

from planner.features.replay import playing
from planner.features.replay.options import Parsed, ReplayOptions
from planner.question.demand import load_trace, refuse_without_trace
from planner.question.effects import unused
from planner.question.saved import checked_pools, in_plan, load_plan
from planner.question.table import parsed
from planner.spec.base import Progress
from planner.spec.catalogue import Reference
from planner.spec.errors import InputError, listed, unknown
from planner.spec.plan import Plan
from planner.spec.pool import Costed, Pool
from planner.spec.replay import MEDIAN, OF_A_LOG, Replay
from planner.spec.service import ServiceSummary
from planner.spec.traffic import Traffic

MAX_ENGINES = 20_000


def replay(
    plan: Plan | Reference, *, progress: Progress | None = None, **options: Unpack[ReplayOptions]
) -> Replay:
    """Play a trace through a plan, or a saved one: by default the plan's own log, or else random
    arrivals at its rate, or its people with random think times.

    The SLOs are judged at `percentile`: by default the plan's own, 90 on a log, or the median.
    """
    given = parsed(Parsed, options)
    trace = given["trace"]
    saved = plan if isinstance(plan, Plan) else load_plan(plan)
    with in_plan(plan):
        (pools, inputs), service = checked_pools(saved), _service(saved, given["service"])
        deployment = _deployment(pools, service)
        if inputs.from_kernel_tables:
            raise InputError("was timed from kernel tables, which have no times for a replay.")
    log = service.traffic and service.traffic.trace
    if log and trace is None and given["requests"] is None:
        trace = _found(log)
    if trace is not None and given["requests"] is not None:
        raise InputError("is for random arrivals. A trace is played whole.", option="requests")
    clients = service.targets.users if trace is None else None
    if trace is None and given["scale"] and (clients or service.targets.people):
        cause = f"multiplies a rate, and this plan is for {'users' if clients else 'people'}."
        raise InputError(cause, option="scale")

    judged_at = given["percentile"] or service.targets.percentile or (OF_A_LOG if log else MEDIAN)
    if trace is None:
        refuse_without_trace(trace_model=given["trace_model"])
        played = playing.random_requests(
            service, deployment.pools, given["seed"], given["requests"], judged_at
        )
        played = played.scaled(given["scale"] or 1)
    else:
        # Replay the plan's own log at the scale, and for the model, that it was planned for.
        same = log and _name(log) == _name(trace)
        planned = service.traffic if service.traffic and same else Traffic()
        chosen = given["trace_model"] or planned.trace_model
        output = None if planned.mean_input else planned.mean_output or service.workload.output
        played = load_trace(
            trace,
            given["scale"] or planned.scale,
            model=chosen,
            input=planned.mean_input,
            output=output,
        )
    answer = playing.replay(
        service,
        deployment,
        inputs,
        played,
        judged_at,
        clients=clients,
        is_sample=trace is None,
        progress=progress,
    )
    notes = (
        [] if trace is None else unused(options, ["seed"], "on a trace, which is played as it is")
    )
    return answer.model_copy(update={"assumptions": (*notes, *answer.assumptions)})


def _found(log: str) -> str:
    if not os.path.isfile(log):  # noqa: PTH113
        raise InputError(f"is needed: the plan's log is no longer at {log}.", option="trace")
    return log


def _name(path: Reference) -> str:
    return os.path.basename(path)  # noqa: PTH119


def _service(plan: Plan, name: str | None) -> ServiceSummary:
    services = {service.name: service for service in plan.services}
    if name is None and len(services) > 1:
        raise InputError(f"is needed to choose {listed(services, 'or')}.", option="service")
    if name is not None and name not in services:
        raise InputError(unknown("service", name, services), option="service")
    return services[name] if name else plan.services[0]


def _deployment(all_pools: tuple[Pool, ...], service: ServiceSummary) -> Costed:
    pools = tuple(pool for pool in all_pools if pool.service == service.name)
    roles = {pool.role for pool in pools}
    role = service.workload.role
    if roles != {role} and (role, roles) != ("both", {"prefill", "decode"}):
        raise InputError(f'lacks a pool that "{service.name}" needs.')
    if sum(pool.replicas * pool.dp for pool in pools) > MAX_ENGINES:
        raise InputError(f"has more than {MAX_ENGINES:,} DP ranks, which is the most to replay.")
    costs = [pool.price * pool.gpus for pool in pools if pool.price is not None]
    gpus = sum(pool.gpus for pool in pools)
    return Costed(gpus=gpus, cost_per_hour=sum(costs) if costs else None, pools=pools)
