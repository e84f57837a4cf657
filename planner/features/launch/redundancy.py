"""What a service needs of its launch in order to lose a machine, or to stop a replica."""

import math
from collections.abc import Iterator, Sequence

from planner.engines import TITLES
from planner.engines.launching.containers import containers
from planner.engines.launching.parts import START_SECONDS, Server
from planner.report.words import plural
from planner.spec.plan import Plan
from planner.spec.pool import Pool
from planner.spec.units import MILLISECOND

# Of replies with exponential lengths, under 1% take longer than five times the mean.
_MEAN_REPLIES = 5


def machines_lost(plan: Plan, service: str) -> int:
    """How many machines the service is to survive the loss of."""
    return next((one.targets.spares for one in plan.services if one.name == service), 0)


def most_on_a_node(server: Server, lost: int) -> int | None:
    """The replicas that a node may hold. None if the plan's spares do not cover a machine."""
    pool = server.pool
    if not lost or pool.spare_replicas < lost:
        return None
    if server.size > server.gpu.gpus_per_node:
        return 1
    return pool.spare_replicas // lost if pool.machines else None


def reply_seconds(pools: Sequence[Pool]) -> int:
    """How long a replica of these pools, or a proxy before them, needs to finish its requests."""
    times = (
        (pool.ttft_ms or 0) + _MEAN_REPLIES * pool.workload.output * (pool.tpot_ms or 0)
        for pool in pools
    )
    return min(math.ceil(max(times) * MILLISECOND), START_SECONDS)


def has_fixed_router(servers: Sequence[Server]) -> bool:
    """Whether the service's router lists its servers, and so follows none that come or go."""
    is_split = {"prefill", "decode"} <= {server.pool.role for server in servers}
    return is_split and not containers().engines[servers[0].pool.engine].router_discovers_pods


def fixed_router(servers: Sequence[Server]) -> str:
    return f"{TITLES[servers[0].pool.engine]}'s router has a fixed list of servers"


def uncovered(servers: Sequence[Server], lost: int) -> Iterator[str]:
    if lost and not all(most_on_a_node(server, lost) for server in servers):
        yield (
            "its spares stand in for replicas, and not for a lost machine: the plan was edited or "
            "is out of date. Plan it again."
        )


def script_notes(servers: Sequence[Server], lost: int, *, in_order: bool) -> Iterator[str]:
    """What fixed hosts leave to the user. `in_order` is True if its routers follow prefixes."""
    if not lost:
        return
    yield from uncovered(servers, lost)
    yield (
        f"to survive {plural(lost, 'lost machine')}, clients or your load balancer must turn to "
        "another endpoint when one fails. Nothing here restarts what a lost machine ran."
    )
    if in_order:
        yield (
            "each router remembers its own prefixes, so send all requests to the first that "
            "answers. A front door does that."
        )
    if has_fixed_router(servers):
        yield f"{fixed_router(servers)}, so requests fail until you take a lost one off it."
