"""Replay a service's pools under a trace, under Poisson arrivals, or under users or people."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from planner.features.replay.cluster import Played, play
from planner.features.replay.conversations import (
    Timetable,
    in_conversations,
    steady_stream,
    with_warm_up,
)
from planner.features.replay.judging import judged
from planner.features.replay.people import closed, requests_of
from planner.features.replay.server import Server
from planner.physics.arrays import IntArray
from planner.physics.datasheet import Datasheet
from planner.physics.operators import Timing
from planner.physics.people import People
from planner.physics.reuse import REPLY_SPEED, reuse_of
from planner.readers.traces.trace import Trace, reuse, within
from planner.spec.base import Progress
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.plan import Inputs
from planner.spec.pool import Costed, Pool, capacity
from planner.spec.replay import MEDIAN, Latencies, Replay, Timeline
from planner.spec.service import ServiceSummary
from planner.spec.traffic import Distribution, Traffic
from planner.spec.units import MILLISECOND

_SAMPLES, _STEPS = 2400, 240
# Random arrivals last this many request latencies, so that the empty start counts for little.
_LIVES = 20
_FEWEST, _MOST = 4000, 30_000
# Draw enough that this many requests lie beyond the percentile, or a few would decide it.
_IN_THE_TAIL, _MOST_FOR_TAIL = 40, 100_000
MAX_RANDOM_REQUESTS = 3_000_000
_SPEED = 20.0
_SAME_REUSE = 0.05


def server_of(
    pool: Pool, model: Model, gpus: Sequence[Gpu], timing: Timing, trace: Trace
) -> Server:
    """A pool's server as launched. Only generated conversations are known to share its prefix."""
    gpu = next(gpu for gpu in gpus if gpu.key == pool.gpu_key)
    server = Server.of(pool.at_limit, model, gpu, timing, _slowdown(pool))
    is_drawn = trace.prefixes and trace.prefixes.earlier
    return server.sharing(pool.workload.shared_prefix) if is_drawn else server


def _slowdown(pool: Pool) -> float:
    """The factor on step times with which a plan for a --confidence was sized, or 1."""
    if pool.tpot_ms and pool.assured.tpot_ms:
        return pool.assured.tpot_ms / pool.tpot_ms
    return pool.requests_per_s_per_replica / pool.assured.requests_per_s_per_replica


def life_by_targets(service: ServiceSummary) -> float:
    """A request's latency at the SLOs. No plan affects it, so all get the same requests."""
    targets = service.targets
    decode = service.workload.output / (targets.speed or _SPEED)
    return (targets.ttft_ms or 0) * MILLISECOND + decode


def random_requests(
    service: ServiceSummary,
    pools: Sequence[Pool],
    seed: int,
    count: int | None = None,
    percentile: float = MEDIAN,
) -> Trace:
    """Random requests at the service's rate, from its people, or near the pools' capacity."""
    targets, life = service.targets, life_by_targets(service)
    load = 1 if targets.users else 1 - targets.headroom
    people = People(targets.people, targets.think_time or 0) if targets.people else None
    if people:
        # With no --speed, a plan may be far slower than `life`, and hold far more at once.
        life = max(life, _life(pools, service.workload.output))
        rate = float(people.rate(life))
    else:
        rate = targets.rate or capacity(pools) / max(map(_slowdown, pools)) * load
    if not count and 3 * rate * life > MAX_RANDOM_REQUESTS:
        raise InputError(
            f"about {rate * life:,.0f} requests would be under way at once, and a replay can hold "
            f"{MAX_RANDOM_REQUESTS // 3:,}. Plan a part of the demand, or give a trace."
        )
    for_tail = round(_IN_THE_TAIL * 100 / (100 - percentile)) if percentile < 100 else 0
    lasting = int(np.clip(rate * life * _LIVES, _FEWEST, max(_MOST, 3 * rate * life)))
    count = count or max(lasting, min(for_tail, _MOST_FOR_TAIL))
    trace, workload = poisson(service, rate, count, seed), service.workload
    random, conversation = np.random.default_rng([seed, 1]), workload.conversation
    # The next turn waits for the reply, which takes as long as the pools predict.
    life = _life(pools, workload.output) or life
    total = with_warm_up(count, conversation, rate, life) if conversation else count

    def in_turns(timetable: Timetable) -> Trace:
        return within(in_conversations(trace, workload, timetable), workload.longest, workload.role)

    if people:
        requests = requests_of(
            people, conversation.turns if conversation else 1, life, total, random
        )
        return closed(in_turns(requests.timetable) if conversation else trace, people, requests)
    if conversation:
        trace = in_turns(steady_stream(conversation, rate, life, total, random))
    if targets.users:
        return replace(trace, name=f"{targets.users:,} users", arrival=np.arange(count) / rate)
    return trace


def _life(pools: Sequence[Pool], output: int) -> float:
    """A request's predicted latency in seconds, or 0 with no pools."""
    first = max((pool.ttft_ms or 0 for pool in pools), default=0) * MILLISECOND
    each = max((pool.tpot_ms or 0 for pool in pools), default=0) * MILLISECOND
    return first and first + output * (each or 1 / REPLY_SPEED)


