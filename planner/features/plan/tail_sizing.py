"""Size a plan for a percentile. The solver proposes pools, and replays accept or reject them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from heapq import heapify, heappop, heappush
from itertools import count, product

from planner.engines.rules import transfer_kinds
from planner.features.plan.long_traces import busiest_stretch, recounted
from planner.features.plan.trials import Counts, Trials
from planner.features.replay.playing import sampling
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.readers.traces.trace import Trace
from planner.solve.constraints import SHARED, without
from planner.solve.evaluate.costing import empty_plan
from planner.solve.evaluate.kept import widest
from planner.solve.explain.alternatives import alternative
from planner.solve.explain.answer import answer, finished
from planner.solve.limits import SLACK, Limits, Only
from planner.solve.solver import Solver
from planner.spec import wording
from planner.spec.base import Progress
from planner.spec.choices import CONSTRAINT_NAMES
from planner.spec.deployment import Deployment
from planner.spec.plan import Plan, Tail
from planner.spec.pool import Pool
from planner.spec.question import Question
from planner.spec.replay import MEDIAN
from planner.spec.units import MILLISECOND

_ROUNDS = 4
# Each round multiplies a latency limit by this, if the replay missed it.
_TIGHTER = {"first_token": 0.6, "speed": 0.75}
_BUSIER = 1.4
_RIVALS, _WORTH_TRYING = 3, 1.2
_CHUNKS = (2048, 1024, 768, 512)
_MOST_JOINT_REPLAYS, _AMPLE = 24, 4
_USUAL_REPLAYS = 50
_SAMPLED = (
    "Layouts were compared on the busiest {:,} requests in a row, so another may be cheaper. "
    "Replicas and percentiles are from all {:,}."
)


def tail_plan(
    question: Question, timing: Timing, trace: Trace, progress: Progress | None = None
) -> Plan:
    solver = Solver([question.model_copy(update={"one_type_a_phase": True})], timing)
    for_mean = solver.plan()
    floor = solver.plan(replace(without(solver.limits, "first_token"), headroom=0.0))
    if floor is None:
        return answer(solver)
    replays = _Replays(progress)
    # A tail is the stricter question, so luck in a replay must not make it the cheaper one.
    is_stricter = (question.service.targets.percentile or 0) > MEDIAN
    least = for_mean.cost if for_mean and is_stricter else 0
    trials = Trials(question, timing, trace, replays.next, least, _reply_time(solver))
    search = _Search(solver, trials)
    mean = _counts(for_mean) if for_mean else None
    # Nothing may then cost less, so there is nothing to search for.
    counts = mean if mean and least and trials.miss(mean) is None else None
    notes = []
    if not counts and trials.is_on_trace and (stretch := busiest_stretch(trace, question.service)):
        chosen = _Search(solver, Trials(question, timing, stretch, replays.next)).cheapest()
        if counts := chosen and recounted(chosen, trials):
            notes.append(_SAMPLED.format(len(stretch), len(trace)))
    counts = trials.trimmed(counts) if counts else search.cheapest()
    is_beaten = for_mean and counts and trials.plan(counts).cost < for_mean.cost
    if mean and not is_beaten and trials.miss(mean) is None:
        counts = trials.trimmed(mean)
    if counts is None:
        if for_mean is None:
            return answer(solver)
        return finished(solver, empty_plan(solver.questions, "unknown"), reason=search.why_none())
    plan = trials.at_planned_load(counts)
    tail = Tail(
        replayed=trials.latencies(counts),
        for_mean=for_mean and alternative(for_mean, plan),
        mean_replayed=trials.latencies(mean) if mean else None,
        extra_cost=plan.cost / for_mean.cost - 1 if for_mean and for_mean.cost else None,
        replays=replays.done,
    )
    plan = finished(solver, plan, tail=tail, lower_bound=min(floor.cost, plan.cost))
    said = (*plan.assumptions, *notes, *sampling(tail.replayed))
    return plan.model_copy(update={"assumptions": said})


def _reply_time(solver: Solver) -> float:
    """How long people wait on the decode pool of the solver's disaggregated plan."""
    if not (solver.limits.people and "split" in solver.question.arrangements):
        return 0.0
    plan = solver.plan(without(solver.limits, "first_token", *SHARED), Only(split=True))
    return (plan.lead.reply_ms or 0) * MILLISECOND if plan else 0.0


