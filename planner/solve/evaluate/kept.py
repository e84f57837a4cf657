"""How a deployment that is already chosen fares, if the traffic or the SLOs change."""

from collections.abc import Sequence
from dataclasses import replace

from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.people import People
from planner.solve import check
from planner.solve.columns import NO_COLUMNS, joined, sized, with_rates
from planner.solve.constraints import excess, satisfies
from planner.solve.evaluate.costing import costed
from planner.solve.limits import Limits
from planner.solve.presolve.candidates import Candidates
from planner.solve.presolve.phase import batch_cap
from planner.spec.choices import Constraint
from planner.spec.deployment import Deployment
from planner.spec.plan import Plan
from planner.spec.pool import Pool
from planner.spec.question import Question


def kept_plan(
    question: Question, kept: Sequence[Pool], timing: Timing
) -> tuple[Plan, tuple[Constraint, ...]]:
    """The figures of one service's pools, and the constraints that they break.

    A pool runs at its planned batch, or at the nearest up to its cap that meets the SLOs.
    """
    limits, decoders = Limits.of(question), NO_COLUMNS
    pools: list[Pool] = []
    # Decode comes first: it sets a closed demand's rate of prompts, and the time left for them.
    for pool in sorted(kept, key=lambda pool: pool.role == "prefill"):
        of_pool, deployment = question.of_pool(pool.role), pool.deployment
        sizing = check.Sizing(pool.replicas - pool.spare_replicas, pool.spare_replicas, pool.share)
        load = check.limits_on(pool.role, limits, pools).arrivals
        if limits.has_demand:
            points = _candidates(of_pool, pool, timing).launchable(0)[: pool.at_limit.batch]
            if isinstance(load, People):
                points = with_rates(limits, points)
            else:
                points["rate"] = load or 0
            points = sized(points, sizing.replicas / sizing.share)
            beside = decoders if pool.role == "prefill" else NO_COLUMNS
            # Where only the headroom is missing, the batch still meets the other SLOs.
            fitting = (
                points.compress(satisfies(each, points) & (excess(each, points, beside) <= 0))
                for each in (limits, replace(limits, headroom=0))
            )
            points = next((batches for batches in fitting if len(batches)), points[:0])
            planned = points.compress(points["first"] <= pool.batch)
            is_least = (limits.users and of_pool.is_phase) or not len(planned)
            point = points[:1] if is_least else planned[-1:]
            decoders = joined(decoders, point) if pool.role == "decode" else decoders
            batch = int(point["first"].max(initial=0)) or pool.batch
            deployment = deployment.model_copy(update={"batch": batch})
        figures = check.evaluate(of_pool, deployment, sizing, load, timing)
        pools.append(figures.model_copy(update={"batch_limit": pool.batch_limit}))
    pools.sort(key=lambda pool: pool.role != "prefill")
    plan = costed([question], check.joined(pools), dict(limits.stock), "feasible")
    return plan, check.broken_by_plan(plan, {question.service.name: limits})


def widest(question: Question, pool: Pool, limits: Limits, timing: Timing) -> Deployment:
    """The pool's settings at the largest batch that meets the SLOs and fits in memory."""
    of_pool = question.of_pool(pool.role)
    points = _candidates(of_pool, pool, timing).launchable(0)
    return pool.deployment.model_copy(
        update={"batch": batch_cap(points, of_pool, limits, pool.batch)}
    )


def _candidates(question: Question, pool: Pool, timing: Timing) -> Candidates:
    layouts = Layouts.of(question.model, [offer.gpu for offer in question.offers], [pool])
    return Candidates(question, layouts, timing, pool.cache_split)
