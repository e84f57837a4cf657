"""A ScaledObject for each pool of a schedule: cron triggers for its hours, and one for its load."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from planner.engines.launching.parts import FIRST_PORT
from planner.features.launch.manifests.pods import SHARED_MEMORY, resource
from planner.features.launch.manifests.stack import Document, PoolContainers, Stack
from planner.features.launch.week import DAY_MINUTES, HOUR_MINUTES, Floor
from planner.report import words
from planner.spec.days import DAYS
from planner.spec.units import HOURS_A_MONTH, MILLISECOND

_SYNC_SECONDS = 15
# The labels that tell a server's series apart. Its TP and PP ranks repeat the same requests.
_DISTINCT = "__name__, pod, engine, dp_rank"


def annotations(stack: Stack, pool: PoolContainers) -> dict[str, str]:
    """For the pods of a pool that scales."""
    # Otherwise the cluster autoscaler moves no pod with an emptyDir, and so empties no node.
    volumes = ",".join([SHARED_MEMORY["name"], *pool.packaging.caches])
    movable = {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": volumes}
    if not stack.prometheus:
        return movable
    page = {"scrape": "true", "port": str(FIRST_PORT), "path": pool.packaging.metrics.path}
    return movable | {f"prometheus.io/{key}": value for key, value in page.items()}


def scaler(stack: Stack, pool: PoolContainers, workload: Document) -> Document:
    floor = pool.floor
    assert floor is not None
    assert stack.schedule is not None
    at_once = {"type": "Pods", "value": floor.most, "periodSeconds": _SYNC_SECONDS}
    # By default a rise only doubles at each step, and a fall comes five minutes late.
    behavior = {"scaleUp": {"policies": [at_once]}, "scaleDown": {"stabilizationWindowSeconds": 0}}
    spec = {
        "scaleTargetRef": {key: workload[key] for key in ("apiVersion", "kind")}
        | {"name": pool.name},
        "minReplicaCount": floor.least,
        "maxReplicaCount": floor.most,
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
    }
    if not floor.least:
        spec |= {"pollingInterval": _SYNC_SECONDS, "cooldownPeriod": 0}
    triggers = list(_cron_triggers(floor, stack.schedule.timezone or "UTC"))
    if stack.prometheus:
        # While any one trigger fails, the autoscaler would never scale down.
        spec["fallback"] = {"failureThreshold": 3, "replicas": floor.least}
        triggers.append(_load_trigger(stack, pool))
    spec["triggers"] = triggers
    return resource("keda.sh/v1alpha1", "ScaledObject", pool.name, stack, spec=spec)


def _cron_triggers(floor: Floor, timezone: str) -> Iterator[Document]:
    """Windows that repeat on days in a row share a trigger."""
    days = defaultdict(list)
    for start, end, replicas in sorted(floor.windows()):
        (first, opens), (last, closes) = divmod(start, DAY_MINUTES), divmod(end, DAY_MINUTES)
        days[replicas, opens, closes, (last - first) % DAYS].append((first, last))
    for (replicas, opens, closes, _), pairs in sorted(days.items()):
        # A range of days cannot pass Saturday.
        runs = groupby(enumerate(pairs), key=lambda at: (at[1][0] - at[0], at[1][1] - at[0]))
        for run in [pairs] if len(pairs) == DAYS else [[p for _, p in run] for _, run in runs]:
            firsts, lasts = zip(*run, strict=True)
            window = {"start": _cron(opens, firsts), "end": _cron(closes, lasts)}
            wish = {"timezone": timezone, **window, "desiredReplicas": str(replicas)}
            yield {"type": "cron", "metadata": wish}


def _cron(minute: int, days: tuple[int, ...]) -> str:
    span = "*" if len(days) == DAYS else "-".join(map(str, dict.fromkeys([days[0], days[-1]])))
    return f"{minute % HOUR_MINUTES} {minute // HOUR_MINUTES} * * {span}"


def _load_trigger(stack: Stack, pool: PoolContainers) -> Document:
    """Replicas for the requests that run or wait. The queue alone would not do: it empties once
    there are enough replicas, and they would be taken away again."""
    metrics = pool.packaging.metrics
    gauges = [*metrics.requests, *(metrics.of_decode if pool.server.pool.role == "decode" else ())]
    namespace = f'namespace="{stack.namespace}", ' if stack.namespace else ""
    series = (
        f'__name__=~"{metrics.prefix}[:_]({"|".join(gauges)})", {namespace}'
        f'pod=~"{pool.name}-[a-z0-9]+(-[a-z0-9]+)?"'
    )
    # A minute's mean ignores a burst. Its highest of five keeps replicas through a lull.
    mean = f"avg_over_time(sum(max by ({_DISTINCT}) ({{{series}}}))[1m:15s])"
    query = {"query": f"max_over_time({mean}[5m:15s])", "threshold": str(_full_load(stack, pool))}
    metadata = {"serverAddress": stack.prometheus, **query}
    return {"type": "prometheus", "metricType": "AverageValue", "metadata": metadata}


def _full_load(stack: Stack, pool: PoolContainers) -> int:
    """The requests in a replica with a full batch and the planned queue. A prefill replica is late
    long before its batch is full, so it counts those that it serves within the TTFT."""
    assert stack.schedule is not None
    planned = pool.server.pool
    per_ms = planned.requests_per_s_per_replica * MILLISECOND
    if planned.role == "prefill":
        slo = stack.schedule.service.targets.ttft_ms or 0
        return max(math.ceil(per_ms * max(planned.ttft_ms or 0, slo)), 1)
    return planned.dp * pool.server.batch + math.ceil(per_ms * planned.waiting_ms)


def notes(stack: Stack) -> Iterator[tuple[str, str]]:
    if not (schedule := stack.schedule) or not schedule.peak:
        return
    for pool in stack.pools:
        if pool.floor:
            yield from ((pool.name, note) for note in _pool_notes(stack, pool, pool.floor))
    name, peak = stack.services[0].name, schedule.peak
    if not any(pool.floor for pool in stack.pools):
        return
    yield name, _needs(schedule.cost_per_month)
    if not stack.prometheus:
        yield name, "it scales by the clock alone."
    elif peak.cost_per_hour:
        most = words.dollars(peak.cost_per_hour * HOURS_A_MONTH)
        budget = peak.services[0].targets.budget
        over = ", which is over the budget" if budget and peak.cost_per_hour > budget else ""
        yield name, f"a surge that held maxReplicaCount all month would cost up to {most}{over}."


def _needs(cost_per_month: float | None) -> str:
    bill = f"{words.dollars(cost_per_month)} a month" if cost_per_month else "the schedule's"
    return (
        f"the cluster needs KEDA. The bill is {bill} only with a node autoscaler that packs pods "
        "and soon removes idle nodes."
    )


def _pool_notes(stack: Stack, pool: PoolContainers, floor: Floor) -> Iterator[str]:
    assert stack.schedule is not None
    yield (
        f"KEDA keeps {floor.least:,} to {floor.most:,} replicas, by the hour in "
        f"{stack.schedule.timezone}, and starts them {floor.lead_minutes} min early. It never "
        "exceeds the busiest hour's."
    )
    if extra := sum(floor.hourly) / sum(floor.planned) - 1:
        yield (
            "Kubernetes makes no change of 10% or less, so some hours keep the next higher count: "
            f"{words.percent(extra)} more replica-hours than the bill has."
        )
    if not floor.least:
        yield (
            "in hours with no demand it has no replicas, and requests fail. So that those hours "
            "rent no GPUs, any router or front door needs other nodes."
        )
    if stack.prometheus:
        yield (
            f"KEDA also keeps a replica for every {_full_load(stack, pool):,} requests that run or "
            f"wait. The Prometheus at {stack.prometheus} (set yours with --prometheus) must scrape "
            "these pods, and label them namespace and pod. If it does not, the hours still hold."
        )
