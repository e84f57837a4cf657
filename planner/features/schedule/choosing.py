"""The cheapest layouts and reservations for a day, by exact enumeration.

No pool needs fewer replicas at a higher rate, so a limit that holds at the peak holds all day.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.features.schedule.reserving import Tariff, reserved_within
from planner.features.schedule.sizing import Sized
from planner.physics.arrays import IntArray
from planner.solve.columns import is_disaggregated, joined
from planner.solve.constraints import caps
from planner.solve.limits import SLACK, Limits
from planner.solve.presolve.pairing import pairs
from planner.spec.question import Offer
from planner.spec.scenario import HOURS

_DIGITS = 7


class Design(NamedTuple):
    """One aggregated pool, or prefill and then decode; and the GPUs reserved of each type."""

    pools: tuple[Sized, ...]
    reserved: dict[int, int]


def cheapest(
    layouts: Sequence[Sized], offers: Sequence[Offer], tariffs: Sequence[Tariff], limits: Limits
) -> Design | None:
    """Ties go to aggregated serving, then to fewer GPUs at the peak, then to smaller replicas."""
    # A last row of zeros stands for the second pool of a design that has one.
    hourly = [(each.replicas + limits.spares * (each.replicas > 0)) * each.size for each in layouts]
    used = np.array([*hourly, np.zeros(HOURS, dtype=np.int64)])
    types = np.array([*(layout.gpu for layout in layouts), -1])
    sizes = np.array([*(layout.size for layout in layouts), 0])
    members = _members(layouts)

    def in_use(rows: IntArray, gpu: int) -> IntArray:
        return np.asarray((used[rows] * (types[rows] == gpu)[..., None]).sum(axis=-2))

    floor, least_bill = np.zeros((2, len(members)))
    peaks = np.zeros((len(members), len(offers)))
    for index, tariff in enumerate(tariffs):
        rows = np.flatnonzero((types[members] == index).any(axis=1))
        of_type = in_use(members[rows], index)
        floor[rows] += tariff.bills(of_type, tariff.best_reserved(of_type)).sum(axis=1)
        least_bill[rows] += tariff.bills(of_type, tariff.most_reserved(of_type)).max(axis=1)
        peaks[rows, index] = of_type.max(axis=1)
    peak, keeps = peaks.sum(axis=1), np.ones(len(members), dtype=bool)
    for name, cap in caps(limits, offers):
        # With reservations, the bill is not that of the offers' prices.
        keeps &= (least_bill if name == "budget" else peaks @ cap.per_gpu) <= cap.limit * SLACK

    # `floor` is a design's cost unless the budget forces more to be reserved.
    floor, is_split = floor.round(_DIGITS), members[:, 1] < len(layouts)
    # With no fabric, prefill and decode must share a machine.
    reach = np.array([math.inf if o.gpu.nic_gb_s else o.gpu.island for o in offers])
    keeps &= ~is_split | (peak <= reach[types[members[:, 0]]])
    order = np.lexsort((sizes[members].sum(axis=1), peak, is_split, floor))
    best, least = None, math.inf
    for row in order[keeps[order]]:
        if floor[row] >= least:
            break
        pools = tuple(layouts[i] for i in members[row] if i < len(layouts))
        uses = {pool.gpu: in_use(members[row], pool.gpu) for pool in pools}
        counts = reserved_within([tariffs[gpu] for gpu in uses], [*uses.values()], limits.budget)
        if counts is None:
            continue
        reserved = dict(zip(uses, counts, strict=True))
        cost = sum(tariffs[gpu].bills(uses[gpu], n).sum() for gpu, n in reserved.items())
        if round(cost, _DIGITS) < least:
            best, least = Design(pools, reserved), round(cost, _DIGITS)
    return best


def _members(layouts: Sequence[Sized]) -> IntArray:
    """Each design as two indices into `layouts`. An aggregated one has `len(layouts)` second."""
    pools = joined(*(layout.pools[:1] for layout in layouts))
    pools["pair_key"] = [layout.kind for layout in layouts]
    alone = np.flatnonzero(~is_disaggregated(pools))
    singles = np.column_stack([alone, np.full_like(alone, len(layouts))])
    return np.concatenate([singles, np.column_stack(pairs(pools, Limits()))])
