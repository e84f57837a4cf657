"""The cheapest plan, with what binds it and the plans that come next."""

from planner.physics.operators import Timing
from planner.solve.assumptions import assumptions
from planner.solve.diagnosis import diagnose
from planner.solve.limits import TOLERANCE
from planner.solve.pool import OutOfTimeError
from planner.solve.solver import Solver
from planner.spec.choices import Constraint
from planner.spec.plan import Alternative, Costed, Inputs, Plan
from planner.spec.question import Question

_TRIED: tuple[Constraint, ...] = ("speed", "first_token", "stock", "budget")


def cheapest_plan(question: Question, timing: Timing) -> Plan:
    solver = Solver(question, timing)
    try:
        best = solver.plan(explain=True)
        plan = diagnose(solver) if best is None else _with_alternatives(solver, best)
        if question.service.targets.confidence:
            plan = _beside_even_odds(plan, Solver(_at_even_odds(question), timing).plan())
    except OutOfTimeError:
        plan = solver.empty_plan("unknown")
    shown = [plan, plan.next_best, plan.smallest]
    pools = [pool for costed in shown if costed for pool in costed.pools]
    inputs = Inputs(
        models=(question.model,),
        gpus=tuple(o.gpu for o in question.offers if o.gpu.name in {p.gpu for p in plan.pools}),
        calibration=timing.uncertainty.calibration,
        from_kernel_tables=timing.is_measured,
    )
    return plan.model_copy(
        update={"assumptions": assumptions(question, timing, pools), "inputs": inputs}
    )


def _with_alternatives(solver: Solver, best: Plan) -> Plan:
    (pool,) = best.pools
    others = {"next_best": solver.plan(among=~solver.on_gpu(pool.gpu))}
    if not solver.limits.has_demand:
        others["smallest"] = solver.plan(goals=("gpus", "cost_per_hour", "cost_per_token"))
    if pool.kv_dtype != "bf16":
        others["with_16_bit_kv"] = solver.plan(among=solver.layouts.has("kv_dtype", "bf16"))
    return best.model_copy(
        update={name: _alternative(other, best) for name, other in others.items() if other}
        | {"binds": _binds(solver, best)}
    )


def _alternative(other: Plan, best: Plan) -> Alternative:
    figures = {name: getattr(other, name) for name in Costed.model_fields}
    low, high = best.ranges["gpu_hours_per_million_tokens"]
    ratio = other.cost / best.cost
    within = low <= ratio * (best.gpu_hours_per_million_tokens or 0) <= high
    return Alternative(**figures, extra_cost=ratio - 1, within_error=within)


def _beside_even_odds(plan: Plan, even: Plan | None) -> Plan:
    if even is None:
        return plan
    if plan.pools:
        return plan.model_copy(update={"without_confidence": _alternative(even, plan)})
    figures = {name: getattr(even, name) for name in Costed.model_fields}
    reason = f"at this confidence, {plan.reason}"
    return plan.model_copy(update={"without_confidence": Alternative(**figures), "reason": reason})


def _at_even_odds(question: Question) -> Question:
    targets = question.service.targets.model_copy(update={"confidence": None})
    service = question.service.model_copy(update={"targets": targets})
    return question.model_copy(update={"service": service})


def _binds(solver: Solver, best: Plan) -> tuple[Constraint, ...]:
    """What caps the plan's batch, and each limit without which there is a cheaper plan."""
    limits = solver.limits
    binds = {*best.binds, "demand"} if limits.has_demand else {*best.binds}
    for name in _TRIED:
        if name in limits.in_force and name not in binds:
            free = solver.plan(limits.without([name]), goals=solver.cheapest[:1])
            if free and free.cost < best.cost * (1 - TOLERANCE):
                binds.add(name)
    return tuple(name for name in limits.in_force if name in binds)
