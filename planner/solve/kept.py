"""A deployment that is already fixed, under a question that may have changed."""

import numpy as np

from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.solve import check
from planner.solve.bounds import Bounds
from planner.solve.candidates import Candidates, spans_of
from planner.solve.costing import costed
from planner.solve.limits import Limits
from planner.spec.choices import Constraint
from planner.spec.deployment import Deployment
from planner.spec.plan import Plan, Pool
from planner.spec.question import Question


def kept_plan(
    question: Question, kept: Pool, timing: Timing
) -> tuple[Plan, tuple[Constraint, ...]]:
    """The pool's figures and the constraints that it breaks.

    Its batch is a cap: under a lighter demand it runs at a smaller one, if that keeps the targets.
    """
    limits = Limits.of(question)
    deployment = Deployment(**{name: getattr(kept, name) for name in Deployment.model_fields})
    if limits.has_demand:
        layouts = Layouts.of(question.model, [offer.gpu for offer in question.offers], [deployment])
        candidates = Candidates(question, layouts, timing)
        batches = np.arange(
            1, min(kept.batch, candidates.batch_limit[0], candidates.batch_that_fits[0]) + 1
        )
        points = candidates.timed(spans_of(np.zeros_like(batches), batches, batches))
        bounds = Bounds(candidates, limits, points, batches)
        works = bounds.possible(points["cycle"]) & (bounds.replicas <= kept.replicas)
        if works.any():
            deployment = deployment.model_copy(update={"batch": int(batches[works].max())})
    pool = check.evaluate(question, deployment, kept.replicas, limits.rate, timing)
    return costed(question, pool, "feasible"), check.broken(pool, limits)
