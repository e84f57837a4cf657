"""Why there is no plan: the constraints that conflict, and the nearest limits that give one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, combinations

import numpy as np

from planner.physics.jobs import conversation_time
from planner.physics.weights import checkpoint_bytes, encoder_bytes
from planner.solve.constraints import SHARED, in_force, option_for, without
from planner.solve.cpsat import OutOfTimeError
from planner.solve.evaluate.costing import empty_plan
from planner.solve.explain.relaxing import loosest, soon_finds_plan
from planner.solve.limits import Limits
from planner.solve.searches import nearest_feasible, rounded_down, rounded_up
from planner.solve.solver import Solver
from planner.spec import wording
from planner.spec.choices import Constraint
from planner.spec.errors import listed
from planner.spec.invocation import advice_to_type
from planner.spec.periods import SECONDS, hours_in
from planner.spec.plan import Plan, Relaxation
from planner.spec.service import ServiceSummary
from planner.spec.units import GIB, HOUR, MAX_GPUS, time_text, typed_time

Names = tuple[Constraint, ...]

# A combination keeps the resources as near to their limits as it can, and then the targets.
_RESOURCES_FIRST: Names = (*SHARED, "speed", "first_token", "demand", "bandwidth")
_MOST_DIAGNOSED = 10


def diagnose(solver: Solver, among: Solver | None = None) -> Plan:
    """Explain why there is no plan. For a fleet, `among` has the services that conflict."""
    limits, rivals = solver.limits, among or solver

    @cache
    def works_without(lifted: frozenset[Constraint]) -> bool:
        return rivals.has_plan(without(limits, *lifted))

    conflict = _minimal_conflict(in_force(limits), works_without)
    relaxations = tuple(_relaxation(solver, limits, name) for name in conflict if name != "memory")
    alone = all(relaxation.value is not None for relaxation in relaxations)
    return empty_plan(solver.questions, "infeasible").model_copy(
        update={
            "conflict": conflict,
            "reason": _reason(rivals, conflict),
            "relaxations": relaxations,
            "combined_relaxation": () if alone else _least_combination(solver),
        }
    )


def _minimal_conflict(
    names: Names, works_without: Callable[[frozenset[Constraint]], bool]
) -> Names:
    """Constraints that have no plan together, but have one if any of them is lifted.

    Those with memory come first: a model that does not fit is the first thing to know.
    """

    def works(kept: Names) -> bool:
        return works_without(frozenset(names) - set(kept))

    subsets = [s for size in range(1, len(names) + 1) for s in combinations(names, size)]
    conflicts: list[set[Constraint]] = []
    for subset in sorted(subsets, key=lambda subset: "memory" not in subset):
        if any(found < set(subset) for found in conflicts) or works(subset):
            continue
        if all(works(rest) for rest in combinations(subset, len(subset) - 1) if rest):
            return subset
        conflicts.append(set(subset))
    raise RuntimeError("a question with no plan has no conflict")


def _least_combination(solver: Solver) -> tuple[Relaxation, ...]:
    """The fewest limits that give a plan together, each moved no further than it must."""
    limits = solver.limits
    movable = [name for name in _RESOURCES_FIRST if name in in_force(limits)]
    subsets = (s for size in range(1, len(movable) + 1) for s in combinations(movable, size))
    moved = next((s for s in subsets if soon_finds_plan(solver, loosest(limits, s))), ())
    relaxations = []
    for done, name in enumerate(moved, start=1):
        relaxation = _relaxation(solver, loosest(limits, moved[done:]), name)
        relaxations.append(relaxation)
        by = option_for(limits, name)
        peak = solver.question.service.peak if by.name == "rate" else 1
        limits = by.set_to(relaxation.value * peak if relaxation.value else by.loosest)
    return tuple(relaxations)


def _relaxation(solver: Solver, limits: Limits, name: Constraint) -> Relaxation:
    by, value = (
        option_for(limits, name),
        nearest_feasible(partial(soon_finds_plan, solver), limits, name),
    )
    if value and by.name == "rate":
        value = rounded_down(value / solver.question.service.peak)
    option: str | None = by.name
    changes: dict[str, str] = {}
    if value and (name != "stock" or value > (limits.max_gpus or value)):
        changes[by.name] = _typed(value, by.unit)
    service = solver.question.service
    if value and (in_period := _in_period_asked(by.name, value, service)):
        changes = in_period
        (option,) = changes
    if value and by.name == "rate" and service.traffic and service.traffic.trace:
        scale = rounded_down(service.traffic.scale * value / (service.mean_rate or value))
        option, changes = None, {"scale": f"{scale:g}"}
    if value and name == "stock" and limits.stock:
        short = _short_types(solver, limits, by.set_to(value))
        if stocks := ",".join(f"{gpu}={value:.0f}" for gpu in short):
            option, changes["stock"] = None, stocks
    advice = advice_to_type(changes) if changes else None
    return Relaxation(constraint=name, value=value, unit=by.unit, option=option, advice=advice)


def _in_period_asked(option: str, value: float, service: ServiceSummary) -> dict[str, str]:
    """The option and its value as the user wrote theirs, rounded to the side that has a plan."""
    targets = service.targets
    if option == "budget" and (period := targets.budget_period) != "hour":
        return {option: f"{rounded_up(value * hours_in(period)):.15g}/{period}"}
    if option == "rate" and (written := targets.as_written):
        share = value * service.peak / written.rate
        count = rounded_down(share * written.per_second * SECONDS[written.period])
        return {written.option: f"{count:.15g}/{written.period}"}
    return {}


def _typed(value: float, unit: str) -> str:
    if unit == "h" and value < 1:
        # Rounded up to a tenth of a minute, so that it still gives the plan.
        return typed_time(math.ceil(round(value * HOUR / 6, 6)) * 6)
    return f"{value:.15g}{unit if unit in ('s', 'h', 'kW') else ''}"


def _short_types(solver: Solver, limits: Limits, raised: Limits) -> Iterator[str]:
    """Of the stocks that were raised, those that a plan cannot do without."""
    for gpu, stock in limits.stock.items():
        if raised.stock[gpu] > stock:
            back = replace(raised, stock={**raised.stock, gpu: stock})
            if soon_finds_plan(solver, back):
                raised = back
            else:
                yield gpu


def _reason(solver: Solver, conflict: Names) -> str:
    has_one_pool = not (solver.is_fleet or solver.services[0].phases[0].question.is_phase)
    is_memory = has_one_pool and {"memory"} <= set(conflict) <= {"memory", "stock", "budget"}
    if is_memory and (reason := _memory_reason(solver, conflict)):
        return reason
    limits, title = solver.limits, solver.question.model.title
    if solver.is_fleet:
        names = [question.service.name for question in solver.questions]
        title = f"{listed(names)} together" if len(names) > 1 else names[0]
    elif solver.question.pins:
        title += f" with {solver.question.pins}"
    targets = solver.question.service.targets
    wishes = [wording.goal(name, targets, has_stock=bool(limits.stock)) for name in conflict]
    if "memory" in conflict:
        wishes[conflict.index("memory")] += _with_max_length(solver)
    if conflict == ("demand",) and (limits.deadline or math.inf) <= limits.startup:
        return f"{title} takes {limits.startup:,.0f} s to start, which is past the --deadline."
    thinking = float(conversation_time(limits.conversation, 0.0))
    if conflict == ("demand",) and (limits.deadline or math.inf) <= limits.startup + thinking:
        return (
            f"start-up and one conversation's think times take "
            f"{time_text(limits.startup + thinking)}, which is past the --deadline."
        )
    unbounded = "demand" in conflict and not set(SHARED) & set(conflict)
    scope = f", on up to {MAX_GPUS:,} GPUs" if unbounded else ""
    has_fabric = any(offer.gpu.node_fabric for offer in solver.question.offers)
    if unbounded and solver.question.arrangements == ("split",) and not has_fabric:
        scope = ": with no fabric, prefill and decode must share one machine"
    if limits.is_closed and solver.question.mixes and "split" in solver.question.arrangements:
        scope += ", with prefill and decode each on one GPU type"
    return f"no deployment of {title} {listed(wishes)}{scope}."


def _with_max_length(solver: Solver) -> str:
    lengths = [n for q in solver.questions if (n := q.service.workload.max_length)]
    return f" with a request of {max(lengths):,} tokens (--max-length)" if lengths else ""


def _memory_reason(solver: Solver, conflict: Names) -> str | None:
    """Why the model does not fit. None if a replica fits, but spares or whole instances do not."""
    question, candidates = solver.question, solver.services[0].phases[0].candidates
    layouts, memory = candidates.layouts, candidates.memory
    limits = without(solver.limits, *set(in_force(solver.limits)) - set(conflict))
    weights = min(checkpoint_bytes(question.model, dtype) for dtype in question.weight_dtypes)
    weights += encoder_bytes(question.model)
    needs = f"{question.model.title} needs {weights / GIB:,.0f} GiB for weights"
    most = solver.problem(limits).gpus_allowed[layouts.gpu]
    has_room = (memory.used_at(1) <= memory.total) & (layouts.size <= most)
    if (has_room & memory.loads).any() or not (layouts.size <= most).any():
        return None
    row = int(np.argmax(memory.total * layouts.size * (layouts.size <= most)))
    count, gpu = layouts.size[row], layouts.gpus[layouts.gpu[row]]
    held = memory.total[row] * count
    reason = f"{needs}, and {count} × {gpu.title} {'hold' if count > 1 else 'holds'} "
    reason += f"{held / GIB:,.0f}"
    if has_room.any():
        reason += ": too little for the 16-bit weights that the engine loads before it quantises"
    elif held > weights:
        load = question.service.workload
        request = f"a request of {load.max_length or load.longest:,} tokens"
        request += " (--max-length)" if load.max_length else ""
        reason += f": too little for the engine's overhead and {request} too"
    if conflict == ("memory",):
        cause = "" if gpu.nic_gb_s else ", since no RDMA fabric is known to join its machines"
        cause = f" with {question.pins}" if question.pins else cause
        reason += f". That is the largest replica{cause}. Try another --gpu or smaller --weights"
    elif count + 1 <= most[row] < gpu.gpus_per_node:
        reason += ". Only replicas that tile a node are searched"
    return reason + "."


def diagnose_fleet(solver: Solver) -> Plan:
    everyone, free = range(len(solver.questions)), without(solver.limits, *SHARED)
    rivals = [i for i in everyone if not solver.for_services([i]).has_plan(free)]
    if rivals:
        plan = _alone(solver, rivals)
    else:
        rivals = _needed(solver, [], everyone)
        # The limits that make room for these services may not be enough for all of them.
        plan = diagnose(solver, among=solver.for_services(rivals))
    services = tuple(question.service for question in solver.questions)
    names = tuple(services[i].name for i in rivals)
    return plan.model_copy(update={"services": services, "conflicting_services": names})


def _alone(solver: Solver, hopeless: Sequence[int]) -> Plan:
    """Diagnose each service that has no plan even without the shared limits."""
    plans = [_without_shared(solver, service) for service in hopeless[:_MOST_DIAGNOSED]]
    reasons = (f'"{plan.services[0].name}" has none even alone: {plan.reason}' for plan in plans)
    changes: dict[str, object] = {"reason": " ".join(reasons)}
    if len(plans) > 1:
        remedies = [
            [r for r in p.relaxations if r.value][:1] or p.combined_relaxation for p in plans
        ]
        changes |= {"relaxations": (), "combined_relaxation": tuple(chain(*remedies))}
        changes["conflict"] = tuple(dict.fromkeys(name for p in plans for name in p.conflict))
    return plans[0].model_copy(update=changes)


def _without_shared(solver: Solver, service: int) -> Plan:
    alone = Solver([solver.questions[service]], solver.timing)
    plan = diagnose(alone.for_limits(without(alone.limits, *SHARED)))

    name = plan.services[0].name

    def as_key(change: Relaxation) -> Relaxation:
        if not change.advice or change.constraint == "bandwidth":
            return change
        value = f"{change.value:.15g}"
        if change.unit == "req/s" and change.value:
            in_period = _in_period_asked("rate", change.value, plan.services[0])
            value = next((f'"{text}"' for text in in_period.values()), value)
        advice = f'{change.option} = {value} in service "{name}"'
        return change.model_copy(update={"advice": advice, "option": None, "service": name})

    fields = ("relaxations", "combined_relaxation")
    return plan.model_copy(
        update={field: tuple(map(as_key, getattr(plan, field))) for field in fields}
    )


def _needed(solver: Solver, kept: list[int], tried: Sequence[int]) -> list[int]:
    """A least part of `tried` that has no plan beside `kept`, by halving (QuickXplain)."""
    if kept and _has_no_plan(solver, kept):
        return []
    if len(tried) == 1:
        return list(tried)
    first, second = list(tried[: len(tried) // 2]), list(tried[len(tried) // 2 :])
    of_second = _needed(solver, kept + first, second)
    return _needed(solver, kept + of_second, first) + of_second


def _has_no_plan(solver: Solver, services: list[int]) -> bool:
    try:
        return not solver.for_services(sorted(services)).has_plan(solver.limits)
    except OutOfTimeError:
        # The set is then larger than it need be, and still has no plan.
        return False
