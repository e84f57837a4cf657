"""What a replay needs to know of a pool's replicas."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

from planner.engines.memory import budget_of
from planner.features.replay.steps import StepTable, StepTimes
from planner.physics.arrays import one
from planner.physics.budget import CacheLoad
from planner.physics.layouts import Layouts
from planner.physics.operators import Scheduling, Timing
from planner.physics.prefix_cache import cached_token_bytes, copy_time, host_bytes
from planner.physics.reuse import follows_prefixes
from planner.physics.serving import Requests, kv_transfer_time, pipeline_pace
from planner.spec.choices import Role
from planner.spec.deployment import Replica
from planner.spec.gpu import Gpu
from planner.spec.model import Model


@dataclass(frozen=True)
class Server:
    """DP `ranks` that step in lockstep. A replica is `copies` of it. Memory is in tokens."""

    role: Role
    steps: StepTimes
    concurrency: int
    copies: int = 1
    ranks: int = 1
    lanes: int = 1
    """Pipeline microbatches, each of which takes a chunk of prompts."""
    chunk: float = math.inf
    room: float = math.inf
    max_length: float = math.inf
    state: float = 0.0
    """The memory of a sequence besides its tokens, such as a recurrent state."""
    accepted: float = 1.0
    prefills_apart: bool = False
    scheduling: Scheduling = field(default_factory=Scheduling)
    moving: tuple[float, float] = (0.0, 0.0)
    """KV transfer time: seconds per prompt, and seconds per token."""
    weight: float = 1.0
    """Its capacity relative to the other servers of its role."""
    idle_token: float = 1.0
    """The memory that one token of an idle cached prefix takes."""
    host_room: float = 0.0
    copy_time: float = 0.0
    """Seconds for a token to come from host memory."""
    is_routed_by_prefix: bool = True
    is_routed_by_load: bool = True
    finds_logged_hits: bool = True

    def kv_transfer_time(self, tokens: float) -> float:
        return self.moving[0] + self.moving[1] * tokens

    def sharing(self, prefix: int) -> Self:
        """A copy for requests that all start with `prefix` tokens, which a rank holds once."""
        shared = 0 if self.role == "decode" else prefix
        return replace(self, room=self.room - shared, state=self.state - shared)

    @classmethod
    def of(cls, pool: Replica, model: Model, gpu: Gpu, timing: Timing, slowdown: float = 1) -> Self:
        layouts, role, workload = Layouts.of(model, [gpu], [pool]), pool.role, pool.workload
        operators, ranks = timing(layouts), int(layouts.in_step[0])
        room, state, token_bytes = _cache_in_tokens(layouts, pool)
        cached_bytes = one(cached_token_bytes(layouts, workload))
        scheduling = Scheduling(**{k: one(v) for k, v in vars(operators.scheduling()).items()})
        first, last = (one(kv_transfer_time(operators, tokens)) for tokens in (0, workload.input))
        requests = replace(Requests.of(workload), prefix_hit=pool.prefix_hit)
        is_routed = bool(follows_prefixes(layouts, workload)[0])
        if role == "prefill":
            slowdown *= one(pipeline_pace(operators, requests, float(pool.batch)))
        server = cls(
            role=role,
            steps=StepTable(layouts, timing, requests.with_spread(0), pool.batch, slowdown),
            concurrency=pool.batch,
            copies=pool.dp // ranks,
            ranks=ranks,
            lanes=pool.pp,
            chunk=one(layouts.step_tokens(role)),
            room=room,
            max_length=workload.max_length or model.max_context,
            state=state,
            accepted=pool.accepted,
            prefills_apart=bool(layouts.prefills_apart[0]),
            scheduling=scheduling if role == "both" else replace(scheduling, window=1, steps=0),
            moving=(first, (last - first) / workload.input),
            weight=ranks * pool.batch,
            idle_token=cached_bytes / token_bytes,
            host_room=one(host_bytes(layouts, workload)) / cached_bytes,
            copy_time=one(copy_time(layouts, workload)),
            is_routed_by_prefix=is_routed,
            is_routed_by_load=is_routed and role != "decode" and workload.prefix_hit > 0,
            finds_logged_hits=is_routed or not workload.needs_routing,
        )
        if role != "prefill":
            return server
        # In a prefill pool, pipeline microbatches are independent, so simulate each as a server.
        lanes = min(pool.pp, pool.batch)
        return replace(
            server,
            copies=server.copies * lanes,
            lanes=1,
            host_room=server.host_room / lanes,
            concurrency=pool.batch // lanes,
            room=max(server.room / lanes, min(server.room, workload.longest + server.state + 1)),
            weight=pool.requests_per_s_per_replica / (server.copies * lanes),
        )


def _cache_in_tokens(layouts: Layouts, pool: Replica) -> tuple[float, float, float]:
    """The usable KV cache and a sequence's fixed state, both in tokens; and bytes per token.

    Cache size is concave in the context, so this linear estimate is never too small.
    """
    load = CacheLoad.of(pool.workload, pool.cache_split)
    budget = budget_of(layouts, load)
    shorter = budget_of(layouts, replace(load, context=load.context - 1, ending=load.ending - 1))
    held = one(budget.sequence_bytes)
    per_token = max(held - one(shorter.sequence_bytes), held * 1e-12)
    state = max(held / per_token - one(budget.tokens), 0)
    first = max(one(line.longest) for line in budget.batch) / per_token
    reserve = max(first - state - pool.workload.longest, 0)
    batch = min(pool.batch, max(one(budget.largest_batch()), 1))
    return one(budget.room_at(batch)) / per_token - reserve, state, per_token
