"""Pools on several GPU types that share a phase.

Their shares are not whole numbers, so the first token can be divided between two phases in
endless ways. The model gets pieces of that range, each with the capacity of its slow end and the
time of its quick end. That is a relaxation: its optimum, if it keeps the limit, is the true one.
"""

from collections.abc import Sequence

import numpy as np

from planner.physics.arrays import BoolArray
from planner.solve.columns import (
    Columns,
    groups,
    has_role,
    joined,
    replicas_needed,
    sized,
    whole_pools,
)
from planner.solve.constraints import excess, first_token
from planner.solve.limits import Limits
from planner.solve.presolve.dominance import undominated
from planner.solve.presolve.pairing import fewest_gpus
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS

FIRST_CUTS: tuple[float, ...] = (0.9, 0.98)
"""The shares of the first token that a prefill pool may take, at which the range is first cut."""


def mixable(
    points: Columns, limits: Limits, offers: Sequence[Offer], cuts: Sequence[float], relaxed: bool
) -> Columns:
    """Each of the screen's points twice: to serve the demand alone, or a part of it."""
    pieces = [_pieces(points.compress(points["kind"] == 0), limits, (), relaxed=False)]
    if not limits.users:
        separate = points.compress(points["kind"] > 0)
        prefills, left = has_role(separate, "prefill"), [1 - cut for cut in cuts]
        pieces.append(_pieces(separate.compress(prefills), limits, cuts, relaxed))
        pieces.append(_pieces(separate.compress(~prefills), limits, left, relaxed))
    parts = _without_beaten_kinds(joined(*pieces), limits)
    alone = whole_pools(parts, parts["need"])
    if relaxed:
        alone["wait"] = np.minimum(
            alone["wait"], parts["wait"][parts["need"] * parts["size"] <= MAX_GPUS]
        )
    parts["part"] = 1
    return joined(fewest_gpus(alone, offers, limits), parts.compress(parts["need"] > 1))


def cuts_for(pools: Columns, limits: Limits) -> list[float]:
    """Where to cut if one service's pools miss the first token; none if they keep it."""
    prefills = has_role(pools, "prefill")
    senders, receivers = pools.compress(prefills), pools.compress(~prefills)
    over = excess(limits, senders, receivers).max(initial=0)
    if not (limits.ttft and len(receivers) and over > 0):
        return []
    sending, receiving = ((own["ttft"] + own["wait"]).max() for own in (senders, receivers))
    # For each phase, just short of its time, and all that the other leaves it.
    left = limits.ttft - receiving
    times = sending - over / 3, sending - over, left + over / 3, left + over
    return [time / limits.ttft for time in times if 0 < time < limits.ttft]


def _pieces(points: Columns, limits: Limits, cuts: Sequence[float], relaxed: bool) -> Columns:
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
    (key, _), (other, _) = first_token(limits, pieces)
    shares = bool(limits.ttft) * (pieces["kind"] > 0)
    group = groups(pieces["kind"], pieces["gpu"], pieces["size"])
    return pieces.compress(undominated(group, key * shares, pieces["need"], other * shares))


def _without_beaten_kinds(columns: Columns, limits: Limits) -> Columns:
    """A kind goes if another does all that it does, as soon and on as many GPUs."""
    split = columns.compress(columns["kind"] > 0)
    kinds, kind = np.unique(split["kind"], return_inverse=True)
    copies, carried = split["size"][:, None] // split["size"], np.minimum(1 / split["need"], 1)
    replaces: BoolArray = copies * carried >= carried[:, None]
    for field in ("gpu", "role"):
        replaces &= split[field][:, None] == split[field]
    for time, _ in first_token(limits, split) if limits.ttft else ():
        replaces &= time <= time[:, None]
    by_kind = np.zeros((len(split), len(kinds)), dtype=bool)
    for other in range(len(kinds)):
        by_kind[:, other] = replaces[:, kind == other].any(axis=1)
    kept = np.array([len(set(split["role"][kind == own])) == 2 for own in range(len(kinds))], bool)
    for own in reversed(range(len(kinds))):
        rivals = kept & (np.arange(len(kinds)) != own)
        kept[own] &= not (by_kind[kind == own].all(axis=0) & rivals).any()
    return joined(columns.compress(columns["kind"] == 0), split.compress(kept[kind]))
