"""One given deployment, by the exact equations."""

from dataclasses import replace

from planner.engines.memory import budget_of
from planner.physics.arrays import one
from planner.physics.budget import Budget, CacheLoad
from planner.physics.cache import token_bytes
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.prefix_cache import serve_cached
from planner.physics.serving import Requests, tokens_per_gpu
from planner.physics.uncertainty import RANGE, Quantity
from planner.spec.deployment import Deployment, Memory, Range, Replica
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu
from planner.spec.model import Model
from planner.spec.units import GIB, MILLISECOND
from planner.spec.workload import Workload

_NOISE = 1e-12


def estimate(
    model: Model,
    gpu: Gpu,
    deployment: Deployment,
    workload: Workload,
    timing: Timing,
    *,
    accepted: float = 1.0,
    balanced: bool = False,
    transfers_kv: bool = False,
    memory_fraction: float | None = None,
) -> Replica:
    """Every figure, whether or not the deployment fits or its engine would start it."""
    layouts = Layouts.of(model, [gpu], [deployment])
    requests = replace(
        Requests.on(layouts, workload),
        accepted=accepted,
        balanced=balanced,
        transfers_kv=transfers_kv,
    )
    operators, load = timing(layouts), CacheLoad.of(workload, deployment.cache_split)
    budget = budget_of(layouts, load, memory_fraction)
    serving, hits = serve_cached(operators, requests, workload, budget, float(deployment.batch))
    if operators.gaps:
        raise InputError(f"this lies outside the tables: {operators.gaps[0]}.", option="kernels")
    memory = _memory(layouts, deployment.batch, workload.context, budget)
    tpot, ttft, cycle = one(serving.tpot), one(serving.ttft), one(serving.cycle)
    size = int(layouts.size[0])
    rate = deployment.dp * deployment.batch / cycle
    throughput = one(tokens_per_gpu(layouts, requests, deployment.batch, cycle))
    uncertainty = timing.uncertainty
    support = uncertainty.support(layouts)
    causes = uncertainty.causes(layouts, workload.input, workload.output, timing.is_measured)

    def around(value: float, quantity: Quantity) -> Range:
        width = uncertainty.width(causes)
        low, high = (value * one(uncertainty.factor(layouts, width, quantity, p)) for p in RANGE)
        return low, high

    ranges = {"tokens_per_s_per_gpu": around(throughput, "throughput")}
    if tpot:
        fast, slow = around(tpot, "tpot")
        ranges |= {
            "speed": (1 / slow, 1 / fast),
            "tpot_ms": (fast / MILLISECOND, slow / MILLISECOND),
        }
    if ttft:
        ranges["ttft_ms"] = around(ttft / MILLISECOND, "ttft")
    return Replica(
        **dict(deployment) | {"chunk_tokens": int(layouts.step_tokens(deployment.role)[0])},
        model=model.name,
        model_title=model.title,
        gpu_title=gpu.title,
        gpus_per_replica=size,
        workload=workload,
        accepted=accepted,
        fits=deployment.batch <= memory.max_batch,
        speed=1 / tpot if tpot else None,
        tpot_ms=tpot / MILLISECOND or None,
        ttft_ms=ttft / MILLISECOND or None,
        prefill_ms=one(serving.prefill) / MILLISECOND,
        prefix_hit=one(hits.found),
        host_hit=one(hits.on_host),
        tokens_per_s_per_gpu=throughput,
        requests_per_s_per_replica=rate,
        memory=memory,
        ranges=ranges,
        evidence=support.evidence,
        evidence_runs=support.runs,
        evidence_period=support.period,
        unmeasured=tuple(cause for cause, applies in causes.items() if applies[0]),
        remarks=tuple(operators.remarks),
        time_ms={
            name: one(t) / MILLISECOND for name, t in serving.shares.items() if one(t) > _NOISE
        },
        link_load={
            "scale_up": one(serving.traffic.scale_up) / cycle,
            "network": one(serving.traffic.network) / cycle,
        },
    )


def _memory(layouts: Layouts, batch: int, context: float, budget: Budget) -> Memory:
    total, weights, room = one(budget.total), one(budget.weights), one(budget.room_at(batch))
    usable = max(room, 0)
    return Memory(
        total_gib=total / GIB,
        used_gib=one(budget.used_at(batch)) / GIB,
        weights_gib=weights / GIB,
        overhead_gib=(total - weights - room) / GIB,
        kv_gib=one(budget.cache_at(batch)) / GIB,
        kv_room_gib=usable / GIB,
        kv_bytes_per_token=one(token_bytes(layouts, context)),
        kv_tokens=int(usable / one(budget.sequence_bytes) * one(budget.tokens)),
        max_batch=int(one(budget.largest_batch())),
        loading_gib=one(budget.loading) / GIB,
    )
