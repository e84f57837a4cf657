"""Prefill and decode pools that serve a demand together, in whole replicas."""

from collections.abc import Sequence

import numpy as np

from planner.physics.arrays import BoolArray, FloatArray, IntArray
from planner.solve.columns import (
    NO_COLUMNS,
    Columns,
    gpus_of,
    groups,
    has_role,
    is_disaggregated,
    joined,
    prompt_rates,
    replicas_for_demand,
    replicas_for_wait,
    replicas_needed,
    whole_pools,
)
from planner.solve.constraints import summed_over_phases
from planner.solve.limits import SLACK, Limits
from planner.solve.presolve.dominance import undominated
from planner.spec.question import Offer
from planner.spec.units import MAX_GPUS


def pairs(pools: Columns, limits: Limits) -> tuple[IntArray, IntArray]:
    """The rows of each prefill and decode pool that share a pair key, and meet the TTFT."""
    prefill, decode = (
        np.flatnonzero(is_disaggregated(pools) & has_role(pools, role))
        for role in ("prefill", "decode")
    )
    is_pair = pools["pair_key"][prefill, None] == pools["pair_key"][decode]
    for amounts, limit in summed_over_phases(limits, pools):
        is_pair &= amounts[prefill, None] + amounts[decode] <= limit * SLACK
    first, second = np.nonzero(is_pair)
    return prefill[first], decode[second]


def _instance_needed(pools: Columns, offers: Sequence[Offer]) -> FloatArray:
    """Lower where more of the instances on sale hold a replica. Disaggregated pools need a fabric
    or one machine for all, whatever their replicas' sizes."""
    beyond = np.array([(offer.gpu.gpus_per_node + 1) * bool(offer.instances) for offer in offers])
    return np.where(pools["pair_key"], 0.0, np.minimum(pools["size"], beyond[pools["gpu"]]))


def fewest_gpus(pools: Columns, offers: Sequence[Offer], limits: Limits) -> Columns:
    """The pools that no other with their role and pair key dominates in GPUs, in TTFT and in the
    instances that hold it."""
    pools = pools.take(np.lexsort((pools["need"], pools["size"])))
    group = groups(pools["pair_key"], pools["role"], pools["gpu"])
    figures = []
    if is_disaggregated(pools).any():
        if limits.is_closed:
            # Those who are served more slowly send fewer prompts.
            figures.append(-pools["reply" if limits.people else "cycle"])
        figures += [time for time, _ in summed_over_phases(limits, pools)]
    # Spares come by the machine, and only a replica that is no larger fills each as well.
    size = pools["size"].astype(float) if limits.spares else _instance_needed(pools, offers)
    key, *others = *figures, size
    gpus = (pools["replicas"] * pools["size"]).astype(float)
    return pools.compress(undominated(group, key, gpus, *others))


def paired(prefill: Columns, decoders: Columns, limits: Limits, offers: Sequence[Offer]) -> Columns:
    """Sizes prefill for each decode pool, and keeps the pairs that no other dominates in GPUs."""
    decoders = fewest_gpus(decoders, offers, limits)
    rates = prompt_rates(limits, decoders)
    prefill = prefill.take(np.lexsort((prefill["size"], prefill["gpu"])))
    found = [
        _cheapest_prefill(prefill, decoders, rates, key, limits)
        for key in np.intersect1d(prefill["pair_key"], decoders["pair_key"])
    ]
    if not found:
        return NO_COLUMNS
    first, second, replicas = (np.concatenate(part) for part in zip(*found, strict=True))
    types = prefill["gpu"][first], decoders["gpu"][second]
    gpus = replicas * prefill["size"][first], gpus_of(decoders)[second] + 0.0
    # Pairs on the same two GPU types compete: in GPUs of the earlier type, and of the later one.
    earlier = np.where(types[0] == types[1], sum(gpus), np.where(types[0] < types[1], *gpus))
    order = np.argsort(prefill["size"][first] + decoders["size"][second], kind="stable")
    group = groups(np.minimum(*types), np.maximum(*types))
    # With spares each pool rounds up to machines of its own, so the sum of their GPUs says little.
    is_best = undominated(group[order], earlier[order], (sum(gpus) - earlier)[order])
    kept = order if limits.spares else order[is_best]

    senders, receivers = prefill.take(first[kept]), decoders.take(second[kept])
    senders["rate"] = rates[second[kept]]
    if limits.is_closed:
        # A prefill pool is sized for one decode pool's rate, and suits no other.
        senders["pair_key"] = receivers["pair_key"] = second[kept] + 1
    pools = joined(whole_pools(senders, replicas[kept]), receivers)
    fields = (pools[name] for name in ("role", "pair_key", "layout", "first", "replicas"))
    return pools.take(np.unique(groups(*fields), return_index=True)[1])