def as_served(trace: Trace, service: ServiceSummary, hit: float | None = None) -> Trace:
    """Set the trace's cached tokens.

    Keep the trace's own prefix reuse if it applies. Otherwise use `hit`, or the workload's rate.
    """
    workload, trace_hit = service.workload, reuse(trace)
    planned_on_it = service.traffic and service.traffic.trace
    if trace.prefixes and (workload.conversation or workload.reuse):
        return trace
    if trace_hit is not None and (
        not planned_on_it or abs(trace_hit - workload.prefix_hit) < _SAME_REUSE
    ):
        return trace
    hit = workload.prefix_hit if hit is None else hit
    cached = (trace.input * hit).astype(np.int64)
    return replace(trace, cached=cached if hit else None, prefixes=None)


def replay(
    service: ServiceSummary,
    deployment: Costed,
    inputs: Inputs,
    trace: Trace,
    percentile: float,
    *,
    clients: int | None = None,
    is_sample: bool = False,
    progress: Progress | None = None,
) -> Replay:
    pools = deployment.pools
    model, timing = inputs.model_of(pools[0]), Datasheet(calibration=inputs.calibration)
    reached = max(pool.prefix_hit for pool in pools) if reuse_of(service.workload) else None
    served = as_served(trace, service, reached)
    servers = [server_of(pool, model, inputs.gpus, timing, served) for pool in pools]
    played = play(
        [(s, p.replicas - p.spare_replicas) for s, p in zip(servers, pools, strict=True)],
        served,
        clients=clients,
        sample_every=trace.duration / _SAMPLES,
        progress=progress,
    )
    duration = float(played.arrival.max())
    seen = judged(played, service.targets, percentile, is_sample=is_sample)
    notes = _assumptions(service, pools, trace, served, played)
    return Replay(
        **dict(seen),
        service=service,
        deployment=deployment,
        source=trace.name,
        duration_s=duration,
        rate=(len(trace) - 1) / duration,
        timeline=_timeline(played),
        assumptions=(*sampling(seen), *notes),
    )


def sampling(seen: Latencies) -> Iterator[str]:
    if seen.share_error is not None:
        points = math.ceil(seen.share_error * 1000) / 10
        yield (
            f"The {seen.requests:,} requests are a random sample. The share that meets the SLOs "
            f"is good to ±{points:g} percentage points, at 95% confidence."
        )


def _timeline(played: Played) -> Timeline:
    """The load in equal intervals of time, each with the maximum of its samples."""
    at, *sampled = np.array(played.samples).T
    edges = np.linspace(0, max(at[-1], played.arrival.max()), _STEPS + 1)
    starts = np.maximum(np.searchsorted(at, edges[:-1]) - 1, 0)
    waiting, running, kv_use = (np.maximum.reduceat(row, starts).tolist() for row in sampled)
    return Timeline(
        seconds=edges[1:].tolist(),
        arrivals_per_s=(np.histogram(played.arrival, edges)[0] / edges[1]).tolist(),
        waiting=waiting,
        running=running,
        kv_use=kv_use,
    )


def _assumptions(
    service: ServiceSummary,
    pools: Sequence[Pool],
    trace: Trace,
    served: Trace,
    played: Played,
) -> Iterator[str]:
    if service.traffic and service.traffic.trace and trace.name == POISSON:
        name = Path(service.traffic.trace).name
        yield f"These requests all have the mean lengths. Without --requests, {name} is played."
    if trace.doubt:
        yield trace.doubt
    yield from trace.warnings
    if trace.skipped:
        rows = ", ".join(f"{count:,} {reason}" for reason, count in trace.skipped.items())
        yield f"Rows that were skipped: {rows}."
    if refused := int(np.isinf(played.latency).sum()):
        limit = "--max-length" if service.workload.max_length else "the model or its cache"
        yield f"Requests refused as too long for {limit}: {refused:,}."
    if served.prefixes:
        start = "warm" if served.prefixes.earlier else "empty"
        yield f"Each rank's prefix cache starts {start}, and evicts the least recently used."
    elif served.cached is not None and reuse_of(service.workload):
        yield "These requests have no prefix block ids, so the planned hit rate is assumed."
    elif trace.cached is not None:
        yield "The log's cached tokens count as hits, if the engine's router is prefix-aware."
    if any(pool.spare_replicas for pool in pools):
        yield "The spare replicas are down, as many as the lost machines could hold."
    if confidence := service.targets.confidence:
        yield f"Steps are as slow as the plan's {confidence:.0%} confidence allows for."
    yield "Steps take the times that the plan predicts, so they share its error."


POISSON = "Poisson arrivals"


def poisson(service: ServiceSummary, rate: float, count: int, seed: int) -> Trace:
    """Prompts and replies are drawn independently, from the service's distributions if any."""
    random, workload = np.random.default_rng(seed), service.workload
    traffic = service.traffic or Traffic()
    arrival = np.cumsum(random.exponential(1 / rate, count))
    images = workload.image_tokens
    input = images + _drawn(traffic.input, workload.input - images, count, random)
    output = _drawn(traffic.output, workload.output, count, random)
    trace = Trace(POISSON, arrival - arrival[0], input, output)
    return within(trace, workload.longest, workload.role)


def _drawn(
    lengths: Distribution | None, mean: int, count: int, random: np.random.Generator
) -> IntArray:
    if lengths is None:
        return np.full(count, mean)
    zs = np.linspace(-6, 6, 1201)
    drawn = np.interp(random.standard_normal(count), zs, [lengths.at(z) for z in zs.tolist()])
    return np.rint(drawn).astype(np.int64)
