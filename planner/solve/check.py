"""The independent check: a pool re-evaluated by the exact equations, apart from the solver."""

from planner import engines
from planner.physics.arrays import one
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.queueing import waiting_time
from planner.physics.serving import Requests, serve
from planner.solve.estimate import estimate
from planner.solve.limits import Limits
from planner.spec.choices import Constraint
from planner.spec.deployment import Deployment
from planner.spec.plan import Pool
from planner.spec.question import Question
from planner.spec.units import MILLISECOND

_SLACK = 1 + 1e-6


def evaluate(
    question: Question, deployment: Deployment, replicas: int, rate: float | None, timing: Timing
) -> Pool:
    """The figures of `replicas` replicas that share `rate` requests a second."""
    offer = next(offer for offer in question.offers if offer.gpu.name == deployment.gpu)
    workload = question.service.workload
    layouts = Layouts.of(question.model, [offer.gpu], [deployment])
    if refusal := engines.first_refusal(layouts, workload.role):
        raise RuntimeError(f"the solver chose a layout that would not start: {refusal}")
    replica = estimate(question.model, offer.gpu, deployment, workload, timing)

    waiting_ms = 0.0
    if rate and replica.ttft_ms:
        serving = serve(timing(layouts), Requests.of(workload), float(deployment.batch))
        ranks, batch = replicas * deployment.dp, deployment.batch
        waiting = waiting_time(rate, ranks, batch, deployment.pp, serving.prefill, serving.cycle)
        waiting_ms = one(waiting) / MILLISECOND
    return Pool(
        **dict(replica) | {"ttft_ms": replica.ttft_ms and replica.ttft_ms + waiting_ms},
        service=question.service.name,
        replicas=replicas,
        gpus=replicas * replica.gpus_per_replica,
        price=offer.price,
        waiting_ms=waiting_ms,
    )


def broken(pool: Pool, limits: Limits) -> tuple[Constraint, ...]:
    """The constraints that the pool breaks."""
    capacity = pool.replicas * pool.requests_per_s_per_replica * (1 - limits.headroom)
    seats = pool.replicas * pool.dp * pool.batch
    breaks: dict[Constraint, bool] = {
        "memory": limits.memory and _over(pool.memory.used_gib, pool.memory.total_gib),
        "speed": _over((pool.tpot_ms or 0) * MILLISECOND, limits.tpot),
        "first_token": _over((pool.ttft_ms or 0) * MILLISECOND, limits.ttft),
        "bandwidth": _over(max(pool.link_load.values()), limits.link_load),
        "demand": _over(limits.rate or 0, capacity) or (limits.users or 0) > seats,
        "stock": pool.gpus > limits.most_gpus(pool.gpu),
        "budget": _over(pool.gpus * (pool.price or 0), limits.budget),
    }
    return tuple(name for name, is_broken in breaks.items() if is_broken)


def _over(value: float, limit: float | None) -> bool:
    return limit is not None and value > limit * _SLACK