class _Replays:
    """Counts the replays, and reports progress within each."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self.done = progress, 0

    def next(self) -> Progress | None:
        self.done += 1
        return self._progress and self._show

    def _show(self, requests: int, of: int) -> None:
        assert self._progress
        expected = max(_USUAL_REPLAYS, self.done + 5)
        self._progress((self.done - 1) * 100 + requests * 100 // of, expected * 100)


class _Search:
    """Each pool that the solver proposes is sized alone, and the cheapest are then joined."""

    def __init__(self, solver: Solver, trials: Trials) -> None:
        self._solver, self.trials = solver, trials
        self._sized: dict[Deployment, tuple[int | None, str | None]] = {}
        self._only_alone: dict[Deployment, str] = {}
        self._proposed: dict[Deployment, Pool] = {}

    def cheapest(self) -> Counts | None:
        """Search again if a pool passed alone but with no partner, as it hid more expensive
        ones."""
        for _ in range(_ROUNDS):
            self._sized = {shape: (None, why) for shape, why in self._only_alone.items()}
            known = len(self._only_alone)
            if (best := self._searched()) or len(self._only_alone) == known:
                break
        return best

    def _searched(self) -> Counts | None:
        arrangements = self._solver.question.arrangements
        for split in sorted({arrangement == "split" for arrangement in arrangements}, reverse=True):
            self._propose(Only(split=split))
        if leader := min(self._joined(), key=self._total, default=None):
            self._challenge(leader)
        for role in dict.fromkeys(shape.role for shape in self._proposed):
            of_role = [shape for shape in self._proposed if shape.role == role]
            passing = [shape for shape in of_role if self._sized.get(shape, (None,))[0]]
            cheapest = sorted(passing, key=lambda s: self._cost(s, self._sized[s][0] or 0))
            for shape in dict.fromkeys([*cheapest[:1], of_role[0]]):
                self._vary(shape)
        self._try_other_engines()
        best = self._cheapest_joined()
        return best and self.trials.trimmed(best)

    def why_none(self) -> str:
        missed = {why for _, why in self._sized.values()}
        names = " or ".join(wording.name_of(name) for name in CONSTRAINT_NAMES if name in missed)
        cause = f"missed {names}" if names else "went over the limits"
        question = self._solver.question
        if question.service.workload.longest >= question.model.max_context:
            cause += ", and requests over the model's context count as misses"
        percentile = question.service.targets.percentile
        return (
            f"no pool that the solver proposed passes at p{percentile:g} in replay: they {cause}. "
            "That is no proof. Loosen an SLO or a limit, or lower --percentile."
        )

    def _propose(self, only: Only) -> None:
        solver = self._solver
        limits = self.trials.busy
        for _ in range(_ROUNDS):
            # More load may not fit the stock or the budget, where the real load would.
            calm = replace(limits, rate=solver.limits.rate, people=solver.limits.people)
            if (plan := solver.plan(limits, only) or solver.plan(calm, only)) is None:
                return
            misses = {self._size(pool, limits) for pool in plan.pools} - {None}
            if not misses:
                return
            limits = limits.busier(_BUSIER)
            if "first_token" in misses and plan.ttft_ms:
                limits = replace(limits, ttft=plan.ttft_ms * MILLISECOND * _TIGHTER["first_token"])
            if "speed" in misses and plan.speed:
                limits = replace(limits, tpot=_TIGHTER["speed"] / plan.speed)

    def _challenge(self, leader: Counts) -> None:
        """Try other GPU types, at the load for which the solver buys what the replay needed."""
        solver, plan = self._solver, self.trials.plan(leader)
        costliest = max(plan.pools, key=lambda pool: pool.gpus * (pool.price or 1))
        served = (
            costliest.replicas - costliest.spare_replicas
        ) * costliest.requests_per_s_per_replica
        slos = without(solver.limits, *SHARED)
        busy = replace(slos, rate=max(served * (1 - slos.headroom), slos.rate or 0))
        if slos.people:
            busy = slos.busier(max(served * (1 - slos.headroom) / (plan.requests_per_s or 1), 1))
        quick = replace(busy, ttft=slos.ttft and slos.ttft * _TIGHTER["first_token"] ** 2)
        for limits in (busy, quick) if slos.ttft else (busy,):
            tried: list[str] = []
            for _ in range(_RIVALS):
                other = solver.plan(limits, replace(solver.other_gpus(tried), split=plan.is_split))
                if other is None or other.cost > plan.cost * _WORTH_TRYING:
                    break
                for pool in other.pools:
                    self._size(pool, limits)
                tried.append(next(p.gpu for p in other.pools if p.role == costliest.role))

    def _try_other_engines(self) -> None:
        """Engines that tie in the mean differ in the tail, by how they schedule prefill."""
        solver = self._solver
        aggregated = [shape for shape in self._proposed if shape.role == "both"]
        proposed = {shape.engine for shape in aggregated}
        limits = self.trials.busy
        for engine in solver.question.engines if aggregated else ():
            if engine in proposed:
                continue
            plan = solver.plan(limits, Only(engine=engine, split=False))
            if plan and plan.cost < min(map(self._total, self._joined()), default=math.inf):
                self._size(plan.lead, limits)
                self._vary(widest(solver.question, plan.lead, limits, solver.timing))

    def _size(self, pool: Pool, limits: Limits) -> str | None:
        """Size a proposed pool by replay. Return the constraint that it missed as proposed, if
        any."""
        replicas = pool.replicas - pool.spare_replicas
        # At the solver's batch, a burst would queue although the targets leave room for it.
        shape = widest(self._solver.question, pool, limits, self._solver.timing)
        enough, why = self._fewest(shape, replicas)
        self._proposed.setdefault(shape, pool)
        return why if enough is None or enough > replicas else None

    def _vary(self, shape: Deployment) -> None:
        """Try other batches and token budgets, which matter more for a tail than for the mean."""
        pool, question = self._proposed[shape], self._solver.question
        variants = [{"batch": pool.batch}]
        if shape.role == "prefill":
            # Prompts that share a step wait for each other, but take less time in all.
            most = pool.memory.max_batch
            variants += [{"batch": min(shape.pp * 2**power, most)} for power in range(4)]
        elif shape.role == "both" and not question.chunk_tokens:
            # Short replies feel each prompt's stall, and a smaller chunk spreads it.
            smaller = (tokens for tokens in _CHUNKS if tokens < (shape.chunk_tokens or 0))
            most = shape.batch * (shape.draft_tokens + 1)
            variants += [{"chunk_tokens": tokens} for tokens in smaller if tokens >= most]
        for changes in variants:
            self._fewest(shape.model_copy(update=changes), pool.replicas - pool.spare_replicas)

    def _fewest(self, shape: Deployment, guess: int) -> tuple[int | None, str | None]:
        if shape not in self._sized:
            rivals = [
                self._cost(other, enough)
                for other, (enough, _) in self._sized.items()
                if enough and other.role == shape.role and self._pairs(shape, other)
            ]
            whole = (self._total(counts) for counts in self._joined())
            dollars, each = min([*rivals, *whole], default=math.inf), self._cost(shape, 1)
            most = (
                math.ceil(dollars / each / SLACK) - 1 if dollars < math.inf and each else math.inf
            )
            self._sized[shape] = self.trials.fewest(shape, guess, most)
        return self._sized[shape]

    def _joined(self) -> Iterator[Counts]:
        """Yield each deployment whose pools pass alone and that keeps within stock, budget and
        power."""
        role = self._solver.question.service.workload.role
        passing = {shape: n for shape, (n, _) in self._sized.items() if n}
        ways: list[Counts] = [{shape: n} for shape, n in passing.items() if shape.role == role]
        for first, second in product(passing, repeat=2) if role == "both" else ():
            if (first.role, second.role) == ("prefill", "decode") and self._pairs(first, second):
                ways.append({first: passing[first], second: passing[second]})
        return filter(self.trials.keeps_shared_limits, ways)

    def _cheapest_joined(self) -> Counts | None:
        """Replay deployments whole, cheapest first: two pools that pass alone may miss together."""
        order = count()
        queue = [(self._total(each), len(each), next(order), each) for each in self._joined()]
        heapify(queue)
        for tries in range(_MOST_JOINT_REPLAYS):
            if not queue:
                break
            *_, counts = heappop(queue)
            if self.trials.miss(counts) is None:
                return counts
            # With so much room hardly a request waits, so more replicas would not help.
            if why := self.trials.miss({s: _AMPLE * (self._sized[s][0] or 1) for s in counts}):
                self._only_alone[next(iter(counts))] = why
                continue
            for shape, replicas in counts.items():
                more = {**counts, shape: replicas + 1 + replicas * tries // 50}
                is_new = all(more != queued for *_, queued in queue)
                if is_new and self.trials.keeps_shared_limits(more):
                    heappush(queue, (self._total(more), 2, next(order), more))
        return next((rest for *_, rest in sorted(queue) if self.trials.miss(rest) is None), None)

    def _pairs(self, one: Deployment, other: Deployment) -> bool:
        question = self._solver.question
        gpus = [offer.gpu for offer in question.offers]
        layouts = Layouts.of(question.model, gpus, [one, other])
        first, second = transfer_kinds(layouts, across_types=question.mixes)
        return bool(one.role == question.service.workload.role or first == second)

    def _cost(self, shape: Deployment, replicas: int) -> float:
        price = self._solver.question.offer_of(shape).price or 1
        return replicas * shape.tp * shape.dp * shape.pp * price

    def _total(self, counts: Counts) -> float:
        return self.trials.plan(counts).cost


def _counts(plan: Plan) -> Counts:
    return {pool.at_limit.deployment: pool.replicas - pool.spare_replicas for pool in plan.pools}
