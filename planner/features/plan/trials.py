"""Replays of proposed deployments on one trace: whether they pass, and with how few replicas."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from planner.features.replay.cluster import play
from planner.features.replay.judging import judged, patience
from planner.features.replay.people import ClosedTrace
from planner.features.replay.playing import as_served, server_of
from planner.features.replay.server import Server
from planner.physics.operators import Timing
from planner.question.peaks import busy_rate
from planner.readers.traces.trace import Trace
from planner.solve import check
from planner.solve.constraints import SHARED
from planner.solve.evaluate.costing import costed
from planner.solve.limits import SLACK, Limits
from planner.solve.searches import bisect, last_passing
from planner.spec.base import Progress
from planner.spec.choices import Constraint, Role
from planner.spec.deployment import Deployment
from planner.spec.plan import Plan
from planner.spec.pool import Pool
from planner.spec.question import Question
from planner.spec.replay import MEDIAN, Latencies

Counts = Mapping[Deployment, int]
"""The working replicas of each pool, prefill first."""

_Key = tuple[tuple[Deployment, int], ...]

# Multiples of the solver's replicas. A replay that fails ends early, so the first steps are small.
_GROWTH = (1, 1.25, 1.6, 2.2, 3.2, 5, 10)


class Trials:
    def __init__(
        self,
        question: Question,
        timing: Timing,
        trace: Trace,
        on_replay: Callable[[], Progress | None],
        least_cost: float = 0,
        reply_time: float = 0,
    ) -> None:
        """`on_replay` gives what follows that replay's progress. Where a prefill pool is tried
        alone, people's replies take `reply_time`."""
        self._least_cost, self._reply_time = least_cost, reply_time
        self.is_on_trace = bool(question.service.traffic and question.service.traffic.trace)
        self.question, self._timing, self._on_replay = question, timing, on_replay
        self._trace, self._limits = (
            as_served(trace, question.service),
            Limits.of(question),
        )
        self._percentile = question.service.targets.percentile or 0
        self.busy_rate = self._limits.rate or 0
        """The rate at which pools keep their headroom. With no TTFT to bound the queue, it is that
        of the minutes in which the percentile's requests arrive."""
        if self.is_on_trace:
            self.busy_rate = busy_rate(trace, MEDIAN if self._limits.ttft else self._percentile)
        self.busy = replace(self._limits, rate=self.busy_rate or None)
        self._servers: dict[Deployment, Server] = {}
        self._misses: dict[_Key, str | None] = {}
        self._seen: dict[_Key, Latencies] = {}
        self._plans: dict[_Key, Plan] = {}

    def miss(self, counts: Counts) -> str | None:
        """The constraint that the pools miss, if any."""
        if (key := tuple(counts.items())) not in self._misses:
            # A replay is at the rate itself, so it would pass pools that keep nothing spare.
            pools = self._pools(counts)
            if any("demand" in self._broken(pool, pools) for pool in pools):
                return "demand"
            if self._is_whole(counts) and self.plan(counts).cost * SLACK < self._least_cost:
                return "demand"
            gave_up = self._play(counts, hurry=True)
            self._misses[key] = gave_up or self._missed(self._seen[key])
        return self._misses[key]

    def _missed(self, seen: Latencies) -> str | None:
        """On a log, the same requests must meet every SLO."""
        is_short = self.is_on_trace and seen.share_meeting_targets * SLACK < self._percentile / 100
        return next(iter(seen.missed), "first_token" if is_short else None)

    def latencies(self, counts: Counts) -> Latencies:
        if (key := tuple(counts.items())) not in self._seen:
            self._play(counts, hurry=False)
        return self._seen[key]

    def fewest(self, pool: Deployment, guess: int, most: float) -> tuple[int | None, str | None]:
        """The fewest replicas up to `most` with which a pool passes alone; and why fewer miss."""
        why = None

        def passes(replicas: int) -> bool:
            nonlocal why
            missed = self.miss({pool: replicas})
            why = missed or why
            return missed is None

        def between(enough: int, too_few: int) -> int:
            # A count that passes is seldom far too many.
            return (enough + too_few) // 2 if too_few else max(min(enough * 3 // 4, guess), 1)

        if most < 1:
            return None, "budget"
        growing = sorted({math.ceil(guess * times) for times in _GROWTH})
        too_few = 0
        for count in growing if most == math.inf else [int(most)]:
            if passes(count):
                return bisect(passes, count, too_few, between)[0], why
            too_few = count
        return None, why

    def fewest_near(self, pool: Deployment, guess: int) -> int | None:
        """Likewise, in few replays if the guess is close."""
        if self.miss({pool: guess}):
            return self.fewest(pool, guess, math.inf)[0]
        return self.trimmed({pool: guess})[pool]

    def trimmed(self, counts: Counts) -> Counts:
        """From pools that pass, until each misses with one replica fewer."""
        for pool, replicas in counts.items():
            if (fewer := self._fewest_beside(counts, pool)) < replicas:
                return self.trimmed({**counts, pool: fewer})
        return counts

    def _fewest_beside(self, counts: Counts, pool: Deployment) -> int:
        def misses(replicas: int) -> bool:
            return self.miss({**counts, pool: replicas}) is not None

        return last_passing(misses, 1, counts[pool] - 1, guess=counts[pool] - 1) + 1

    def plan(self, counts: Counts) -> Plan:
        if (key := tuple(counts.items())) not in self._plans:
            self._plans[key] = self._costed(check.joined(self._pools(counts)))
        return self._plans[key]

    def at_planned_load(self, counts: Counts) -> Plan:
        """The plan with each pool's figures at the least batch that serves the demand with its
        headroom. The batch that was replayed is its `batch_limit`."""
        replayed = self._pools(counts)
        pools = check.joined([self._at_planned_load(*pool, replayed) for pool in counts.items()])
        return self._costed(pools)

    def _costed(self, pools: Sequence[Pool]) -> Plan:
        stock = dict(self._limits.stock)
        return costed([self.question], pools, stock, "feasible", sizes_slots=True)

    def _at_planned_load(self, shape: Deployment, replicas: int, pools: Sequence[Pool]) -> Pool:
        def at(batch: int) -> Pool:
            return self._pool(shape.model_copy(update={"batch": batch}), replicas, pools)

        def is_too_small(batch: int) -> bool:
            return bool({"demand", "first_token"} & set(self._broken(at(batch), pools)))

        least = last_passing(is_too_small, 1, shape.batch - 1) + 1
        return at(least).model_copy(update={"batch_limit": shape.batch})

    def keeps_shared_limits(self, counts: Counts) -> bool:
        broken = check.broken_by_plan(self.plan(counts), {self.question.service.name: self._limits})
        return not set(broken) & set(SHARED)

    def _pools(self, counts: Counts) -> list[Pool]:
        """Decode is evaluated first, since it sets the rate of people's prompts."""
        pools: list[Pool] = []
        for shape in reversed(list(counts)):
            pools.append(self._pool(shape, counts[shape], pools))
        return pools[::-1]

    def _on(self, role: Role, limits: Limits, pools: Sequence[Pool]) -> Limits:
        people = limits.population
        if people and all(pool.role == "prefill" for pool in pools) and role == "prefill":
            return replace(limits, people=None, rate=float(people.rate(self._reply_time)))
        return check.limits_on(role, limits, pools)

    def _broken(self, pool: Pool, pools: Sequence[Pool]) -> tuple[Constraint, ...]:
        return check.broken(pool, self._on(pool.role, self.busy, pools))

    def _pool(self, pool: Deployment, replicas: int, pools: Sequence[Pool] = ()) -> Pool:
        limits = self._on(pool.role, self._limits, pools)
        question = self.question.of_pool(pool.role)
        sizing = check.Sizing(replicas, self._limits.spares)
        figures = check.evaluate(question, pool, sizing, limits.arrivals, self._timing)
        return figures.model_copy(update={"batch_limit": pool.batch})

    def _is_whole(self, counts: Counts) -> bool:
        role = self.question.service.workload.role
        return len({pool.role for pool in counts}) > 1 or all(p.role == role for p in counts)

    def _play(self, counts: Counts, *, hurry: bool) -> str | None:
        """Keeps what a replay saw, unless it gave up. Then it gives the reason."""
        question, gpus = self.question, [offer.gpu for offer in self.question.offers]
        for pool in counts.keys() - self._servers.keys():
            one = self._pool(pool, 1)
            self._servers[pool] = server_of(one, question.model, gpus, self._timing, self._trace)
        targets = question.service.targets
        limit = patience(targets, self._percentile, len(self._trace)) if hurry else None
        pools = [(self._servers[pool], count) for pool, count in counts.items()]
        sends = not self._is_whole(counts)
        trace = self._trace
        if isinstance(trace, ClosedTrace) and all(pool.role == "prefill" for pool in counts):
            trace = replace(trace, think=trace.think + self._reply_time)
        played = play(pools, trace, patience=limit, hands_over=sends, progress=self._on_replay())
        if not played.gave_up:
            seen = judged(played, targets, self._percentile, is_sample=not self.is_on_trace)
            self._seen[tuple(counts.items())] = seen
        return played.gave_up
