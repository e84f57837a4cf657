"""From a plan's pools to what their commands need: names, weights and memory."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import count

from planner.engines.launching import memory
from planner.engines.launching.checks import launchable_layouts
from planner.engines.launching.parts import Server, Weights, launcher_of
from planner.engines.launching.variables import Variables
from planner.spec.model import Model
from planner.spec.plan import Plan, Pool

_LONGEST_NAME = 40


def servers_of(plan: Plan, checkpoints: Mapping[str, str], variables: Variables) -> list[Server]:
    """`checkpoints` are by service."""
    servers = []
    names = safe_names(
        pool.service[:_LONGEST_NAME] + ("" if pool.role == "both" else f"-{pool.role}")
        for pool in plan.pools
    )
    for name, pool, layouts in zip(names, plan.pools, launchable_layouts(plan), strict=True):
        room = memory.room(layouts, pool.role)
        needed = min(memory.batch_bytes(layouts, pool), room)
        loads = [service.workload for service in plan.services if service.name == pool.service]
        server = Server(
            name=name,
            pool=pool,
            layouts=layouts,
            weights=_weights(pool, layouts.model, checkpoints.get(pool.service), variables),
            context=memory.context_limit(layouts, pool),
            fraction=memory.fraction_for(layouts, pool.role, room),
            least_fraction=memory.fraction_for(layouts, pool.role, needed),
            caches_prefixes=any(load.prefix_hit > 0 for load in (pool.workload, *loads)),
        )
        servers.append(server)
    return servers


def safe_names(texts: Iterable[str]) -> Iterator[str]:
    """Distinct names of small letters, digits and hyphens, for files and shell variables."""
    taken: set[str] = set()
    for text in texts:
        stem = "-".join(re.findall("[a-z0-9]+", text.lower()))[: 2 * _LONGEST_NAME] or "service"
        tries = (stem if n == 1 else f"{stem}-{n}" for n in count(1))
        name = next(name for name in tries if name not in taken)
        taken.add(name)
        yield name


def is_usable(checkpoint: str) -> bool:
    """Whether an engine would read it as a checkpoint, and a shell could pass it on."""
    return re.fullmatch(r"(?![-\s])[^\0\ud800-\udfff]+", checkpoint) is not None


def _weights(pool: Pool, model: Model, given: str | None, variables: Variables) -> Weights:
    if given:
        return Weights(given)
    if model.source and is_usable(model.source):
        change = (model.weights.dtype, pool.weight_dtype)
        if pool.weight_dtype == model.weights.dtype:
            return Weights(model.source)
        if change == ("bf16", "fp8") and launcher_of(pool.engine).QUANTIZES_ON_LOAD:
            return Weights(model.source, quantize=True)
    meaning = f"the Hugging Face id or folder of {model.title} with {pool.weight_dtype} weights"
    return Weights(variables.numbered("CHECKPOINT", meaning))
