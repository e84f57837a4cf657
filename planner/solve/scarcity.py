"""What more GPUs would save, of each type that has run out."""

from contextlib import suppress

from planner.solve.cpsat import OutOfTimeError
from planner.solve.solver import Solver
from planner.spec.plan import Plan, Scarcity


def scarce_types(solver: Solver, plan: Plan) -> tuple[Scarcity, ...]:
    """Each is a plan made again. A type has run out if less than a node of it is left."""
    if plan.objective != "cost_per_hour" or plan.cost_per_hour is None:
        return ()
    limits, found = solver.limits, []

    def saving(gpu: str, more: int) -> tuple[float, bool]:
        stock = {**limits.stock, gpu: limits.stock[gpu] + more}
        cost, proven = solver.with_more_stock(stock, plan.cost)
        return max(round(plan.cost - cost, 8), 0), proven

    with suppress(OutOfTimeError):
        for gpu in (offer.gpu for offer in solver.question.offers):
            paid = sum(own.gpus * own.count for own in plan.rentals if own.gpu == gpu.name)
            if gpu.name not in limits.stock or limits.stock[gpu.name] - paid >= gpu.gpus_per_node:
                continue
            by_node, proven = saving(gpu.name, gpu.gpus_per_node)
            by_one, sure = saving(gpu.name, 1) if by_node or not proven else (0.0, True)
            found.append(
                Scarcity(
                    gpu=gpu.name,
                    gpu_title=gpu.title,
                    one_more_saves=by_one,
                    node_gpus=gpu.gpus_per_node,
                    node_more_saves=max(by_node, by_one),
                    proven=proven and sure,
                )
            )
    return tuple(found)
