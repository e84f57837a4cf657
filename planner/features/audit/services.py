"""The pools of a source, grouped by the checkpoint that they serve."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from planner.features.audit.running import Running
from planner.physics.datasheet import Datasheet
from planner.question.options import PLAN
from planner.solve import check
from planner.spec.errors import InputError, unknown
from planner.spec.pool import Pool, capacity
from planner.spec.question import Question
from planner.spec.workload import DEFAULT_INPUT, DEFAULT_OUTPUT


class Service(NamedTuple):
    """The pools of one checkpoint, prefill first."""

    name: str
    running: list[Running]

    def questions(self, options: Mapping[str, Any]) -> list[Question]:
        """The whole service's question, followed by one for each pool."""
        roles = {pool.deployment.role for pool in self.running}
        role = "split" if {"prefill", "decode"} <= roles else min(roles)
        asked = {**options, "role": role, "gpu": [pool.gpu_reference for pool in self.running]}
        asked |= dict.fromkeys(["users", "rate", "max_length"]) | within_limit(
            options, self.running[-1]
        )
        if self.running[0].arguments.has("no_prefix_cache"):
            asked["prefix_hit"] = None
        most = max(pool.deployment.draft_tokens for pool in self.running)
        asked |= {"draft_tokens": most, "accepted": (most and at_most(options, most + 1)) or None}
        whole = self.running[-1].question(asked)
        service = whole.service.model_copy(update={"name": self.name})
        whole = whole.model_copy(update={"service": service})
        return [whole, *(pool.part_of(whole) for pool in self.running)]

    def pools(self, questions: Sequence[Question], timing: Datasheet) -> tuple[Pool, ...]:
        """Each pool at its full batch. Pools of one role share the requests by capacity."""
        pools = [
            running.pool(question, timing, running.largest_batch(question))
            for running, question in zip(self.running, questions, strict=True)
        ]
        alike = ([other for other in pools if other.role == pool.role] for pool in pools)
        shares = (
            capacity([pool]) / capacity(same) for pool, same in zip(pools, alike, strict=True)
        )
        return check.joined(
            [p.model_copy(update={"share": s}) for p, s in zip(pools, shares, strict=True)]
        )


def services_of(pools: Sequence[Running], wanted: object) -> list[Service]:
    alike: dict[tuple[object, ...], list[Running]] = {}
    for pool in sorted(pools, key=lambda pool: pool.deployment.role != "prefill"):
        served, alias = pool.served, pool.arguments.values.get("alias")
        key = served.model.name, served.checkpoint, str(alias), pool.deployment.role == "both"
        alike.setdefault(key, []).append(pool)
    services: dict[str, Service] = {}
    for same in alike.values():
        stem = same[0].served.model.name
        names = (stem if n == 1 else f"{stem}-{n}" for n in range(1, len(alike) + 1))
        name = next(name for name in names if name not in services)
        services[name] = Service(name, same)
    if wanted is not None and wanted not in services:
        raise InputError(unknown("service", wanted, services), option="service")
    return [service for service in services.values() if wanted in (None, service.name)]


def within_limit(options: Mapping[str, Any], pool: Running) -> dict[str, int]:
    """Input and output lengths that fit the server's context limit, if the defaults do not."""
    limit = min(pool.max_length or pool.served.model.max_context, pool.served.model.max_context)
    if limit >= DEFAULT_INPUT + DEFAULT_OUTPUT or options.get("input") or options.get("output"):
        return {}
    return {"input": max(limit * 4 // 5, 1), "output": max(limit // 5, 1)}


def at_most(options: Mapping[str, Any], tokens: int) -> float | None:
    """The acceptance length of --accepted, limited to `tokens`."""
    accepted: float | None = PLAN["accepted"].parse("accepted", options.get("accepted"))
    return accepted and min(accepted, tokens)
