"""The cheapest plan that gives a deployment's users what they get today."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from planner.engines.launching.words import Variables
from planner.features.audit.answer import Change, Cheaper, Observed
from planner.features.audit.changes import arguments_of, changes
from planner.features.audit.keeping import ttft_on
from planner.features.audit.loaded import UNNOTICED_TTFT, Loaded
from planner.features.audit.running import Running
from planner.features.audit.services import at_most, within_limit
from planner.features.launch.assembly import launch_of
from planner.features.launch.servers import servers_of
from planner.physics.datasheet import Datasheet
from planner.physics.prefix_cache import most_offload
from planner.solve.explain.answer import cheapest_plan
from planner.solve.space import DRAFT_TOKENS
from planner.spec.errors import InputError
from planner.spec.plan import Plan
from planner.spec.question import Question
from planner.spec.units import HOURS_A_MONTH

_NO_COARSER = {"bf16": ("bf16",), "fp8": ("bf16", "fp8"), "fp4": ("bf16", "fp8", "fp4")}
_OF_CACHE = ("offload", "offload_ratio", "prefix_cache")
_OF_CONNECTOR = ("connector", "kv_role")
_OF_DRAFTS = ("draft", "draft_method", "draft_tokens", "draft_width", "verified_tokens")


def like_for_like(
    pools: Sequence[Loaded], traffic: Mapping[str, Any], speed: float, observed: Observed | None
) -> dict[str, Any]:
    """The options of `plan` for an equivalent deployment: the traffic, else today's settings."""
    last, lead = pools[-1], pools[-1].running
    now, workload = lead.deployment, last.question.service.workload
    roles = {loaded.pool.role for loaded in pools}
    ttft = ttft_on(pools, [loaded.pool.replicas for loaded in pools])
    longest = min(workload.input + workload.output, lead.served.model.max_context)
    today = {
        "speed": None if "tpot" in traffic else speed,
        "ttft": ttft and f"{math.ceil(10 * max(ttft, UNNOTICED_TTFT)) / 10}s",
        "max_length": max(lead.context_limit(last.question), workload.longest, longest),
        "engine": now.engine,
        "weights": now.weight_dtype,
        "kv": _NO_COARSER[now.kv_dtype],
        "role": now.role if roles in ({"prefill"}, {"decode"}) else None,
        "draft_tokens": "auto" if now.draft_tokens else None,
        "offload": _offload(pools[0].running, observed) if traffic.get("prefix_hit") else None,
    }
    accepted = (now.draft_tokens and at_most(traffic, max(DRAFT_TOKENS) + 1)) or None
    return today | within_limit(traffic, lead) | dict(traffic) | {"accepted": accepted}


def _offload(running: Running, observed: Observed | None) -> int | None:
    """A node's host memory for KV offloading. If only the metrics show it, assume the most."""
    size = running.host_bytes * running.gpu.gpus_per_node
    size = size or (math.inf if observed and observed.host_hit else 0)
    size = min(size, most_offload(running.gpu))
    return int(size) if 0 < size < math.inf else None


def question_for(
    pools: Sequence[Running], options: Mapping[str, Any], timing: Datasheet, *, anywhere: bool
) -> Question:
    """The question on today's GPU types; with `anywhere`, also on every type that has a price."""
    lead, gpus = pools[-1], [pool.gpu_reference for pool in pools]
    question = lead.question({**options, "gpu": gpus})
    if anywhere and question.offers[0].price is not None:
        present = {pool.gpu.name for pool in pools}
        others = lead.question({**options, "gpu": None}).offers
        gpus += [offer.gpu.name for offer in others if offer.gpu.name not in present]
        question = lead.question({**options, "gpu": gpus})
    return question.model_copy(update={"correction": timing.calibration})


def cheaper(
    pools: Sequence[Running], cost: float | None, question: Question, timing: Datasheet
) -> Cheaper:
    plan = cheapest_plan([question], timing)
    saving = None
    if cost is not None and plan.cost_per_hour is not None:
        saving = max(cost - plan.cost_per_hour, 0) * HOURS_A_MONTH
    return Cheaper(**dict(plan), saving_per_month=saving, changes=tuple(_changes(pools, plan)))


def _changes(pools: Sequence[Running], plan: Plan) -> Iterator[Change]:
    """The flags to change on the decoding pool. Settings that the plan does not choose stay."""
    if not plan.pools:
        return
    now, number, variables = pools[-1], plan.pools.index(plan.lead), Variables()
    kept = [*_OF_CACHE]
    if now.deployment.role == plan.lead.role:
        kept += _OF_CONNECTOR
    if not now.deployment.draft_tokens:
        kept += _OF_DRAFTS
    with suppress(InputError):
        launch = launch_of(plan, servers_of(plan, {}, variables), {}, variables)
        command = next(command for command in launch.commands if command.pool == number)
        yield from changes(now.arguments, arguments_of(command.engine, command), kept)
