"""Group a source's servers into pools, and find the pool that an option is for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from planner.features.accuracy.identity import short_name
from planner.features.audit.checkpoints import checkpoint_of, served_by
from planner.features.audit.found import Found, pool_settings
from planner.features.audit.options import Parsed
from planner.features.audit.running import Running, running_of
from planner.spec.choices import Role
from planner.spec.errors import InputError, listed, located, shortened

_MOST_POOLS = 200


def pools_of(found: Sequence[Found], text: str, given: Parsed, role: str | None) -> list[Running]:
    """Group servers with equal settings into pools.

    `role` is --role, which may say that all servers run only prefill or only decode.
    """
    alike: dict[str, list[Found]] = {}
    for server in found:
        placed = server.labels, server.gpu_name, server.node_gpus, server.role
        alike.setdefault(f"{pool_settings(server.arguments, 'file')} {placed}", []).append(server)
    if len(alike) > _MOST_POOLS:
        raise InputError(
            f"has {len(alike):,} different servers, and at most {_MOST_POOLS} are read."
        )
    pools, counted = [], list(_counted(list(alike.values()), given["replicas"]))
    described = _described(counted, text, given)
    for first in counted:
        options = given if first in described else given | {"model": None, "weights": None}
        with located(place=first.place):
            pool = running_of(first, text, options)
            if role in ("prefill", "decode") and pool.deployment.role == "both":
                pool = running_of(replace(first, role=cast(Role, role)), text, options)
        if role in ("prefill", "decode") and pool.deployment.role != role:
            cause = f"is {role}, but the source has a {pool.deployment.role} server."
            raise InputError(cause, option="role")
        pools.append(pool)
    return pools


def _counted(pools: Sequence[Sequence[Found]], replicas: int | None) -> Iterator[Found]:
    """Each pool as one record. `replicas` is for the only pool, or the only one with no count."""
    unsure = [same for same in pools if any(server.unsure for server in same)]
    if unsure[1:] or (unsure and not replicas):
        server = next(server for server in unsure[0] if server.unsure)
        remedy = "Give the number that run with --replicas."
        if unsure[1:]:
            remedy = (
                f"That is so of {len(unsure)} pools. Give a copy with a fixed number of each and "
                "no autoscaler, or one server's command with --replicas."
            )
        cause = f"its replicas cannot be counted: {server.unsure}. {remedy}"
        raise InputError(cause, place=server.place)
    if replicas and len(pools) > 1 and not unsure:
        raise InputError(f"is for one pool, and the source has {len(pools)}.", option="replicas")
    for same in pools:
        count = sum(server.count for server in same)
        idle = sum(server.idle_gpus * server.count for server in same) / count
        if replicas and same is (unsure or pools)[0]:
            count, spare = replicas, sum(server.spare_gpus for server in same)
            idle = max(spare / count - same[0].arguments.gpus, 0) if spare else idle
        doubts = tuple(doubt for server in same for doubt in server.doubts)
        yield replace(same[0], count=count, idle_gpus=idle, doubts=doubts)


def _described(pools: list[Found], text: str, given: Parsed) -> list[Found]:
    """The pools that --model and --weights are for: of several checkpoints, the unknown one."""
    names = _checkpoints(pools)
    if len(names) == 1 or not (given["model"] or given["weights"]):
        return pools
    unknown = [pool for pool in pools if not _is_known(pool, text)]
    if len(_checkpoints(unknown)) != 1:
        raise InputError(
            f"is for one checkpoint, and the source serves {listed(names[:4])}. Audit each by "
            "itself.",
            option="model" if given["model"] else "weights",
        )
    return unknown


def _checkpoints(pools: Sequence[Found]) -> list[str]:
    names = (short_name(checkpoint_of(pool.arguments)) or "one with no name" for pool in pools)
    return [shortened(name) for name in dict.fromkeys(names)]


def _is_known(pool: Found, text: str) -> bool:
    try:
        return bool(served_by(pool.arguments, text, pool.folder, None, None))
    except InputError:
        return False
