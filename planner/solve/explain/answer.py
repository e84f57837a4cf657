"""The cheapest plan or the reason that there is none, with its assumptions and inputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from planner.engines.launching.memory import settings_of
from planner.physics.layouts import Layouts
from planner.physics.operators import Timing
from planner.solve.constraints import in_force
from planner.solve.cpsat import OutOfTimeError
from planner.solve.evaluate.costing import empty_plan
from planner.solve.explain.alternatives import (
    beside_even_odds,
    more_evidence,
    scarce_types,
    with_alternatives,
)
from planner.solve.explain.assumptions import assumptions, rests_on
from planner.solve.explain.diagnosis import diagnose, diagnose_fleet
from planner.solve.explain.relaxing import ALL_LAYOUTS, allowances
from planner.solve.limits import SLACK
from planner.solve.presolve.service import NoLayoutError
from planner.solve.searches import maximized, rounded_down, with_target
from planner.solve.solver import Solver
from planner.spec.base import FrozenDict, Progress
from planner.spec.choices import Aim
from planner.spec.plan import Inputs, Plan
from planner.spec.pool import Pool
from planner.spec.question import Question
from planner.spec.support import has_table

Export = Callable[[str], None]
"""Takes the model that was solved, as MPS."""


def cheapest_plan(
    questions: Sequence[Question],
    timing: Timing,
    progress: Progress | None = None,
    export: Export | None = None,
) -> Plan:
    return answer(Solver(questions, timing, progress), export)


def maximized_plan(
    question: Question, aim: Aim, timing: Timing, export: Export | None = None
) -> Plan:
    """The cheapest plan for the most users or people, or the highest rate or speed, if any."""
    try:
        most = maximized(question, aim, timing)[1]
    except OutOfTimeError:
        return empty_plan([question], "unknown")
    except NoLayoutError:
        # No replica may be small enough. The diagnosis then says how many GPUs one takes.
        most = None
    if not most:
        plan = cheapest_plan(
            [question if aim == "speed" else with_target(question, aim, None)], timing
        )
        return plan.model_copy(update={"services": (question.service,)})
    plan = cheapest_plan([with_target(question, aim, most)], timing, export=export)
    if aim == "rate":
        most = rounded_down(most / question.service.peak)
    return plan.model_copy(update={f"max_{aim}": most}) if plan.pools else plan


def answer(solver: Solver, export: Export | None = None) -> Plan:
    try:
        plan = best_evidence_of_ties(solver, solver.answer())
    except OutOfTimeError:
        return finished(solver, empty_plan(solver.questions, "unknown"))
    if export and plan:
        export(solver.mps())
    return explained(solver, plan)


def best_evidence_of_ties(solver: Solver, plan: Plan | None) -> Plan | None:
    """Of plans with one bill, GPU count and arrangement, the one with the best evidence."""
    with suppress(OutOfTimeError):
        while plan and plan.status == "optimal" and (only := more_evidence(solver, plan)):
            surer = solver.plan(only=only)
            if surer is None or surer.status != "optimal" or surer.cost > plan.cost * SLACK:
                break
            if (surer.gpus, surer.is_split) != (plan.gpus, plan.is_split):
                break
            plan = solver.answer(only)
    return plan


def explained(solver: Solver, plan: Plan | None) -> Plan:
    if plan is None:
        try:
            plan = diagnose_fleet(solver) if solver.is_fleet else diagnose(solver)
            allowed = allowances(solver.questions, solver.timing)
            plan = plan.model_copy(update={"allowances": allowed})
            if ALL_LAYOUTS in allowed:
                is_tested = all(question.layouts == "tested" for question in solver.questions)
                space = "tested layouts" if is_tested else "the layouts searched"
                plan = plan.model_copy(update={"reason": f"among {space}, {plan.reason}"})
        except OutOfTimeError:
            reason = "time ran out before the cause was found. Raise --time-limit."
            cause = {"reason": reason, "conflict": in_force(solver.limits)}
            plan = plan or empty_plan(solver.questions, "infeasible").model_copy(update=cause)
    if plan.status == "optimal":
        plan = plan.model_copy(update={"scarce": scarce_types(solver, plan)})
        plan = with_alternatives(solver, plan)
    if solver.question.service.targets.confidence and not solver.is_fleet:
        plan = beside_even_odds(solver, plan)
    return finished(solver, plan)


def finished(solver: Solver, plan: Plan, **changes: object) -> Plan:
    """With its assumptions, and the inputs that let it be evaluated again."""
    questions, timing = solver.questions, solver.timing
    shown = [plan, plan.next_best, plan.smallest, plan.one_pool, plan.split_pools, *plan.ladder]
    pools = [pool for costed in shown if costed for pool in costed.pools]
    used = {pool.gpu for pool in plan.pools}
    models = tuple(dict.fromkeys(question.model for question in questions))
    places = {question.service.name: models.index(question.model) for question in questions}
    inputs = Inputs(
        models=models,
        service_models=places if len({model.name for model in models}) < len(models) else {},
        gpus=tuple(offer.gpu for offer in solver.question.offers if offer.gpu.name in used),
        calibration=timing.uncertainty.calibration,
        from_kernel_tables=timing.is_measured,
    )
    fields: dict[str, object] = {
        "assumptions": assumptions(questions, timing, pools),
        "inputs": inputs,
    }
    fields["context_limits"] = FrozenDict(_context_limits(inputs, plan.pools))
    return plan.model_copy(
        update={**fields, "rests_on": rests_on(questions, plan.pools), **changes}
    )


def _context_limits(inputs: Inputs, pools: Sequence[Pool]) -> dict[str, int]:
    launched = [pool for pool in pools if has_table(pool.engine)]
    layouts = [Layouts.of(inputs.model_of(p), [inputs.gpu_of(p)], [p]) for p in launched]
    settings = zip(launched, settings_of(launched, layouts), strict=True)
    return {pool.service: launch.context for pool, launch in settings}
