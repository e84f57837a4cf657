"""Pools of replicas, the instances that hold them, and their bill."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field

from planner.spec.base import FrozenDict, Map, Spec
from planner.spec.choices import Fabric
from planner.spec.deployment import Range, Replica
from planner.spec.units import MAX_GPUS, MILLISECOND, Count, Figure, Gpus, Positive, loaded

MAX_POOLS = 10_000
# An empty record has an error for each key, so a list stops at its first.
BOUNDED = Field(max_length=MAX_POOLS, fail_fast=True)


class Assured(Spec):
    """A pool's figures as bounds at the requested confidence; with none, the predictions."""

    tpot_ms: Figure | None
    ttft_ms: Figure | None
    requests_per_s_per_replica: Positive


class Machine(Spec):
    """One of the machines of a line of the bill, which has this `kind`. They count from 0."""

    kind: str
    number: Annotated[int, loaded(0, MAX_GPUS)]


class Pool(Replica):
    """Identical replicas. `ttft_ms` includes `waiting_ms`, the queue at the planned rate.

    If disaggregated, the prefill pool has the whole `ttft_ms`, with KV transfer (`handover_ms`).
    """

    service: str
    replicas: Annotated[int, loaded(0, MAX_GPUS)]
    spare_replicas: Count = 0
    """How many of the replicas are spare: the SLOs hold with them down."""
    machines: Annotated[tuple[Machine, ...], Field(max_length=MAX_GPUS, fail_fast=True)] = ()
    """With spares, the machines that its replicas are dealt to in turn, so that a lost one stops
    no more than the spares make up for. Empty where a replica spans machines."""
    share: Annotated[float, loaded(1e-12, 1)] = 1.0
    """Of its service's requests. It is below 1 where other GPU types serve the same phase."""
    gpus: Count
    price: Annotated[float, loaded(0, 1e9)] | None
    """Dollars per GPU-hour: the mean of what the plan pays for this type."""
    cost_per_hour: Figure | None = None
    batch_limit: Annotated[int, loaded(1, 1_000_000)] | None = None
    """The cap that is launched: the largest batch that keeps the SLOs and fits."""
    load_at_limit: Annotated[float, loaded(0, 1)] = 1.0
    """Its throughput at `batch`, as a share of that at `batch_limit`; 1 if that is not known."""
    waiting_ms: Figure
    handover_ms: Figure = 0.0
    reply_ms: Figure | None = None
    """For people: how long a request stays in the pool, at the batch that they make there."""
    needs_fabric: bool = False
    """Whether its replicas span machines, or its service's KV cache crosses between them."""
    assured: Assured
    untested: tuple[str, ...] = ()
    """What it has that no run, recipe or published deployment shows."""

    def with_spares(self, spares: int) -> Self:
        """With so many spare replicas beside those that serve."""
        replicas = self.replicas - self.spare_replicas + spares
        gpus = replicas * self.gpus_per_replica
        return self.model_copy(
            update={"replicas": replicas, "spare_replicas": spares, "gpus": gpus}
        )

    @property
    def at_limit(self) -> Self:
        """The pool with `batch_limit` as its batch, as it is launched. Its figures are
        unchanged."""
        return self.model_copy(update={"batch": max(self.batch, self.batch_limit or 0)})


def capacity(pools: Sequence[Pool], *, assured: bool = False) -> float:
    """Requests a second of one service's pools at full load. The slower phase sets the pace."""
    by_role: dict[str, float] = defaultdict(float)
    for pool in pools:
        by_role[pool.role] += (
            pool.replicas * (pool.assured if assured else pool).requests_per_s_per_replica
        )
    return min(by_role.values())


def rate_of_users(users: int, pools: Sequence[Pool], pause: float = 0.0) -> float:
    """Requests a second, if each user sends the next `pause` seconds after leaving a slot."""
    replying = (pool for pool in pools if pool.role != "prefill")
    cycles = ((p.share, p.dp * p.batch / p.requests_per_s_per_replica) for p in replying)
    return users * sum(share / (cycle + pause) for share, cycle in cycles)


def rate_of_people(people: int, pools: Sequence[Pool], pause: float) -> float:
    """Likewise for people, who seldom fill the batch and so get their replies sooner."""
    return people * sum(p.share / (p.reply_ms * MILLISECOND + pause) for p in pools if p.reply_ms)


class Rental(Spec):
    """A line of the bill: `count` units of `gpus` GPUs each."""

    gpu: str
    kind: str
    """The name of an instance; or "owned" or "rented", for GPUs that come in any count."""
    gpus: Gpus
    count: Annotated[int, loaded(0, MAX_GPUS)]
    usd_per_hour: Annotated[float, loaded(0, 1e9)]
    """For each unit."""
    cloud: str | None = None
    fabric: Fabric | None = None
    """What can join its machines, whether or not the plan needs that."""
    is_named: bool = False
    """Whether `kind` is a cloud's name for the instance."""
    terms: str | None = None
    """What it takes to rent it, where that is more than an account."""

    @property
    def gpu_key(self) -> tuple[str, str | None]:
        return self.gpu, self.cloud

    @property
    def is_instance(self) -> bool:
        return self.kind not in ("owned", "rented")


class Costed(Spec):
    """Pools with their bill. Costs are None for a GPU that has no price."""

    gpus: Count | None = None
    cost_per_hour: Figure | None = None
    cost_per_million_tokens: Figure | None = None
    cost_per_month: Figure | None = None
    cost_per_thousand_requests: Figure | None = None
    cost_per_million_input_tokens: Figure | None = None
    cost_per_million_output_tokens: Figure | None = None
    """These two share the bill by the GPU time of each phase. `cost_per_million_tokens` has all."""
    gpu_hours_per_million_tokens: Figure | None = None
    total_cost: Figure | None = None
    hours: Figure | None = None
    """These two are of a batch job, with its start-up."""
    requests_per_s: Figure | None = None
    concurrency: Figure | None = None
    """With traffic: its mean rate, and the requests that are then under way at once."""
    speed: Figure | None = None
    ttft_ms: Figure | None = None
    """The worst of the pools' speeds and TTFTs, at the confidence if one was asked for."""
    tokens_per_s_per_gpu: Figure | None = None
    """At full load, over all the pools' GPUs."""
    power_kw: Figure | None = None
    """The rated power of the GPUs alone."""
    ranges: Map[str, Range] = Field(default_factory=FrozenDict)
    """For the throughput, and each cost that depends on it."""
    pools: Annotated[tuple[Pool, ...], BOUNDED] = ()
    rentals: Annotated[tuple[Rental, ...], BOUNDED] = ()

    @property
    def is_split(self) -> bool:
        return any(pool.handover_ms for pool in self.pools)

    @property
    def paid_gpus(self) -> int:
        """The GPUs on the bill, which include the idle ones of an instance."""
        return sum(line.gpus * line.count for line in self.rentals)

    @property
    def untested(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(phrase for pool in self.pools for phrase in pool.untested))

    @property
    def entry(self) -> Pool:
        """The pool with the highest TTFT."""
        return max(self.pools, key=lambda pool: pool.ttft_ms or 0)

    @property
    def lead(self) -> Pool:
        """The pool that represents the plan: the largest of those that decode."""
        return max(self.pools, key=lambda pool: (pool.role != "prefill", pool.gpus))
