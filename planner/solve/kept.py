"""A deployment that is already fixed, under a question that may have changed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.physics.reuse import reuse_of
from planner.solve import check
from planner.solve.candidates import Candidates
from planner.solve.columns import NO_COLUMNS, Columns, joined, sized
from planner.solve.constraints import excess, keeps, without
from planner.solve.costing import costed
from planner.solve.limits import Limits
from planner.solve.space import MAX_BATCH
from planner.spec.choices import Constraint
from planner.spec.deployment import Deployment
from planner.spec.plan import Plan, Pool, rate_of_users
from planner.spec.question import Question

_SLOTS_A_STEP = 8


def kept_plan(
    question: Question, kept: Sequence[Pool], timing: Timing
) -> tuple[Plan, tuple[Constraint, ...]]:
    """The figures of one service's pools, and the constraints that they break.

    A batch is a cap: under a lighter demand it is a smaller one, if that keeps the targets.
    """
    limits, decoders = Limits.of(question), NO_COLUMNS
    pools: list[Pool] = []
    # Decode comes first: it sets the rate of users' prompts, and the time that is left for them.
    for pool in sorted(kept, key=lambda pool: pool.role == "prefill"):
        own, rate, deployment = question.of_pool(pool.role), limits.rate, pool.deployment
        sizing = check.Sizing(pool.replicas - pool.spare_replicas, pool.spare_replicas, pool.share)
        if limits.users and pool.role == "prefill":
            rate = rate_of_users(limits.users, pools)
        if limits.has_demand:
            points = _batches(own, pool, pool.at_limit.batch, timing, rate or 0)
            points = sized(points, sizing.replicas / sizing.share)
            beside = decoders if pool.role == "prefill" else NO_COLUMNS
            # Where only the headroom is missing, the batch still keeps the other targets.
            fitting = (
                points.compress(keeps(each, points) & (excess(each, points, beside) <= 0))
                for each in (limits, replace(limits, headroom=0))
            )
            points = next((own for own in fitting if len(own)), points[:0])
            point = points[:1] if limits.users and own.is_phase else points[-1:]
            decoders = joined(decoders, point) if pool.role == "decode" else decoders
            batch = int(point["first"].max(initial=0)) or pool.batch
            deployment = deployment.model_copy(update={"batch": batch})
        pools.append(check.evaluate(own, deployment, sizing, rate, timing))
    pools.sort(key=lambda pool: pool.role != "prefill")
    plan = costed([question], check.joined(pools), dict(limits.stock), "feasible")
    return plan, check.broken_by_plan(plan, {question.service.name: limits})


def widest(question: Question, pool: Pool, limits: Limits, timing: Timing) -> Deployment:
    """The pool's settings at the largest batch that keeps the limits of a single replica."""
    own = question.of_pool(pool.role)
    points = _batches(own, pool, MAX_BATCH, timing, 0, past_a_step=pool.role == "prefill")
    points = points.compress(keeps(without(limits, "demand"), points))
    if reuse_of(own.service.workload) and pool.role == "both" and len(points):
        # A batch that evicts so many prefixes that it serves less would feed its own queue.
        points = points[: (points["first"] / points["cycle"]).argmax() + 1]
    batch = points["first"].max(initial=pool.batch)
    return pool.deployment.model_copy(update={"batch": int(batch)})


def _batches(
    question: Question,
    pool: Pool,
    most: int,
    timing: Timing,
    rate: float,
    *,
    past_a_step: bool = False,
) -> Columns:
    """The pool's layout, timed at each batch up to `most` that fits. The search stops at the
    prompts that fill one step, but a prefill pool needs more slots to fill it with short ones."""
    layouts = Layouts.of(question.model, [offer.gpu for offer in question.offers], [pool])
    candidates = Candidates(question, layouts, timing, pool.cache_split)
    searched = candidates.batch_limit[0] * (_SLOTS_A_STEP if past_a_step else 1)
    batches = np.arange(1, min(most, searched, candidates.batch_that_fits[0]) + 1)
    return candidates.at(np.zeros_like(batches), batches, rate)
