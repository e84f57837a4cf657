"""From a plan's pools to what their commands need: names, weights and memory."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from planner.engines.launching import memory
from planner.engines.launching.checkpoints import weights_of
from planner.engines.launching.parts import Server
from planner.engines.launching.words import Variables
from planner.engines.soundness import checked_layouts
from planner.engines.support import engines_for
from planner.features.launch.placement import kv_crosses
from planner.physics.layouts import Layouts
from planner.spec.errors import InputError
from planner.spec.plan import Plan
from planner.spec.pool import Pool

_LONGEST_NAME = 40


def servers_of(plan: Plan, checkpoints: Mapping[str, str], variables: Variables) -> list[Server]:
    """Each pool's `Server`. `checkpoints` replace the published ones, by service."""
    servers = []
    names = safe_names(
        pool.service[:_LONGEST_NAME] + ("" if pool.role == "both" else f"-{pool.role}")
        for pool in plan.pools
    )
    launchable = launchable_layouts(plan)
    caches = memory.settings_of(plan.pools, launchable)
    for name, pool, layouts, cache in zip(names, plan.pools, launchable, caches, strict=True):
        loads = [service.workload for service in plan.services if service.name == pool.service]
        given = checkpoints.get(pool.service)
        server = Server(
            name=name,
            pool=pool,
            layouts=layouts,
            weights=weights_of(pool, layouts.model, layouts.gpus[0], given, variables),
            memory=cache,
            caches_prefixes=any(load.prefix_hit > 0 for load in (pool.workload, *loads)),
            kv_crosses=kv_crosses(plan, pool),
            routes_prefixes=_routes_prefixes(plan, pool),
        )
        servers.append(server)
    return servers


def _routes_prefixes(plan: Plan, pool: Pool) -> bool:
    """Whether routing affects the hit rate. It does not for a prefix that all prompts share."""
    load = pool.workload
    is_shared_only = load.conversation is not None and load.conversation.turns == 1
    alike = (p for p in plan.pools if (p.service, p.role) == (pool.service, pool.role))
    has_choice = sum(other.replicas * other.dp for other in alike) > 1
    return has_choice and load.prefix_hit > 0 and not is_shared_only


def safe_names(texts: Iterable[str]) -> Iterator[str]:
    """Distinct names of small letters, digits and hyphens, for files and shell variables."""
    taken: set[str] = set()
    return (unused_name(slug(text, 2 * _LONGEST_NAME), taken) for text in texts)


def slug(text: str, longest: int) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:longest].rstrip("-") or "service"


def unused_name(stem: str, taken: set[str], ending: str = "") -> str:
    """Return a name that is not in `taken`, numbering the stem if needed, and add it there."""
    tries = (f"{stem}{ending}" if n == 1 else f"{stem}-{n}{ending}" for n in count(1))
    name = next(name for name in tries if name not in taken)
    taken.add(name)
    return name


MAX_GPUS = 100_000
# SGLang's attention kernels may force pages of this many tokens, and a chunk is whole pages.
_PAGE_TOKENS = 64


def launchable_layouts(plan: Plan) -> list[Layouts]:
    """Return each pool's layout, or raise InputError for one that no command would start."""
    layouts = checked_layouts(plan)
    for number, (pool, one) in enumerate(zip(plan.pools, layouts, strict=True), start=1):
        if cause := _refusal(plan, pool, one):
            raise InputError(cause, place=f"pools {number}")
    gpus = sum(p.replicas * int(one.size[0]) for p, one in zip(plan.pools, layouts, strict=True))
    if gpus > MAX_GPUS:
        raise InputError(f"has {gpus:,} GPUs, and commands are written for at most {MAX_GPUS:,}.")
    return layouts


def _refusal(plan: Plan, pool: Pool, layouts: Layouts) -> str | None:
    if not engines_for(layouts.gpus[0]):
        return f"no engine is known to support {pool.gpu_title}. Plan with another --gpu."
    if pool.engine == "custom":
        return (
            "is for a custom engine, which has no known commands. "
            "Plan with --engine vllm, sglang or trtllm."
        )
    if kv_crosses(plan, pool) and not layouts.gpus[0].node_fabric:
        return (
            f"its KV cache would cross machines, and no fabric is known for {pool.gpu_title}. "
            "Keep prefill and decode within one machine, or plan with --role both."
        )
    chunk = int(layouts.step_tokens(pool.role)[0])
    if pool.engine == "sglang" and chunk % _PAGE_TOKENS:
        return f"on SGLang, chunk_tokens must be a multiple of {_PAGE_TOKENS}, not {chunk:,}."
    return None
