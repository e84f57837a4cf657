"""What binds a plan, the plans that come next, and what more GPUs would save."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from planner.solve.constraints import SHARED, in_force, without
from planner.solve.cpsat import OutOfTimeError
from planner.solve.explain.ladder import ladder
from planner.solve.explain.other_options import plan_with, with_other_options
from planner.solve.limits import SLACK, TOLERANCE, Only
from planner.solve.no_demand import NEGLIGIBLE, fewest_gpus, lowest_bill
from planner.solve.solver import Solver
from planner.solve.space import MAX_REPLICA_GPUS
from planner.spec.choices import EVIDENCE, Constraint
from planner.spec.errors import InputError
from planner.spec.gpu import Gpu
from planner.spec.invocation import flags_for
from planner.spec.plan import SLOW_FIRST_TOKEN_MS, Alternative, Plan, Scarcity
from planner.spec.pool import Costed
from planner.spec.units import MILLISECOND

_UNNOTICED = 0.001
_TRIED: tuple[Constraint, ...] = ("speed", "first_token", "demand", *SHARED)


def with_alternatives(solver: Solver, best: Plan) -> Plan:
    """As many of them as the time limit leaves room for."""
    changes: dict[str, object] = {}
    limits = solver.limits
    with suppress(OutOfTimeError):
        if best.objective == "cost_per_million_tokens" and (found := lowest_bill(solver, limits)):
            lowest = solver.checked(found, limits)
            changes["ladder"] = ladder(solver, lowest, best)
            changes["cheapest_to_rent"] = alternative(lowest, best)
        changes["binds"] = _binds(solver, best)
        if solver.question.layouts == "all" and not solver.question.was_widened:
            changes["tested"] = _tested(solver, best)
        for name, other, flags in () if solver.is_fleet else _others(solver, best):
            changes[name] = other and alternative(other, best, flags)
    return best.model_copy(update=changes)


def beside_even_odds(solver: Solver, plan: Plan) -> Plan:
    service = solver.question.with_targets(confidence=None).service
    if (even := plan_with(solver, service=service)) is None:
        return plan
    if plan.pools:
        return plan.model_copy(update={"without_confidence": alternative(even, plan)})
    figures = {name: getattr(even, name) for name in Costed.model_fields}
    reason = f"at this confidence, {plan.reason}"
    return plan.model_copy(update={"without_confidence": Alternative(**figures), "reason": reason})


def _others(solver: Solver, best: Plan) -> Iterator[tuple[str, Plan | None, str | None]]:
    """Each alternative's key, its plan, and the flags that ask for it."""
    question, limits = solver.question, solver.limits
    if not (limits.ttft or limits.requests) and (best.ttft_ms or 0) > SLOW_FIRST_TOKEN_MS:
        seconds = SLOW_FIRST_TOKEN_MS * MILLISECOND
        yield "quicker", solver.plan(replace(limits, ttft=seconds)), flags_for(ttft=f"{seconds:g}s")
    if best.is_split and "both" in question.arrangements:
        aggregated = _restricted(solver, best, Only(split=False))
        widened = aggregated or plan_with(solver, arrangements=("both",))
        yield "one_pool", widened, flags_for(role="both")
    elif len(solver.services[0].phases) == 3:
        yield "split_pools", _restricted(solver, best, Only(split=True)), flags_for(role="split")
    yield "next_best", _restricted(solver, best, solver.other_gpus([best.lead.gpu])), None
    if (only := more_evidence(solver, best)) and (surer := solver.plan(only=only)):
        yield "with_better_evidence", surer, _gpu_and_engine_flags(solver, surer)
    if any(pool.kv_dtype != "bf16" for pool in best.pools):
        yield (
            "with_16_bit_kv",
            _restricted(solver, best, Only(kv_dtype="bf16")),
            flags_for(kv="bf16"),
        )
    if best.objective == "cost_per_million_tokens":
        yield "cheapest_per_token", _cheapest_per_token(solver), flags_for(within="0")
        smallest = fewest_gpus(solver, limits)
        yield "smallest", smallest and solver.checked(smallest, limits), None
        if best.is_split and not question.within:
            yield "compact", _compact(solver, best), None
    yield from with_other_options(solver, best)


def _restricted(solver: Solver, best: Plan, only: Only) -> Plan | None:
    """With no demand a higher bill can buy a slightly cheaper token. That makes no runner-up, so
    such a plan is held to the chosen one's bill."""
    plan = solver.plan(only=only)
    if plan and plan.cost * SLACK < best.cost:
        budget = best.gpus if best.cost_per_hour is None else best.cost_per_hour
        plan = solver.plan(replace(solver.limits, budget=budget), only)
    return plan if plan and plan.cost * SLACK >= best.cost else None


def _gpu_and_engine_flags(solver: Solver, plan: Plan) -> str:
    """--gpu is left out where the question names no other, since it may name a file."""
    gpus = dict.fromkeys(pool.gpu for pool in plan.pools)
    engine = ",".join(dict.fromkeys(pool.engine for pool in plan.pools))
    if {offer.gpu.name for offer in solver.question.offers} == set(gpus):
        return flags_for(engine=engine)
    return flags_for(gpu=",".join(gpus), engine=engine)


