"""What more GPUs would save, of each type that has run out."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from planner.solve.cpsat import OutOfTimeError
from planner.solve.solver import Solver
from planner.spec.gpu import Gpu
from planner.spec.plan import Plan, Scarcity


def scarce_types(solver: Solver, plan: Plan) -> tuple[Scarcity, ...]:
    """A type has run out if less than a node of it is left."""
    if plan.objective != "cost_per_hour" or plan.cost_per_hour is None:
        return ()

    def has_run_out(gpu: Gpu) -> bool:
        paid = sum(own.gpus * own.count for own in plan.rentals if own.gpu == gpu.name)
        return solver.limits.stock.get(gpu.name, float("inf")) - paid < gpu.gpus_per_node

    gpus = [offer.gpu for offer in solver.question.offers if has_run_out(offer.gpu)]
    if not solver.is_fleet:
        return tuple(_scarcity(solver, plan, gpu) for gpu in gpus)
    # A fleet's columns are fixed, so these solves share nothing that changes.
    with ThreadPoolExecutor(2) as threads:
        return tuple(threads.map(partial(_scarcity, solver, plan), gpus))


def _scarcity(solver: Solver, plan: Plan, gpu: Gpu) -> Scarcity:
    def saving(more: int) -> tuple[float, bool]:
        stock = solver.limits.stock
        try:
            cost, proven = solver.with_more_stock(
                {**stock, gpu.name: stock[gpu.name] + more}, plan.cost
            )
        except OutOfTimeError:
            return 0.0, False
        return max(round(plan.cost - cost, 8), 0), proven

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
