"""Pools on several GPU types that share a phase.

A pool's share of the traffic is continuous, so prefill and decode can divide the TTFT in endless
ways. That range is cut into intervals. Each interval becomes a column with the capacity of its slow
end and the time of its fast end. This is a relaxation: if its optimum meets the TTFT, it is exact.
"""

from collections.abc import Sequence

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray
from planner.solve.columns import (
    NO_COLUMNS,
    Columns,
    groups,
    has_role,
    is_disaggregated,
    joined,
    replicas_needed,
    sized,
    whole_pools,
)
from planner.solve.constraints import excess, first_token, summed_over_phases
from planner.solve.limits import Limits
from planner.solve.presolve.dominance import undominated
from planner.solve.presolve.pairing import fewest_gpus
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS

FIRST_CUTS: tuple[float, ...] = (0.9, 0.98)
"""Where the range is first cut: the prefill pool's share of the TTFT."""


def mixable(
    points: Columns,
    limits: Limits,
    offers: Sequence[Offer],
    cuts: Sequence[float],
    relaxed: bool,
    drops_dominated: bool,
) -> Columns:
    """Each point as a pool that serves a part of the demand; and, if dominated ones are dropped, as
    one that serves it alone."""
    tables = [_intervals(points.compress(~is_disaggregated(points)), limits, (), relaxed=False)]
    if not limits.is_closed:
        phases = points.compress(is_disaggregated(points))
        is_prefill, rest = has_role(phases, "prefill"), [1 - cut for cut in cuts]
        tables.append(_intervals(phases.compress(is_prefill), limits, cuts, relaxed))
        tables.append(_intervals(phases.compress(~is_prefill), limits, rest, relaxed))
    parts, alone = joined(*tables), NO_COLUMNS
    if drops_dominated:
        parts = joined(*(_undominated(table, limits) for table in tables))
        parts = _without_dominated_keys(parts, limits)
        alone = whole_pools(parts, parts["need"])
        if relaxed:
            waits = parts["wait"][parts["need"] * parts["size"] <= MAX_GPUS]
            alone["wait"] = np.minimum(alone["wait"], waits)
        alone = fewest_gpus(alone, offers, limits)
    parts["mixed"] = 1
    return joined(alone, parts.compress(parts["need"] > 1))


def with_shares(pools: Columns) -> tuple[Columns, FloatArray]:
    """The pools with their queueing times when a phase's traffic is shared by capacity, and each
    one's share."""
    capacity, phase = pools["replicas"] / pools["need"], groups(pools["service"], pools["role"])
    shares = capacity / np.bincount(phase, capacity)[phase]
    return sized(pools, pools["replicas"] / shares), shares


def cuts_for(pools: Columns, limits: Limits) -> list[float]:
    """New cuts, as shares of the TTFT, if one service's pools miss it; none if they meet it."""
    prefills = has_role(pools, "prefill")
    senders, receivers = pools.compress(prefills), pools.compress(~prefills)
    over = excess(limits, senders, receivers).max(initial=0)
    if not (limits.ttft and len(receivers) and over > 0):
        return []
    sending, receiving = ((p["ttft"] + p["wait"]).max() for p in (senders, receivers))
    # For each phase, just short of its time, and all that the other leaves it.
    left = limits.ttft - receiving
    times = sending - over / 3, sending - over, left + over / 3, left + over
    return [time / limits.ttft for time in times if 0 < time < limits.ttft]


def _intervals(points: Columns, limits: Limits, cuts: Sequence[float], relaxed: bool) -> Columns:
    ends = np.array(sorted({1, *cuts}) if limits.ttft and limits.rate else [1]) * (limits.ttft or 0)
    slow, quick = np.repeat(ends, len(points)), np.repeat([0, *ends[:-1]], len(points))
    pieces = np.tile(points, len(ends))
    if limits.ttft:
        reached = pieces["ttft"] <= np.where(slow == limits.ttft, np.inf, slow)
        pieces, slow, quick = pieces.compress(reached), slow[reached], quick[reached]
    need = replicas_needed(limits, pieces, slow if limits.ttft else None)
    pieces, quick = (
        sized(pieces.compress(need < MAX_GPUS), need[need < MAX_GPUS]),
        quick[need < MAX_GPUS],
    )
    if relaxed:
        pieces["wait"] = np.clip(quick - pieces["ttft"], 0, pieces["wait"])
    return pieces


def _undominated(pieces: Columns, limits: Limits) -> Columns:
    (key, _), (other, _) = first_token(limits, pieces)
    shares = is_disaggregated(pieces) & bool(limits.ttft)
    group = groups(pieces["pair_key"], pieces["gpu"], pieces["size"])
    return pieces.compress(undominated(group, key * shares, pieces["need"], other * shares))


def _without_dominated_keys(columns: Columns, limits: Limits) -> Columns:
    """A pair key is dropped if one other key has a replacement for each of its pools, which serves
    as much on as many GPUs, and as soon."""
    phases = columns.compress(is_disaggregated(columns))
    keys, key = np.unique(phases["pair_key"], return_inverse=True)
    copies, capacity = phases["size"][:, None] // phases["size"], np.minimum(1 / phases["need"], 1)
    replaces: BoolArray = copies * capacity >= capacity[:, None]
    for field in ("gpu", "role"):
        replaces &= phases[field][:, None] == phases[field]
    for time, _ in summed_over_phases(limits, phases):
        replaces &= time <= time[:, None]
    numbers = np.arange(len(keys))
    replaced_by = np.zeros((len(phases), len(keys)), dtype=bool)
    for number in numbers:
        replaced_by[:, number] = replaces[:, key == number].any(axis=1)
    kept = np.array([len(set(phases["role"][key == number])) == 2 for number in numbers], bool)
    for number in numbers[::-1]:
        rivals = kept & (numbers != number)
        kept[number] &= not (replaced_by[key == number].all(axis=0) & rivals).any()
    return joined(columns.compress(~is_disaggregated(columns)), phases.compress(kept[key]))
