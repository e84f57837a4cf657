"""The one GPU type that serves every case of a grid for the least extra cost."""

import math
from collections.abc import Mapping, Sequence

from planner.features.whatif.answer import OneGpu, Outcome, Value
from planner.features.whatif.cases import Cases
from planner.features.whatif.grid import in_solving_order
from planner.solve.cpsat import OutOfTimeError


def one_gpu(cases: Cases, values: Mapping[str, Sequence[Value]]) -> OneGpu | None:
    """None unless a number is varied and the cases' plans differ in their GPU types."""
    varies_number = any(not isinstance(value, str) for each in values.values() for value in each)
    planned = [case for case in map(cases, in_solving_order(cases, values)) if case.pools]
    used = {frozenset(pool.gpu for pool in case.pools) for case in planned}
    if not varies_number or "gpu" in values or len(used) < 2:
        return None
    offers = cases.inputs.question(planned[0].values)[0].offers
    titles = {offer.gpu.name: offer.gpu.title for offer in offers}
    winners = [gpu for gpu in titles if any(gpu in gpus for gpus in used)]
    try:
        # A type that wins somewhere is likely the best, and soon rules out most of the others.
        worst = _worst_extras(cases, planned, winners, math.inf)
        bound = min((extra for extra, _ in worst.values()), default=math.inf)
        worst |= _worst_extras(cases, planned, [g for g in titles if g not in winners], bound)
    except OutOfTimeError:
        return None
    if not worst:
        return OneGpu()
    gpu = min(worst, key=lambda gpu: worst[gpu][0])
    extra, case = worst[gpu]
    return OneGpu(
        gpu=gpu,
        gpu_title=titles[gpu],
        extra_cost=extra if extra < math.inf else None,
        worst_case=case.values,
    )


def _worst_extras(
    cases: Cases, planned: Sequence[Outcome], gpus: Sequence[str], most: float
) -> dict[str, tuple[float, Outcome]]:
    """The types that serve every case for at most `most` extra, each with its worst case."""
    worst = dict.fromkeys(gpus, (0.0, planned[0]))
    for case in planned:
        if not worst:
            break
        for gpu, extra in cases.extra_costs(case.values, list(worst)).items():
            if extra is None or extra > most:
                del worst[gpu]
            elif extra > worst[gpu][0]:
                worst[gpu] = extra, case
    return worst
