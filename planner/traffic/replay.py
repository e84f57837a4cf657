"""A service's pools under a trace, under random arrivals at their rate, or under their users."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from planner.physics.operators import Timing
from planner.solve.costing import capacity
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.plan import Costed, Pool, Replay, ServiceSummary
from planner.spec.replay import Timeline
from planner.traffic.cluster import Played, play
from planner.traffic.judging import judged
from planner.traffic.server import Server
from planner.traffic.synthetic import poisson
from planner.traffic.trace import Trace

_SAMPLES = 600
# Random arrivals last for this many lives of a request, so that the empty start counts for little.
_LIVES = 20
_FEWEST, _MOST = 4000, 50_000


def server_of(pool: Pool, model: Model, gpus: Sequence[Gpu], timing: Timing) -> Server:
    """A plan made with a confidence is played at the slow edge that it was sized for."""
    slowdown = pool.requests_per_s_per_replica / pool.assured.requests_per_s_per_replica
    if pool.tpot_ms and pool.assured.tpot_ms:
        slowdown = pool.assured.tpot_ms / pool.tpot_ms
    gpu = next(gpu for gpu in gpus if gpu.name == pool.gpu)
    return Server.of(pool, model, gpu, timing, slowdown)


def random_requests(
    service: ServiceSummary, pools: Sequence[Pool], seed: int, count: int | None = None
) -> Trace:
    """At the service's rate. Its users start evenly over the life of one request."""
    targets = service.targets
    life = max(p.dp * p.batch / p.requests_per_s_per_replica for p in pools)
    rate = targets.rate or capacity(pools) * (1 - targets.headroom)
    rate = targets.users / life if targets.users else rate
    count = count or int(np.clip(rate * life * _LIVES, _FEWEST, max(_MOST, 3 * rate * life)))
    trace = poisson(service, rate, count, seed)
    return replace(trace, name="users", arrival=np.arange(count) / rate) if targets.users else trace


def with_prefixes(trace: Trace, service: ServiceSummary) -> Trace:
    """A trace that does not know its cached prefixes gets the service's share."""
    if trace.cached is not None or not service.workload.prefix_hit:
        return trace
    return replace(trace, cached=(trace.input * service.workload.prefix_hit).astype(np.int64))


def replay(
    service: ServiceSummary,
    deployment: Costed,
    servers: Sequence[Server],
    trace: Trace,
    percentile: float,
    *,
    clients: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Replay:
    pools = deployment.pools
    working = [pool.replicas - pool.spare_replicas for pool in pools]
    played = play(
        list(zip(servers, working, strict=True)),
        with_prefixes(trace, service),
        clients=clients,
        sample_every=trace.duration / _SAMPLES,
        progress=progress,
    )
    duration = float(played.arrival.max())
    return Replay(
        **dict(judged(played, service.targets, percentile)),
        service=service,
        deployment=deployment,
        source=trace.name,
        duration_s=duration,
        rate=(len(trace) - 1) / duration,
        timeline=_timeline(played),
        assumptions=tuple(_assumptions(service, pools, trace, played)),
    )


def _timeline(played: Played) -> Timeline:
    seconds, waiting, running, kv_use = zip(*played.samples, strict=True)
    edges = np.array([0, *seconds])
    arrivals = np.histogram(played.arrival, edges)[0] / np.diff(edges)
    return Timeline(
        seconds=seconds,
        arrivals_per_s=tuple(arrivals.tolist()),
        waiting=waiting,
        running=running,
        kv_use=kv_use,
    )


def _assumptions(
    service: ServiceSummary, pools: Sequence[Pool], trace: Trace, played: Played
) -> Iterator[str]:
    if trace.skipped:
        rows = ", ".join(f"{count:,} {reason}" for reason, count in trace.skipped.items())
        yield f"Rows that were skipped: {rows}."
    if refused := int(np.isinf(played.latency).sum()):
        yield f"{refused:,} requests are too long for the cache or the model, and were refused."
    if trace.cached is not None:
        yield "Every prefix that the trace repeats is found in the cache, which is the best case."
    if any(pool.spare_replicas for pool in pools):
        yield "The spare replicas are down."
    if confidence := service.targets.confidence:
        yield f"Steps are as slow as the plan's {confidence:.0%} confidence allows for."
    yield "Each request goes to the least busy replica."
    yield "Steps take the times that the plan predicts, so they share its error."
