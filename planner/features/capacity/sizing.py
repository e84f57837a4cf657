"""The figures of one row, from the searches that `plan` makes."""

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
from planner.spec import wording
from planner.spec.choices import Constraint
from planner.spec.errors import InputError, listed
from planner.spec.pool import Pool
from planner.spec.question import Question
from planner.spec.units import GIB, MIB

_SLOS: tuple[Constraint, ...] = ("speed", "first_token", "bandwidth")


def figures(question: Question, timing: Timing) -> dict[str, Any]:
    try:
        return _figures(question, timing)
    except OutOfTimeError:
        return {"status": "unknown", "reason": "time ran out. Raise --time-limit."}
    except InputError as error:
        cause = error.why if isinstance(error, NoLayoutError) else error.cause
        # With --tp, --dp, --ep or --pp given, those may be at fault rather than the engine.
        return {"status": "refused" if question.pins else "no_engine", "reason": cause}


def _figures(question: Question, timing: Timing) -> dict[str, Any]:
    default = None
    # An error here may only be that no tested layout is small enough.
    with suppress(InputError):
        if _weight_bytes(question) <= _memory_bytes(question):
            default, users = maximized(question, "users", timing)
            if users:
                return _served(default, question, users)
    widest = Solver(
        [at_minimum_target(question, "users").model_copy(update={"layouts": "all"})], timing
    )
    if widest.has_plan():
        return {"status": "only_untested", "fits": True, "reason": f"needs {ALL_LAYOUTS}"}
    return _why_not(default if default and _fits(default) else widest)


def _served(solver: Solver, question: Question, users: float) -> dict[str, Any]:
    # A confidence has other margins where requests queue, so a rate needs its own solver.
    if question.service.targets.confidence:
        _, rate = maximized(question, "rate", solver.timing)
    else:
        rate = highest(solver, "rate")
    solver = solver.for_question(with_target(solver.question, "users", users))
    plan = solver.plan()
    assert plan is not None
    tested = highest(solver, "users", Only(tested=True)) if plan.untested else users
    return {
        "status": "serves",
        "fits": True,
        "users": users,
        "rate": rate or 0.0,
        "layout": " + ".join(map(_layout, plan.pools)),
        "disaggregated": plan.is_split,
        "gpus": plan.gpus,
        "engine": plan.lead.engine,
        "kv_dtype": plan.lead.kv_dtype,
        "speed": plan.speed,
        "ttft_ms": plan.ttft_ms,
        "untested": bool(plan.untested),
        "tested_users": tested or 0,
    }


def _layout(pool: Pool) -> str:
    return f"{pool.replicas} × {pool.ways}" if pool.replicas > 1 else pool.ways


def _weight_bytes(question: Question) -> float:
    model = question.model
    return checkpoint_bytes(model, question.weight_dtypes[0]) + encoder_bytes(model)


def _memory_bytes(question: Question) -> float:
    return question.offers[0].gpu.memory_mib * MIB * (question.service.targets.max_gpus or 0)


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
        reason = "leaves no room for spares"
    else:
        reason = f"misses {listed(map(wording.name_of, missed)) if missed else 'the SLOs'}"
    return {"status": "misses_target", "fits": True, "reason": reason}
