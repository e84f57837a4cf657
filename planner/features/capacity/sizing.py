"""The figures of one row, from the searches that `plan` makes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from planner.physics.operators import Timing
from planner.physics.weights import checkpoint_bytes, encoder_bytes
from planner.report.words import figure
from planner.solve.constraints import in_force, without
from planner.solve.cpsat import OutOfTimeError
from planner.solve.explain.relaxing import ALL_LAYOUTS
from planner.solve.limits import Limits, Only
from planner.solve.presolve.service import NoLayoutError
from planner.solve.searches import at_minimum_target, highest, maximized, with_target
from planner.solve.solver import Solver
from planner.solve.space import MAX_REPLICA_GPUS
from planner.spec import wording
from planner.spec.choices import Aim, Constraint
from planner.spec.errors import InputError, listed
from planner.spec.plan import Plan
from planner.spec.pool import Pool
from planner.spec.question import Question
from planner.spec.units import GIB, MIB

_SLOS: tuple[Constraint, ...] = ("speed", "first_token", "bandwidth")

Figures = Callable[[Question, Timing], dict[str, Any]]


def or_reason(find: Figures, question: Question, timing: Timing) -> dict[str, Any]:
    """One model's error is its row's reason, so that the other models still get rows."""
    try:
        return find(question, timing)
    except OutOfTimeError:
        return {"status": "unknown", "reason": "time ran out. Raise --time-limit."}
    except InputError as error:
        cause = error.why if isinstance(error, NoLayoutError) else error.cause
        # With --tp, --dp, --ep or --pp given, those may be at fault rather than the engine.
        return {"status": "refused" if question.pins else "no_engine", "reason": cause}


def figures(question: Question, timing: Timing) -> dict[str, Any]:
    default = None
    # An error here may only be that no tested layout is small enough.
    with suppress(InputError):
        if _weight_bytes(question) <= _memory_bytes(question):
            default, users = maximized(question, "users", timing)
            if users:
                return most_served(default, question, users)
    return why_none(at_minimum_target(question, "users"), timing, default)


def why_none(question: Question, timing: Timing, tried: Solver | None = None) -> dict[str, Any]:
    """For a question with no plan. `tried` is its solver, if it has layouts."""
    widest = Solver([question.model_copy(update={"layouts": "all"})], timing)
    if widest.has_plan():
        return {"status": "only_untested", "fits": True, "reason": f"needs {ALL_LAYOUTS}"}
    return _why_not(tried if tried and _fits(tried) else widest)


def most_served(solver: Solver, question: Question, users: float) -> dict[str, Any]:
    """`solver` found the `users`. The layout is for those, or for the most people if any were
    asked for."""
    # A confidence has other margins where requests queue, so a rate needs its own solver.
    if question.service.targets.confidence:
        _, rate = maximized(question, "rate", solver.timing)
    else:
        rate = highest(solver, "rate")
    found = {"status": "serves", "fits": True, "users": users, "rate": rate or 0.0}
    plan, found["tested_users"] = _at_most(solver, "users", users)
    if question.service.targets.people:
        solver, people = maximized(question, "people", solver.timing)
        found["people"] = people or 0
        if people:
            plan, found["tested_people"] = _at_most(solver, "people", people)
    return found | layout_figures(plan)


def _at_most(solver: Solver, aim: Aim, most: float) -> tuple[Plan, float]:
    """The plan for so many, and the most that tested layouts serve."""
    solver = solver.for_question(with_target(solver.question, aim, most))
    plan = solver.plan()
    assert plan is not None
    return plan, (highest(solver, aim, Only(tested=True)) or 0) if plan.untested else most


def layout_figures(plan: Plan) -> dict[str, Any]:
    return {
        "layout": " + ".join(map(_layout, plan.pools)),
        "disaggregated": plan.is_split,
        "gpus": plan.gpus,
        "engine": plan.lead.engine,
        "kv_dtype": plan.lead.kv_dtype,
        "speed": plan.speed,
        "ttft_ms": plan.ttft_ms,
        "untested": bool(plan.untested),
    }


def _layout(pool: Pool) -> str:
    return f"{pool.replicas} × {pool.ways}" if pool.replicas > 1 else pool.ways


def _weight_bytes(question: Question) -> float:
    model = question.model
    return checkpoint_bytes(model, question.weight_dtypes[0]) + encoder_bytes(model)


def _memory_bytes(question: Question) -> float:
    largest = max(offer.gpu.memory_mib for offer in question.offers)
    return largest * MIB * (question.service.targets.max_gpus or MAX_REPLICA_GPUS)


def _fits(solver: Solver) -> bool:
    return solver.has_plan(Limits(max_gpus=solver.limits.max_gpus))


def _why_not(solver: Solver) -> dict[str, Any]:
    limits, question = solver.limits, solver.question
    if not _fits(solver):
        size, held = _weight_bytes(question), _memory_bytes(question)
        reason = f"{size / GIB:,.0f} GiB " + ("of weights" if size > held else "and overhead")
        return {"status": "does_not_fit", "reason": reason}
    targets = [name for name in _SLOS if name in in_force(limits)]
    missed = [name for name in targets if solver.has_plan(without(limits, name))]
    if "speed" in missed and (speed := highest(solver, "speed")):
        reason = f"reaches only {figure(speed)} tok/s"
    elif limits.spares and solver.has_plan(replace(limits, spares=0)):
        reason = "has no machine to spare"
    elif not missed and solver.has_plan(without(limits, "demand")):
        reason = "needs more GPUs"
    else:
        reason = f"misses {listed(map(wording.name_of, missed)) if missed else 'the SLOs'}"
    return {"status": "misses_target", "fits": True, "reason": reason}
