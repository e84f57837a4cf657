"""From a pool to a plan with its bill."""

from planner.spec.plan import Plan, Pool, Status, Targets
from planner.spec.question import Question
from planner.spec.units import HOUR, MILLION, MILLISECOND


def empty_plan(question: Question, status: Status) -> Plan:
    targets = question.service.targets
    return Plan(
        status=status,
        services=(question.service,),
        objective="cost_per_hour" if targets.rate or targets.users else "cost_per_million_tokens",
    )


def costed(question: Question, pool: Pool, status: Status) -> Plan:
    plan = empty_plan(question, status)
    gpu_hours = pool.gpus / (_tokens_per_second(pool, question.service.targets) * HOUR) * MILLION
    costs = {
        "cost_per_hour": pool.price and round(pool.price * pool.gpus, 10),
        "cost_per_million_tokens": pool.price and pool.price * gpu_hours,
        "gpu_hours_per_million_tokens": gpu_hours,
    }
    # A range is what the same work would cost were throughput at either end of its own.
    most, least = (pool.tokens_per_s_per_gpu / end for end in pool.ranges["tokens_per_s_per_gpu"])
    ranges = {
        name: (cost * least, cost * most)
        for name, cost in costs.items()
        if cost
        and name in ("cost_per_million_tokens", "gpu_hours_per_million_tokens", plan.objective)
    }
    tpot_ms = pool.assured.tpot_ms
    speed = tpot_ms and 1 / (tpot_ms * MILLISECOND)
    return plan.model_copy(
        update={**costs, "gpus": pool.gpus, "speed": speed, "ranges": ranges, "pools": (pool,)}
    )


def _tokens_per_second(pool: Pool, targets: Targets) -> float:
    """The tokens that are sold: those of the demand, or with none, of a full replica."""
    full = pool.tokens_per_s_per_gpu * pool.gpus
    if targets.rate:
        return full * targets.rate / (pool.replicas * pool.requests_per_s_per_replica)
    if targets.users:
        return full * targets.users / (pool.replicas * pool.dp * pool.batch)
    return full
