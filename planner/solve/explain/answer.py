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
    scarce_types,
    with_alternatives,
    with_better_evidence,
)
from planner.solve.explain.assumptions import assumptions, rests_on
from planner.solve.explain.diagnosis import diagnose, diagnose_fleet
from planner.solve.explain.relaxing import ALL_LAYOUTS, allowances, nearest, rounded_down
from planner.solve.limits import SLACK
from planner.solve.searches import aimed, maximized
from planner.solve.solver import Solver
from planner.solve.widening import searched
from planner.spec.base import FrozenDict, Progress
from planner.spec.choices import Aim
from planner.spec.errors import InputError
from planner.spec.plan import Inputs, Plan, Pool
from planner.spec.question import Question
from planner.spec.scenario import MAX_RATE, MIN_RATE
from planner.spec.support import has_table

Export = Callable[[str], None]
"""Takes the model that was solved, as MPS."""


def cheapest_plan(
    questions: Sequence[Question],
    timing: Timing,
    progress: Progress | None = None,
    export: Export | None = None,
) -> Plan:
    try:
        solver, plan = searched(questions, timing, _cheapest, progress)
    except OutOfTimeError:
        return empty_plan(questions, "unknown")
    if export and plan:
        export(solver.mps())
    return explained(solver, plan)


def largest_plan(question: Question, timing: Timing, export: Export | None = None) -> Plan:
    """The cheapest plan at the highest rate, to three digits, that has any."""

    def highest(solver: Solver) -> float | None:
        return nearest(solver.has_plan, solver.limits, "demand")

    try:
        solver, rate = searched([question.with_targets(rate=MAX_RATE)], timing, highest)
    except OutOfTimeError:
        return empty_plan([question], "unknown")
    solver.ask([solver.question.with_targets(rate=rate or MIN_RATE)])
    changes = (
        {"max_rate": rounded_down(rate / question.service.peak)}
        if rate
        else {"services": (question.service,)}
    )
    plan = answer(solver)
    if export and plan.pools:
        export(solver.mps())
    return plan.model_copy(update=changes)


def best_plan(question: Question, aim: Aim, timing: Timing, export: Export | None = None) -> Plan:
    """The cheapest plan for the most users, or at the highest speed, that has any."""
    try:
        _, most = maximized(question, aim, timing)
    except OutOfTimeError:
        return empty_plan([question], "unknown")
    except InputError:
        # No replica may be small enough. The diagnosis then says how many GPUs one takes.
        most = None
    if not most:
        plan = cheapest_plan([question if aim == "speed" else aimed(question, aim, None)], timing)
        return plan.model_copy(update={"services": (question.service,)})
    plan = cheapest_plan([aimed(question, aim, most)], timing, export=export)
    return plan.model_copy(update={f"max_{aim}": most}) if plan.pools else plan


def _cheapest(solver: Solver) -> Plan | None:
    """Of plans with one bill, GPU count and arrangement, the one with the best evidence."""
    plan = solver.plan(explain=True)
    with suppress(OutOfTimeError):
        while plan and plan.status == "optimal" and not solver.is_fleet:
            surer = with_better_evidence(solver, plan, explain=True)
            if surer is None or surer.status != "optimal" or surer.cost > plan.cost * SLACK:
                break
            if (surer.gpus, surer.is_split) != (plan.gpus, plan.is_split):
                break
            plan = surer
    return plan


def answer(solver: Solver) -> Plan:
    try:
        return explained(solver, _cheapest(solver))
    except OutOfTimeError:
        return finished(solver, solver.empty_plan("unknown"))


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
            plan = plan or solver.empty_plan("infeasible").model_copy(update=cause)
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
    said: dict[str, object] = {
        "assumptions": assumptions(questions, timing, pools),
        "inputs": inputs,
    }
    said["context_limits"] = FrozenDict(_context_limits(inputs, plan.pools))
    return plan.model_copy(update={**said, "rests_on": rests_on(questions, plan.pools), **changes})


def _context_limits(inputs: Inputs, pools: Sequence[Pool]) -> dict[str, int]:
    launched = [pool for pool in pools if has_table(pool.engine)]
    layouts = [Layouts.of(inputs.model_of(p), [inputs.gpu_of(p)], [p]) for p in launched]
    settings = zip(launched, settings_of(launched, layouts), strict=True)
    return {pool.service: own.context for pool, own in settings}
