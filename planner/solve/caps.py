"""What each pool of a plan is launched with: the cap on its batch, and its context limit."""

from collections.abc import Sequence

from planner.engines.launching.memory import settings_of
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.solve.kept import widest
from planner.solve.limits import Limits
from planner.spec.plan import Plan, Pool
from planner.spec.question import Question
from planner.spec.support import has_table


def with_batch_limits(questions: Sequence[Question], plan: Plan, timing: Timing) -> Plan:
    """At the plan's own batch, a burst would queue although the SLOs leave room for it."""
    asked = {question.service.name: question for question in questions}

    def capped(pool: Pool) -> Pool:
        question = asked[pool.service]
        cap = pool.batch_limit or widest(question, pool, Limits.of(question), timing).batch
        return pool.model_copy(update={"batch_limit": cap})

    return plan.model_copy(update={"pools": tuple(map(capped, plan.pools))})


def with_context_limits(questions: Sequence[Question], plan: Plan) -> Plan:
    asked = {question.service.name: question for question in questions}
    pools = [pool for pool in plan.pools if has_table(pool.engine)]
    layouts = [
        Layouts.of(asked[pool.service].model, [asked[pool.service].offer_of(pool).gpu], [pool])
        for pool in pools
    ]
    settings = zip(pools, settings_of(pools, layouts), strict=True)
    limits = {pool.service: own.context for pool, own in settings}
    limited = (p.model_copy(update={"context_limit": limits.get(p.service)}) for p in plan.pools)
    return plan.model_copy(update={"pools": tuple(limited)})