def more_evidence(solver: Solver, plan: Plan) -> Only | None:
    """The layouts with better evidence than the plan's, if there can be any. An unmeasured build
    has no correction, so it may have won only by being unknown."""
    weakest = max(EVIDENCE.index(pool.evidence or "none") for pool in plan.pools)
    if weakest == 0 or solver.is_fleet or "model" in plan.lead.unmeasured:
        return None
    return Only(evidence=EVIDENCE[weakest - 1])


def _tested(solver: Solver, best: Plan) -> Alternative | None:
    """The plan that the default search gives, if that does not have to widen."""
    if not best.untested:
        return alternative(best, best, "--layouts tested")
    with suppress(InputError):
        narrow = [q.model_copy(update={"layouts": "tested"}) for q in solver.questions]
        plan = Solver(narrow, solver.timing).plan()
        if plan and plan.layouts == "tested":
            return alternative(plan, best, "--layouts tested")
    return None


def _cheapest_per_token(solver: Solver) -> Plan | None:
    """Matching two pools' rates to the last digit takes every GPU that is allowed."""
    plan = solver.plan(within=0)
    is_huge = plan and (plan.gpus or 0) > MAX_REPLICA_GPUS
    return solver.plan(within=_UNNOTICED) if is_huge else plan


def _compact(solver: Solver, best: Plan) -> Plan | None:
    """Matching two pools' rates exactly can take hundreds of GPUs for the last percent."""
    found, gpus = None, best.gpus or 0
    while gpus > 2:
        other = solver.plan(replace(solver.limits, max_gpus=gpus // 2), Only(split=True))
        if other is None or other.cost > best.cost * (1 + NEGLIGIBLE):
            break
        found, gpus = other, other.gpus or 0
    return found


def alternative(other: Plan, best: Plan, flags: str | None = None) -> Alternative:
    figures = {name: getattr(other, name) for name in Costed.model_fields}
    figures["flags"] = flags
    if not best.cost:
        return Alternative(**figures)
    low, high = best.ranges["gpu_hours_per_million_tokens"]
    ratio = other.cost / best.cost
    within = low <= ratio * (best.gpu_hours_per_million_tokens or 0) <= high
    return Alternative(**figures, extra_cost=ratio - 1, within_error=within)


def _binds(solver: Solver, best: Plan) -> tuple[Constraint, ...]:
    """What caps the plan's batch, and each limit without which there is a cheaper plan."""
    limits = solver.limits
    binds = {*best.binds, "demand"} if limits.has_demand else {*best.binds}
    if any(scarce.node_more_saves for scarce in best.scarce):
        binds.add("stock")
    cost = best.cost if best.objective == "cost_per_hour" else solver.cost(limits)
    for name in _TRIED:
        # A budget caps the cost itself, so with a demand it cannot make the plan more expensive.
        hopeless = name == "budget" and best.objective == "cost_per_hour"
        is_open = name in in_force(limits) and name not in binds and not hopeless
        if is_open and solver.cost(without(limits, name)) < cost * (1 - TOLERANCE):
            binds.add(name)
    return tuple(name for name in in_force(limits) if name in binds)


def scarce_types(solver: Solver, plan: Plan) -> tuple[Scarcity, ...]:
    """A type has run out if less than a node of it is left."""
    if plan.objective != "cost_per_hour" or plan.cost_per_hour is None:
        return ()

    def has_run_out(gpu: Gpu) -> bool:
        paid = sum(r.gpus * r.count for r in plan.rentals if r.gpu == gpu.name)
        return solver.limits.stock.get(gpu.name, float("inf")) - paid < gpu.gpus_per_node

    gpus = [offer.gpu for offer in solver.question.offers if has_run_out(offer.gpu)]
    if not solver.is_fleet:
        return tuple(_scarcity(solver, plan, gpu) for gpu in gpus)
    # A fleet's columns are fixed, so these solves share nothing that changes.
    with ThreadPoolExecutor(2) as threads:
        return tuple(threads.map(partial(_scarcity, solver, plan), gpus))


def _scarcity(solver: Solver, plan: Plan, gpu: Gpu) -> Scarcity:
    def saving(more: int) -> tuple[float, bool]:
        """The dollars an hour that so many more GPUs save, and whether that is proven."""
        stock = solver.limits.stock
        limits = replace(solver.limits, stock={**stock, gpu.name: stock[gpu.name] + more})
        try:
            if solver.is_fleet:
                found = solver.short_search(limits, below=plan.cost, ties=False)
            else:
                found = solver.optimum(limits)
        except OutOfTimeError:
            return 0.0, False
        return (max(round(plan.cost - found.cost, 8), 0), found.proven) if found else (0.0, True)

    by_node, proven = saving(gpu.gpus_per_node)
    by_one, sure = saving(1) if by_node or not proven else (0.0, True)
    return Scarcity(
        gpu=gpu.name,
        gpu_title=gpu.title,
        one_more_saves=by_one,
        node_gpus=gpu.gpus_per_node,
        node_more_saves=max(by_node, by_one),
        proven=proven and sure,
    )
