"""The independent check: a pool re-evaluated by the exact equations, apart from the solver."""

from planner import engines
from planner.physics.arrays import one
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.queueing import waiting_time
from planner.physics.uncertainty import Margins
from planner.solve.confidence import margins_for
from planner.solve.estimate import estimate
from planner.solve.limits import Limits
from planner.spec.choices import Constraint
from planner.spec.deployment import Deployment
from planner.spec.plan import Assured, Pool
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

    def waiting_ms(margin: Margins) -> float:
        if not (rate and replica.ttft_ms):
            return 0.0
        queue = replicas * deployment.dp, deployment.batch, deployment.pp
        cycle = deployment.dp * deployment.batch / replica.requests_per_s_per_replica
        times = replica.prefill_ms * MILLISECOND * margin.ttft, cycle * margin.cycle
        return one(waiting_time(rate, *queue, *times)) / MILLISECOND

    waiting, margin = waiting_ms(Margins()), margins_for(question, layouts, timing)
    with_waiting: dict[str, object] = {}
    if replica.ttft_ms:
        low, high = replica.ranges["ttft_ms"]
        longer = 1 + waiting / replica.ttft_ms
        ranges = replica.ranges | {"ttft_ms": (low * longer, high * longer)}
        with_waiting = {"ttft_ms": replica.ttft_ms + waiting, "ranges": ranges}
    return Pool(
        **dict(replica) | with_waiting,
        service=question.service.name,
        replicas=replicas,
        gpus=replicas * replica.gpus_per_replica,
        price=offer.price,
        waiting_ms=waiting,
        assured=Assured(
            tpot_ms=replica.tpot_ms and replica.tpot_ms * one(margin.tpot),
            ttft_ms=replica.ttft_ms and replica.ttft_ms * one(margin.ttft) + waiting_ms(margin),
            requests_per_s_per_replica=replica.requests_per_s_per_replica / one(margin.cycle),
        ),
    )


def broken(pool: Pool, limits: Limits) -> tuple[Constraint, ...]:
    """The constraints that the pool breaks."""
    capacity = pool.replicas * pool.assured.requests_per_s_per_replica * (1 - limits.headroom)
    seats = pool.replicas * pool.dp * pool.batch
    breaks: dict[Constraint, bool] = {
        "memory": limits.memory and _over(pool.memory.used_gib, pool.memory.total_gib),
        "speed": _over((pool.assured.tpot_ms or 0) * MILLISECOND, limits.tpot),
        "first_token": _over((pool.assured.ttft_ms or 0) * MILLISECOND, limits.ttft),
        "bandwidth": _over(max(pool.link_load.values()), limits.link_load),
        "demand": _over(limits.rate or 0, capacity) or (limits.users or 0) > seats,
        "stock": pool.gpus > limits.most_gpus(pool.gpu),
        "budget": _over(pool.gpus * (pool.price or 0), limits.budget),
    }
    return tuple(name for name, is_broken in breaks.items() if is_broken)


def _over(value: float, limit: float | None) -> bool:
    return limit is not None and value > limit * _SLACK