def decode_pools(points: Columns, prefill: Columns, limits: Limits) -> Columns:
    """Each point at its fewest replicas, and at more for as long as a shorter queue could help."""
    pools = [whole_pools(points, replicas_needed(limits, points, limits.ttft))]
    if limits.rate and limits.ttft:
        partners = whole_pools(prefill, replicas_needed(limits, prefill, limits.ttft))
        growing = pools[0]
        while len(growing := growing.compress(_queue_matters(growing, partners, limits))):
            pools.append(growing := whole_pools(growing, growing["need"] + 1))
    elif limits.people and limits.ttft:
        # Their prefill is not sized yet, so any wait may matter.
        while len(growing := pools[-1].compress(_has_queue(pools[-1], limits))):
            pools.append(whole_pools(growing, growing["need"] + 1))
    return joined(*pools)


def _has_queue(pools: Columns, limits: Limits) -> BoolArray:
    return np.asarray(pools["wait"] > (limits.ttft or 0) * (SLACK - 1) / 2)


def _queue_matters(pools: Columns, partners: Columns, limits: Limits) -> BoolArray:
    """True if decode queueing alone makes some prefill pool miss the TTFT."""
    matters = np.zeros(len(pools), dtype=bool)
    for key in np.intersect1d(pools["pair_key"], partners["pair_key"]):
        rows, prefill = pools["pair_key"] == key, partners.compress(partners["pair_key"] == key)
        decode = pools.compress(rows)[:, None]
        over = prefill["ttft"] + prefill["wait"] - _prefill_time(decode, prefill, limits)
        # More prefill replicas could remove their own queue, so that does not count against them.
        matters[rows] = ((over > 0) & (over - prefill["wait"] < decode["wait"])).any(axis=1)
    return matters & _has_queue(pools, limits)


def _prefill_time(decoders: Columns, prefill: Columns, limits: Limits) -> FloatArray:
    """How much of the TTFT each decode pool leaves to each prefill pool."""
    overlap = np.minimum(decoders["kv_transfer"], prefill["kv_transfer"])
    return np.asarray((limits.ttft or 0) * SLACK - decoders["ttft"] - decoders["wait"] + overlap)


def _cheapest_prefill(
    prefill: Columns,
    decoders: Columns,
    rates: FloatArray,
    key: int,
    limits: Limits,
) -> tuple[IntArray, IntArray, FloatArray]:
    """For each decode pool with this key, the prefill pool of fewest GPUs on each GPU type; with
    spares, of each size too."""
    first, second = (np.flatnonzero(pools["pair_key"] == key) for pools in (prefill, decoders))
    points, rate = prefill.take(first), rates[second, None]
    need = replicas_for_demand(limits, points, rate)
    if limits.ttft:
        wait = _prefill_time(decoders.take(second)[:, None], points, limits) - points["ttft"]
        need = np.maximum(need, replicas_for_wait(points, wait, rate))
    replicas = np.ceil(need)
    gpus = np.minimum(replicas * points["size"], MAX_GPUS + 1)
    kinds = groups(points["gpu"], points["size"]) if limits.spares else points["gpu"]
    starts = np.unique(kinds, return_index=True)[1]
    # The position in the low digits makes the first of equals win.
    least = np.minimum.reduceat(gpus * len(first) + np.arange(len(first)), starts, axis=1)
    fewest, point = np.divmod(least.astype(np.int64), len(first))
    decoder, _ = where = np.nonzero(fewest <= MAX_GPUS)
    return first[point[where]], second[decoder], replicas[decoder, point[where]]
